#pragma once

// The CMake target sinter::prebuilt holds instances of the templates that do not depend on an expression, and tells the
// files that link it so through these macros:
//
//   SINTER_PREBUILT          1 if it was compiled with optimisation, and otherwise 0
//   SINTER_PREBUILT_float    it holds the instances for float; likewise for double, float16 and bfloat16
//
// An optimised file does not use an unoptimised library, which would slow it down: it compiles its own instances. An
// unoptimised file always uses the library, because the linker would prefer that file's slow copies for the whole
// program.

#if defined(SINTER_PREBUILT) && (SINTER_PREBUILT || !defined(__OPTIMIZE__))
#define SINTER_USES_PREBUILT
#endif

// The lists of instances take `instance`, which is `extern template` where they are used and `template` in the library.
#define SINTER_FUNCTION(instance, ...) instance decltype(__VA_ARGS__) __VA_ARGS__;
#define SINTER_CLASS(instance, ...) instance class __VA_ARGS__;
#define SINTER_STRUCT(instance, ...) instance struct __VA_ARGS__;

#ifdef SINTER_PREBUILT_float
#define SINTER_IF_float(...) __VA_ARGS__
#else
#define SINTER_IF_float(...)
#endif
#ifdef SINTER_PREBUILT_double
#define SINTER_IF_double(...) __VA_ARGS__
#else
#define SINTER_IF_double(...)
#endif
#ifdef SINTER_PREBUILT_float16
#define SINTER_IF_float16(...) __VA_ARGS__
#else
#define SINTER_IF_float16(...)
#endif
#ifdef SINTER_PREBUILT_bfloat16
#define SINTER_IF_bfloat16(...) __VA_ARGS__
#else
#define SINTER_IF_bfloat16(...)
#endif

/// Expands `list(instance, T, Device)` for each element type that the library holds.
#define SINTER_FOR_PREBUILT_ELEMENTS(list, instance, Device)                                      \
  SINTER_IF_float(list(instance, float, Device)) SINTER_IF_double(list(instance, double, Device)) \
      SINTER_IF_float16(list(instance, float16, Device)) SINTER_IF_bfloat16(list(instance, bfloat16, Device))
