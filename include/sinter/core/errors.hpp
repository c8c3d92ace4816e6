#pragma once

#include <stdexcept>

#include "sinter/core/text.hpp"

namespace sinter {

// Some standard libraries catch an exception from a shared library only if its type is exported.
#pragma GCC visibility push(default)

/// The base of everything that Sinter throws.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};
/// Shapes that do not fit the operation or each other.
struct ShapeError : Error {
  using Error::Error;
};
/// An index outside its axis.
struct IndexError : Error {
  using Error::Error;
};
/// An argument with a value that the operation cannot take.
struct ValueError : Error {
  using Error::Error;
};
/// A tensor was written after an expression, or the backward pass, took it as an operand.
struct StaleError : Error {
  using Error::Error;
};
/// A GPU is missing, unusable or has failed.
struct DeviceError : Error {
  using Error::Error;
};
/// An allocation failed. The program can go on.
struct OutOfMemory : Error {
  using Error::Error;
};
/// A file cannot be read or written, or is not what it was taken for.
struct FormatError : Error {
  using Error::Error;
};

#pragma GCC visibility pop

namespace detail {

template <class Kind>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::initializer_list<Phrase> message) {
  throw Kind(text(message));
}

}  // namespace detail
}  // namespace sinter
