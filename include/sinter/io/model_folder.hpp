#pragma once

// Finds the file to open in a model's folder, as Hugging Face's libraries write it.

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "sinter/io/file.hpp"

namespace sinter::detail {

inline constexpr std::string_view weights_ending = ".safetensors";
inline constexpr std::string_view index_ending = ".safetensors.index.json";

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
      if (name.ends_with(index_ending) || (name.ends_with(weights_ending) && !is_shard(name))) models.push_back(name);
    }
    // The file of one name and its index sort side by side, and are one model.
    if (models.size() == 2 && models[1] == models[0] + ".index.json") return models[1];
    if (models.size() == 1) return models[0];
    if (models.empty()) fail<FormatError>({subject_, " is a directory ", what_is_there_instead()});
    fail<FormatError>({subject_, " is a directory with ", models.size(), " models, such as '", excerpt(models[0]),
                       "' and '", excerpt(models[1]), "', and none is ", stem, weights_ending, ". Name one of them"});
  }

  /// Throws where an index has a file of the same name beside it that it does not list. One of the two is left over
  /// from an earlier save, and transformers and huggingface_hub differ in which they take.
  template <class IsListed>
  void check_no_rival_of(std::string_view index, IsListed is_listed) const {
    const std::string rival = text({index.substr(0, index.size() - index_ending.size()), weights_ending});
    if (!names_.contains(rival) || is_listed(rival)) return;
    fail<FormatError>({subject_, " is a directory with both '", excerpt(rival), "' and the shards of '", excerpt(index),
                       "'. Name one of the two, or delete the older"});
  }

 private:
  /// Whether a name ends as model-00001-of-00003.safetensors does.
  static bool is_shard(std::string_view name) {
    constexpr std::string_view digits = "0123456789";
    const std::string_view stem = name.substr(0, name.size() - weights_ending.size());
    const std::string_view before_count = stem.substr(0, stem.find_last_not_of(digits) + 1);
    return before_count.size() < stem.size() && before_count.ends_with("-of-");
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
