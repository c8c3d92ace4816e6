#pragma once

// Works out, for an error message, whether a file's names differ from a model's by a prefix.

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "sinter/io/checkpoint.hpp"

namespace sinter::detail {

using NameList = std::vector<std::string_view>;

/// The prefixes that turn the most of `bare` into names of `full`, and how many they turn. Both lists are sorted.
struct BestPrefixes {
  std::vector<std::string> prefixes;
  std::size_t matches = 0;

  BestPrefixes(const NameList& bare, const NameList& full) {
    for (const std::string_view prefix : candidates(bare, full)) {
      const auto count = static_cast<std::size_t>(std::count_if(bare.begin(), bare.end(), [&](std::string_view name) {
        return std::binary_search(full.begin(), full.end(), text({prefix, name}));
      }));
      if (count > matches) prefixes.clear();
      if (count >= matches) prefixes.emplace_back(prefix);
      matches = std::max(matches, count);
    }
  }

 private:
  /// Trying a bounded number of them keeps the time in proportion to the number of names.
  static std::set<std::string_view> candidates(const NameList& bare, const NameList& full) {
    constexpr std::size_t sampled_names = 8;
    constexpr std::size_t most_for_each = 4;
    std::set<std::string_view> found;
    for (std::size_t i = 0; i < bare.size(); i += bare.size() / sampled_names + 1) {
      const std::size_t enough = found.size() + most_for_each;
      for (auto name = full.begin(); name != full.end() && found.size() < enough; ++name) {
        if (!name->ends_with(bare[i])) continue;
        const std::string_view prefix = name->substr(0, name->size() - bare[i].size());
        if (prefix.empty() || std::isalnum(static_cast<unsigned char>(prefix.back())) == 0) found.insert(prefix);
      }
    }
    return found;
  }
};

/// Says how to load a file that would match more of the `missing` names under another prefix than the `matched` that it
/// does under this one. Returns an empty string where the prefix is not at fault.
inline std::string prefix_advice(const Checkpoint& file, std::string_view prefix, NameList missing,
                                 std::size_t matched) {
  NameList stored;
  stored.reserve(file.entries().size());
  for (const SafetensorsEntry* entry : file.entries()) stored.push_back(entry->name);
  std::sort(missing.begin(), missing.end());

  if (const BestPrefixes in_file(missing, stored); in_file.matches > matched) {
    const std::string best = excerpt(in_file.prefixes[0]);
    if (best.empty()) return "The file's names have no prefix. Leave out .prefix.";
    std::string advice = text({"The file has these names after '", best, "'. Pass {.prefix = \"", best, "\"}"});
    if (in_file.prefixes.size() > 1) advice += text({", or {.prefix = \"", excerpt(in_file.prefixes[1]), "\"}"});
    return advice + ".";
  }
  if (const BestPrefixes in_model(stored, missing); in_model.matches > matched) {
    return text({"The file has these names without '", excerpt(in_model.prefixes[0]),
                 "'. Load it into that member of the model."});
  }
  const auto has_prefix = [&](std::string_view name) { return name.starts_with(prefix); };
  if (stored.empty() || std::any_of(stored.begin(), stored.end(), has_prefix)) return {};
  return text({"No name in the file starts with '", excerpt(prefix), "'; its first is '", excerpt(stored[0]),
               "'. Correct .prefix."});
}

}  // namespace sinter::detail
