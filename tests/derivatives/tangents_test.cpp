// The tangent of every operation, and its derivatives, against finite differences. Operations share expressions, since
// every expression costs compile time.

#include "derivatives/tangents.hpp"

namespace sinter::test::tangents {

Tensor<Index, 1, Device> list_of(const std::vector<Index>& list) {
  return from_vector<Index>(list, {list.size()}, device);
}

TEST_CASE("tangents of functions") {
  const Variable x = weights({7}, 0.5, 2);
  const Variable w = weights({7}, 0.5, 2);
  check_tangents(__LINE__, [&](const auto& p) { return sqrt(p) * rsqrt(p + w) - exp(-p) / log(p + 1); }, x, w);
  check_tangents(__LINE__, [&](const auto& p) { return expm1(p) + log1p(p) + sin(p) + cos(p) + erf(p) + floor(p); }, x);
  check_tangents(__LINE__, [&](const auto& p) { return pow(p, p) + pow(-p, 3) + square(abs(p - w)); }, x, w);
}

TEST_CASE("tangents of circular and hyperbolic functions, and of those of two operands") {
  const Variable x = weights({7}, -0.9, 0.9);
  const Variable w = weights({7}, 1.2, 3);
  check_tangents(
      __LINE__, [](const auto& p) { return tan(p) + asin(p) * acos(p) + atan(p) + log2(p + 1) + log10(p + 2); }, x);
  check_tangents(
      __LINE__,
      [](const auto& p) { return sinh(p) + cosh(p) + asinh(p) + acosh(p + 2) + atanh(p) + round(p) + sign(p); }, x);
  check_tangents(
      __LINE__,
      [&](const auto& p) {
        return atan2(p, w) + hypot(w, p) + logaddexp(p, w) + copysign(p, -w) * remainder(w, p) + floor_divide(w, p);
      },
      x, w);
}

TEST_CASE("tangents of activations and selections") {
  const Variable x = weights({9}, -2, 2);
  const Tensor limit = sample({9});
  check_tangents(__LINE__, [](const auto& p) { return tanh(p) + sigmoid(p) + silu(p) + softplus(p) + elu(p, 0.7); }, x);
  check_tangents(__LINE__, [](const auto& p) { return gelu(p) + gelu_tanh(p) + relu(p) * leaky_relu(p, 0.1); }, x);
  check_tangents(__LINE__, [&](const auto& p) { return where(p > limit, clamp(p, -1, 1), 2) * maximum(p, limit); }, x);
  check_tangents(
      __LINE__,
      [&](const auto& p) {
        manual_seed(3);
        return binary_cross_entropy_with_logits(dropout(p, 0.3), limit) + binary_cross_entropy(sigmoid(p), limit);
      },
      x);
}

TEST_CASE("a tangent takes the shape of a sum whose other terms do not move") {
  const Variable x = weights({3, 1});
  const Variable b = weights({2, 3, 4});
  check_tangents(__LINE__, [&](const auto& p) { return sum<-1>(square(p + b)) + sum<-1>(select<0>(b, 0) - p); }, x, b);
}

TEST_CASE("tangents of layout operations") {
  const Variable x = weights({3, 4});
  const Tensor rows = list_of({2, 0, 2});
  const Tensor constant = sample({3, 1});
  check_tangents(
      __LINE__,
      [&](const auto& p) {
        const auto moved = eval(concat<1>(pad<1>(flip<0>(p), 1, 0, 5), constant, roll<1>(take<0>(p, rows), 1)));
        const auto turned = eval(rope(cumsum<1>(tril(moved, 4)), rows));
        return square(unfold<1>(turned, 3, 2));
      },
      x);
  check_tangents(
      __LINE__,
      [&](const auto& p) {
        const auto sums = index_add<0>(clone(p), rows, eval(square(p)));
        const auto copied = index_copy<0>(clone(constant), rows, slice<1>(sums, 0, 1));
        return stack<0>(unbind<1>(sort<1>(eval(sums * copied)).values));
      },
      x);
}

TEST_CASE("tangents of reductions") {
  const Variable x = weights({3, 4});
  check_tangents(__LINE__, [](const auto& p) { return max<1>(p) * logsumexp<1>(p) + norm<1>(p) + stddev<1>(p); }, x);
}

TEST_CASE("products have all their derivatives at zeros") {
  const Variable x = parameter(from_vector<double>({0.5, 0, 2, 0, -1.5, 0, 3, 1, 2, 0.7}, {2, 5}, device));
  check_tangents(__LINE__, [](const auto& p) { return cumprod<1>(p) + prod<1>(p, keepdims); }, x);
}

TEST_CASE("tangents of rows") {
  const Variable x = weights({3, 4});
  const Variable w = weights({4});
  const Tensor labels = list_of({1, -100, 3});
  check_tangents(
      __LINE__, [&](const auto& p) { return cross_entropy(rms_norm(softmax(layer_norm(p, w, w)), w), labels); }, x, w);
}

TEST_CASE("tangents of convolutions, pooling and batch normalisation") {
  const Variable x = weights({2, 2, 7});
  const Variable w = weights({2, 2, 2});
  nn::BatchNorm1d<double, Device> batch_norm(2, device);
  const auto f = [&](const auto& p) {
    const auto h = eval(batch_norm(conv1d(p, slice<2>(p, 0, 2) * w)));
    return avg_pool1d(max_pool1d(h, 3, {.stride = 1, .padding = 1}), 2);
  };
  check_tangents(__LINE__, f, x, w, batch_norm.weight);
  batch_norm.eval();
  check_tangents(__LINE__, f, x, w, batch_norm.weight);
}

TEST_CASE("the tangent of attention, with grouped heads, a query that sees nothing and keys that do not exist") {
  const Variable x = weights({2, 4, 3, 2});
  const Variable k = weights({2, 2, 4, 2});
  const Variable bias = weights({3, 4});
  const Tensor counts = reshape(list_of({2, 4}), {2, 1});
  const Tensor mask = sample({4, 3, 4}) < 0.6;
  check_tangents(
      __LINE__,
      [&](const auto& p) {
        manual_seed(5);
        const auto keys = eval(k * mean(p));
        return attention(p, keys, keys, causal_from_end, key_count(counts), mask, biased_by(bias), dropped(0.25));
      },
      x, k, bias);
}

}  // namespace sinter::test::tangents
