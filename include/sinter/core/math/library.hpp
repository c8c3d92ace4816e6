#pragma once

// The maths library of the device or of the C compiler, under one name for float and double, and without <cmath>.

#include "sinter/core/attributes.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math::library {

SINTER_FN float exp(float x) { return __builtin_expf(x); }
SINTER_FN double exp(double x) { return __builtin_exp(x); }
SINTER_FN float expm1(float x) { return __builtin_expm1f(x); }
SINTER_FN double expm1(double x) { return __builtin_expm1(x); }
SINTER_FN float log(float x) { return __builtin_logf(x); }
SINTER_FN double log(double x) { return __builtin_log(x); }
SINTER_FN float log1p(float x) { return __builtin_log1pf(x); }
SINTER_FN double log1p(double x) { return __builtin_log1p(x); }
SINTER_FN float tanh(float x) { return __builtin_tanhf(x); }
SINTER_FN double tanh(double x) { return __builtin_tanh(x); }
SINTER_FN float erf(float x) { return __builtin_erff(x); }
SINTER_FN double erf(double x) { return __builtin_erf(x); }
SINTER_FN float sin(float x) { return __builtin_sinf(x); }
SINTER_FN double sin(double x) { return __builtin_sin(x); }
SINTER_FN float cos(float x) { return __builtin_cosf(x); }
SINTER_FN double cos(double x) { return __builtin_cos(x); }
SINTER_FN float floor(float x) { return __builtin_floorf(x); }
SINTER_FN double floor(double x) { return __builtin_floor(x); }
SINTER_FN float pow(float x, float y) { return __builtin_powf(x, y); }
SINTER_FN double pow(double x, double y) { return __builtin_pow(x, y); }

// A square root may set errno, and that alone keeps it from being vectorised. We never read errno, so we call it
// through a declaration that says that it has no side effect. What remains is the processor's own instruction.
#if defined(__CUDA_ARCH__) || defined(__CUDA__) || !defined(__ELF__)
SINTER_FN float sqrt(float x) { return __builtin_sqrtf(x); }
SINTER_FN double sqrt(double x) { return __builtin_sqrt(x); }
#elif defined(__clang__)
__attribute__((const)) float sqrt(float x) __asm__("sqrtf");
__attribute__((const)) double sqrt(double x) __asm__("sqrt");
#else
#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1835  // nvcc does not know the attribute on a pointer, but passes it on
#endif
typedef float (*PureOfFloat)(float) __attribute__((const));
typedef double (*PureOfDouble)(double) __attribute__((const));
#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif
SINTER_FN float sqrt(float x) { return reinterpret_cast<PureOfFloat>(&__builtin_sqrtf)(x); }
SINTER_FN double sqrt(double x) { return reinterpret_cast<PureOfDouble>(&__builtin_sqrt)(x); }
#endif

#ifdef __CUDA_ARCH__
SINTER_FN float rsqrt(float x) { return ::rsqrtf(x); }
SINTER_FN double rsqrt(double x) { return ::rsqrt(x); }
#else
SINTER_FN float rsqrt(float x) { return 1 / sqrt(x); }
SINTER_FN double rsqrt(double x) { return 1 / sqrt(x); }
#endif

SINTER_FN float normal_cdf(float x) { return 0.5f + 0.5f * erf(x * 0.70710678f); }
SINTER_FN double normal_cdf(double x) { return 0.5 + 0.5 * erf(x * 0.7071067811865476); }

template <class T>
SINTER_FN T decay(T x) {
  return exp(x);
}

template <class T>
SINTER_FN T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}

}  // namespace sinter::detail::math::library
SINTER_STRICT_FLOAT_END
