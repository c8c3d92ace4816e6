#pragma once

// The maths library of the device or of the C compiler, under one name for float and double, and without <cmath>.

#include "sinter/core/attributes.hpp"

// Clang gives a call the flags of its command line, whatever a pragma says, so under -ffast-math a square root would be
// an estimate. The operand of a conversion does obey the pragma, and a conversion there and back compiles to nothing.
#if defined(__clang__) && !defined(__CUDA_ARCH__)
#define SINTER_STRICT_CALL(call) static_cast<decltype(call)>(static_cast<long double>(call))
#else
#define SINTER_STRICT_CALL(call) call
#endif

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math::library {

SINTER_FN float exp(float x) { return SINTER_STRICT_CALL(__builtin_expf(x)); }
SINTER_FN double exp(double x) { return SINTER_STRICT_CALL(__builtin_exp(x)); }
SINTER_FN float expm1(float x) { return SINTER_STRICT_CALL(__builtin_expm1f(x)); }
SINTER_FN double expm1(double x) { return SINTER_STRICT_CALL(__builtin_expm1(x)); }
SINTER_FN float log(float x) { return SINTER_STRICT_CALL(__builtin_logf(x)); }
SINTER_FN double log(double x) { return SINTER_STRICT_CALL(__builtin_log(x)); }
SINTER_FN float log1p(float x) { return SINTER_STRICT_CALL(__builtin_log1pf(x)); }
SINTER_FN double log1p(double x) { return SINTER_STRICT_CALL(__builtin_log1p(x)); }
SINTER_FN float tanh(float x) { return SINTER_STRICT_CALL(__builtin_tanhf(x)); }
SINTER_FN double tanh(double x) { return SINTER_STRICT_CALL(__builtin_tanh(x)); }
SINTER_FN float erf(float x) { return SINTER_STRICT_CALL(__builtin_erff(x)); }
SINTER_FN double erf(double x) { return SINTER_STRICT_CALL(__builtin_erf(x)); }
SINTER_FN float sin(float x) { return SINTER_STRICT_CALL(__builtin_sinf(x)); }
SINTER_FN double sin(double x) { return SINTER_STRICT_CALL(__builtin_sin(x)); }
SINTER_FN float cos(float x) { return SINTER_STRICT_CALL(__builtin_cosf(x)); }
SINTER_FN double cos(double x) { return SINTER_STRICT_CALL(__builtin_cos(x)); }
SINTER_FN float floor(float x) { return SINTER_STRICT_CALL(__builtin_floorf(x)); }
SINTER_FN double floor(double x) { return SINTER_STRICT_CALL(__builtin_floor(x)); }
SINTER_FN float log2(float x) { return SINTER_STRICT_CALL(__builtin_log2f(x)); }
SINTER_FN double log2(double x) { return SINTER_STRICT_CALL(__builtin_log2(x)); }
SINTER_FN float log10(float x) { return SINTER_STRICT_CALL(__builtin_log10f(x)); }
SINTER_FN double log10(double x) { return SINTER_STRICT_CALL(__builtin_log10(x)); }
SINTER_FN float sinh(float x) { return SINTER_STRICT_CALL(__builtin_sinhf(x)); }
SINTER_FN double sinh(double x) { return SINTER_STRICT_CALL(__builtin_sinh(x)); }
SINTER_FN float cosh(float x) { return SINTER_STRICT_CALL(__builtin_coshf(x)); }
SINTER_FN double cosh(double x) { return SINTER_STRICT_CALL(__builtin_cosh(x)); }
SINTER_FN float asinh(float x) { return SINTER_STRICT_CALL(__builtin_asinhf(x)); }
SINTER_FN double asinh(double x) { return SINTER_STRICT_CALL(__builtin_asinh(x)); }
SINTER_FN float acosh(float x) { return SINTER_STRICT_CALL(__builtin_acoshf(x)); }
SINTER_FN double acosh(double x) { return SINTER_STRICT_CALL(__builtin_acosh(x)); }
SINTER_FN float atanh(float x) { return SINTER_STRICT_CALL(__builtin_atanhf(x)); }
SINTER_FN double atanh(double x) { return SINTER_STRICT_CALL(__builtin_atanh(x)); }
SINTER_FN float tan(float x) { return SINTER_STRICT_CALL(__builtin_tanf(x)); }
SINTER_FN double tan(double x) { return SINTER_STRICT_CALL(__builtin_tan(x)); }
SINTER_FN float asin(float x) { return SINTER_STRICT_CALL(__builtin_asinf(x)); }
SINTER_FN double asin(double x) { return SINTER_STRICT_CALL(__builtin_asin(x)); }
SINTER_FN float acos(float x) { return SINTER_STRICT_CALL(__builtin_acosf(x)); }
SINTER_FN double acos(double x) { return SINTER_STRICT_CALL(__builtin_acos(x)); }
SINTER_FN float atan(float x) { return SINTER_STRICT_CALL(__builtin_atanf(x)); }
SINTER_FN double atan(double x) { return SINTER_STRICT_CALL(__builtin_atan(x)); }
SINTER_FN float rint(float x) { return SINTER_STRICT_CALL(__builtin_rintf(x)); }
SINTER_FN double rint(double x) { return SINTER_STRICT_CALL(__builtin_rint(x)); }
SINTER_FN float atan2(float y, float x) { return SINTER_STRICT_CALL(__builtin_atan2f(y, x)); }
SINTER_FN double atan2(double y, double x) { return SINTER_STRICT_CALL(__builtin_atan2(y, x)); }
SINTER_FN float hypot(float x, float y) { return SINTER_STRICT_CALL(__builtin_hypotf(x, y)); }
SINTER_FN double hypot(double x, double y) { return SINTER_STRICT_CALL(__builtin_hypot(x, y)); }
SINTER_FN float fmod(float x, float y) { return SINTER_STRICT_CALL(__builtin_fmodf(x, y)); }
SINTER_FN double fmod(double x, double y) { return SINTER_STRICT_CALL(__builtin_fmod(x, y)); }
SINTER_FN float pow(float x, float y) { return SINTER_STRICT_CALL(__builtin_powf(x, y)); }
SINTER_FN double pow(double x, double y) { return SINTER_STRICT_CALL(__builtin_pow(x, y)); }

// A square root may set errno, and that alone keeps it from being vectorised. We never read errno, so we call it
// through a declaration that says that it has no side effect. What remains is the processor's own instruction.
#if defined(__CUDA_ARCH__) || defined(__CUDA__) || !defined(__ELF__)
SINTER_FN float sqrt(float x) { return SINTER_STRICT_CALL(__builtin_sqrtf(x)); }
SINTER_FN double sqrt(double x) { return SINTER_STRICT_CALL(__builtin_sqrt(x)); }
#elif defined(__clang__)
__attribute__((const)) float pure_sqrt(float x) __asm__("sqrtf");
__attribute__((const)) double pure_sqrt(double x) __asm__("sqrt");
SINTER_FN float sqrt(float x) { return SINTER_STRICT_CALL(pure_sqrt(x)); }
SINTER_FN double sqrt(double x) { return SINTER_STRICT_CALL(pure_sqrt(x)); }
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

#undef SINTER_STRICT_CALL
