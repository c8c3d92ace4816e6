#pragma once

// Builds and inspects files byte by byte, with nothing from the library.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "support/test.hpp"

namespace sinter::test {

using Path = std::filesystem::path;

/// A new directory, removed with all that it holds.
class Folder {
 public:
  Folder() {
    std::string name = std::filesystem::temp_directory_path() / "sinter-test-XXXXXX";
    REQUIRE(::mkdtemp(name.data()) != nullptr);
    path_ = name;
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }
  Path operator/(const Path& name) const { return path_ / name; }
  std::ptrdiff_t file_count() const { return std::distance(std::filesystem::directory_iterator(path_), {}); }

  /// Writes in place, as most programs do.
  Path write(std::string_view bytes, const Path& name = "file") const {
    std::FILE* file = std::fopen((path_ / name).c_str(), "wb");
    REQUIRE(file != nullptr);
    CHECK_EQ(std::fwrite(bytes.data(), 1, bytes.size(), file), bytes.size());
    CHECK_EQ(std::fclose(file), 0);
    return path_ / name;
  }

 private:
  Path path_;
};

inline std::string contents(const Path& path) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::FILE* file = std::fopen(path.c_str(), "rb");
  REQUIRE(file != nullptr);
  CHECK_EQ(std::fread(bytes.data(), 1, bytes.size(), file), bytes.size());
  CHECK_EQ(std::fclose(file), 0);
  return bytes;
}

template <class T>
std::string bytes_of(std::initializer_list<T> numbers) {
  return {reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(T)};
}

template <class T>
std::string big_endian_bytes_of(std::initializer_list<T> numbers) {
  std::string bytes = bytes_of(numbers);
  for (auto at = bytes.begin(); at != bytes.end(); at += sizeof(T)) std::reverse(at, at + sizeof(T));
  return bytes;
}

inline std::string npy_with_header(const std::string& header, const std::string& data = "", char version = 1) {
  const std::string length = bytes_of({static_cast<std::uint32_t>(header.size())}).substr(0, version == 1 ? 2 : 4);
  return std::string("\x93NUMPY") + version + '\0' + length + header + data;
}

inline std::string npy(const std::string& descr, const std::string& shape, const std::string& data = "",
                       const std::string& fortran_order = "False") {
  return npy_with_header(
      "{'descr': '" + descr + "', 'fortran_order': " + fortran_order + ", 'shape': " + shape + ", }\n", data);
}

inline std::string safetensors(const std::string& json, const std::string& data = "") {
  return bytes_of<std::uint64_t>({json.size()}) + json + data;
}

/// `"name":{...}`
inline std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                         const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

}  // namespace sinter::test
