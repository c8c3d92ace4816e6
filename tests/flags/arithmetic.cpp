// Results that a compiler spoils if its flags let it: by fusing a multiplication with the next operation, or by
// -ffast-math. tests/flags/run builds this in several ways. Nothing here relies on the program's own arithmetic.

#include <cstdio>
#include <sstream>
#include <string>

#include "sinter/nn.hpp"

namespace {

using namespace sinter;

#ifdef __CUDACC__
constexpr Cuda device;
#else
constexpr Host device;
#endif

int failures = 0;

/// Every element must be a number from `low` to `high`.
template <class X>
void expect(const char* name, const X& x, double low, double high) {
  for (const auto element : x.to_vector()) {
    const auto value = static_cast<double>(element);
    if (std::to_string(value).find('n') == std::string::npos && value >= low && value <= high) continue;
    std::printf("%s gives %.9g, not %.9g to %.9g\n", name, value, low, high);
    ++failures;
    return;
  }
}

struct Times {
  SINTER_FN float operator()(float a, float b) const { return a * b; }
};
struct Minus {
  SINTER_FN float operator()(float a, float b) const { return a - b; }
};

void check_that_operations_round_by_themselves() {
  const Tensor a = full<float>({3, 100}, 0.3F, device);
  const Tensor b = clone(a);
  const Tensor wide = full<double>({100}, 0.3, device);
  expect("a difference of products", sqrt(a * a - b * b), 0, 0);
  expect("the same in double", sqrt(square(wide) - clone(wide) * wide), 0, 0);
  expect("activations that end in a product", silu(a) - silu(b) + (gelu(a) - gelu(b)), 0, 0);
  expect("the user's functors", elementwise(Minus{}, elementwise(Times{}, a, a), elementwise(Times{}, b, b)), 0, 0);
  expect("a product and its stored self", a * a - eval(b * b), 0, 0);
  expect("a row's product and its maximum", sqrt(max<-1>(a * a, keepdims) - a * a), 0, 0);
  const Tensor signs = from_vector<float>({0.3F, -0.3F}, {2, 1, 1}, device);
  expect("a sum of products", sum<0>(signs * a), 0, 0);
#ifndef __CUDACC__  // cuBLAS may fuse its addend's factor.
  const Tensor column = reshape(arange<float>(37, device) * 0.7F, {37, 1});
  const Tensor row = reshape(arange<float>(53, device) * 0.9F, {1, 53});
  expect("scaled matrix products", 0.3F * matmul(column, row) - 0.3F * matmul(column, row), 0, 0);
#endif
  expect("a sum that is not reassociated", (a + 1e7F) - 1e7F, 0, 0);
  expect("a quotient", (a * 1e38F * 8) / (b * 1e38F * 8), 1, 1);

  const Variable w = parameter(a);
  Variable(sum(abs(w * w - b * b))).backward();
  expect("a value that the backward pass computes again", w.grad(), 0, 0);
}

void check_finite_data() {
  const Tensor offset = eval(randn<float>({100000}, device) + 1e5F);
  expect("a variance far from zero", var(offset), 0.98, 1.02);
  const Tensor a = full<float>({70}, -2, device);
  expect("the maximum of negative numbers", max(a), -2, -2);
  expect("its position", argmax(a), 0, 0);
  expect("logsumexp", logsumexp(a * 1000), -1995.76, -1995.74);
  expect("a power of a negative number", pow(a, 3), -8.0001, -7.9999);
  expect("exp", exp(a), 0.135335, 0.135336);
  expect("a saturated sigmoid", sigmoid(a * 100) + sigmoid(a * -100), 1, 1);
  expect("floor", floor(a * 1.25), -3, -3);
  expect("rounding", round(a * 1.25) + ceil(a * 1.25) + trunc(a * 1.25), -6, -6);
  expect("an exact remainder", remainder(a * -0x1p99F, 3) + floor_divide(a / -2, 0.1F), 10, 10);
  expect("angles and hyperbolic functions", tan(atan2(a, 1)) + asinh(sinh(a)), -4.00001, -3.99999);
  expect("sin", sin(a * 50), 0.506365, 0.506366);
  expect("the root of zero", sqrt(a + 2), 0, 0);
  expect("a certain and wrong answer", binary_cross_entropy(a + 2, a + 3), 100, 100);
  expect("a subnormal float16", cast<float>(eval(cast<float16>(a * -0x1.4p-24F))), 0x1p-23, 0x1p-23);
  const Tensor q = ones<float>({2, 1}, device);
  expect("causal attention", attention(q, q, q, causal), 1, 1);
  expect("a query that sees no key", attention(q, q, q, zeros<bool>({2, 2}, device)), 0, 0);
}

/// An estimate of a root or of a reciprocal, however well refined, misses some of these whole numbers.
void check_that_roots_and_quotients_are_exact() {
  const Tensor n = arange<float>(4096, device) + 1;
  const Tensor squares = n * n;
  expect("a quotient of whole numbers", squares / n - n, 0, 0);
  expect("the root of a square in double", sqrt(cast<double>(squares)) - cast<double>(n), 0, 0);
#ifndef __CUDACC__  // --use_fast_math asks for CUDA's estimates.
  expect("the root of a square", sqrt(squares) - n, 0, 0);
  expect("its reciprocal", rsqrt(squares) - 1 / n, 0, 0);
  expect("the norm of one number", norm<0>(unsqueeze<0>(n)) - n, 0, 0);
#endif
}

void check_printing() {
  std::ostringstream out;
  out << sqrt(from_vector<float>({1, -1}, {2}, device)) << 1 / from_vector<float>({1, 0}, {2}, device);
  if (out.str() == "[ 1. nan][ 1. inf]") return;
  std::printf("NaN and infinity print as %s\n", out.str().c_str());
  ++failures;
}

}  // namespace

int main() {
  check_that_operations_round_by_themselves();
  check_finite_data();
  check_that_roots_and_quotients_are_exact();
  check_printing();
  return failures;
}
