#pragma once

// Finds the file to open in a model's folder, as Hugging Face's libraries write it.

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "sinter/io/file.hpp"

namespace sinter::detail {

inline constexpr std::string_view weights_ending = ".safetensors";
inline constexpr std::string_view index_ending = ".safetensors.index.json";

/// The name that the model of an index would have as one file, or nothing where this is not the name of an index. That
/// of a variant, `model.fp16.safetensors`, has `fp16` before or after the word `index`.
inline std::optional<std::string> unsharded_name(std::string_view index) {
  constexpr std::string_view json_ending = ".json";
  constexpr std::string_view word = ".index";
  const std::size_t stem_size = index.rfind(weights_ending);
  if (stem_size == std::string_view::npos || !index.ends_with(json_ending)) return {};
  std::string_view variant = index.substr(stem_size + weights_ending.size());
  variant.remove_suffix(json_ending.size());
  if (variant.starts_with(word)) {
    variant.remove_prefix(word.size());
  } else if (variant.ends_with(word)) {
    variant.remove_suffix(word.size());
  } else {
    return {};
  }
  if (!variant.empty() && !variant.starts_with('.')) return {};
  return text({index.substr(0, stem_size), variant, weights_ending});
}

class ModelFolder {
 public:
  ModelFolder(const char* operation, const std::filesystem::path& folder) : subject_(file_subject(operation, folder)) {
    std::error_code error;
    for (std::filesystem::directory_iterator next(folder, error), end; !error && next != end; next.increment(error)) {
      // Hidden files are left out, since macOS puts a `._NAME` beside each file that it copies.
      if (const std::string name = next->path().filename(); !name.starts_with('.')) names_.insert(name);
    }
    if (error) fail_with_system_error(subject_, "cannot be read", error.value(), folder);
  }

  /// The index or the file called `stem`, or else the only model that is there. Throws where that leaves no choice, or
  /// several.
  std::string choose(std::string_view stem) const {
    for (const std::string_view ending : {index_ending, weights_ending}) {
      if (std::string name = text({stem, ending}); names_.contains(name)) return name;
    }
    std::vector<std::string> models;
    for (const std::string& name : names_) {
      if (unsharded_name(name) || (name.ends_with(weights_ending) && !is_shard(name))) models.push_back(name);
    }
    // The file of one name and its index are one model.
    if (models.size() == 2 && unsharded_name(models[0]) == models[1]) return models[0];
    if (models.size() == 2 && unsharded_name(models[1]) == models[0]) return models[1];
    if (models.size() == 1) return models[0];
    if (models.empty()) fail<FormatError>({subject_, " is a directory ", what_is_there_instead()});
    fail<FormatError>({subject_, " is a directory with ", models.size(), " models, such as '", excerpt(models[0]),
                       "' and '", excerpt(models[1]), "', and none is ", stem, weights_ending, ". Name one of them"});
  }

  /// Throws where `chosen` is an index that has a file of the same name beside it that it does not list. One of the two
  /// is left over from an earlier save, and transformers and huggingface_hub differ in which they take.
  template <class IsListed>
  void check_no_rival_of(std::string_view chosen, IsListed is_listed) const {
    const std::optional<std::string> rival = unsharded_name(chosen);
    if (!rival || !names_.contains(*rival) || is_listed(*rival)) return;
    fail<FormatError>({subject_, " is a directory with both '", excerpt(*rival), "' and the shards of '",
                       excerpt(chosen), "'. Name one of the two, or delete the older"});
  }

 private:
  /// Whether a name is numbered as model-00001-of-00003.safetensors is, with or without a variant after the count.
  static bool is_shard(std::string_view name) {
    constexpr std::string_view before_count = "-of-";
    const std::size_t found = name.rfind(before_count);
    if (found == std::string_view::npos) return false;
    const std::string_view rest = name.substr(found + before_count.size());
    const std::size_t digits = rest.find_first_not_of("0123456789");
    return digits != 0 && digits != std::string_view::npos && rest[digits] == '.';
  }

  const char* what_is_there_instead() const {
    const auto has = [&](std::string_view ending) {
      return std::any_of(names_.begin(), names_.end(), [&](const std::string& name) { return name.ends_with(ending); });
    };
    if (has(weights_ending)) return "with shards, but without their index. Download its .safetensors.index.json too";
    if (names_.contains("snapshots")) return "of the Hugging Face cache. Name one of the folders in its snapshots/";
    if (has(".bin") || has(".pt") || has(".pth")) {
      return "with PyTorch's pickles, but no .safetensors file. Download that, or convert them in Python: "
             "safetensors.torch.save_file(torch.load(path, weights_only=True), 'model.safetensors')";
    }
    return "with no .safetensors file in it. Name the folder that holds the weights, or download them";
  }

  std::string subject_;
  std::set<std::string> names_;
};

}  // namespace sinter::detail
