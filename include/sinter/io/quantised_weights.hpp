#pragma once

// Quantised checkpoints keep a factor beside each 8-bit weight, and each library has its own name for it.

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string_view>

namespace sinter::detail {

/// The names of a file's 8-bit weights, which must outlive this.
class QuantisedWeights {
 public:
  void add(std::string_view name) {
    names_.insert(name);
    by_module_.try_emplace(module_of(name), name);
  }

  /// The weight whose factor an entry of this name is: the one that the name starts with, as `fc.weight._scale` does,
  /// or else one of the same module, as for `fc.scale`.
  std::optional<std::string_view> scaled_by(std::string_view name) const {
    const std::string_view module = module_of(name);
    if (names_.empty() || !means_scale(name.substr(module.size()))) return {};
    for (std::size_t size = name.size(); size-- > 0;) {
      const bool ends_word = name[size] == '.' || name[size] == '_';
      if (ends_word && names_.contains(name.substr(0, size))) return name.substr(0, size);
    }
    if (const auto found = by_module_.find(module); found != by_module_.end()) return found->second;
    return {};
  }

 private:
  /// A name up to and with its last dot.
  static std::string_view module_of(std::string_view name) { return name.substr(0, name.rfind('.') + 1); }

  /// The last two are bitsandbytes' words.
  static bool means_scale(std::string_view member) {
    return member.find("scale") != std::string_view::npos || member == "SCB" || member == "absmax";
  }

  std::set<std::string_view> names_;
  std::map<std::string_view, std::string_view> by_module_;
};

}  // namespace sinter::detail
