#pragma once

// Safetensors files. This header alone needs nlohmann/json; its CMake target is sinter::safetensors.

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "sinter/io/mapped_file.hpp"
#include "sinter/io/read_tensor.hpp"
#include "sinter/io/safetensors_reader.hpp"
#include "sinter/io/safetensors_writer.hpp"
#include "sinter/io/state.hpp"
#include "sinter/sinter.hpp"

namespace sinter {

/// A mapped file whose header has been checked. Copies share the mapping, and threads may share one.
class Safetensors {
 public:
  explicit Safetensors(const std::filesystem::path& path) : Safetensors("Safetensors", path) {}
  /// For the library. Errors name `operation`.
  Safetensors(const char* operation, const std::filesystem::path& path)
      : open_(std::make_shared<const OpenFile>(operation, path)) {}
  // There are no move operations, so that a moved-from handle is never empty.
  Safetensors(const Safetensors&) = default;
  Safetensors& operator=(const Safetensors&) = default;

  /// A copy of a tensor of exactly this type and rank or, with `{.convert = true}`, of any type of number.
  template <class T, int Rank, detail::DeviceTag Device = Host>
  Tensor<T, Rank, Device> get(std::string_view name, Device device = {}, detail::ReadOptions options = {}) const {
    const detail::SafetensorsEntry& entry = reader().at(name);
    open_->file.check_unchanged();
    return detail::read_tensor<T, Rank>(reader().subject_of(entry), reader().array(entry), device, options);
  }

  template <class T, int Rank>
  Tensor<T, Rank> get(std::string_view name, detail::ReadOptions options) const {
    return get<T, Rank>(name, Host{}, options);
  }

  /// The names of all the tensors, sorted.
  std::vector<std::string> names() const {
    std::vector<std::string> all;
    all.reserve(reader().entries().size());
    for (const detail::SafetensorsEntry& entry : reader().entries()) all.push_back(entry.name);
    return all;
  }
  bool contains(std::string_view name) const { return reader().find(name) != nullptr; }
  std::vector<Index> shape(std::string_view name) const { return reader().at(name).shape; }
  /// A tensor's element type as the file spells it, such as "F32", "BF16" or "I64".
  std::string dtype(std::string_view name) const { return reader().at(name).dtype; }
  std::map<std::string, std::string> metadata() const { return reader().metadata(); }

  /// For the library.
  const detail::SafetensorsReader& reader() const { return open_->reader; }

 private:
  struct OpenFile {
    OpenFile(const char* operation, const std::filesystem::path& path)
        : file(detail::file_subject(operation, path), path), reader(file.subject(), file.bytes()) {}
    detail::MappedFile file;
    detail::SafetensorsReader reader;
  };

  std::shared_ptr<const OpenFile> open_;
};

/// Writes `{{"name", x}, ...}`. Where that fails, a file already at `path` is left as it was.
inline void save_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                             const std::map<std::string, std::string>& metadata = {}) {
  detail::write_safetensors("save_safetensors", path, tensors, metadata);
}

}  // namespace sinter
