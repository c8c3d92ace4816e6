#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sinter/io/safetensors_header.hpp"

namespace sinter::detail {

/// The tensors in the bytes of a safetensors file, which must outlive it. The whole header is checked at once.
class SafetensorsReader {
 public:
  SafetensorsReader(std::string subject, std::string_view file)
      : subject_(std::move(subject)), data_(file), header_(SafetensorsHeaderParser::parse(subject_, take_header())) {
    for (const SafetensorsEntry& entry : header_.entries) check_size(entry);
    sort_by_name();
    check_tiling();
  }

  /// The entries, sorted by name.
  const std::vector<SafetensorsEntry>& entries() const { return header_.entries; }
  const Metadata& metadata() const { return header_.metadata; }

  /// Returns the entry with this name, or null where there is none.
  const SafetensorsEntry* find(std::string_view name) const {
    const auto found = std::partition_point(entries().begin(), entries().end(),
                                            [&](const SafetensorsEntry& entry) { return entry.name < name; });
    return found != entries().end() && found->name == name ? &*found : nullptr;
  }

  const SafetensorsEntry& at(std::string_view name) const {
    if (const SafetensorsEntry* entry = find(name)) return *entry;
    if (entries().empty()) fail<FormatError>({subject_, " has no tensor '", excerpt(name), "', nor any other"});
    fail<FormatError>({subject_, " has no tensor '", excerpt(name), "'. Did you mean '", excerpt(most_similar(name)),
                       "'? names() lists all ", entries().size()});
  }

  /// How a message about one entry starts.
  std::string subject_of(const SafetensorsEntry& entry) const {
    return text({subject_, ", tensor '", excerpt(entry.name), "'"});
  }

  /// Returns an entry's type, or nothing for a type that Sinter cannot read.
  static std::optional<Dtype> dtype_of(const SafetensorsEntry& entry) {
    return find_dtype(&DtypeFacts::safetensors, entry.dtype);
  }

  StoredArray array(const SafetensorsEntry& entry) const {
    const std::optional<Dtype> dtype = dtype_of(entry);
    if (!dtype) {
      fail<FormatError>({subject_of(entry), " has the type '", excerpt(entry.dtype),
                         "', which Sinter cannot read. Convert it to float32 or bfloat16 in Python"});
    }
    return {.dtype = *dtype, .shape = entry.shape, .bytes = data_.substr(entry.begin, entry.end - entry.begin)};
  }

 private:
  /// Takes the header off the front of `data_`, which is left holding only the tensors' bytes.
  std::string_view take_header() {
    constexpr std::size_t header_at = safetensors_length_bytes;
    if (!data_.empty() && data_.size() <= header_at) fail_as_cut_off(subject_, "header", header_at + 2, data_.size());
    if (!looks_like_safetensors(data_)) fail_as_foreign(subject_, data_, "a safetensors file");
    const std::uint64_t length = read_little_endian(data_.substr(0, header_at));
    if (length > max_safetensors_header_bytes) {
      fail_as_damaged(subject_, "header",
                      {"it claims ", length, " bytes, above the limit of ", max_safetensors_header_bytes});
    }
    if (header_at + length > data_.size()) fail_as_cut_off(subject_, "header", header_at + length, data_.size());
    const std::string_view header = data_.substr(header_at, length);
    data_.remove_prefix(header_at + length);
    return header;
  }

  void check_size(const SafetensorsEntry& entry) const {
    const std::optional<std::uint64_t> count = stored_element_count(entry.shape);
    if (!count) refuse(entry, {"has too many elements: ", dims_of(entry.shape)});
    if (entry.begin > entry.end) refuse(entry, {"ends before it begins: [", entry.begin, ", ", entry.end, "]"});
    const std::optional<Dtype> dtype = dtype_of(entry);
    if (dtype && entry.end - entry.begin != *count * facts(*dtype).size) {
      refuse(entry, {"is ", entry.dtype, " of shape ", dims_of(entry.shape), ", which takes ",
                     *count * facts(*dtype).size, " bytes, but its offsets span ", entry.end - entry.begin});
    }
  }

  void sort_by_name() {
    std::vector<SafetensorsEntry>& all = header_.entries;
    std::sort(all.begin(), all.end(), [](const auto& a, const auto& b) { return a.name < b.name; });
    for (std::size_t i = 1; i < all.size(); ++i) {
      if (all[i].name == all[i - 1].name) refuse(all[i], {"is there twice"});
    }
  }

  /// The tensors must cover the data exactly, so that a file cannot hide anything or share bytes between two.
  void check_tiling() const {
    std::vector<const SafetensorsEntry*> in_place;
    in_place.reserve(entries().size());
    for (const SafetensorsEntry& entry : entries()) in_place.push_back(&entry);
    std::sort(in_place.begin(), in_place.end(), [](const auto* a, const auto* b) {
      return a->begin != b->begin ? a->begin < b->begin : a->end < b->end;
    });
    std::uint64_t covered = 0;
    for (const SafetensorsEntry* entry : in_place) {
      if (entry->begin != covered) {
        refuse(*entry, {entry->begin < covered ? "overlaps another tensor" : "leaves a gap", ": it begins at ",
                        entry->begin, ", not ", covered});
      }
      covered = entry->end;
    }
    if (covered > data_.size()) fail_as_cut_off(subject_, "data", covered, data_.size());
    if (covered < data_.size()) {
      fail_as_damaged(subject_, "end", {data_.size() - covered, " trailing bytes belong to no tensor"});
    }
  }

  /// The name that shares the longest start and end with this one, which finds a typo and a missing prefix alike.
  std::string_view most_similar(std::string_view name) const {
    std::string_view best;
    std::ptrdiff_t best_score = -1;
    for (const SafetensorsEntry& entry : entries()) {
      const std::string_view other = entry.name;
      const auto start = std::mismatch(name.begin(), name.end(), other.begin(), other.end()).first - name.begin();
      const auto end = std::mismatch(name.rbegin(), name.rend(), other.rbegin(), other.rend()).first - name.rbegin();
      if (start + end <= best_score) continue;
      best = other;
      best_score = start + end;
    }
    return best;
  }

  [[noreturn]] void refuse(const SafetensorsEntry& entry, std::initializer_list<Phrase> problem) const {
    fail_as_damaged(subject_, "header", {"'", excerpt(entry.name), "' ", text(problem)});
  }

  std::string subject_;
  std::string_view data_;
  SafetensorsHeader header_;
};

}  // namespace sinter::detail
