#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>

#include "sinter/io/float8.hpp"
#include "sinter/io/number_class.hpp"
#include "sinter/io/stored_array.hpp"

namespace sinter::detail {

template <class Stored>
auto read_element(const char* bytes, bool big_endian) {
  if constexpr (std::same_as<Stored, bool>) {
    return static_cast<std::uint8_t>(*bytes != 0);  // As in NumPy, any byte but 0 is true.
  } else if constexpr (IsFloat8<Stored>) {
    return __builtin_bit_cast(float, float8_table<Stored>.float_bits[static_cast<unsigned char>(*bytes)]);
  } else {
    char ordered[sizeof(Stored)];
    if (big_endian) std::reverse_copy(bytes, bytes + sizeof(Stored), ordered);
    Stored value;
    std::memcpy(static_cast<void*>(&value), big_endian ? ordered : bytes, sizeof(Stored));
    return static_cast<Computed<Stored>>(value);
  }
}

template <class Whole, class From>
bool holds_exactly(From value) {
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8_t is a number
  constexpr auto lowest = static_cast<std::int64_t>(std::numeric_limits<Whole>::min());
  constexpr auto highest = static_cast<std::int64_t>(std::numeric_limits<Whole>::max());
  if constexpr (std::is_integral_v<From>) {
    return std::cmp_greater_equal(value, lowest) && std::cmp_less_equal(value, highest);
  } else {
    if (!NumberClass(static_cast<double>(value)).is_finite()) return false;
    // This is a power of two, so every floating type holds it exactly, which is not true of `highest`.
    constexpr std::int64_t half_of_end = highest / 2 + 1;
    return value >= static_cast<From>(lowest) && value < 2 * static_cast<From>(half_of_end) &&
           static_cast<From>(static_cast<std::int64_t>(value)) == value;
  }
}

[[noreturn]] inline void fail_to_convert(const std::string& subject, const StoredArray& array, std::size_t position,
                                         long double value, Dtype wanted) {
  // These many digits tell all doubles apart, and print any 64-bit integer in full.
  constexpr int real_digits = 17;
  constexpr int integer_digits = 20;
  char digits[48];
  std::snprintf(digits, sizeof digits, "%.*Lg", is_real(array.dtype) ? real_digits : integer_digits, value);
  fail<FormatError>({subject, " holds the ", facts(array.dtype).name, " value ", digits, " (element ", position,
                     " in the file), which ", facts(wanted).element,
                     " cannot hold exactly. Ask for a wider type or for double, or correct the data"});
}

/// Converts `count` elements in `bytes`, which are those of the array from the `first` on.
template <class Stored, class T>
void convert_elements(const std::string& subject, const StoredArray& array, const char* bytes, std::size_t first,
                      std::size_t count, T* out) {
  const bool big_endian = array.big_endian;
  for (std::size_t i = 0; i < count; ++i) {
    const auto value = read_element<Stored>(bytes + i * sizeof(Stored), big_endian);
    if constexpr (!Real<T>) {
      if (!holds_exactly<T>(value)) fail_to_convert(subject, array, first + i, value, dtype_of<T>);
    }
    if constexpr (Half<T> && std::same_as<Stored, long double>) {
      // The 16-bit types have no constructor from long double, because kernels have no such type.
      out[i] = T(static_cast<double>(value));
    } else {
      out[i] = static_cast<T>(value);  // NOLINT(bugprone-signed-char-misuse): an int8 is a number
    }
  }
}

/// True where the elements can be taken bit for bit, NaN payloads included. A stored bool may be any byte.
template <class T>
bool has_bits_of(const StoredArray& array) {
  return array.dtype == dtype_of<T> && array.dtype != Dtype::boolean;
}

template <class T>
using ConvertElements = decltype(&convert_elements<bool, T>);

template <class T>
ConvertElements<T> converter_from(Dtype stored) {
  switch (stored) {
    case Dtype::boolean: return convert_elements<bool, T>;
    case Dtype::i8: return convert_elements<std::int8_t, T>;
    case Dtype::i16: return convert_elements<std::int16_t, T>;
    case Dtype::i32: return convert_elements<std::int32_t, T>;
    case Dtype::i64: return convert_elements<std::int64_t, T>;
    case Dtype::u8: return convert_elements<std::uint8_t, T>;
    case Dtype::u16: return convert_elements<std::uint16_t, T>;
    case Dtype::u32: return convert_elements<std::uint32_t, T>;
    case Dtype::u64: return convert_elements<std::uint64_t, T>;
    case Dtype::f16: return convert_elements<float16, T>;
    case Dtype::bf16: return convert_elements<bfloat16, T>;
    case Dtype::f32: return convert_elements<float, T>;
    case Dtype::f64: return convert_elements<double, T>;
    case Dtype::long_double: return convert_elements<long double, T>;
    case Dtype::f8_e4m3: return convert_elements<Float8E4M3, T>;
    case Dtype::f8_e5m2: return convert_elements<Float8E5M2, T>;
    case Dtype::f8_e4m3_fnuz: return convert_elements<Float8E4M3Fnuz, T>;
    case Dtype::f8_e5m2_fnuz: return convert_elements<Float8E5M2Fnuz, T>;
    case Dtype::f8_e8m0: return convert_elements<Float8E8M0, T>;
  }
  __builtin_unreachable();
}

/// Copies `count` elements of a stored array, from the `first` on, into host memory as values of type T.
template <class T>
void decode(const std::string& subject, const StoredArray& array, std::size_t first, std::size_t count, T* out) {
  if (has_bits_of<T>(array)) {
    auto* bytes = reinterpret_cast<char*>(out);
    array.bytes.read(first * sizeof(T), bytes, count * sizeof(T));
    for (std::size_t i = 0; array.big_endian && i < count; ++i) {
      std::reverse(bytes + i * sizeof(T), bytes + (i + 1) * sizeof(T));
    }
    return;
  }
  char piece[32 << 10];  // This stays in the cache, and still makes the cost of a read small.
  const std::size_t stored_size = facts(array.dtype).size;
  const std::size_t at_once = sizeof piece / stored_size;
  for (std::size_t done = 0; done < count; done += at_once) {
    const std::size_t now = std::min(at_once, count - done);
    array.bytes.read((first + done) * stored_size, piece, now * stored_size);
    converter_from<T>(array.dtype)(subject, array, piece, first + done, now, out + done);
  }
}

}  // namespace sinter::detail
