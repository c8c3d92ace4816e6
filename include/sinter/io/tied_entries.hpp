#pragma once

// Where tensors of a model share memory, the file must give that memory one value, or the order of loading would
// decide.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sinter/io/footprint.hpp"
#include "sinter/io/safetensors_entry.hpp"
#include "sinter/io/state_target.hpp"

namespace sinter::detail {

/// An entry of a file, and a target of its shape.
struct MatchedEntry {
  const SafetensorsEntry* stored;
  std::unique_ptr<StateTarget> target;

  std::optional<Operand> elements() const { return target->elements(dims_of(*stored->shape)); }

  /// The bytes that loading would write to a slab of the target.
  std::vector<char> bytes_for(const Operand& slab, std::size_t first) const {
    const auto count = static_cast<std::size_t>(slab.shape.count());
    std::vector<char> bytes(count * static_cast<std::size_t>(slab.element_size));
    target->decode_to(bytes.data(), stored->subject(), stored->array(), first, count);
    return bytes;
  }
};

/// Calls `f(address)` for each element, in row-major order.
template <class F>
void for_each_address(const Operand& tensor, const F& f, int axis = 0, Index offset = 0) {
  for (Index i = 0; i < tensor.shape[axis]; ++i, offset += tensor.strides[axis] * tensor.element_size) {
    if (axis == last_axis) {
      f(reinterpret_cast<std::uintptr_t>(tensor.address() + offset));
    } else {
      for_each_address(tensor, f, axis + 1, offset);
    }
  }
}

/// Entries whose targets lie within one span of addresses.
class TiedEntries {
 public:
  explicit TiedEntries(const std::string& subject) : subject_(subject) {}

  /// Throws where the entry differs from an earlier one for the very same tensor.
  void add(const MatchedEntry& entry, const Operand& tensor) {
    const auto [place, is_new] = views_.try_emplace(layout_key(tensor), View{&entry, tensor});
    if (is_new) return;
    const MatchedEntry& earlier = *place->second.entry;
    for_each_slab(tensor, [&](const Operand& slab, std::size_t first) {
      if (entry.bytes_for(slab, first) != earlier.bytes_for(slab, first)) refuse(earlier, entry);
    });
  }

  /// Throws where different views, such as a matrix and its transpose, give one element two values.
  void check_views(AddressSpan whole) const {
    if (views_.size() < 2) return;
    // A transposed view is read once for each window, so more windows would take less memory and more time.
    constexpr std::size_t most_windows = 16;
    const std::size_t window_bytes = std::max((whole.high - whole.low) / most_windows + 1, decoded_piece_bytes);
    for (std::uintptr_t low = whole.low; low < whole.high; low += window_bytes) {
      if (const Conflict conflict = rehearse({low, std::min(low + window_bytes, whole.high)}); conflict.later) {
        refuse(first_to_write(conflict.address), *conflict.later);
      }
    }
  }

 private:
  struct View {
    const MatchedEntry* entry;
    Operand tensor;
  };
  struct Conflict {
    const MatchedEntry* later = nullptr;
    std::uintptr_t address = 0;
  };

  /// Loads one window of the memory into a scratch copy, and returns a byte that gets two values, if any does.
  Conflict rehearse(AddressSpan window) const {
    std::vector<char> scratch(window.high - window.low);
    std::vector<bool> is_written(scratch.size());
    Conflict conflict;
    for (const auto& keyed : views_) {
      const View& view = keyed.second;
      for_each_slab(view.tensor, [&](const Operand& slab, std::size_t first) {
        if (conflict.later != nullptr || !address_span(slab).overlaps(window)) return;
        const std::vector<char> bytes = view.entry->bytes_for(slab, first);
        const auto element_size = static_cast<std::size_t>(slab.element_size);
        const char* element = bytes.data();
        for_each_address(slab, [&](std::uintptr_t address) {
          const std::uintptr_t end = std::min(address + element_size, window.high);
          for (std::uintptr_t at = std::max(address, window.low); at < end; ++at) {
            const std::size_t place = at - window.low;
            if (is_written[place] && scratch[place] != element[at - address]) conflict = {view.entry, at};
            scratch[place] = element[at - address];
            is_written[place] = true;
          }
          element += element_size;
        });
      });
    }
    return conflict;
  }

  const MatchedEntry& first_to_write(std::uintptr_t byte) const {
    const auto writes_it = [&](const auto& keyed) {
      const Operand& tensor = keyed.second.tensor;
      bool writes = false;
      for_each_address(tensor, [&](std::uintptr_t address) {
        writes |= byte >= address && byte < address + static_cast<std::size_t>(tensor.element_size);
      });
      return writes;
    };
    return *std::find_if(views_.begin(), views_.end(), writes_it)->second.entry;
  }

  [[noreturn]] void refuse(const MatchedEntry& a, const MatchedEntry& b) const {
    fail<FormatError>({subject_, " has different values for '", excerpt(a.stored->name), "' and '",
                       excerpt(b.stored->name), "', which are tied in the model, so nothing was loaded. Give each its ",
                       "own tensor in the model, or remove one from the file"});
  }

  const std::string& subject_;
  /// One entry for each layout.
  std::map<std::vector<Index>, View> views_;
};

/// Throws unless the entries agree wherever their targets share memory. They are compared as they would be loaded.
inline void check_ties(const std::string& subject, const std::deque<MatchedEntry>& entries) {
  struct Placed {
    AddressSpan span;
    const MatchedEntry* entry;
  };
  std::vector<Placed> placed;
  placed.reserve(entries.size());
  for (const MatchedEntry& entry : entries) {
    const std::optional<Operand> tensor = entry.elements();
    if (tensor && tensor->shape.count() > 0) placed.push_back({address_span(*tensor), &entry});
  }
  std::sort(placed.begin(), placed.end(), [](const Placed& a, const Placed& b) {
    return a.span.low != b.span.low ? a.span.low < b.span.low : a.entry->stored->name < b.entry->stored->name;
  });
  for (std::size_t begin = 0, end = 0; begin < placed.size(); begin = end) {
    AddressSpan whole = placed[begin].span;
    for (; end < placed.size() && placed[end].span.low < whole.high; ++end) {
      whole.high = std::max(whole.high, placed[end].span.high);
    }
    if (end - begin == 1) continue;
    TiedEntries tied(subject);
    for (std::size_t i = begin; i < end; ++i) {
      if (const std::optional<Operand> tensor = placed[i].entry->elements()) tied.add(*placed[i].entry, *tensor);
    }
    tied.check_views(whole);
  }
}

}  // namespace sinter::detail
