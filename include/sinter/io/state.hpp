#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "sinter/io/optimizer_state.hpp"
#include "sinter/io/state_loader.hpp"
#include "sinter/nn/module.hpp"

namespace sinter {
namespace detail {

inline constexpr const char* state_version_key = "sinter_state_version";
inline constexpr const char* state_version = "1";

inline void write_state(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors) {
  // Hugging Face's loaders require the metadata entry "format".
  write_safetensors("save_state", path, tensors, {{"format", "pt"}, {state_version_key, state_version}});
}

inline void check_state_version(const SafetensorsReader& shard) {
  const auto version = shard.metadata().find(state_version_key);
  if (version == shard.metadata().end() || version->second == state_version) return;
  fail<FormatError>({shard.file().subject(), " has format version ", excerpt(version->second),
                     ", and this Sinter reads version ", state_version, ". Load it with a newer Sinter"});
}

/// `owner` is "model" or "optimizer", and `add_targets(loader)` lists what that has.
template <class AddTargets>
void read_state(const std::filesystem::path& path, const char* owner, const LoadOptions& options,
                const AddTargets& add_targets) {
  if (*current_capture != 0) {
    fail<ValueError>({"capture: the body calls load_state, so every replay would load again. Call it between replays"});
  }
  naming_lack_of_memory("load_state", path, [&] {
    const Checkpoint file("load_state", path, owner);
    for (const auto& named : file.shards()) check_state_version(named.second);
    StateLoader loader(file, owner, options);
    add_targets(loader);
    loader.load();
  });
}

/// PyTorch loads a batch norm without this count, which older files and those converted from other libraries lack.
inline bool is_batch_count(std::string_view name) { return name.substr(name.rfind('.') + 1) == "num_batches_tracked"; }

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

/// Loads in place, so optimizers and graphs stay valid. `path` is a safetensors file, the index of a sharded model, or
/// a folder that holds either. A file that does not fit is refused whole.
template <detail::HasState Model>
void load_state(const std::filesystem::path& path, const Model& model, const detail::LoadOptions& options = {}) {
  detail::read_state(path, "model", options, [&](detail::StateLoader& loader) {
    detail::visit_state(model, [&](const std::string& name, const auto& state) {
      const auto tensor = detail::tensor_in(state);
      loader.add(name, tensor.shape().dims(), detail::target_for(name, tensor),
                 {.may_be_absent = detail::is_batch_count(name)});
    });
  });
}

/// Writes the optimizer's state and learning rate, and the state of this thread's random numbers.
template <std::derived_from<detail::Optimizer> Optimizer>
void save_state(const std::filesystem::path& path, const Optimizer& optimizer) {
  detail::write_state(path, detail::tensors_of_optimizer(optimizer));
}

/// Restores the optimizer's state, its learning rate and this thread's random numbers, so that dropout and data loaders
/// go on as they would have. The optimizer's other options stay as they are.
template <std::derived_from<detail::Optimizer> Optimizer>
void load_state(const std::filesystem::path& path, const Optimizer& optimizer,
                const detail::LoadOptions& options = {}) {
  detail::read_state(path, "optimizer", options,
                     [&](detail::StateLoader& loader) { detail::add_optimizer_targets(loader, optimizer); });
}

}  // namespace sinter
