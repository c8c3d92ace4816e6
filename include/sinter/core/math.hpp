#pragma once

// The scalar maths that kernels call, on either device.

#include <math.h>

#include "sinter/core/math/basic.hpp"
#include "sinter/core/math/bits.hpp"

namespace sinter::detail::math {

SINTER_FN float exp(float x) { return ::expf(x); }
SINTER_FN double exp(double x) { return ::exp(x); }
SINTER_FN float expm1(float x) { return ::expm1f(x); }
SINTER_FN double expm1(double x) { return ::expm1(x); }
SINTER_FN float log(float x) { return ::logf(x); }
SINTER_FN double log(double x) { return ::log(x); }
SINTER_FN float log1p(float x) { return ::log1pf(x); }
SINTER_FN double log1p(double x) { return ::log1p(x); }
SINTER_FN float tanh(float x) { return ::tanhf(x); }
SINTER_FN double tanh(double x) { return ::tanh(x); }
SINTER_FN float erf(float x) { return ::erff(x); }
SINTER_FN double erf(double x) { return ::erf(x); }
SINTER_FN float sin(float x) { return ::sinf(x); }
SINTER_FN double sin(double x) { return ::sin(x); }
SINTER_FN float cos(float x) { return ::cosf(x); }
SINTER_FN double cos(double x) { return ::cos(x); }
SINTER_FN float sqrt(float x) { return ::sqrtf(x); }
SINTER_FN double sqrt(double x) { return ::sqrt(x); }
SINTER_FN float pow(float x, float y) { return ::powf(x, y); }
SINTER_FN double pow(double x, double y) { return ::pow(x, y); }
SINTER_FN float rsqrt(float x) { return 1 / sqrt(x); }
SINTER_FN double rsqrt(double x) { return 1 / sqrt(x); }
SINTER_FN float floor(float x) { return ::floorf(x); }
SINTER_FN double floor(double x) { return ::floor(x); }
template <class T>
SINTER_FN T floor(T x) {
  return x;
}

}  // namespace sinter::detail::math
