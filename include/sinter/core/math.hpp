#pragma once

// The scalar maths that kernels call, for float and double. A GPU has good functions of its own. Those of the host's C
// library would keep a loop from being vectorised, so there we use ours. docs/accuracy.md gives their errors.

#include <cstdint>
#include <type_traits>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/arcs.hpp"
#include "sinter/core/math/basic.hpp"
#include "sinter/core/math/bits.hpp"
#include "sinter/core/math/exponential.hpp"
#include "sinter/core/math/hyperbolic.hpp"
#include "sinter/core/math/hypotenuse.hpp"
#include "sinter/core/math/library.hpp"
#include "sinter/core/math/logarithm.hpp"
#include "sinter/core/math/rational.hpp"
#include "sinter/core/math/remainder.hpp"
#include "sinter/core/math/rounding.hpp"
#include "sinter/core/math/trigonometry.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math {

// Ours need every operation to be rounded as it is written, which the x87 does not promise.
#if defined(__CUDA_ARCH__) || __FLT_EVAL_METHOD__ == 2
namespace preferred = library;
#else
namespace preferred = branch_free;
#endif

using library::rsqrt;
using library::sqrt;
using preferred::acosh;
using preferred::asinh;
using preferred::atanh;
using preferred::cosh;
using preferred::decay;
using preferred::exp;
using preferred::expm1;
using preferred::hypot;
using preferred::log;
using preferred::log10;
using preferred::log1p;
using preferred::log2;
using preferred::sigmoid;
using preferred::sinh;
using preferred::tanh;

SINTER_FN float erf(float x) { return preferred::erf(x); }
SINTER_FN double erf(double x) { return library::erf(x); }

/// The area under the standard normal density up to x. Its error is absolute, and NaN may give a number.
SINTER_FN float normal_cdf(float x) { return preferred::normal_cdf(x); }
SINTER_FN double normal_cdf(double x) { return library::normal_cdf(x); }

#ifdef __CUDA_ARCH__
/// Under --use_fast_math, CUDA's own gives NaN for every negative x.
SINTER_FN float pow(float x, float y) { return branch_free::power_from_magnitude(x, y, library::pow(abs(x), y)); }
#else
SINTER_FN float pow(float x, float y) { return preferred::pow(x, y); }
#endif
SINTER_FN double pow(double x, double y) { return library::pow(x, y); }

// CUDA's sinf, cosf and tanf reduce large angles in local memory, so a GPU uses ours too.
SINTER_FN float sin(float x) { return branch_free::sin(x); }
SINTER_FN double sin(double x) { return library::sin(x); }
SINTER_FN float cos(float x) { return branch_free::cos(x); }
SINTER_FN double cos(double x) { return library::cos(x); }

template <class T>
SINTER_FN T tan(T x) {
  if constexpr (std::is_same_v<T, float>) {
    return branch_free::tan(x);
  } else {
    return library::tan(x);
  }
}

template <class T>
SINTER_FN T asin(T x) {
  if constexpr (std::is_same_v<T, float>) {
    return preferred::asin(x);
  } else {
    return library::asin(x);
  }
}

template <class T>
SINTER_FN T acos(T x) {
  if constexpr (std::is_same_v<T, float>) {
    return preferred::acos(x);
  } else {
    return library::acos(x);
  }
}

template <class T>
SINTER_FN T atan(T x) {
  if constexpr (std::is_same_v<T, float>) {
    return preferred::atan(x);
  } else {
    return library::atan(x);
  }
}

template <class T>
SINTER_FN T atan2(T y, T x) {
  if constexpr (std::is_same_v<T, float>) {
    return preferred::atan2(y, x);
  } else {
    return library::atan2(y, x);
  }
}

template <class T>
SINTER_FN T fmod(T a, T b) {
  if constexpr (std::is_same_v<T, float>) {
    return preferred::fmod(a, b);
  } else {
    return library::fmod(a, b);
  }
}

/// log(e^a + e^b). Equal infinities have no distance.
template <class T>
SINTER_FN T logaddexp(T a, T b) {
  return select(a > b, a, b) + log1p(exp(select(a == b, T(0), -abs(a - b))));
}

template <class T>
struct SineAndCosine {
  T sine;
  T cosine;
};

/// Of an angle below 2^50 that is known more exactly than T could hold it.
template <class T>
SINTER_FN SineAndCosine<T> sine_and_cosine(double angle) {
  if constexpr (std::is_same_v<T, double>) {
    return {sin(angle), cos(angle)};
  } else {
    constexpr double right_angle = 1.5707963267948966;
    constexpr double shift = branch_free::rounder<double, 0>;
    const double nearest = angle * (1 / right_angle) + shift;
    const auto quadrant = static_cast<std::uint32_t>(to_bits(nearest));
    const auto rest = static_cast<float>(angle - (nearest - shift) * right_angle);
    return {branch_free::sin_in_quadrant(rest, quadrant), branch_free::sin_in_quadrant(rest, quadrant + 1)};
  }
}

/// An integer below 2^51 as a double. Before AVX-512, the plain conversion of 64 bits does not vectorise.
SINTER_FN double whole_number(std::int64_t x) {
  constexpr double shift = branch_free::rounder<double, 0>;
  return from_bits<double>(to_bits(shift) + to_bits(x)) - shift;
}

template <class T>
SINTER_FN T floor(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return preferred::floor(x);
  } else {
    return x;
  }
}

template <class T>
SINTER_FN T ceil(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return -floor(-x);
  } else {
    return x;
  }
}

template <class T>
SINTER_FN T trunc(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return flip_sign(floor(abs(x)), x);
  } else {
    return x;
  }
}

/// The nearest whole number, and of two the even one.
template <class T>
SINTER_FN T rint(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return preferred::rint(x);
  } else {
    return x;
  }
}

}  // namespace sinter::detail::math
SINTER_STRICT_FLOAT_END
