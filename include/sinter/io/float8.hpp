#pragma once

// The 8-bit floating types that PyTorch stores. They can only be read, and each of their values is a float.

#include <bit>
#include <cstdint>

namespace sinter::detail {

/// Which codes of an 8-bit type are not finite numbers.
enum class Float8Specials {
  /// The highest exponent stands for infinity and NaN, as in IEEE 754.
  highest_exponent,
  /// There is no infinity, and the code with all exponent and fraction bits set is NaN.
  highest_code,
  /// There is no infinity, and NaN takes the place of minus zero.
  minus_zero,
};

// Results are given as a float's bits, since -ffast-math may drop a branch that gives NaN, infinity or minus zero.
inline constexpr std::uint32_t float_infinity_bits = 0x7F80'0000;
inline constexpr std::uint32_t float_nan_bits = 0x7FC0'0000;
inline constexpr int float_fraction_bits = 23;
inline constexpr int float_exponent_bias = 127;

/// A sign bit, an exponent and a fraction.
template <int FractionBits, int ExponentBias, Float8Specials Specials>
struct Float8 {
  static constexpr std::uint32_t float_bits(std::uint32_t code) {
    constexpr std::uint32_t highest = 0x7F;
    constexpr std::uint32_t infinity = highest >> FractionBits << FractionBits;
    const std::uint32_t sign = code >> 7 << 31;
    const std::uint32_t magnitude = code & highest;
    if (Specials == Float8Specials::highest_exponent && magnitude >= infinity) {
      return sign | (magnitude == infinity ? float_infinity_bits : float_nan_bits);
    }
    if (Specials == Float8Specials::highest_code && magnitude == highest) return sign | float_nan_bits;
    if (magnitude == 0) return Specials == Float8Specials::minus_zero && sign != 0 ? float_nan_bits : sign;
    // A subnormal code is shifted until its leading one lies where a normal code has its implied one.
    const int shift =
        magnitude >> FractionBits == 0 ? FractionBits + 1 - static_cast<int>(std::bit_width(magnitude)) : 0;
    const auto added_bias = static_cast<std::uint32_t>(float_exponent_bias - ExponentBias - shift);
    return sign | ((magnitude << (shift + float_fraction_bits - FractionBits)) + (added_bias << float_fraction_bits));
  }
};

using Float8E4M3 = Float8<3, 7, Float8Specials::highest_code>;
using Float8E5M2 = Float8<2, 15, Float8Specials::highest_exponent>;
using Float8E4M3Fnuz = Float8<3, 8, Float8Specials::minus_zero>;
using Float8E5M2Fnuz = Float8<2, 16, Float8Specials::minus_zero>;

/// A power of two, stored as a float's exponent alone.
struct Float8E8M0 {
  static constexpr std::uint32_t float_bits(std::uint32_t code) {
    if (code == 0xFF) return float_nan_bits;
    return code == 0 ? 1U << (float_fraction_bits - 1) : code << float_fraction_bits;  // 2^-127 is a subnormal float.
  }
};

/// The bits of the float for each code, so that converting an element is one load.
template <class Format>
struct Float8Table {
  static constexpr std::uint32_t codes = 256;

  constexpr Float8Table() {
    for (std::uint32_t code = 0; code < codes; ++code) float_bits[code] = Format::float_bits(code);
  }

  std::uint32_t float_bits[codes] = {};
};

template <class Format>
inline constexpr Float8Table<Format> float8_table;

template <class Stored>
concept IsFloat8 = requires { Stored::float_bits(0); };

}  // namespace sinter::detail
