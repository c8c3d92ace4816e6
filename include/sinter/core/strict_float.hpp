#pragma once

// The arithmetic of kernels stands between SINTER_STRICT_FLOAT_BEGIN and SINTER_STRICT_FLOAT_END, where -ffast-math and
// its parts are switched off. Our approximations and sums need each operation to be rounded as it is written. Both
// stand after a header's includes, so that other headers keep the user's flags.

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    defined(__NO_SIGNED_ZEROS__) || __FINITE_MATH_ONLY__
#define SINTER_FAST_MATH
#endif

#ifdef __NVCC__
#pragma nv_diag_suppress 1675  // nvcc does not know the host compiler's pragmas, but passes them on
#endif

#if defined(__CUDA_ARCH__)
#define SINTER_STRICT_FLOAT_BEGIN
#define SINTER_STRICT_FLOAT_END
#elif defined(__clang__) && (defined(__x86_64__) || __clang_major__ >= 16)
// Clang has no macro for some of those flags, so it is always told.
#define SINTER_STRICT_FLOAT_BEGIN _Pragma("float_control(precise, on, push)")
#define SINTER_STRICT_FLOAT_END _Pragma("float_control(pop)")
#elif defined(SINTER_FAST_MATH) && !defined(__clang__)
#define SINTER_STRICT_FLOAT_BEGIN                                                       \
  _Pragma("GCC push_options") _Pragma("GCC optimize(\"no-unsafe-math-optimizations\")") \
      _Pragma("GCC optimize(\"no-associative-math,no-reciprocal-math,signed-zeros\")")  \
          _Pragma("GCC optimize(\"no-finite-math-only\")")
#define SINTER_STRICT_FLOAT_END _Pragma("GCC pop_options")
#else
#define SINTER_STRICT_FLOAT_BEGIN
#define SINTER_STRICT_FLOAT_END
#endif
