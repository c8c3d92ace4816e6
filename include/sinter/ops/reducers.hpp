#pragma once

#include <cstdint>

#include "sinter/core/math.hpp"
#include "sinter/core/pack.hpp"
#include "sinter/ops/row_program.hpp"

// A reducer turns many values of the computed type T into one of `type`, in any order and grouping:
//   State                a Pack of numbers
//   identity()           the state of no values
//   add(state, x)        with one more value
//   merge(a, b)          of two sets of values
//   finish(state, count) the result
//   folds_as             if there is one: a reducer that differs only in `finish`, whose loops it shares
//   follows_largest      if true: it sums exp(x - largest) right after the fold that finds `largest`; see SumOfPowers

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

template <class Reducer>
struct FoldingOf {
  using type = Reducer;
};
template <class Reducer>
  requires requires { typename Reducer::folds_as; }
struct FoldingOf<Reducer> {
  using type = typename Reducer::folds_as;
};
template <class Reducer>
using FoldsAs = typename FoldingOf<Reducer>::type;

template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, T, std::int64_t>;

template <class T>
struct Sum {
  static constexpr const char* name = "sum";
  using type = Total<T>;
  using State = Pack<type>;
  SINTER_FN static State identity() { return pack(type(0)); }
  SINTER_FN static State add(State state, T x) { return pack(Add{}(at<0>(state), static_cast<type>(x))); }
  SINTER_FN static State merge(State a, State b) { return pack(Add{}(at<0>(a), at<0>(b))); }
  SINTER_FN static type finish(State state, Index /*count*/) { return at<0>(state); }
};

template <class T>
struct Mean : Sum<T> {
  static constexpr const char* name = "mean";
  using folds_as = Sum<T>;
  SINTER_FN static T finish(Pack<T> state, Index count) { return at<0>(state) / static_cast<T>(count); }
};

template <class T>
struct SumOfSquares : Sum<T> {
  SINTER_FN static Pack<T> add(Pack<T> state, T x) { return pack(at<0>(state) + x * x); }
};

template <class T>
struct Norm : SumOfSquares<T> {
  static constexpr const char* name = "norm";
  using folds_as = SumOfSquares<T>;
  SINTER_FN static T finish(Pack<T> state, Index /*count*/) { return math::sqrt(at<0>(state)); }
};

/// The sum of squares over count - Correction; NaN where that is not positive.
template <class T, int Correction>
struct MeanSquare : SumOfSquares<T> {
  static constexpr const char* name = "mean_square";
  using folds_as = SumOfSquares<T>;
  SINTER_FN static T finish(Pack<T> state, Index count) {
    return at<0>(state) / static_cast<T>(count > Correction ? count - Correction : 0);
  }
};

template <class T>
struct Product {
  static constexpr const char* name = "prod";
  using type = Total<T>;
  using State = Pack<type>;
  SINTER_FN static State identity() { return pack(type(1)); }
  SINTER_FN static State add(State state, T x) { return pack(Multiply{}(at<0>(state), static_cast<type>(x))); }
  SINTER_FN static State merge(State a, State b) { return pack(Multiply{}(at<0>(a), at<0>(b))); }
  SINTER_FN static type finish(State state, Index /*count*/) { return at<0>(state); }
};

template <class T, bool Largest>
struct Extreme {
  static constexpr const char* name = Largest ? "max" : "min";
  static constexpr bool needs_a_value = true;
  using type = T;
  using State = Pack<T>;
  SINTER_FN static State identity() { return pack(Largest ? math::lowest<T>() : math::highest<T>()); }
  SINTER_FN static State add(State state, T x) {
    const T best = at<0>(state);
#ifdef __CUDA_ARCH__
    return pack(Largest ? math::maximum(best, x) : math::minimum(best, x));
#else
    // A state that is NaN stays so by itself, which takes the test for NaN off the chain of dependent operations.
    return pack(math::unless_nan(Largest ? (x > best ? x : best) : (x < best ? x : best), x, x));
#endif
  }
  SINTER_FN static State merge(State a, State b) { return add(a, at<0>(b)); }
  SINTER_FN static T finish(State state, Index /*count*/) { return at<0>(state); }
};

/// Takes a value with its position. NaN beats every number, and the first of equals wins.
template <class T, bool Largest>
struct PositionOfExtreme {
  static constexpr const char* name = Largest ? "argmax" : "argmin";
  static constexpr bool needs_a_value = true;
  using type = Index;
  using State = Pack<T, Index>;
  SINTER_FN static State identity() { return pack(at<0>(Extreme<T, Largest>::identity()), math::highest<Index>()); }
  SINTER_FN static State add(State state, State x) { return merge(state, x); }
  SINTER_FN static State merge(State a, State b) {
    const T x = at<0>(a);
    const T y = at<0>(b);
    const bool x_is_nan = math::isnan(x);
    const bool y_is_nan = math::isnan(y);
    const bool is_earlier = at<1>(b) < at<1>(a);
    const bool beats = (Largest ? y > x : y < x) | (y_is_nan & !x_is_nan);
    const bool wins = beats | (((y == x) | (y_is_nan & x_is_nan)) & is_earlier);
    return pack(math::select(wins, y, x), math::select(wins, at<1>(b), at<1>(a)));
  }
  SINTER_FN static Index finish(State state, Index /*count*/) { return at<1>(state); }
};

template <class T, bool All>
struct Quantifier {
  static constexpr const char* name = All ? "all" : "any";
  using type = bool;
  using State = Pack<std::uint32_t>;
  SINTER_FN static State identity() { return pack(std::uint32_t{0}); }
  SINTER_FN static State add(State state, T x) { return pack(at<0>(state) | std::uint32_t{(x != T(0)) != All}); }
  SINTER_FN static State merge(State a, State b) { return pack(at<0>(a) | at<0>(b)); }
  SINTER_FN static bool finish(State state, Index /*count*/) { return (at<0>(state) != 0) != All; }
};

/// Count, mean and sum of squared deviations (Welford; Chan to merge), so that a large mean costs no accuracy.
template <class T, int Correction>
struct Variance {
  static constexpr const char* name = Correction == 0 ? "biased_var" : "var";
  using type = T;
  using State = Pack<T, T, T>;
  SINTER_FN static State identity() { return pack(T(0), T(0), T(0)); }
  SINTER_FN static State add(State state, T x) {
    const T count = at<0>(state) + 1;
    const T delta = x - at<1>(state);
    const T mean = at<1>(state) + delta / count;
    return pack(count, mean, at<2>(state) + delta * (x - mean));
  }
  SINTER_FN static State merge(State a, State b) {
    const T count = at<0>(a) + at<0>(b);
    const T share = at<0>(b) / math::maximum(count, T(1));
    const T delta = at<1>(b) - at<1>(a);
    return pack(count, at<1>(a) + delta * share, at<2>(a) + at<2>(b) + delta * (delta * (at<0>(a) * share)));
  }
  SINTER_FN static T finish(State state, Index count) {
    return MeanSquare<T, Correction>::finish(pack(at<2>(state)), count);
  }

  /// With the row at hand, two passes cost less than a division for each element.
  static auto over_row(row::Row<0, T> x) {
    const auto mean = row::reduce<Mean<T>>(x);
    const auto variance = row::reduce<MeanSquare<T, Correction>>(x - mean);
    return row::program(mean, variance, variance);
  }
};

/// The largest value so far, and the sum of exp(x - that).
template <class T>
struct LogSumExp {
  static constexpr const char* name = "logsumexp";
  static constexpr bool underflows = true;
  using type = T;
  using State = Pack<T, T>;
  SINTER_FN static State identity() { return pack(math::lowest<T>(), T(0)); }
  SINTER_FN static State add(State state, T x) { return merge(state, pack(x, T(1))); }
  SINTER_FN static State merge(State a, State b) {
    const bool rises = at<0>(b) > at<0>(a);
    const T gap = math::select(at<0>(a) == at<0>(b), T(0), -math::abs(at<0>(a) - at<0>(b)));  // inf - inf is NaN
    const T upper = math::select(rises, at<1>(b), at<1>(a));
    const T lower = math::select(rises, at<1>(a), at<1>(b));
    return pack(math::select(rises, at<0>(b), at<0>(a)), upper + lower * math::exp(gap));
  }
  SINTER_FN static T finish(State state, Index /*count*/) { return at<0>(state) + math::log(at<1>(state)); }
};

template <class T>
using Max = Extreme<T, true>;
template <class T>
using Min = Extreme<T, false>;
template <class T>
using ArgMax = PositionOfExtreme<T, true>;
template <class T>
using ArgMin = PositionOfExtreme<T, false>;
template <class T>
using Any = Quantifier<T, false>;
template <class T>
using All = Quantifier<T, true>;
template <class T>
using SampleVariance = Variance<T, 1>;
template <class T>
using BiasedVariance = Variance<T, 0>;

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
