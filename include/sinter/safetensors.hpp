#pragma once

// Safetensors files. This header alone needs nlohmann/json; its CMake target is sinter::safetensors.

#include "sinter/core/headers_begin.hpp"

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "sinter/io/checkpoint.hpp"
#include "sinter/io/read_tensor.hpp"
#include "sinter/io/safetensors_writer.hpp"
#include "sinter/io/state.hpp"
#include "sinter/sinter.hpp"

namespace sinter {

/// An open file, or all the shards of a model, with every header checked. Copies share the files, and so may threads.
class Safetensors {
 public:
  /// `path` is a safetensors file, the index of a sharded model, or a folder that holds either.
  explicit Safetensors(const std::filesystem::path& path) : Safetensors("Safetensors", path) {}
  /// For the library. Errors name `operation`.
  Safetensors(const char* operation, const std::filesystem::path& path)
      : open_(detail::naming_lack_of_memory(
            operation, path, [&] { return std::make_shared<const detail::Checkpoint>(operation, path, "model"); })) {}
  // There are no move operations, so that a moved-from handle is never empty.
  Safetensors(const Safetensors&) = default;
  Safetensors& operator=(const Safetensors&) = default;

  /// A copy of a tensor of exactly this type and rank or, with `{.convert = true}`, of any type of number.
  template <class T, int Rank, detail::DeviceTag Device = Host>
  Tensor<T, Rank, Device> get(std::string_view name, Device device = {}, detail::ReadOptions options = {}) const {
    const detail::SafetensorsEntry& entry = reader().at(name);
    entry.bytes.file->check_unchanged();
    return detail::read_tensor<T, Rank>(entry.subject(), entry.array(), device, options);
  }

  template <class T, int Rank>
  Tensor<T, Rank> get(std::string_view name, detail::ReadOptions options) const {
    return get<T, Rank>(name, Host{}, options);
  }

  /// The names of all the tensors, sorted.
  std::vector<std::string> names() const {
    return detail::naming_lack_of_memory("Safetensors", reader().path(), [&] {
      std::vector<std::string> all;
      all.reserve(reader().entries().size());
      for (const detail::SafetensorsEntry* entry : reader().entries()) all.emplace_back(entry->name);
      return all;
    });
  }
  bool contains(std::string_view name) const { return reader().contains(name); }
  std::vector<Index> shape(std::string_view name) const { return *reader().at(name).shape; }
  /// A tensor's element type as the file spells it, such as "F32", "BF16" or "I64".
  std::string dtype(std::string_view name) const { return *reader().at(name).type_name; }
  std::map<std::string, std::string> metadata() const {
    return detail::naming_lack_of_memory("Safetensors", reader().path(), [&] { return reader().metadata(); });
  }

  /// For the library.
  const detail::Checkpoint& reader() const { return *open_; }

 private:
  std::shared_ptr<const detail::Checkpoint> open_;
};

/// Writes `{{"name", x}, ...}`. Where that fails, a file already at `path` is left as it was.
inline void save_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                             const std::map<std::string, std::string>& metadata = {}) {
  detail::write_safetensors("save_safetensors", path, tensors, metadata);
}

}  // namespace sinter

#include "sinter/core/headers_end.hpp"
