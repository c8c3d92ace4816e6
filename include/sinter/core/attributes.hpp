#pragma once

#include "sinter/core/strict_float.hpp"

/// Marks a function that kernels call, on either device. It is always inlined, so that host loops vectorise.
#ifdef __CUDACC__
#define SINTER_FN __host__ __device__ __attribute__((always_inline)) inline
#else
#define SINTER_FN __attribute__((always_inline)) inline
#endif

// Always inlined into the loop that calls it, whichever instruction set that loop is compiled for.
#define SINTER_HOST_FN __attribute__((always_inline)) inline

namespace sinter::detail {

/// Delays a static_assert until the template that holds it is used.
template <class...>
inline constexpr bool never = false;

}  // namespace sinter::detail
