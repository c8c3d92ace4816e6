#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sinter/core/shape.hpp"
#include "sinter/io/dtype.hpp"
#include "sinter/io/input_file.hpp"

namespace sinter::detail {

/// The most axes that a header may give an array. It is NumPy's limit.
inline constexpr std::size_t max_stored_rank = 64;

inline Dims dims_of(const std::vector<Index>& shape) { return {shape.data(), static_cast<int>(shape.size())}; }

/// An array as it lies in a file. The readers have checked that `bytes` holds exactly its elements.
struct StoredArray {
  Dtype dtype = Dtype::u8;
  std::vector<Index> shape;
  FileRange bytes;
  bool big_endian = false;
  bool column_major = false;

  std::size_t count() const { return static_cast<std::size_t>(element_count(dims_of(shape))); }
};

/// Counts the elements of a shape from a header. Returns nothing where a size in bytes or a stride could overflow.
inline std::optional<std::uint64_t> stored_element_count(const std::vector<Index>& shape) {
  constexpr Index limit = INT64_MAX / sizeof(long double);
  Index product = 1;
  for (const Index size : shape) {
    if (size > limit / product) return std::nullopt;
    if (size > 0) product *= size;
  }
  return element_count(dims_of(shape));
}

struct ReadOptions {
  /// Accept any type of number in the file. A float target rounds; an integer or bool one must hold each value.
  bool convert = false;
};

/// Throws unless the array can become a tensor of this type and rank.
inline void check_readable_as(const std::string& subject, const StoredArray& array, Dtype wanted, int rank,
                              ReadOptions options) {
  const Dims shape = dims_of(array.shape);
  if (shape.rank > max_rank) {
    fail<FormatError>({subject, " has rank ", shape.rank, " (shape ", shape, "), and a tensor has at most ", max_rank,
                       " axes. Reshape it before saving"});
  }
  if (shape.rank != rank) {
    fail<FormatError>({subject, " has rank ", shape.rank, " (shape ", shape, "), not ", rank, ". Ask for rank ",
                       shape.rank, ", and then reshape"});
  }
  if (array.dtype == wanted || options.convert) return;
  const DtypeFacts& found = facts(array.dtype);
  const std::string cure = found.element.empty() ? "Pass" : text({"Ask for ", found.element, ", or pass"});
  fail<FormatError>({subject, " holds ", found.name, ", not ", facts(wanted).element, ". ", cure,
                     " {.convert = true} to convert it"});
}

}  // namespace sinter::detail
