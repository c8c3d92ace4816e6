#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "sinter/io/stored_array.hpp"

namespace sinter::detail {

/// One tensor of a safetensors file. It points into an EntryPool, so that a file of many small tensors costs little.
struct SafetensorsEntry {
  std::string_view name;
  /// As the file spells it, which may be a type that cannot be read: "F32", "C64".
  const std::string* type_name = nullptr;
  const std::vector<Index>* shape = nullptr;
  FileRange bytes;

  /// How a message about this entry starts.
  std::string subject() const { return text({bytes.file->subject(), ", tensor '", excerpt(name), "'"}); }

  /// Returns nothing for a type that Sinter cannot read.
  std::optional<Dtype> dtype() const { return find_dtype(&DtypeFacts::safetensors, *type_name); }

  StoredArray array() const {
    const std::optional<Dtype> known = dtype();
    if (!known) {
      fail<FormatError>({subject(), " has the type '", excerpt(*type_name),
                         "', which Sinter cannot read. Convert it to float32 or bfloat16 in Python"});
    }
    return {.dtype = *known, .shape = *shape, .bytes = bytes};
  }
};

/// Keeps the names of entries end to end, and each of their types and shapes once. Nothing in it ever moves.
class EntryPool {
 public:
  std::string_view keep_name(std::string_view name) {
    constexpr std::size_t block_bytes = 4 << 10;
    if (names_.empty() || names_.back().capacity() - names_.back().size() < name.size()) {
      names_.emplace_back().reserve(std::max(name.size(), block_bytes));
    }
    const std::string_view block = names_.back().append(name);
    return block.substr(block.size() - name.size());
  }
  const std::string* keep_type_name(const std::string& type_name) { return &*type_names_.insert(type_name).first; }
  const std::vector<Index>* keep_shape(const std::vector<Index>& shape) { return &*shapes_.insert(shape).first; }

 private:
  std::deque<std::string> names_;
  std::set<std::string> type_names_;
  std::set<std::vector<Index>> shapes_;
};

}  // namespace sinter::detail
