// Every elementwise function and activation, against the values that tests/reference/functions.py took from PyTorch.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "sinter/sinter.hpp"
#include "support/reference.hpp"

namespace sinter::test {
namespace {

Values pytorch(const std::string& name) { return reference_row("functions.txt", name); }

/// The error allowed is relative to the result, or to `least_scale` where that is larger.
template <class T>
bool agrees(double actual, double expected, double least_scale) {
  using Limits = std::numeric_limits<T>;
  if (std::abs(expected) > Limits::max()) return actual == std::copysign(inf, expected);
  if (std::isnan(expected)) return std::isnan(actual);
  const double scale = std::max({std::abs(expected), least_scale, double{Limits::min()}});
  return std::abs(actual - expected) <= 8 * Limits::epsilon() * scale;
}

template <class T>
void check_row(const std::string& name, const Values& actual, double least_scale = 0) {
  const Values x = pytorch("x");
  const Values expected = pytorch(name);
  REQUIRE_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    CHECK_MESSAGE(agrees<T>(actual[i], expected[i], least_scale), name, " at ", x[i], " is ", actual[i], ", not ",
                  expected[i]);
  }
}

template <class T>
auto inputs(const std::string& name = "x") {
  const Values x = pytorch(name);
  return from_vector<T>(std::vector<T>(x.begin(), x.end()), {x.size()}, device);
}

TEST_CASE_TEMPLATE("functions give PyTorch's values", T, float, double) {
  const Tensor x = inputs<T>();
  check_row<T>("abs", values(abs(x)));
  check_row<T>("square", values(square(x)));
  check_row<T>("sqrt", values(sqrt(x)));
  check_row<T>("rsqrt", values(rsqrt(x)));
  check_row<T>("exp", values(exp(x)));
  check_row<T>("expm1", values(expm1(x)));
  check_row<T>("log", values(log(x)));
  check_row<T>("log1p", values(log1p(x)));
  check_row<T>("sin", values(sin(x)));
  check_row<T>("cos", values(cos(x)));
  check_row<T>("tanh", values(tanh(x)));
  check_row<T>("erf", values(erf(x)));
  check_row<T>("floor", values(floor(x)));
  check_row<T>("isnan", values(isnan(x)));
  check_row<T>("isfinite", values(isfinite(x)));
  check_row<T>("pow(x,3)", values(pow(x, 3)));
  check_row<T>("pow(x,-1.5)", values(pow(x, -1.5)));
  check_row<T>("pow(2,x)", values(pow(2, x)));
  check_row<T>("pow(x,x)", values(pow(x, x)));
}

TEST_CASE_TEMPLATE("circular, hyperbolic and logarithmic functions give PyTorch's values", T, float, double) {
  const Tensor x = inputs<T>();
  check_row<T>("tan", values(tan(x)));
  check_row<T>("asin", values(asin(x)));
  check_row<T>("acos", values(acos(x)));
  check_row<T>("atan", values(atan(x)));
  check_row<T>("sinh", values(sinh(x)));
  check_row<T>("cosh", values(cosh(x)));
  check_row<T>("asinh", values(asinh(x)));
  check_row<T>("acosh", values(acosh(x)));
  check_row<T>("atanh", values(atanh(x)));
  check_row<T>("log2", values(log2(x)));
  check_row<T>("log10", values(log10(x)));
}

/// Unlike `check_equal`, it tells the two zeros apart.
void check_identical(const Values& actual, const Values& expected) {
  CHECK_EQ(difference(actual, expected, 0), "");
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (expected[i] == 0) CHECK_MESSAGE(std::signbit(actual.at(i)) == std::signbit(expected[i]), "element ", i);
  }
}

TEST_CASE_TEMPLATE("rounding keeps the sign of zero, and a tie goes to the even side", T, float, double) {
  const Tensor x = inputs<T>();
  check_identical(values(ceil(x)), pytorch("ceil"));
  check_identical(values(round(x)), pytorch("round"));
  check_identical(values(trunc(x)), pytorch("trunc"));
  check_identical(values(sign(x)), pytorch("sign"));
  check_identical(values(isinf(x)), pytorch("isinf"));
  const Tensor ties = from_vector<T>({-0.0, -0.5, 0.49999997f, 1.5, -3.5, 4194304.5, 8388609}, {7}, device);
  check_identical(values(round(ties)), {-0.0, -0.0, 0, 2, -4, 4194304, 8388609});
  check_identical(values(sign(ties)), {0, -1, 1, 1, -1, 1, 1});
}

template <class T>
void check_pairs(const std::string& name, const Values& actual) {
  const Values a = pytorch("a");
  const Values b = pytorch("b");
  const Values expected = pytorch(name);
  REQUIRE_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    const bool is_other_zero = expected[i] == 0 && std::signbit(actual[i]) != std::signbit(expected[i]);
    if (agrees<T>(actual[i], expected[i], 0) && !is_other_zero) continue;
    FAIL_CHECK(name, " of ", a[i], " and ", b[i], " is ", actual[i], ", not ", expected[i]);
  }
}

TEST_CASE_TEMPLATE("functions of two operands give PyTorch's values for every pair", T, float, double) {
  const Tensor a = inputs<T>("a");
  const Tensor b = inputs<T>("b");
  check_pairs<T>("atan2", values(atan2(a, b)));
  check_pairs<T>("hypot", values(hypot(a, b)));
  check_pairs<T>("logaddexp", values(logaddexp(a, b)));
  check_pairs<T>("copysign", values(copysign(a, b)));
  check_pairs<T>("floor_divide", values(floor_divide(a, b)));
  check_pairs<T>("remainder", values(remainder(a, b)));
}

TEST_CASE_TEMPLATE("activations give PyTorch's values", T, float, double) {
  const Tensor x = inputs<T>();
  check_row<T>("relu", values(relu(x)));
  check_row<T>("leaky_relu", values(leaky_relu(x)));
  check_row<T>("leaky_relu(x,0.3)", values(leaky_relu(x, 0.3)));
  check_row<T>("elu", values(elu(x)));
  check_row<T>("elu(x,0.3)", values(elu(x, 0.3)));
  check_row<T>("sigmoid", values(sigmoid(x)));
  check_row<T>("silu", values(silu(x)));
  check_row<T>("softplus", values(softplus(x)));
  // For negative x, PyTorch adds 1 to something near -1, so only its absolute error is small.
  check_row<T>("gelu", values(gelu(x)), 1);
  check_row<T>("gelu_tanh", values(gelu_tanh(x)), 1);
}

TEST_CASE("exact functions work on integers, and wrap") {
  constexpr std::int32_t lowest = std::numeric_limits<std::int32_t>::lowest();
  const Tensor x = from_vector<std::int32_t>({lowest, -3, 0, 65537}, {4}, device);
  check_equal(abs(x), {lowest, 3, 0, 65537});
  check_equal(square(x), {0, 9, 0, 131073});
  check_equal(relu(floor(x)), {0, 0, 0, 65537});
  check_equal(isfinite(x) && !isnan(x), {1, 1, 1, 1});
  check_equal(square(relu(abs(from_vector<std::uint8_t>({0, 15, 200}, {3}, device)))), {0, 225, 64});
}

TEST_CASE("16-bit elements are computed in float and rounded once") {
  // e^20 is beyond float16, so this also shows that nothing is rounded on the way.
  check_equal(log(exp(from_vector<float16>({20, -20, 0.1}, {3}, device))), {20, -20, 0.0999755859375});
  check_equal(asinh(sinh(from_vector<float16>({20, -20}, {2}, device))), {20, -20});
  check_equal(remainder(from_vector<bfloat16>({0x1p100, -1}, {2}, device), 3), {1, 2});
  check_equal(sigmoid(from_vector<bfloat16>({0, 1, -inf}, {3}, device)), {0.5, 0.73046875, 0});
}

/// At every finite input where PyTorch has a slope. Many are differences from 1, so the error allowed is absolute.
template <class T, class Op>
void check_slope_in(Op op, const std::string& name) {
  const Values x = pytorch("x");
  const Values expected = pytorch(name + "'");
  for (std::size_t i = 0; i < x.size(); ++i) {
    const auto input = static_cast<T>(x[i]);
    if (!std::isfinite(input) || std::isnan(expected[i])) continue;
    const double slope = op.slope(input, op(input));
    CHECK_MESSAGE(agrees<T>(slope, expected[i], 2), name, "' at ", x[i], " is ", slope, ", not ", expected[i]);
  }
}

template <class F>
double finite_difference(F f, double x) {
  constexpr double step = 1e-6;
  return (f(x + step) - f(x - step)) / (2 * step);
}

template <class Op>
void check_slope(Op op, const std::string& name = Op::name) {
  check_slope_in<float>(op, name);
  check_slope_in<double>(op, name);
  for (const double x : {-3.3, -0.7, 0.2, 1.9, 5.1}) {
    if (std::isnan(op(x))) continue;
    CHECK_MESSAGE(is_close(op.slope(x, op(x)), finite_difference(op, x), 1e-8), name, "' at ", x);
  }
}

TEST_CASE("slopes match finite differences, and PyTorch's at kinks and far from zero") {
  using namespace detail;
  const auto check_all = [](auto... ops) { (check_slope(ops), ...); };
  check_all(Abs{}, Square{}, Sqrt{}, Rsqrt{}, Exp{}, Expm1{}, Log{}, Log1p{}, Sin{}, Cos{}, Tanh{}, Erf{}, Floor{});
  check_all(Tan{}, Asin{}, Acos{}, Atan{}, Sinh{}, Cosh{}, Asinh{}, Acosh{}, Atanh{}, Log2{}, Log10{});
  check_all(Sign{}, Ceil{}, Round{}, Trunc{});
  check_all(Relu{}, Sigmoid{}, Silu{}, Softplus{}, Gelu{}, GeluTanh{});
  check_slope(LeakyRelu{Coefficient(0.3)}, "leaky_relu(x,0.3)");
  check_slope(Elu{Coefficient(0.3)}, "elu(x,0.3)");
}

/// At every finite pair where the function has a value.
template <class Op>
void check_pullbacks(Op op) {
  const Values a = pytorch("a");
  const Values b = pytorch("b");
  const Values along_a = pytorch(std::string(Op::name) + "'a");
  const Values along_b = pytorch(std::string(Op::name) + "'b");
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (!std::isfinite(a[i]) || !std::isfinite(b[i]) || std::isnan(op(a[i], b[i]))) continue;
    INFO(std::string(Op::name), " at ", a[i], " and ", b[i]);
    CHECK(agrees<double>(op.template pullback<0>(2.0, op(a[i], b[i]), a[i], b[i]), 2 * along_a[i], 0));
    CHECK(agrees<double>(op.template pullback<1>(2.0, op(a[i], b[i]), a[i], b[i]), 2 * along_b[i], 0));
  }
}

TEST_CASE("functions of two operands have PyTorch's gradients, at zeros and steps too") {
  using namespace detail;
  const auto check_all = [](auto... ops) { (check_pullbacks(ops), ...); };
  check_all(Atan2{}, Hypot{}, LogAddExp{}, CopySign{}, FloorRemainder{});
}

TEST_CASE("pow passes a gradient to both operands, and none that is zero times infinity") {
  const detail::Pow power;
  const auto by_base = [&](double a, double b) { return power.pullback<0>(3.0, power(a, b), a, b); };
  const auto by_exponent = [&](double a, double b) { return power.pullback<1>(3.0, power(a, b), a, b); };
  CHECK(is_close(by_base(1.7, -2.3), 3 * finite_difference([](double a) { return std::pow(a, -2.3); }, 1.7), 1e-8));
  CHECK(is_close(by_exponent(1.7, -2.3), 3 * finite_difference([](double b) { return std::pow(1.7, b); }, -2.3), 1e-8));
  CHECK_EQ(by_base(-2, 3), 36);
  CHECK_EQ(by_base(0, 0), 0);
  CHECK_EQ(by_exponent(0, 0), 0);
  CHECK_EQ(by_exponent(0, 2), 0);
}

}  // namespace
}  // namespace sinter::test

// A program that opens the namespace still reaches the C library with plain numbers.
namespace functions_of_numbers {
using namespace sinter;

TEST_CASE("the names of <cmath> keep their meaning for numbers") {
  const auto all_of = [](auto x) {
    return tan(x) + asin(x) + acos(x) + atan(x) + atan2(x, 1) + sinh(x) + cosh(x) + asinh(x) + acosh(x) + atanh(x - 1) +
           log2(x) + log10(x) + hypot(x, x) + copysign(x, -1) + ceil(x) + round(x) + trunc(x) + remainder(3 * x, 2);
  };
  CHECK(test::is_close(all_of(1.0), 10.712869356096379, 1e-12));
  CHECK_EQ(all_of(1), all_of(1.0));
  using std::isinf;
  CHECK(isinf(test::inf));
}

}  // namespace functions_of_numbers
