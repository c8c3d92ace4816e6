#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "sinter/core/float16.hpp"

namespace sinter::detail {

template <class T>
concept Half = std::same_as<T, float16> || std::same_as<T, bfloat16>;
template <class T>
concept Real = std::same_as<T, float> || std::same_as<T, double> || Half<T>;
template <class T>
concept Integer = std::same_as<T, std::int32_t> || std::same_as<T, std::int64_t> || std::same_as<T, std::int8_t> ||
                  std::same_as<T, std::uint8_t>;
template <class T>
concept Element = Real<T> || Integer<T> || std::same_as<T, bool>;

/// A C++ number, which takes the type of the tensor that it meets.
template <class T>
concept Number = std::is_arithmetic_v<std::remove_cvref_t<T>> || Half<std::remove_cvref_t<T>>;

/// The type in which kernels work on elements of type T.
template <class T>
using Computed = std::conditional_t<Half<T>, float, T>;

template <class T>
constexpr const char* element_name() {
  if (std::same_as<T, float>) return "float";
  if (std::same_as<T, double>) return "double";
  if (std::same_as<T, float16>) return "float16";
  if (std::same_as<T, bfloat16>) return "bfloat16";
  if (std::same_as<T, std::int32_t>) return "int32_t";
  if (std::same_as<T, std::int64_t>) return "int64_t";
  if (std::same_as<T, std::int8_t>) return "int8_t";
  return std::same_as<T, std::uint8_t> ? "uint8_t" : "bool";
}

}  // namespace sinter::detail
