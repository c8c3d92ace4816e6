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

#include "sinter/io/stored_array.hpp"

namespace sinter::detail {

template <class Stored>
auto read_element(const char* bytes, bool big_endian) {
  if constexpr (std::same_as<Stored, bool>) {
    return static_cast<std::uint8_t>(*bytes != 0);  // As in NumPy, any byte but 0 is true.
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
  constexpr auto lowest = static_cast<std::int64_t>(std::numeric_limits<Whole>::min());
  constexpr auto highest = static_cast<std::int64_t>(std::numeric_limits<Whole>::max());
  if constexpr (std::is_integral_v<From>) {
    return std::cmp_greater_equal(value, lowest) && std::cmp_less_equal(value, highest);
  } else {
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

template <class Stored, class T>
void convert_elements(const std::string& subject, const StoredArray& array, std::size_t first, std::size_t count,
                      T* out) {
  const char* bytes = array.bytes.data() + first * sizeof(Stored);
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

/// Copies `count` elements of a stored array, from the `first` on, into host memory as values of type T.
template <class T>
void decode(const std::string& subject, const StoredArray& array, std::size_t first, std::size_t count, T* out) {
  if (count == 0) return;
  if (has_bits_of<T>(array)) {
    auto* bytes = reinterpret_cast<char*>(out);
    std::memcpy(bytes, array.bytes.data() + first * sizeof(T), count * sizeof(T));
    for (std::size_t i = 0; array.big_endian && i < count; ++i) {
      std::reverse(bytes + i * sizeof(T), bytes + (i + 1) * sizeof(T));
    }
    return;
  }
  switch (array.dtype) {
    case Dtype::boolean: return convert_elements<bool>(subject, array, first, count, out);
    case Dtype::i8: return convert_elements<std::int8_t>(subject, array, first, count, out);
    case Dtype::i16: return convert_elements<std::int16_t>(subject, array, first, count, out);
    case Dtype::i32: return convert_elements<std::int32_t>(subject, array, first, count, out);
    case Dtype::i64: return convert_elements<std::int64_t>(subject, array, first, count, out);
    case Dtype::u8: return convert_elements<std::uint8_t>(subject, array, first, count, out);
    case Dtype::u16: return convert_elements<std::uint16_t>(subject, array, first, count, out);
    case Dtype::u32: return convert_elements<std::uint32_t>(subject, array, first, count, out);
    case Dtype::u64: return convert_elements<std::uint64_t>(subject, array, first, count, out);
    case Dtype::f16: return convert_elements<float16>(subject, array, first, count, out);
    case Dtype::bf16: return convert_elements<bfloat16>(subject, array, first, count, out);
    case Dtype::f32: return convert_elements<float>(subject, array, first, count, out);
    case Dtype::f64: return convert_elements<double>(subject, array, first, count, out);
    case Dtype::long_double: return convert_elements<long double>(subject, array, first, count, out);
  }
}

}  // namespace sinter::detail
