// Every derivative against finite differences. Operations share expressions, each on an operand of its own where they
// could hide each other, since every expression costs compile time.

#include "autograd/finite_differences.hpp"

namespace sinter::test {
namespace {

Tensor<Index, 1, Device> indices(const std::vector<Index>& list) {
  return from_vector<Index>(list, {list.size()}, device);
}

struct Cube {
  SINTER_FN double operator()(double x) const { return x * x * x; }
  SINTER_FN double derivative(double x) const { return 3 * x * x; }
};

struct ScaledSquare {
  double scale;
  SINTER_FN double operator()(double a, double b) const { return scale * a * b * b; }
  template <int I>
  SINTER_FN double derivative(double a, double b) const {
    return I == 0 ? scale * b * b : 2 * scale * a * b;
  }
};

struct Ratio {
  struct Slopes {
    double first;
    double second;
  };
  SINTER_FN double operator()(double a, double b) const { return a / b; }
  SINTER_FN Slopes derivative(double a, double b) const { return {1 / b, -a / (b * b)}; }
};

struct Opaque {
  SINTER_FN double operator()(double x) const { return x + 2; }
};

TEST_CASE("functions and activations") {
  const Variable a = weights({7}, -2, 2);
  const Variable b = weights({7}, -2, 2);
  const Variable c = weights({7}, -2, 2);
  const Variable p = weights({7}, 0.5, 2);
  const Variable q = weights({7}, 0.5, 2);
  check_gradients(inputs(a, b, c, p, q), [&] {
    return abs(a) * sqrt(p) + square(b) / rsqrt(q) - exp(c) * log(p) + expm1(a) * log1p(q) + sin(b) * cos(c) +
           -tanh(erf(a)) * floor(b) + pow(p, c);
  });
  check_gradients(inputs(a, b, c), [&] {
    return relu(a) + leaky_relu(b, 0.1) + elu(c, 0.7) + sigmoid(a) * silu(b) + softplus(c) * gelu(a) + gelu_tanh(b) +
           where(a > b, minimum(a, c), maximum(b, c)) + clamp(a, b, c);
  });
}

TEST_CASE("circular, hyperbolic and rounding functions, and those of two operands") {
  const Variable a = weights({9}, -0.9, 0.9);
  const Variable b = weights({9}, -3, 3);
  const Variable p = weights({9}, 1.2, 3);
  check_gradients(inputs(a, b, p), [&] {
    return tan(a) * sinh(b) + asin(a) * log2(p) + acos(a) * acosh(p) + atanh(a) * cosh(b) + atan(b) * log10(p) +
           asinh(b) * (sign(a) + ceil(b) + round(p) + trunc(b));
  });
  check_gradients(inputs(a, b, p), [&] {
    return atan2(a, b) * hypot(b, p) + logaddexp(a, p) * copysign(b, a) + remainder(b, a) * floor_divide(p, b);
  });
}

TEST_CASE("a run that ends in an operation whose derivative reads its result") {
  const Variable a = weights({5});
  const Variable b = weights({5}, 1, 2);
  check_gradients(inputs(a, b), [&] { return tanh(exp(a) / b); });
}

TEST_CASE("the user's functors") {
  const Variable a = weights({4});
  const Variable b = weights({4}, 1, 2);
  const Tensor plain = sample({4});
  check_gradients(inputs(a, b), [&] {
    return elementwise(Cube{}, a) * elementwise(ScaledSquare{3}, a, b) + elementwise(Ratio{}, a, b) +
           b * elementwise(Opaque{}, plain);
  });
}

TEST_CASE("dropout passes the gradient through the mask that it drew") {
  const Variable x = weights({20});
  check_gradients(inputs(x), [&] {
    manual_seed(3);
    return dropout(x, 0.4) * x;
  });
}

TEST_CASE("one kernel serves any broadcast, repeat or operand that wants no gradient") {
  const Variable full = weights({3, 3, 2});
  const Variable rows = weights({3, 1, 2});
  const Variable one = weights({1, 1, 1});
  const Variable other = weights({3, 3, 2});
  const Variable columns = weights({1, 3, 1});
  const Variable swapped = track(sample({3, 3, 2}));
  using Block = Variable<double, 3, Device>;
  const auto run = [](const Block& a, const Block& b, const Block& c) { return Block(a * b + c); };
  check_gradients(inputs(full, rows, one), [&] { return run(full, rows, one); });
  check_gradients(inputs(rows, columns), [&] { return run(rows, columns, rows); });
  check_gradients(inputs(full), [&] { return run(full, full, full); });
  check_gradients(inputs(other), [&] { return run(swapped, other, swapped); });
  check_gradients(inputs(full), [&] { return run(full, transpose<0, 1>(full), full); });
  check_gradients(inputs(full, other), [&] {
    const Block twice = run(full, other, swapped);
    return run(run(twice, other, twice), twice, full);
  });
}

TEST_CASE("sums and scale factors") {
  const Variable a = weights({2, 3});
  const Variable b = weights({3});
  check_gradients(inputs(a, b), [&] { return (2 * a - b / 4) * 0.5 - -a + 1; });
  check_gradients(inputs(a), [&] { return clone(a); });
}

TEST_CASE("views") {
  const Variable x = weights({2, 3, 4});
  check_gradients(inputs(x), [&] { return permute<2, 0, 1>(x); });
  check_gradients(inputs(x), [&] { return slice<1>(select<1>(x, 2), 1, 4, 2).t(); });
  check_gradients(inputs(x), [&] { return squeeze<1>(unsqueeze<1>(reshape(transpose<0, 2>(x), {6, 4}))); });
  check_gradients(inputs(x), [&] { return broadcast_to(slice<1>(x, 1, 2), {2, 2, 3, 4}); });
  check_gradients(inputs(x), [&] {
    const auto [first, second] = chunk<-1, 2>(x);
    return first * second;
  });
  // A product writes its gradient through views: those of a part, and a reshape that no strides express.
  const Variable m = weights({6, 2});
  check_gradients(inputs(x, m), [&] { return matmul(reshape(slice<2>(x, 0, 2), {2, 6}), m); });
  check_gradients(inputs(x, m), [&] { return matmul(reshape(transpose<0, 2>(x), {4, 6}), m); });
}

TEST_CASE("reductions") {
  const Variable x = weights({2, 3, 2}, 0.5, 2);
  check_gradients(inputs(x), [&] { return sum<0, 2>(x); });
  check_gradients(inputs(x), [&] { return mean<1>(x, keepdims); });
  check_gradients(inputs(x), [&] { return max<1>(x); });
  check_gradients(inputs(x), [&] { return min(x); });
  check_gradients(inputs(x), [&] { return prod<1>(x); });
  check_gradients(inputs(x), [&] { return stddev<0, 1>(x); });
  check_gradients(inputs(x), [&] { return biased_var<1>(x); });
  check_gradients(inputs(x), [&] { return norm<2>(x); });
  check_gradients(inputs(x), [&] { return logsumexp<0>(x); });
}

TEST_CASE("ties, zeros and infinite slopes get PyTorch's gradients") {
  const auto gradient_at = [](const Values& point, auto f) {
    const Variable x = parameter(from_vector<double>(point, {1, point.size(), 1}, device));
    Variable(sum(Row(reshape(eval(f(x)), {-1})))).backward();
    return x.grad();
  };
  const auto largest = [](const auto& x) { return max<1>(x); };
  const auto product = [](const auto& x) { return prod<1>(x); };
  check_close(gradient_at({3, 1, 3}, largest), {0.5, 0, 0.5});
  check_close(gradient_at({2, 0, 3}, product), {0, 6, 0});
  check_close(gradient_at({0, 0, 3}, product), {0, 0, 0});
  check_close(gradient_at({0, 0}, [](const auto& x) { return norm<2>(x); }), {0, 0});
  check_close(gradient_at({2, 2}, [](const auto& x) { return stddev<0, 1>(x); }), {0, 0});
  check_close(gradient_at({-1, 4}, [](const auto& x) { return sqrt(relu(x)) + sqrt(where(x > 0, x, 0)); }), {0, 0.5});
}

TEST_CASE("row operations") {
  const Variable x = weights({3, 4});
  const Variable scale = weights({4});
  const Variable shift = weights({4});
  check_gradients(inputs(x), [&] { return softmax(x); });
  check_gradients(inputs(x), [&] { return log_softmax<0>(x); });
  check_gradients(inputs(x, scale, shift), [&] { return layer_norm(x, scale, shift, 0.1); });
  check_gradients(inputs(scale, shift), [&] { return layer_norm(track(x.value()), scale, shift, 0.1); });
  check_gradients(inputs(x, scale), [&] { return rms_norm(x, scale, 0.1); });
}

TEST_CASE("matmul of vectors, matrices and broadcast batches") {
  const Variable v = weights({3});
  const Variable u = weights({3});
  const Variable m = weights({3, 3});
  const Variable bias = weights({3});
  const Variable batch = weights({2, 3, 3});
  const Variable wide = weights({2, 1, 2, 3});
  check_gradients(inputs(v, u), [&] { return matmul(v, u); });
  check_gradients(inputs(batch, v), [&] { return matmul(batch, v); });
  check_gradients(inputs(v, batch), [&] { return matmul(v, batch); });
  check_gradients(inputs(m, batch), [&] { return matmul(m, batch); });
  check_gradients(inputs(wide, batch), [&] { return matmul(wide, batch); });
  check_gradients(inputs(m), [&] { return matmul(2 * m, m.t() / 3); });
  check_gradients(inputs(batch, m, bias), [&] { return relu(linear(batch, m, bias)); });
}

TEST_CASE("attention") {
  const Variable q = weights({2, 3, 2});
  const Variable k = weights({1, 3, 2});
  const Variable v = weights({2, 3, 1});
  const Tensor mask = from_vector<bool>({1, 0, 1, 0, 0, 0, 1, 1, 0}, {3, 3}, device);
  for (const bool is_causal : {false, true})
    check_gradients(inputs(q, k, v), [&] { return attention(q, k, v, mask, is_causal); });
  check_gradients(inputs(q), [&] { return attention(q, q, q, mask, false); });
}

TEST_CASE("gathers with repeated indices, index_add and concat") {
  const Variable x = weights({3, 4});
  const Variable y = weights({3, 2});
  const Variable row = weights({1, 4});
  const Tensor picks = reshape(indices({2, 0, 2, -1, 2, 1}), {3, 2});
  check_gradients(inputs(x), [&] { return take<1>(x, picks); });
  check_gradients(inputs(x), [&] { return take_along<1>(x, track(picks)); });
  check_gradients(inputs(row), [&] { return take_along<1>(row, track(picks)); });
  check_gradients(inputs(x, y), [&] { return index_add<1>(x, indices({3, 3}), y); });
  check_gradients(inputs(x, row), [&] { return index_add<0>(x, indices({0, 2, 0}), row); });
  check_gradients(inputs(x, y), [&] { return concat<1>(x, y, x); });
  check_gradients(inputs(x), [&] { return stack<1>(x, x); });
}

TEST_CASE("a stage that stands twice in an expression") {
  const Variable x = weights({2, 3});
  check_gradients(inputs(x), [&] { return x / sum<1>(x, keepdims) - sum<1>(x, keepdims); });
}

TEST_CASE("scans") {
  const Variable x = weights({3, 5}, 0.5, 1.5);
  check_gradients(inputs(x), [&] { return cumsum<0>(x); });
  // Rows with no zero, with one, and with two.
  const Variable z = parameter(from_vector<double>({2, -3, 0.5, 4, 2, 0, 3, -1, 0, 2, 0, 5}, {3, 4}, device));
  check_gradients(inputs(z), [&] { return cumprod<1>(z); });
}

TEST_CASE("a product that overflows spoils no gradient that does not pass it") {
  const Variable x = parameter(from_vector<double>({2, 0, 1e200, 1e200}, {1, 4}, device));
  Variable(sum(slice<1>(cumprod<1>(x), 0, 2))).backward();
  check_equal(x.grad(), {1, 2, 0, 0});
}

TEST_CASE("a class derived from Variable is an operand") {
  struct Named : Variable<double, 2, Device> {
    std::string name;
  };
  const Named x{weights({2, 3}), "x"};
  check_gradients({detail::trainable_of(x)}, [&] { return x * x; });
}

}  // namespace
}  // namespace sinter::test
