#pragma once

// Formats numbers as NumPy does. The numbers of one tensor become cells: strings that all have the same width.

#include <charconv>
#include <cstdlib>
#include <string>
#include <string_view>

#include "sinter/core/element.hpp"
#include "sinter/core/text.hpp"
#include "sinter/io/number_class.hpp"

namespace sinter::detail::printing {

// These limits are NumPy's defaults.
/// The most digits that are printed after the point.
inline constexpr Index precision = 8;
/// A magnitude below this is printed in scientific notation.
inline constexpr double smallest_positional = 1e-4;
/// A tensor is printed in scientific notation if its largest magnitude is more than this many times its smallest.
inline constexpr double widest_positional_ratio = 1000;
/// A double of rank 0 is printed in scientific notation from here on, as Python prints a float.
inline constexpr double scalar_double_scientific_from = 1e16;

inline Index length(std::string_view words) { return static_cast<Index>(words.size()); }
inline Index larger(Index a, Index b) { return a > b ? a : b; }
inline std::string filler(Index count, char fill = ' ') { return std::string(larger(count, 0), fill); }
inline std::string right_aligned(const std::string& word, Index width) { return filler(width - length(word)) + word; }

/// What printing needs to know of a floating-point type. Its values come as doubles.
struct RealType {
  std::size_t size;
  double (*round)(double);
  /// A tensor with a magnitude this large is printed in scientific notation, since the type's digits no longer tell all
  /// whole numbers apart.
  double scientific_from;
};

template <Real T>
constexpr double scientific_threshold() {
  if constexpr (std::same_as<T, double>) {
    return 1e8;
  } else if constexpr (std::same_as<T, float>) {
    return 1e6;
  } else if constexpr (std::same_as<T, float16>) {
    return 1e3;
  } else {
    static_assert(std::same_as<T, bfloat16>, "sinter: this element type cannot be printed; cast it first");
    return 1e2;
  }
}

template <Real T>
inline constexpr RealType real_type{sizeof(T), [](double x) { return static_cast<double>(static_cast<T>(x)); },
                                    scientific_threshold<T>()};

/// A magnitude in decimal: the point comes after the first digit.
struct Decimal {
  std::string digits;
  Index exponent = 0;
};

/// Converts a magnitude to decimal. If no number of digits is given, it uses the fewest that read back as the same
/// Value.
template <class Value, class... Precision>
Decimal to_decimal(Value magnitude, Precision... digits_after_point) {
  char buffer[32] = {};
  std::to_chars(buffer, buffer + sizeof buffer - 1, magnitude, std::chars_format::scientific, digits_after_point...);
  Decimal decimal;
  const char* at = buffer;
  for (; *at != 'e' && *at != '\0'; ++at) {
    if (*at != '.') decimal.digits += *at;
  }
  if (*at == 'e') decimal.exponent = std::strtoll(at + 1, nullptr, 10);
  return decimal;
}

inline Decimal rounded(double magnitude, Index digits) { return to_decimal(magnitude, static_cast<int>(digits - 1)); }

/// The fewest digits that read back as the same value of the type.
inline Decimal shortest(double magnitude, const RealType& type) {
  if (type.size == sizeof(double)) return to_decimal(magnitude);
  if (type.size == sizeof(float)) return to_decimal(static_cast<float>(magnitude));
  const auto reads_back = [&](const Decimal& x) {
    const std::string spelled = text({x.digits, "e", x.exponent + 1 - length(x.digits)});
    return type.round(std::strtod(spelled.c_str(), nullptr)) == magnitude;
  };
  constexpr Index digits_of_any_float = 9;
  for (Index digits = 1; digits < digits_of_any_float; ++digits) {
    Decimal candidate = rounded(magnitude, digits);
    if (reads_back(candidate)) return candidate;
    // The values that round to a power of two reach further above it than below, so the next decimal up may read back
    // where the nearest does not. One that ends in 9 would carry into a shorter form, which has been tried.
    if (candidate.digits.back()++ != '9' && reads_back(candidate)) return candidate;
  }
  return rounded(magnitude, digits_of_any_float);
}

/// A finite number, split where a column of them is aligned.
struct Numeral {
  std::string whole;
  std::string fraction;
  Index exponent = 0;
};

inline Numeral numeral(double value, const Decimal& decimal, bool scientific) {
  const Index point = scientific ? 1 : decimal.exponent + 1;
  const std::string digits = filler(1 - point, '0') + decimal.digits + filler(point - length(decimal.digits), '0');
  const auto whole_digits = static_cast<std::size_t>(larger(point, 1));
  return {(NumberClass(value).has_minus_sign() ? "-" : "") + digits.substr(0, whole_digits),
          digits.substr(whole_digits), decimal.exponent};
}

/// The shortest numeral, cut to the precision.
inline Numeral brief_numeral(double value, const RealType& type, bool scientific) {
  Decimal decimal = shortest(__builtin_fabs(value), type);
  const Index most_digits = precision + 1 + (scientific ? 0 : decimal.exponent);
  if (length(decimal.digits) > most_digits) {
    decimal = rounded(__builtin_fabs(value), most_digits);
    decimal.digits.erase(decimal.digits.find_last_not_of('0') + 1);
  }
  return numeral(value, decimal, scientific);
}

inline std::string exponent_suffix(Index exponent, Index least_digits = 2) {
  const std::string digits = text({exponent < 0 ? -exponent : exponent});
  return text({exponent < 0 ? "e-" : "e+", filler(least_digits - length(digits), '0'), digits});
}

// These take references, since -ffast-math lets a compiler assume that a double passed by value is finite.
inline bool is_finite(const double& value) { return NumberClass(value).is_finite(); }
inline const char* non_finite_name(const double& value) {
  const NumberClass number(value);
  if (number.is_nan()) return "nan";
  return number.has_minus_sign() ? "-inf" : "inf";
}

/// Formats a tensor of rank 0, which keeps all its digits.
inline std::string real_scalar(const double& value, const RealType& type) {
  if (!is_finite(value)) return non_finite_name(value);
  const double magnitude = __builtin_fabs(value);
  const double scientific_from = type.size == sizeof(double) ? scalar_double_scientific_from : type.scientific_from;
  const bool scientific = magnitude != 0 && (magnitude < smallest_positional || magnitude >= scientific_from);
  const Numeral x = numeral(value, shortest(magnitude, type), scientific);
  if (!scientific) return text({x.whole, ".", x.fraction.empty() ? "0" : x.fraction});
  return text({x.whole, x.fraction.empty() ? "" : ".", x.fraction, exponent_suffix(x.exponent)});
}

inline bool needs_scientific(const double* values, Index count, const RealType& type) {
  double smallest = 0;
  double largest = 0;
  for (Index i = 0; i < count; ++i) {
    if (!is_finite(values[i]) || values[i] == 0) continue;
    const double magnitude = __builtin_fabs(values[i]);
    if (magnitude >= type.scientific_from || magnitude < type.round(smallest_positional)) return true;
    if (smallest == 0 || magnitude < smallest) smallest = magnitude;
    if (magnitude > largest) largest = magnitude;
  }
  // A ratio far above the limit is not rounded to the type, in which it could be infinite.
  return largest > 2 * widest_positional_ratio * smallest ||
         (largest > 0 && type.round(largest / smallest) > widest_positional_ratio);
}

/// The values as cells of one width, end to end.
inline std::string real_cells(const double* values, Index count, const RealType& type) {
  const bool scientific = needs_scientific(values, count, type);
  Index whole = 0;
  Index fraction = 0;
  Index suffix = 0;
  Index width = 0;
  for (Index i = 0; i < count; ++i) {
    if (!is_finite(values[i])) {
      width = larger(width, length(non_finite_name(values[i])));
      continue;
    }
    const Numeral x = brief_numeral(values[i], type, scientific);
    whole = larger(whole, length(x.whole));
    fraction = larger(fraction, length(x.fraction));
    if (scientific) suffix = larger(suffix, length(exponent_suffix(x.exponent)));
    width = larger(width, whole + 1 + fraction + suffix);
  }

  const auto cell = [&](const double& value) -> std::string {
    if (!is_finite(value)) return non_finite_name(value);
    Numeral x = brief_numeral(value, type, scientific);
    if (!scientific) return text({x.whole, ".", x.fraction, filler(fraction - length(x.fraction))});
    // A short number is padded with further digits of its own value, not with zeros.
    if (length(x.fraction) < fraction) x = numeral(value, rounded(__builtin_fabs(value), 1 + fraction), true);
    return text({x.whole, ".", x.fraction, exponent_suffix(x.exponent, suffix - length("e+"))});
  };
  std::string cells;
  for (Index i = 0; i < count; ++i) cells += right_aligned(cell(values[i]), width);
  return cells;
}

inline std::string integer_cells(const Index* values, Index count) {
  Index width = 0;
  for (Index i = 0; i < count; ++i) width = larger(width, length(text({values[i]})));
  std::string cells;
  for (Index i = 0; i < count; ++i) cells += right_aligned(text({values[i]}), width);
  return cells;
}

inline std::string bool_cells(const Index* values, Index count) {
  std::string cells;
  for (Index i = 0; i < count; ++i) cells += values[i] != 0 ? " True" : "False";
  return cells;
}

}  // namespace sinter::detail::printing
