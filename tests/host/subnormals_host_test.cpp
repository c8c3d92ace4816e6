// Work that makes tiny results flushes them to zero on x86, where they are slow. Other work keeps them, and the
// caller's floating-point mode stays as it was.

#include <cfenv>

#include "sinter/nn.hpp"
#include "support/test.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>

namespace sinter::test {
namespace {

constexpr unsigned flush_to_zero = 1U << 15U;
constexpr unsigned status_flags = 0x3f;
constexpr unsigned read_a_subnormal = 0x2;

template <class X>
Index subnormals_in(const X& x) {
  Index count = 0;
  for (const float element : x.to_vector()) count += std::fpclassify(element) == FP_SUBNORMAL ? 1 : 0;
  return count;
}

/// From 0 down to -128, which takes exp through the subnormal numbers. It is long enough for threads to share.
Tensor<float, 2> falling() { return reshape(arange<float>(1 << 17) / -1024, {1, -1}); }

TEST_CASE("saturated functions, products and gradients give no subnormal numbers") {
  const unsigned mode = _mm_getcsr() & ~status_flags;
  const Tensor x = falling();
  CHECK_EQ(subnormals_in(exp(x)), 0);
  CHECK_EQ(subnormals_in(sigmoid(slice<1>(x, 92000, 92064))), 0);
  CHECK_EQ(subnormals_in(softmax(x)), 0);
  CHECK_EQ(subnormals_in(sum<0>(exp(x) * 1e-3)), 0);
  CHECK_EQ(subnormals_in(matmul(exp(x).t(), full<float>({1, 4}, 1e-3))), 0);
  const Variable w = parameter(x);
  Variable(mean(sigmoid(w))).backward();
  CHECK_EQ(subnormals_in(w.grad()), 0);
  check_close(exp(full<float>({1}, -87)) * 1e37, {std::exp(-87.0) * 1e37});
  CHECK_EQ(_mm_getcsr() & ~status_flags, mode);
}

TEST_CASE("prod keeps a subnormal number, which a later factor may make large again") {
  CHECK_EQ(prod(full<float>({140}, 0.5)).item(), 0x1p-140F);
  CHECK_EQ(prod(from_vector<float>({0x1p-70F, 0x1p-70F, 0x1p100F}, {3})).item(), 0x1p-40F);
}

TEST_CASE("no step of such work reads a subnormal number") {
  // With the mode set already, the library leaves the status flags for this thread to see.
  const Tensor q = eval(randn<float>({64, 16}) * 20);
  const Variable logits = parameter(slice<1>(falling(), 0, 1 << 17, 64));
  const optim::Adam optimizer({logits});
  const unsigned before = _mm_getcsr();
  _mm_setcsr((before & ~status_flags) | flush_to_zero);
  eval(attention(q, q / 20, q));
  Variable(sum(square(softmax(logits)) + silu(logits) + softplus(logits))).backward();
  optimizer.step();
  const unsigned after = _mm_getcsr();
  _mm_setcsr(before);
  CHECK_EQ(after & read_a_subnormal, 0);
  CHECK_NE(after & flush_to_zero, 0);
}

TEST_CASE("plain arithmetic keeps subnormal numbers, also on threads that have flushed before") {
  const Tensor tiny = full<float>({1 << 17}, 0x1p-140F);
  eval(exp(falling()));
  CHECK_EQ(subnormals_in(tiny * 2 + tiny), tiny.numel());
  CHECK_EQ(sum(tiny).item(), 0x1p-123F);
  CHECK_EQ(matmul(slice<0>(tiny, 0, 1), full<float>({1}, 0x1p100F)).item(), 0x1p-40F);
}

TEST_CASE("all threads round as the caller does") {
  const Tensor x = ones<float>({1 << 20});
  std::fesetround(FE_UPWARD);
  const Tensor above = x + 0x1p-30F;
  std::fesetround(FE_TONEAREST);
  CHECK_EQ(min(above).item(), 1 + 0x1p-23F);
  CHECK_EQ(max(x + 0x1p-30F).item(), 1);
}

}  // namespace
}  // namespace sinter::test
#endif
