#pragma once

// Measures the host's maths functions against the C library, in a wider type.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <type_traits>
#include <vector>

#include "sinter/core/math.hpp"
#include "sinter/host/isa.hpp"

namespace sinter::test {

inline constexpr int block_size = 1024;
template <class T>
using Block = std::array<T, block_size>;
template <class T>
using Wider = std::conditional_t<std::is_same_v<T, float>, double, long double>;

template <class T>
struct Function {
  const char* name;
  void (*evaluate)(const Block<T>& in, Block<T>& out);
  Wider<T> (*reference)(Wider<T>);
  double bound;                                   // in ULPs
  T least_scale = std::numeric_limits<T>::min();  // smaller results are held to the ULP of this one
};

template <class T, T (*F)(T)>
struct Loop {
  SINTER_HOST_FN static void run(const T* in, T* out) {
    SINTER_SIMD_LOOP
    for (int i = 0; i < block_size; ++i) out[i] = F(in[i]);
  }
};

/// In a loop such as the library's own, compiled for the instruction set in use.
template <class T, T (*F)(T)>
void vectorised(const Block<T>& in, Block<T>& out) {
  detail::host::best_clone<Loop<T, F>, const T*, T*>()(in.data(), out.data());
}

SINTER_FN float area_or_nan(float x) { return detail::math::unless_nan(detail::math::normal_cdf(x), x, x); }

SINTER_FN float decay_by_size(float x) { return detail::math::decay(-detail::math::abs(x)); }

template <class T>
std::vector<Function<T>> own_functions() {
  namespace math = detail::math;
  using W = Wider<T>;
  constexpr bool single = std::is_same_v<T, float>;
  std::vector<Function<T>> functions{
      {"exp", vectorised<T, math::exp>, [](W x) { return std::exp(x); }, 1.5},
      {"expm1", vectorised<T, math::expm1>, [](W x) { return std::expm1(x); }, 2.5},
      {"log", vectorised<T, math::log>, [](W x) { return std::log(x); }, 2},
      {"log1p", vectorised<T, math::log1p>, [](W x) { return std::log1p(x); }, 2},
      {"sigmoid", vectorised<T, math::sigmoid>, [](W x) { return 1 / (1 + std::exp(-x)); }, 4},
      {"tanh", vectorised<T, math::tanh>, [](W x) { return std::tanh(x); }, single ? 7.0 : 3.0},
      {"sqrt", vectorised<T, math::sqrt>, [](W x) { return std::sqrt(x); }, 0.501},
      {"rsqrt", vectorised<T, math::rsqrt>, [](W x) { return 1 / std::sqrt(x); }, 1.501},
      {"floor", vectorised<T, math::floor>, [](W x) { return std::floor(x); }, 0},
      {"log2", vectorised<T, math::log2>, [](W x) { return std::log2(x); }, 2.5},
      {"log10", vectorised<T, math::log10>, [](W x) { return std::log10(x); }, 2.5},
      {"sinh", vectorised<T, math::sinh>, [](W x) { return std::sinh(x); }, 2.5},
      {"cosh", vectorised<T, math::cosh>, [](W x) { return std::cosh(x); }, 2},
      {"asinh", vectorised<T, math::asinh>, [](W x) { return std::asinh(x); }, 3},
      {"acosh", vectorised<T, math::acosh>, [](W x) { return std::acosh(x); }, 3},
      {"atanh", vectorised<T, math::atanh>, [](W x) { return std::atanh(x); }, 3},
      {"ceil", vectorised<T, math::ceil>, [](W x) { return std::ceil(x); }, 0},
      {"trunc", vectorised<T, math::trunc>, [](W x) { return std::trunc(x); }, 0},
      {"rint", vectorised<T, math::rint>, [](W x) { return std::rint(x); }, 0}};
  if constexpr (single) {
    const auto area = [](W x) { return std::erfc(-x / std::sqrt(2.0)) / 2; };
    functions.push_back({"erf", vectorised<T, math::erf>, [](W x) { return std::erf(x); }, 7.5});
    functions.push_back({"normal_cdf", vectorised<T, area_or_nan>, area, 5, 0.5f});
    functions.push_back({"decay", vectorised<T, decay_by_size>, [](W x) { return std::exp(-std::abs(x)); }, 3});
    functions.push_back({"sin", vectorised<T, math::sin>, [](W x) { return std::sin(x); }, 2.5});
    functions.push_back({"cos", vectorised<T, math::cos>, [](W x) { return std::cos(x); }, 2.5});
    functions.push_back({"tan", vectorised<T, math::tan>, [](W x) { return std::tan(x); }, 4.5});
    functions.push_back({"asin", vectorised<T, math::asin>, [](W x) { return std::asin(x); }, 3});
    functions.push_back({"acos", vectorised<T, math::acos>, [](W x) { return std::acos(x); }, 2});
    functions.push_back({"atan", vectorised<T, math::atan>, [](W x) { return std::atan(x); }, 2});
  }
  return functions;
}

/// The distance in units in the last place of `expected`. Infinity counts as the value after the largest finite one.
template <class T>
double ulps(T actual, Wider<T> expected, T least_scale = std::numeric_limits<T>::min()) {
  using W = Wider<T>;
  using Limits = std::numeric_limits<T>;
  if (std::isnan(actual) != std::isnan(expected)) return HUGE_VAL;
  if (std::isnan(actual)) return 0;
  const W beyond = std::ldexp(W{1}, Limits::max_exponent);
  const W distance = std::abs(std::clamp<W>(actual, -beyond, beyond) - std::clamp(expected, -beyond, beyond));
  const int exponent = std::ilogb(std::clamp<W>(std::abs(expected), least_scale, Limits::max()));
  return static_cast<double>(std::ldexp(distance, Limits::digits - 1 - exponent));
}

struct Worst {
  double error = 0;
  double input = 0;
  void consider(double other_error, double other_input) {
    if (!(other_error <= error)) *this = {std::isnan(other_error) ? HUGE_VAL : other_error, other_input};
  }
};

template <class T>
void measure(const Function<T>& function, const Block<T>& in, Worst& worst) {
  Block<T> out;
  function.evaluate(in, out);
  for (int i = 0; i < block_size; ++i)
    worst.consider(ulps(out[i], function.reference(in[i]), function.least_scale), in[i]);
}

/// In turn: any bits, a number as small as networks mostly hold, and one from the range where exp is finite.
template <class T>
T draw(std::mt19937_64& engine, int turn) {
  if (turn % 3 == 0) return detail::math::from_bits<T>(static_cast<detail::math::Bits<T>>(engine()));
  const double reach = turn % 3 == 1 ? 4 : 0.82 * std::numeric_limits<T>::max_exponent;
  return static_cast<T>(std::uniform_real_distribution<double>(-reach, reach)(engine));
}

template <class T>
Worst worst_of_sample(const Function<T>& function, int blocks) {
  std::mt19937_64 engine(1);
  Worst worst;
  Block<T> in;
  for (int block = 0; block < blocks; ++block) {
    for (int i = 0; i < block_size; ++i) in[i] = draw<T>(engine, i);
    measure(function, in, worst);
  }
  return worst;
}

template <class T>
struct FunctionOfTwo {
  const char* name;
  void (*evaluate)(const Block<T>& a, const Block<T>& b, Block<T>& out);
  Wider<T> (*reference)(Wider<T>, Wider<T>);
  double bound;
  T least_scale = std::numeric_limits<T>::min();
};

template <class T, T (*F)(T, T)>
struct LoopOfTwo {
  SINTER_HOST_FN static void run(const T* a, const T* b, T* out) {
    SINTER_SIMD_LOOP
    for (int i = 0; i < block_size; ++i) out[i] = F(a[i], b[i]);
  }
};

template <class T, T (*F)(T, T)>
void vectorised_for_two(const Block<T>& a, const Block<T>& b, Block<T>& out) {
  detail::host::best_clone<LoopOfTwo<T, F>, const T*, const T*, T*>()(a.data(), b.data(), out.data());
}

template <class T>
std::vector<FunctionOfTwo<T>> own_functions_of_two() {
  namespace math = detail::math;
  using W = Wider<T>;
  const auto log_of_sum = [](W a, W b) {
    return std::isinf(a) && a == b ? a : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
  };
  std::vector<FunctionOfTwo<T>> functions{
      {"hypot", vectorised_for_two<T, math::hypot>, [](W a, W b) { return std::hypot(a, b); }, 1.5},
      {"logaddexp", vectorised_for_two<T, math::logaddexp>, log_of_sum, 1.5, 1}};
  if constexpr (std::is_same_v<T, float>) {
    functions.push_back({"atan2", vectorised_for_two<T, math::atan2>, [](W y, W x) { return std::atan2(y, x); }, 2.5});
    functions.push_back({"fmod", vectorised_for_two<T, math::fmod>, [](W a, W b) { return std::fmod(a, b); }, 0});
  }
  return functions;
}

/// Over pairs of all kinds of draws, and pairs of about one size; the input reported is the first.
template <class T>
Worst worst_of_sample(const FunctionOfTwo<T>& function, int blocks) {
  std::mt19937_64 engine(3);
  Worst worst;
  Block<T> a;
  Block<T> b;
  Block<T> out;
  for (int block = 0; block < blocks; ++block) {
    for (int i = 0; i < block_size; ++i) {
      a[i] = draw<T>(engine, i);
      b[i] = i % 4 == 3 ? a[i] * draw<T>(engine, 1) : draw<T>(engine, i % 4);
    }
    function.evaluate(a, b, out);
    for (int i = 0; i < block_size; ++i)
      worst.consider(ulps(out[i], function.reference(a[i], b[i]), function.least_scale), a[i]);
  }
  return worst;
}

inline constexpr double pow_bound = 0.501;

/// Over pairs whose power is mostly finite and not zero; the input reported is the base.
inline Worst worst_of_pow(int pairs) {
  std::mt19937_64 engine(2);
  Worst worst;
  for (int i = 0; i < pairs; ++i) {
    const auto base = draw<float>(engine, i);
    const float reaching = draw<float>(engine, 2) / std::log(std::abs(base));
    const float exponent = base < 0 ? std::round(reaching) : reaching;
    worst.consider(ulps(detail::math::pow(base, exponent), std::pow(double{base}, double{exponent})), base);
  }
  return worst;
}

}  // namespace sinter::test
