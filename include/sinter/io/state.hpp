#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "sinter/io/mapped_file.hpp"
#include "sinter/io/optimizer_state.hpp"
#include "sinter/nn/module.hpp"

namespace sinter {
namespace detail {

inline constexpr const char* state_version_key = "sinter_state_version";
inline constexpr const char* state_version = "1";

inline void write_state(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors) {
  // Hugging Face's loaders require the metadata entry "format".
  write_safetensors("save_state", path, tensors, {{"format", "pt"}, {state_version_key, state_version}});
}

inline void read_state(const std::filesystem::path& path, const char* target, const std::vector<StateEntry>& entries,
                       LoadOptions options) {
  if (*current_capture != 0) {
    fail<ValueError>({"capture: the body calls load_state, so every replay would load again. Call it between replays"});
  }
  const MappedFile file(file_subject("load_state", path), path);
  const SafetensorsReader reader(file.subject(), file.bytes());
  const auto version = reader.metadata().find(state_version_key);
  if (version != reader.metadata().end() && version->second != state_version) {
    fail<FormatError>({file.subject(), " has format version ", excerpt(version->second),
                       ", and this Sinter reads version ", state_version, ". Load it with a newer Sinter"});
  }
  load_entries(file.subject(), reader, target, entries, options);
}

template <class Model>
concept HasState = IsModule<Model> || IsList<Model>;

}  // namespace detail

/// Writes the parameters and buffers under the names of PyTorch's state_dict. Where that fails, a file already at
/// `path` is left as it was.
template <detail::HasState Model>
void save_state(const std::filesystem::path& path, const Model& model) {
  std::vector<NamedTensor> tensors;
  detail::visit_state(
      model, [&](const std::string& name, const auto& state) { tensors.emplace_back(name, detail::tensor_in(state)); });
  detail::write_state(path, tensors);
}

/// Loads in place, so optimizers and graphs stay valid. A file that does not fit is refused whole, with all its faults.
template <detail::HasState Model>
void load_state(const std::filesystem::path& path, const Model& model, detail::LoadOptions options = {}) {
  std::vector<detail::StateEntry> entries;
  detail::visit_state(model, [&](const std::string& name, const auto& state) {
    entries.push_back(detail::entry_for(name, detail::tensor_in(state)));
  });
  detail::read_state(path, "model", entries, options);
}

/// Writes the optimizer's state and learning rate, and the state of this thread's random numbers.
template <std::derived_from<detail::Optimizer> Optimizer>
void save_state(const std::filesystem::path& path, const Optimizer& optimizer) {
  detail::write_state(path, detail::tensors_of_optimizer(optimizer));
}

/// Restores the optimizer's state, its learning rate and this thread's random numbers, so that dropout and data loaders
/// go on as they would have. The optimizer's other options stay as they are.
template <std::derived_from<detail::Optimizer> Optimizer>
void load_state(const std::filesystem::path& path, const Optimizer& optimizer, detail::LoadOptions options = {}) {
  detail::read_state(path, "optimizer", detail::entries_for_optimizer(optimizer), options);
}

}  // namespace sinter
