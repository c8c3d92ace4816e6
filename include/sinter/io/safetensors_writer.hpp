#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "sinter/io/any_tensor.hpp"
#include "sinter/io/safetensors_header.hpp"
#include "sinter/lower/eval.hpp"

namespace sinter {

/// One entry of a file to be saved: a tensor of any type, rank and device. An expression runs at once.
struct NamedTensor {
  template <detail::TensorLike X>
  NamedTensor(std::string entry_name, const X& x) : name(std::move(entry_name)), tensor(detail::plain_value(x)) {}

  std::string name;
  /// For the library.
  detail::AnyTensor tensor;
};

namespace detail {

inline std::string json_string(const std::string& subject, const std::string& words) {
  try {
    return nlohmann::json(words).dump();
  } catch (const nlohmann::json::type_error&) {
    fail<ValueError>({subject, ": '", excerpt(words), "' is not UTF-8, as names and metadata must be. Convert it"});
  }
}

/// Orders the entries with wide types first, so that every tensor is aligned, and then by name, so that equal contents
/// give equal files.
inline std::vector<const NamedTensor*> in_file_order(const std::string& subject, const std::vector<NamedTensor>& all) {
  std::vector<const NamedTensor*> order;
  order.reserve(all.size());
  for (const NamedTensor& entry : all) {
    if (entry.name == metadata_key) {
      fail<ValueError>({subject, ": the name ", metadata_key, " is reserved. Use another"});
    }
    order.push_back(&entry);
  }
  std::sort(order.begin(), order.end(), [](const auto* a, const auto* b) { return a->name < b->name; });
  for (std::size_t i = 1; i < order.size(); ++i) {
    if (order[i]->name != order[i - 1]->name) continue;
    fail<ValueError>({subject, ": the name '", excerpt(order[i]->name), "' is given twice. Rename one"});
  }
  std::sort(order.begin(), order.end(), [](const auto* a, const auto* b) {
    const auto a_size = facts(a->tensor.dtype()).size;
    const auto b_size = facts(b->tensor.dtype()).size;
    return a_size != b_size ? a_size > b_size : a->name < b->name;
  });
  return order;
}

/// Returns all that comes before the data in a safetensors file.
inline std::string safetensors_header(const std::string& subject, const std::vector<const NamedTensor*>& entries,
                                      const Metadata& metadata) {
  std::string pairs;
  for (const auto& [key, value] : metadata) {
    pairs += text({pairs.empty() ? "" : ",", json_string(subject, key), ":", json_string(subject, value)});
  }
  std::string json = pairs.empty() ? "{" : text({"{\"", metadata_key, "\":{", pairs, "}"});
  std::size_t offset = 0;
  for (const NamedTensor* entry : entries) {
    const AnyTensor& tensor = entry->tensor;
    json += text({json.size() == 1 ? "" : ",", json_string(subject, entry->name), R"(:{"dtype":")",
                  facts(tensor.dtype()).safetensors, R"(","shape":)", dims_of(tensor.shape()), R"(,"data_offsets":[)",
                  offset, ",", offset + tensor.bytes(), "]}"});
    offset += tensor.bytes();
  }
  json += '}';
  constexpr std::size_t data_alignment = 8;  // This is the size of the widest element.
  while (json.size() % data_alignment != 0) json += ' ';
  if (json.size() > max_safetensors_header_bytes) {
    fail<ValueError>({subject, ": the header would take ", json.size(), " bytes, above the limit of ",
                      max_safetensors_header_bytes, ". Save less metadata, or several files"});
  }
  return little_endian_bytes(json.size(), safetensors_length_bytes) + json;
}

inline void write_safetensors(const char* operation, const std::filesystem::path& path,
                              const std::vector<NamedTensor>& entries, const Metadata& metadata) {
  const std::string subject = file_subject(operation, path);
  naming_lack_of_memory(operation, path, [&] {
    const std::vector<const NamedTensor*> order = in_file_order(subject, entries);
    const std::string header = safetensors_header(subject, order, metadata);
    ReplacementFile file(subject, path);
    file.write(header);
    for (const NamedTensor* entry : order) entry->tensor.write_to(file);
    file.commit();
  });
}

}  // namespace detail
}  // namespace sinter
