#pragma once

#include <concepts>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <string>
#include <string_view>

namespace sinter {

using Index = std::int64_t;

namespace detail {

/// A view of a shape of any rank, for code that is not a template.
struct Dims {
  const Index* values;
  int rank;
};

/// One part of a message. It only refers to its value, so building a message inlines next to no code.
class Phrase {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  constexpr Phrase(const char* words) : Phrase(std::string_view(words)) {}
  Phrase(const std::string& words) : Phrase(std::string_view(words)) {}
  constexpr Phrase(std::string_view words) : data_(words.data()), integer_(static_cast<Index>(words.size())) {}
  constexpr Phrase(Dims shape) : kind_(Kind::shape), data_(shape.values), integer_(shape.rank) {}
  constexpr Phrase(double number) : kind_(Kind::real), real_(number) {}
  template <std::integral I>
  constexpr Phrase(I number)
      : kind_(std::is_signed_v<I> ? Kind::integer : Kind::natural), integer_(static_cast<Index>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  [[gnu::cold, gnu::noinline]] void append_to(std::string& out) const {
    char digits[32];
    switch (kind_) {
      case Kind::words: out.append(static_cast<const char*>(data_), static_cast<std::size_t>(integer_)); return;
      case Kind::shape: append_shape_to(out); return;
      case Kind::integer: std::snprintf(digits, sizeof digits, "%lld", static_cast<long long>(integer_)); break;
      case Kind::natural:
        std::snprintf(digits, sizeof digits, "%llu", static_cast<unsigned long long>(integer_));
        break;
      case Kind::real: std::snprintf(digits, sizeof digits, "%g", real_); break;
    }
    out += digits;
  }

 private:
  enum class Kind { words, shape, integer, natural, real };

  void append_shape_to(std::string& out) const {
    out += '[';
    for (Index axis = 0; axis < integer_; ++axis) {
      if (axis > 0) out += ", ";
      Phrase(static_cast<const Index*>(data_)[axis]).append_to(out);
    }
    out += ']';
  }

  Kind kind_ = Kind::words;
  const void* data_ = nullptr;
  Index integer_ = 0;
  double real_ = 0;
};

/// Joins words, numbers and shapes: `text({"size ", 3, " in ", shape.dims()})`.
[[gnu::cold, gnu::noinline]] inline std::string text(std::initializer_list<Phrase> phrases) {
  std::string out;
  for (const Phrase& phrase : phrases) phrase.append_to(out);
  return out;
}

/// "1 block", "2 blocks".
inline std::string counted(Index count, const char* noun) { return text({count, " ", noun, count == 1 ? "" : "s"}); }

}  // namespace detail
}  // namespace sinter
