#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "sinter/core/element.hpp"

namespace sinter::detail {

static_assert(std::endian::native == std::endian::little, "sinter: files need a little-endian CPU; build for one");

/// The kinds of number that can be read from a file. A tensor holds only some of them.
enum class Dtype {
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f16,
  bf16,
  f32,
  f64,
  long_double,
  f8_e4m3,
  f8_e5m2,
  f8_e4m3_fnuz,
  f8_e5m2_fnuz,
  f8_e8m0
};

enum class NumberKind { boolean, integer, real };

struct DtypeFacts {
  Dtype dtype;
  NumberKind kind;
  std::size_t size;
  std::string_view name;
  /// How each format spells the type, and the name of the tensor element that equals it. Each is empty where there is
  /// none.
  std::string_view npy, safetensors, element;
};

inline constexpr DtypeFacts dtype_table[] = {
    {Dtype::boolean, NumberKind::boolean, 1, "bool", "b1", "BOOL", element_name<bool>()},
    {Dtype::i8, NumberKind::integer, 1, "int8", "i1", "I8", element_name<std::int8_t>()},
    {Dtype::i16, NumberKind::integer, 2, "int16", "i2", "I16", ""},
    {Dtype::i32, NumberKind::integer, 4, "int32", "i4", "I32", element_name<std::int32_t>()},
    {Dtype::i64, NumberKind::integer, 8, "int64", "i8", "I64", element_name<std::int64_t>()},
    {Dtype::u8, NumberKind::integer, 1, "uint8", "u1", "U8", element_name<std::uint8_t>()},
    {Dtype::u16, NumberKind::integer, 2, "uint16", "u2", "U16", ""},
    {Dtype::u32, NumberKind::integer, 4, "uint32", "u4", "U32", ""},
    {Dtype::u64, NumberKind::integer, 8, "uint64", "u8", "U64", ""},
    {Dtype::f16, NumberKind::real, 2, "float16", "f2", "F16", element_name<float16>()},
    {Dtype::bf16, NumberKind::real, 2, "bfloat16", "", "BF16", element_name<bfloat16>()},
    {Dtype::f32, NumberKind::real, 4, "float32", "f4", "F32", element_name<float>()},
    {Dtype::f64, NumberKind::real, 8, "float64", "f8", "F64", element_name<double>()},
    {Dtype::long_double, NumberKind::real, sizeof(long double), "longdouble", sizeof(long double) == 16 ? "f16" : "",
     "", ""},
    {Dtype::f8_e4m3, NumberKind::real, 1, "float8_e4m3fn", "", "F8_E4M3", ""},
    {Dtype::f8_e5m2, NumberKind::real, 1, "float8_e5m2", "", "F8_E5M2", ""},
    {Dtype::f8_e4m3_fnuz, NumberKind::real, 1, "float8_e4m3fnuz", "", "F8_E4M3FNUZ", ""},
    {Dtype::f8_e5m2_fnuz, NumberKind::real, 1, "float8_e5m2fnuz", "", "F8_E5M2FNUZ", ""},
    {Dtype::f8_e8m0, NumberKind::real, 1, "float8_e8m0fnu", "", "F8_E8M0", ""},
};

constexpr const DtypeFacts& facts(Dtype dtype) { return dtype_table[static_cast<std::size_t>(dtype)]; }

constexpr bool is_real(Dtype dtype) { return facts(dtype).kind == NumberKind::real; }

/// Finds a type by its spelling in one column of the table, as in `find_dtype(&DtypeFacts::npy, "f4")`.
constexpr std::optional<Dtype> find_dtype(std::string_view DtypeFacts::* column, std::string_view spelling) {
  for (const DtypeFacts& row : dtype_table) {
    if (!spelling.empty() && row.*column == spelling) return row.dtype;
  }
  return std::nullopt;
}

template <class T>
inline constexpr Dtype dtype_of = *find_dtype(&DtypeFacts::element, element_name<T>());

}  // namespace sinter::detail
