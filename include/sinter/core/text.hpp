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

/// One part of a message. It only refers to its value, so that each check inlines two stores for each part.
class Phrase {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  constexpr Phrase(const char* words) : form_(Form::c_string), data_(words) {}
  Phrase(const std::string& words) : Phrase(std::string_view(words)) {}
  constexpr Phrase(std::string_view words) : form_(sized(Form::words, words.size())), data_(words.data()) {}
  constexpr Phrase(Dims shape) : form_(sized(Form::shape, static_cast<std::size_t>(shape.rank))), data_(shape.values) {}
  constexpr Phrase(double number) : form_(Form::real), real_(number) {}
  template <std::integral I>
  constexpr Phrase(I number)
      : form_(std::is_signed_v<I> ? Form::integer : Form::natural), integer_(static_cast<long long>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  [[gnu::cold, gnu::noinline]] void append_to(std::string& out) const {
    char digits[32];
    const std::size_t size = form_ / Form::count;
    switch (form_ % Form::count) {
      case Form::c_string: out += static_cast<const char*>(data_); return;
      case Form::words: out.append(static_cast<const char*>(data_), size); return;
      case Form::shape: append_shape_to(out, size); return;
      case Form::integer: std::snprintf(digits, sizeof digits, "%lld", integer_); break;
      case Form::natural:
        std::snprintf(digits, sizeof digits, "%llu", static_cast<unsigned long long>(integer_));
        break;
      case Form::real: std::snprintf(digits, sizeof digits, "%g", real_); break;
    }
    out += digits;
  }

 private:
  struct Form {
    static constexpr std::size_t c_string = 0, words = 1, shape = 2, integer = 3, natural = 4, real = 5, count = 8;
  };

  /// One word holds both the form and the length of what `data_` points to.
  static constexpr std::size_t sized(std::size_t form, std::size_t size) { return form + size * Form::count; }

  void append_shape_to(std::string& out, std::size_t rank) const {
    out += "[";
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if (axis > 0) out += ", ";
      Phrase(static_cast<const Index*>(data_)[axis]).append_to(out);
    }
    out += "]";
  }

  std::size_t form_;
  union {
    const void* data_;
    long long integer_;
    double real_;
  };
};

/// Joins words, numbers and shapes: `text({"size ", 3, " in ", shape.dims()})`.
[[gnu::cold, gnu::noinline]] inline std::string text(std::initializer_list<Phrase> phrases) {
  std::string out;
  for (const Phrase& phrase : phrases) phrase.append_to(out);
  return out;
}

/// "1 block", "2 blocks".
[[gnu::cold, gnu::noinline]] inline std::string counted(Index count, const char* noun) {
  return text({count, " ", noun, count == 1 ? "" : "s"});
}

}  // namespace detail
}  // namespace sinter
