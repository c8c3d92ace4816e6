#pragma once

#include <cstdint>
#include <type_traits>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/bits.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

template <class T>
concept Arithmetic = std::is_arithmetic_v<T>;

/// A float that rounds to the same 16-bit value as `value` does. Rounding to nearest twice could land on a tie that
/// was none, so an inexact result is truncated and has its last bit set instead.
template <class T>
SINTER_FN float round_to_odd(T value) {
  if constexpr (std::is_same_v<T, float> || sizeof(T) <= 2) {
    return static_cast<float>(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    const auto nearest = static_cast<float>(value);
    const bool above = static_cast<T>(nearest) > value;
    const bool below = static_cast<T>(nearest) < value;
    const bool overshot = math::select(value < 0, below, above);
    return math::from_bits<float>((math::to_bits(nearest) - std::uint32_t{overshot}) | std::uint32_t{above || below});
  } else if constexpr (sizeof(T) == 4) {
    return round_to_odd(static_cast<double>(value));
  } else {
    constexpr T beyond_double = 0x7ff;  // the bits of a 64-bit integer for which a double may have no room
    const bool fits = (value >> 53) == 0 || (value >> 53) == static_cast<T>(-1);
    const T shortened = (value | ((value & beyond_double) + beyond_double)) & ~beyond_double;
    return round_to_odd(static_cast<double>(fits ? value : shortened));
  }
}

SINTER_FN std::uint16_t encode_float16(float value) {
#ifdef __CUDA_ARCH__
  std::uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const auto magnitude = static_cast<std::int32_t>(math::to_bits(value) & 0x7fffffff);
  const std::int32_t capped = magnitude < (143 << 23) ? magnitude : 143 << 23;  // 2^16 becomes infinity
  const std::int32_t power = capped & 0x7f800000;
  // Floats above `anchor` are as far apart as float16 values around this one, so adding it does the rounding.
  const std::int32_t anchor = (power > (113 << 23) ? power : 113 << 23) + (13 << 23);
  const std::uint32_t steps = math::to_bits(math::from_bits<float>(capped) + math::from_bits<float>(anchor)) - anchor;
  const std::uint32_t unsigned_bits = ((anchor - (126 << 23)) >> 13) + steps;
  const std::uint32_t nan_bit = static_cast<std::uint32_t>(0x7f800000 - magnitude) >> 31 << 9;
  return static_cast<std::uint16_t>(unsigned_bits | nan_bit | (math::to_bits(value) >> 31 << 15));
#endif
}

SINTER_FN float decode_float16(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  const std::uint32_t word = std::uint32_t{bits} << 16;
  // The offset takes the highest exponent to that of float, so infinity and NaN survive the scaling.
  const float if_normal = math::from_bits<float>((word << 1 >> 4) + (224 << 23)) * 0x1p-112f;
  const std::uint32_t normal = math::to_bits(if_normal);
  const std::uint32_t subnormal = math::to_bits(if_normal * 2 - 0x1p-14f);  // the smaller only for subnormals
  return math::from_bits<float>((subnormal < normal ? subnormal : normal) | (word & 0x80000000));
#endif
}

SINTER_FN std::uint16_t encode_bfloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  std::uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const std::uint32_t bits = math::to_bits(value);
  const bool is_nan = static_cast<std::int32_t>(bits & 0x7fffffff) > 0x7f800000;
  return static_cast<std::uint16_t>(math::select(is_nan, 0x7fc00000u, bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
#endif
}

SINTER_FN float decode_bfloat16(std::uint16_t bits) { return math::from_bits<float>(std::uint32_t{bits} << 16); }

}  // namespace detail

// NOLINTBEGIN(google-explicit-constructor): these convert as the built-in numbers do

/// IEEE 754 half precision: 11 significant bits, up to 65504. It only stores; arithmetic on it is done in float.
/// Numbers convert to it by rounding to nearest, ties to even.
struct float16 {
  float16() = default;
  SINTER_FN float16(float value) : bits_(detail::encode_float16(value)) {}
  template <detail::Arithmetic T>
  SINTER_FN float16(T value) : float16(detail::round_to_odd(value)) {}

  SINTER_FN operator float() const { return detail::decode_float16(bits_); }

  SINTER_FN static float16 from_bits(std::uint16_t bits) { return __builtin_bit_cast(float16, bits); }
  SINTER_FN std::uint16_t bits() const { return bits_; }

 private:
  std::uint16_t bits_;
};

/// The upper half of a float: 8 significant bits, and the range of float. It is used as float16 is.
struct bfloat16 {
  bfloat16() = default;
  SINTER_FN bfloat16(float value) : bits_(detail::encode_bfloat16(value)) {}
  template <detail::Arithmetic T>
  SINTER_FN bfloat16(T value) : bfloat16(detail::round_to_odd(value)) {}

  SINTER_FN operator float() const { return detail::decode_bfloat16(bits_); }

  SINTER_FN static bfloat16 from_bits(std::uint16_t bits) { return __builtin_bit_cast(bfloat16, bits); }
  SINTER_FN std::uint16_t bits() const { return bits_; }

 private:
  std::uint16_t bits_;
};

// NOLINTEND(google-explicit-constructor)

}  // namespace sinter
SINTER_STRICT_FLOAT_END
