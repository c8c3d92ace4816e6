#include <tuple>

#include "autograd/finite_differences.hpp"

namespace sinter::test::custom {

using Matrix = Tensor<double, 2, Device>;
using Vector = Tensor<double, 1, Device>;
using Powers = Tensor<Index, 1, Device>;

#ifdef __CUDACC__
__global__ void square_each(const double* x, double* y) { y[threadIdx.x] = x[threadIdx.x] * x[threadIdx.x]; }
#endif

/// As a user's kernel would, it takes the elements to be row-major.
Matrix squares(const Matrix& x) {
  const Matrix y = empty<double>(x.shape(), device);
#ifdef __CUDACC__
  square_each<<<1, static_cast<unsigned>(x.numel()), 0, current_stream(device)>>>(x.data(), y.data());
#else
  for (Index i = 0; i < x.numel(); ++i) y.data()[i] = x.data()[i] * x.data()[i];
#endif
  return y;
}

/// x * x * factors * w, whose integer input stands between the others.
template <class X, class W>
auto scaled_squares(const X& x, const Powers& factors, const W& w) {
  return custom_function(
      [](const Matrix& a, const Powers& n, const Vector& b) { return squares(a) * cast<double>(n) * b; },
      [](const Matrix& g, const Matrix& y, const Matrix& a, const Powers& /*n*/, const Vector& b) {
        CHECK_EQ(g.strides()[1], 1);
        return std::tuple{2 * g * y / a, eval(sum<0>(g * y) / b)};
      },
      x, factors, w);
}

TEST_CASE("a custom function stands in the middle of a model, with a skip connection around it") {
  const Variable x = weights({3, 2}, 0.5, 2);
  const Variable w = weights({3}, 0.5, 2);
  const Powers factors = arange<Index>(3, device);
  const auto model = [&](const auto& p) {
    const auto h = eval(tanh(p).t());
    return sum(scaled_squares(h, factors, w) + h) + sum(scaled_squares(p.t(), factors, w.value()));
  };
  check_gradients(inputs(x), [&] { return model(x); });
  check_gradients(inputs(w), [&] { return scaled_squares(x.value().t(), factors, w); });
  static_assert(std::same_as<decltype(scaled_squares(x.value(), factors, w.value())), Matrix>);

  detail::trainable_of(x)->clear_gradient();
  Variable(model(x)).backward();
  check_close(grad(model, x.value()), values(x.grad()), 1e-12);
}

TEST_CASE("a custom function refuses a gradient of the wrong shape, and inputs that were written") {
  const Variable x = weights({2, 2});
  const auto first_row = [](const Matrix& g, const Matrix& /*y*/, const Matrix& /*x*/) {
    return std::tuple{slice<0>(g, 0, 1)};
  };
  const Variable wrong = sum(custom_function(squares, first_row, x));
  check_throws<ShapeError>([&] { wrong.backward(); }, {"custom_function", "input 0", "[2, 2]", "[1, 2]"});
  const Variable stale = sum(custom_function(squares, first_row, x));
  x.value().assign(0);
  check_throws<StaleError>([&] { stale.backward(); }, {"custom_function"});
  const auto rewrites = [&](const auto& p) {
    const Variable y = custom_function(squares, first_row, p);
    y.value().assign(0);
    return sum(y);
  };
  check_throws<StaleError>([&] { grad(rewrites, x.value()); }, {"custom_function"});
}

TEST_CASE("a custom function of 16-bit values") {
  using Halves = Tensor<bfloat16, 1, Device>;
  const Variable x = parameter(full<bfloat16>({2}, 3, device));
  const Variable y = custom_function([](const Halves& a) { return a; },
                                     [](const Halves& g, const Halves&, const Halves&) { return std::tuple{-g}; }, x);
  y.backward(from_vector<bfloat16>({1, 2}, {2}, device));
  check_equal(x.grad(), {-1, -2});
}

TEST_CASE("backward takes the gradient of a value of any shape") {
  const Variable x = parameter(from_vector<double>({1, 2, 3, 4}, {2, 2}, device));
  const Matrix g = from_vector<double>({1, 10, 100, 1000}, {2, 2}, device);
  const Variable y = x * x;
  check_throws<ShapeError>([&] { y.backward(slice<0>(g, 0, 1)); }, {"backward", "[2, 2]", "[1, 2]"});
  y.backward(g.t());
  check_equal(x.grad(), {2, 400, 60, 8000});
  Variable(x.t() + x).backward(x.grad());
  check_equal(x.grad(), {6, 860, 520, 24000});
}

}  // namespace sinter::test::custom
