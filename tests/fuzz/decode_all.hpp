#pragma once

#include <unistd.h>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>

#include "sinter/io/decode.hpp"

namespace sinter::test {

inline void require(bool condition) {
  if (!condition) std::abort();
}

/// A file without a name that holds these bytes.
class ScratchFile {
 public:
  explicit ScratchFile(std::string_view bytes) : file_(std::tmpfile()) {
    require(file_ != nullptr);
    require(::write(::fileno(file_), bytes.data(), bytes.size()) == static_cast<ssize_t>(bytes.size()));
  }
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() { require(std::fclose(file_) == 0); }

  std::string path() const { return "/dev/fd/" + std::to_string(::fileno(file_)); }

 private:
  std::FILE* file_;
};

template <class T>
void decode_as(const detail::StoredArray& array, std::size_t count) {
  const auto out = std::make_unique<T[]>(count);
  try {
    detail::check_readable_as("fuzz", array, detail::dtype_of<T>, detail::dims_of(array.shape).rank, {.convert = true});
    detail::checked_bytes("fuzz", detail::dims_of(array.shape), sizeof(T));
    detail::decode("fuzz", array, 0, count, out.get());
  } catch (const FormatError&) {
    require(!detail::Real<T> || array.shape.size() > detail::max_rank);
  }
}

/// Reads an array that a parser accepted as every element type. Only a FormatError may come of it.
inline void decode_all(const detail::StoredArray& array) {
  const auto count = static_cast<std::size_t>(detail::element_count(detail::dims_of(array.shape)));
  require(array.bytes.size() == count * detail::facts(array.dtype).size);
  require(array.bytes.begin <= array.bytes.end && array.bytes.end <= array.bytes.file->size());
  decode_as<float>(array, count);
  decode_as<double>(array, count);
  decode_as<float16>(array, count);
  decode_as<bfloat16>(array, count);
  decode_as<std::int32_t>(array, count);
  decode_as<std::int64_t>(array, count);
  decode_as<std::int8_t>(array, count);
  decode_as<std::uint8_t>(array, count);
  decode_as<bool>(array, count);
}

}  // namespace sinter::test
