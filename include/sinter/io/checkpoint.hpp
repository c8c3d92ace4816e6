#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "sinter/io/model_folder.hpp"
#include "sinter/io/safetensors_reader.hpp"
#include "sinter/io/shard_index.hpp"

namespace sinter::detail {

/// The tensors of one safetensors file, or of all the shards of an index. Every header is checked at once.
class Checkpoint {
 public:
  /// `path` is a file, an index, or a folder, in which the files called `stem` are preferred.
  Checkpoint(const char* operation, const std::filesystem::path& path, std::string_view stem)
      : operation_(operation), path_(path), subject_(file_subject(operation, path)) {
    std::error_code ignored;  // Opening the path as a file reports it.
    if (std::filesystem::is_directory(path, ignored)) {
      const ModelFolder folder(operation, path);
      const std::string name = folder.choose(stem);
      open(path / name);
      folder.check_no_rival_of(name, [&](const std::string& file) { return shards_.contains(file); });
    } else {
      open(path);
    }
    gather_entries();
  }

  const std::filesystem::path& path() const { return path_; }
  const std::string& subject() const { return subject_; }
  /// The entries of all shards, sorted by name.
  const std::vector<const SafetensorsEntry*>& entries() const { return entries_; }
  /// Where the index and the shards give one key different values, the first has its way.
  const Metadata& metadata() const { return metadata_; }

  /// Returns the position in `entries()` of the entry with this name, or their count where there is none.
  std::size_t position_of(std::string_view name) const {
    const auto found = std::partition_point(entries_.begin(), entries_.end(),
                                            [&](const SafetensorsEntry* entry) { return entry->name < name; });
    const bool is_there = found != entries_.end() && (*found)->name == name;
    return is_there ? static_cast<std::size_t>(found - entries_.begin()) : entries_.size();
  }
  bool contains(std::string_view name) const { return position_of(name) < entries_.size(); }

  const SafetensorsEntry& at(std::string_view name) const {
    if (const std::size_t position = position_of(name); position < entries_.size()) return *entries_[position];
    if (entries_.empty()) fail<FormatError>({subject_, " has no tensor '", excerpt(name), "', nor any other"});
    fail<FormatError>({subject_, " has no tensor '", excerpt(name), "'. Did you mean '", excerpt(most_similar(name)),
                       "'? names() lists all ", entries_.size()});
  }

  /// The open files, by their names.
  const std::map<std::string, SafetensorsReader>& shards() const { return shards_; }

  void check_unchanged() const {
    for (const auto& [name, shard] : shards_) shard.file().check_unchanged();
  }

 private:
  void open(const std::filesystem::path& path) {
    if (const InputFile file(operation_, path); is_json(file.start())) {
      metadata_ = ShardIndexParser::parse(file, [&](const std::string& name, const std::string& shard) {
        if (open_shard(file, path, shard).contains(name)) return;
        fail<FormatError>({file.subject(), " puts '", excerpt(name), "' in '", excerpt(shard),
                           "', which does not hold it. Download the index and its shards again, from one revision"});
      });
    } else {
      shards_.try_emplace(path.filename(), operation_, path);
    }
  }

  const SafetensorsReader& open_shard(const InputFile& index, const std::filesystem::path& index_path,
                                      const std::string& name) {
    if (const auto found = shards_.find(name); found != shards_.end()) return found->second;
    const std::filesystem::path path = index_path.parent_path() / name;
    std::error_code error;
    if (!std::filesystem::exists(path, error)) {
      fail<FormatError>({index.subject(), " lists the shard '", excerpt(name), "', which ",
                         error ? "cannot be read: " + error.message() : "is missing",
                         ". Download it into the folder of the index"});
    }
    return shards_.try_emplace(name, operation_, path).first->second;
  }

  /// Takes all that the shards hold, as Hugging Face's loaders do, whether or not the index lists it.
  void gather_entries() {
    std::size_t count = 0;
    for (const auto& [name, shard] : shards_) count += shard.entries().size();
    entries_.reserve(count);
    for (const auto& [name, shard] : shards_) {
      for (const SafetensorsEntry& entry : shard.entries()) entries_.push_back(&entry);
      metadata_.insert(shard.metadata().begin(), shard.metadata().end());
    }
    if (shards_.size() == 1) return;
    std::sort(entries_.begin(), entries_.end(), [](const auto* a, const auto* b) { return a->name < b->name; });
    for (std::size_t i = 1; i < count; ++i) {
      if (entries_[i]->name == entries_[i - 1]->name) refuse_repeated(entries_[i]->name);
    }
  }

  [[noreturn]] void refuse_repeated(std::string_view tensor) const {
    std::vector<std::string> holders;
    for (const auto& [name, shard] : shards_) {
      if (shard.contains(tensor)) holders.push_back(excerpt(name));
    }
    fail<FormatError>({subject_, " has '", excerpt(tensor), "' in two shards, '", holders[0], "' and '", holders[1],
                       "'. Download the index and its shards again, from one revision"});
  }

  /// The name that shares the longest start and end with this one, which finds a typo and a missing prefix alike.
  std::string_view most_similar(std::string_view name) const {
    std::string_view best;
    std::ptrdiff_t best_score = -1;
    for (const SafetensorsEntry* entry : entries_) {
      const std::string_view other = entry->name;
      const auto start = std::mismatch(name.begin(), name.end(), other.begin(), other.end()).first - name.begin();
      const auto end = std::mismatch(name.rbegin(), name.rend(), other.rbegin(), other.rend()).first - name.rbegin();
      if (start + end <= best_score) continue;
      best = other;
      best_score = start + end;
    }
    return best;
  }

  const char* operation_;
  std::filesystem::path path_;
  std::string subject_;
  std::map<std::string, SafetensorsReader> shards_;
  std::vector<const SafetensorsEntry*> entries_;
  Metadata metadata_;
};

}  // namespace sinter::detail
