#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sinter/io/safetensors_header.hpp"

namespace sinter::detail {

/// One open safetensors file. The whole header is checked at once.
class SafetensorsReader {
 public:
  SafetensorsReader(const char* operation, const std::filesystem::path& path) : file_(operation, path) {
    const FileRange json = find_header();
    SafetensorsHeaderParser::parse(json, header_);
    for (const SafetensorsEntry& entry : header_.entries) check_size(entry);
    sort_by_name();
    check_tiling(file_.size() - json.end);
    for (SafetensorsEntry& entry : header_.entries) {
      entry.bytes = {&file_, json.end + entry.bytes.begin, json.end + entry.bytes.end};
    }
  }

  const InputFile& file() const { return file_; }
  /// The entries, sorted by name.
  const std::deque<SafetensorsEntry>& entries() const { return header_.entries; }
  const Metadata& metadata() const { return header_.metadata; }

  bool contains(std::string_view name) const {
    const auto found = std::partition_point(entries().begin(), entries().end(),
                                            [&](const SafetensorsEntry& entry) { return entry.name < name; });
    return found != entries().end() && found->name == name;
  }

 private:
  FileRange find_header() const {
    constexpr std::size_t header_at = safetensors_length_bytes;
    const std::string& subject = file_.subject();
    const std::string start = file_.start();
    if (!start.empty() && start.size() <= header_at) fail_as_cut_off(subject, "header", header_at + 2, start.size());
    if (!looks_like_safetensors(start)) fail_as_foreign(subject, start, "a safetensors file");
    const std::uint64_t length = read_little_endian(start.substr(0, header_at));
    if (length > max_safetensors_header_bytes) {
      fail_as_damaged(subject, "header",
                      {"it claims ", length, " bytes, above the limit of ", max_safetensors_header_bytes});
    }
    if (header_at + length > file_.size()) fail_as_cut_off(subject, "header", header_at + length, file_.size());
    return {&file_, header_at, header_at + length};
  }

  void check_size(const SafetensorsEntry& entry) const {
    const FileRange& bytes = entry.bytes;
    const std::optional<std::uint64_t> count = stored_element_count(*entry.shape);
    if (!count) refuse(entry, {"has too many elements: ", dims_of(*entry.shape)});
    if (bytes.begin > bytes.end) refuse(entry, {"ends before it begins: [", bytes.begin, ", ", bytes.end, "]"});
    const std::optional<Dtype> dtype = entry.dtype();
    if (dtype && bytes.size() != *count * facts(*dtype).size) {
      refuse(entry, {"is ", *entry.type_name, " of shape ", dims_of(*entry.shape), ", which takes ",
                     *count * facts(*dtype).size, " bytes, but its offsets span ", bytes.size()});
    }
  }

  void sort_by_name() {
    std::deque<SafetensorsEntry>& all = header_.entries;
    std::sort(all.begin(), all.end(), [](const auto& a, const auto& b) { return a.name < b.name; });
    for (std::size_t i = 1; i < all.size(); ++i) {
      if (all[i].name == all[i - 1].name) refuse(all[i], {"is there twice"});
    }
  }

  /// The tensors must cover the data exactly, so that a file cannot hide anything or share bytes between two.
  void check_tiling(std::uint64_t data_bytes) const {
    std::vector<const SafetensorsEntry*> in_place;
    in_place.reserve(entries().size());
    for (const SafetensorsEntry& entry : entries()) in_place.push_back(&entry);
    std::sort(in_place.begin(), in_place.end(), [](const auto* a, const auto* b) {
      return a->bytes.begin != b->bytes.begin ? a->bytes.begin < b->bytes.begin : a->bytes.end < b->bytes.end;
    });
    std::uint64_t covered = 0;
    for (const SafetensorsEntry* entry : in_place) {
      if (entry->bytes.begin != covered) {
        refuse(*entry, {entry->bytes.begin < covered ? "overlaps another tensor" : "leaves a gap", ": it begins at ",
                        entry->bytes.begin, ", not ", covered});
      }
      covered = entry->bytes.end;
    }
    if (covered > data_bytes) fail_as_cut_off(file_.subject(), "data", covered, data_bytes);
    if (covered < data_bytes) {
      fail_as_damaged(file_.subject(), "end", {data_bytes - covered, " trailing bytes belong to no tensor"});
    }
  }

  [[noreturn]] void refuse(const SafetensorsEntry& entry, std::initializer_list<Phrase> problem) const {
    fail_as_damaged(file_.subject(), "header", {"'", excerpt(entry.name), "' ", text(problem)});
  }

  InputFile file_;
  SafetensorsHeader header_;
};

}  // namespace sinter::detail
