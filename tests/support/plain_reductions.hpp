#pragma once

// The plain evaluator's reductions, and what is spelled with them. Any argument after the array means keepdims.

#include "support/plain.hpp"

namespace plain {

using Fold = Number (*)(const Number* first, Index size);

/// No axes means all of them.
[[gnu::noinline]] inline Array reduce(const Array& x, const std::vector<int>& axes, bool keeps, Fold fold) {
  std::vector<int> kept;
  std::vector<int> reduced;
  Sizes shape;
  Index size = 1;
  for (int a = 0; a < x.rank(); ++a) {
    const bool is_reduced =
        axes.empty() || std::any_of(axes.begin(), axes.end(), [&](int b) { return x.axis(b) == a; });
    (is_reduced ? reduced : kept).push_back(a);
    if (is_reduced) size *= x.shape[a];
    if (keeps || !is_reduced) shape.push_back(is_reduced ? 1 : x.shape[a]);
  }
  kept.insert(kept.end(), reduced.begin(), reduced.end());
  const Array runs = x.permuted(kept);
  std::vector<Number> results(count(shape));
  for (Index i = 0; i < count(shape); ++i) results[i] = fold(runs.cells.data() + i * size, size);
  return {shape, results};
}

/// Rounding errors grow with the root of the terms that are added one by one, and long sums are cut into pieces.
inline Number add_up(const Number* x, Index size) {
  long double total = 0;
  double magnitude = 0;
  double error = 0;
  for (Index i = 0; i < size; ++i) {
    total += x[i].value;
    if (std::isfinite(x[i].value)) magnitude += std::abs(x[i].value);
    error += x[i].error;
  }
  const double growth = 2 + std::sqrt(std::min(static_cast<double>(size), 1024.0));
  return rounded(static_cast<double>(total), error + growth * rounding.summed * magnitude);
}

inline Number multiply_up(const Number* x, Index size) {
  double product = 1;
  for (Index i = 0; i < size; ++i) product *= x[i].value;
  return rounded(product, 0, static_cast<double>(size));
}

inline Number count_up(const Number* /*x*/, Index size) { return {static_cast<double>(size), 0}; }

/// The first NaN, or else the first largest.
inline Number find_largest(const Number* x, Index size) {
  Index best = 0;
  for (Index i = 0; i < size && !std::isnan(x[best].value); ++i) {
    if (std::isnan(x[i].value) || x[i].value > x[best].value) best = i;
  }
  return {static_cast<double>(best), 0};
}

inline Number largest(const Number* x, Index size) {
  Number best{-inf, 0};
  for (Index i = 0; i < size; ++i) best = {larger(best.value, x[i].value), std::max(best.error, x[i].error)};
  return best;
}

template <int... Axes>
Array sum(const Array& x, auto... keeps) {
  return reduce(x, {Axes...}, sizeof...(keeps) > 0, add_up);
}
/// Only of exact values.
template <int... Axes>
Array prod(const Array& x, auto... keeps) {
  return reduce(x, {Axes...}, sizeof...(keeps) > 0, multiply_up);
}
template <int... Axes>
Array terms(const Array& x, auto... keeps) {
  return reduce(x, {Axes...}, sizeof...(keeps) > 0, count_up);
}
template <int... Axes>
Array max(const Array& x, auto... keeps) {
  return reduce(x, {Axes...}, sizeof...(keeps) > 0, largest);
}
/// Only of exact values.
template <int... Axes>
Array argmax(const Array& x, auto... keeps) {
  return reduce(x, {Axes...}, sizeof...(keeps) > 0, find_largest);
}
template <int... Axes>
Array min(const Array& x, auto... keeps) {
  return -max<Axes...>(-x, keeps...);
}
template <int... Axes>
Array argmin(const Array& x, auto... keeps) {
  return argmax<Axes...>(-x, keeps...);
}
template <int... Axes>
Array mean(const Array& x, auto... keeps) {
  return sum<Axes...>(x, keeps...) / terms<Axes...>(x, keeps...);
}
template <int... Axes>
Array biased_var(const Array& x, auto... keeps) {
  return mean<Axes...>(square(x - mean<Axes...>(x, true)), keeps...);
}
template <int... Axes>
Array var(const Array& x, auto... keeps) {
  return sum<Axes...>(square(x - mean<Axes...>(x, true)), keeps...) / relu(terms<Axes...>(x, keeps...) - 1);
}
template <int... Axes>
Array norm(const Array& x, auto... keeps) {
  return sqrt(sum<Axes...>(square(x), keeps...));
}
/// Only of values whose exponentials fit a double.
template <int... Axes>
Array logsumexp(const Array& x, auto... keeps) {
  return log(sum<Axes...>(exp(x), keeps...));
}
template <int... Axes>
Array any(const Array& x, auto... keeps) {
  return max<Axes...>(!!x, keeps...) > 0;
}
template <int... Axes>
Array all(const Array& x, auto... keeps) {
  return !any<Axes...>(!x, keeps...);
}

/// Replaces each element by `step` of it and of the result before it along the axis.
template <class Step>
Array scan(const Array& x, int axis, Step step) {
  Array lines = x.swapped(axis, -1);
  const Index length = lines.shape.back();
  for (Index i = 0; i < count(lines.shape); ++i) lines.cells[i] = step(i % length, lines.cells[i]);
  return lines.swapped(axis, -1);
}

/// The bound on the error is that of `add_up`.
template <int Axis>
Array cumsum(const Array& x) {
  long double total = 0;
  double magnitude = 0;
  double error = 0;
  return scan(x, Axis, [&](Index position, Number term) {
    if (position == 0) total = magnitude = error = 0;
    total += term.value;
    if (std::isfinite(term.value)) magnitude += std::abs(term.value);
    error += term.error;
    const double growth = 2 + std::sqrt(std::min(static_cast<double>(position + 1), 1024.0));
    return rounded(static_cast<double>(total), error + growth * rounding.summed * magnitude);
  });
}

/// Only of exact values.
template <int Axis>
Array cumprod(const Array& x) {
  long double product = 1;
  return scan(x, Axis, [&](Index position, Number factor) {
    product = position == 0 ? factor.value : product * factor.value;
    return rounded(static_cast<double>(product), 0, static_cast<double>(position + 1));
  });
}

template <int Axis = -1>
Array softmax(const Array& x) {
  const Array weights = exp(x - max<Axis>(x, true));
  return weights / sum<Axis>(weights, true);
}
template <int Axis = -1>
Array log_softmax(const Array& x) {
  const Array shifted = x - max<Axis>(x, true);
  return shifted - logsumexp<Axis>(shifted, true);
}
inline Array layer_norm(const Array& x, const Array& weight, const Array& bias, double eps) {
  return (x - mean<-1>(x, true)) / sqrt(biased_var<-1>(x, true) + eps) * weight + bias;
}
inline Array rms_norm(const Array& x, const Array& weight, double eps) {
  return x / sqrt(mean<-1>(square(x), true) + eps) * weight;
}

inline Array matmul(const Array& a, const Array& b) {
  if (b.rank() == 1) return sum<-1>(a * b);
  if (a.rank() == 1) return sum<-1>(a * b.t());
  return sum<-1>(unsqueeze<-2>(a) * unsqueeze<-3>(b.t()));
}
inline Array linear(const Array& x, const Array& w, const Array& bias = 0) { return matmul(x, w.t()) + bias; }

inline Array counting(Index size) {
  Array numbers({size}, std::vector<Number>(size));
  for (Index i = 0; i < size; ++i) numbers.cells[i].value = static_cast<double>(i);
  return numbers;
}

inline Array attention(const Array& q, const Array& k, const Array& v, Array keep = 1, bool is_causal = false) {
  const Array scores = matmul(q, k.t()) / std::sqrt(std::max(static_cast<double>(q.shape.back()), 1.0));
  if (is_causal) keep = keep && !(counting(k.shape[k.axis(-2)]) > unsqueeze<1>(counting(q.shape[q.axis(-2)])));
  keep = broadcast_to(keep, common_shape(keep.shape, scores.shape));
  return matmul(where(any<-1>(keep, true), softmax(where(keep, scores, -inf)), 0), v);
}

}  // namespace plain
