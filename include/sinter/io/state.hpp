#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "sinter/io/optimizer_loader.hpp"
#include "sinter/io/optimizer_state.hpp"
#include "sinter/io/state_loader.hpp"
#include "sinter/nn/module.hpp"
#include "sinter/optim/grad_scaler.hpp"

namespace sinter {
namespace detail {

inline constexpr const char* state_version_key = "sinter_state_version";
inline constexpr const char* state_version = "1";

inline constexpr const char* scale_entry = "scale";
inline constexpr const char* good_steps_entry = "_growth_tracker";

inline void write_state(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                        Metadata metadata = {}) {
  // Hugging Face's loaders require the metadata entry "format".
  metadata.insert({{"format", "pt"}, {state_version_key, state_version}});
  write_safetensors("save_state", path, tensors, metadata);
}

inline void check_state_version(const SafetensorsReader& shard) {
  const auto version = shard.metadata().find(state_version_key);
  if (version == shard.metadata().end() || version->second == state_version) return;
  fail<FormatError>({shard.file().subject(), " has format version ", excerpt(version->second),
                     ", and this Sinter reads version ", state_version, ". Load it with a newer Sinter"});
}

/// `owner` is "model", "optimizer" or "scaler", and `load(loader)` lists what that has and loads it.
template <class Load>
void read_state(const std::filesystem::path& path, const char* owner, const LoadOptions& options, const Load& load) {
  if (*current_capture != 0) {
    fail<ValueError>({"capture: the body calls load_state, so every replay would load again. Call it between replays"});
  }
  naming_lack_of_memory("load_state", path, [&] {
    const Checkpoint file("load_state", path, owner);
    for (const auto& named : file.shards()) check_state_version(named.second);
    StateLoader loader(file, owner, options);
    load(loader);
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
    loader.load();
  });
}

/// Writes the optimizer's state, its groups' options, what is frozen, and the state of this thread's random numbers.
template <std::derived_from<detail::Optimizer> Optimizer>
void save_state(const std::filesystem::path& path, const Optimizer& optimizer) {
  detail::write_state(path, detail::tensors_of_optimizer(optimizer),
                      {{detail::steps_key, detail::text({optimizer.steps()})}});
}

/// Restores all that, so that schedules, dropout and data loaders go on as they would have. The optimizer must have the
/// groups that it was saved with.
template <std::derived_from<detail::Optimizer> Optimizer>
void load_state(const std::filesystem::path& path, const Optimizer& optimizer,
                const detail::LoadOptions& options = {}) {
  detail::read_state(path, "optimizer", options,
                     [&](detail::StateLoader& loader) { detail::load_optimizer(loader, optimizer); });
}

/// Writes the scale, and the count of steps since it changed, under the names of PyTorch's state_dict.
template <class Device>
void save_state(const std::filesystem::path& path, const optim::GradScaler<Device>& scaler) {
  detail::write_state(path,
                      {{detail::scale_entry, scaler.stored_scale()}, {detail::good_steps_entry, scaler.good_steps()}});
}

/// Loads in place, so graphs stay valid. The scaler's options stay as they are.
template <class Device>
void load_state(const std::filesystem::path& path, const optim::GradScaler<Device>& scaler,
                const detail::LoadOptions& options = {}) {
  detail::read_state(path, "scaler", options, [&](detail::StateLoader& loader) {
    double scale = scaler.stored_scale().item();
    Index good_steps = scaler.good_steps().item();
    detail::add_number_target(loader, detail::scale_entry, scale, "scale", detail::Presence::required);
    detail::add_number_target(loader, detail::good_steps_entry, good_steps, "count of steps",
                              detail::Presence::required);
    loader.check();
    detail::check_stored_numbers(loader, [&] { detail::check_scale(detail::scale_entry, scale); });
    scaler.stored_scale().assign(static_cast<double>(static_cast<float>(scale)));
    scaler.good_steps().assign(good_steps);
  });
}

}  // namespace sinter
