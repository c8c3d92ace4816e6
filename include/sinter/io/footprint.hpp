#pragma once

// The memory that tensors take up, by which tied weights and views of each other are recognised.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "sinter/lower/operand.hpp"

namespace sinter::detail {

/// The addresses from a tensor's lowest byte to just past its highest.
struct AddressSpan {
  std::uintptr_t low = 0;
  std::uintptr_t high = 0;

  bool overlaps(const AddressSpan& other) const { return low < other.high && other.low < high; }
};

inline AddressSpan address_span(const Operand& tensor) {
  const auto first = reinterpret_cast<std::uintptr_t>(tensor.address());
  if (tensor.shape.count() == 0) return {first, first};
  AddressSpan span{first, first + static_cast<std::uintptr_t>(tensor.element_size)};
  for (int axis = 0; axis < max_rank; ++axis) {
    const Index reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * tensor.element_size;
    (reach < 0 ? span.low : span.high) += static_cast<std::uintptr_t>(reach);
  }
  return span;
}

/// Numbers that are equal for two tensors exactly where each element of one is the same element of the other.
inline std::vector<Index> layout_key(const Operand& tensor) {
  std::vector<Index> key{static_cast<Index>(reinterpret_cast<std::uintptr_t>(tensor.address())), tensor.element_size};
  key.insert(key.end(), tensor.shape.values, tensor.shape.values + max_rank);
  key.insert(key.end(), tensor.strides.values, tensor.strides.values + max_rank);
  return key;
}

/// The memory that a load will write, to tell whether a tensor that the file lacks is loaded under another name.
class LoadedMemory {
 public:
  /// `for_each_tensor(f)` calls `f(operand)` for each tensor that is loaded.
  template <class ForEach>
  explicit LoadedMemory(const ForEach& for_each_tensor) {
    for_each_tensor([&](const Operand& tensor) {
      const AddressSpan span = address_span(tensor);
      const auto bytes = static_cast<std::uintptr_t>(tensor.shape.count() * tensor.element_size);
      if (bytes > 0 && bytes == span.high - span.low) {
        filled_.push_back(span);
      } else if (span.low != 0) {
        unfilled_.push_back(layout_key(tensor));
      }
    });
    std::sort(unfilled_.begin(), unfilled_.end());
    std::sort(filled_.begin(), filled_.end(), [](const auto& a, const auto& b) { return a.low < b.low; });
    for (std::size_t i = 1; i < filled_.size(); ++i) {
      if (filled_[i].low > filled_[i - 1].high) continue;
      filled_[i] = {filled_[i - 1].low, std::max(filled_[i].high, filled_[i - 1].high)};
    }
  }

  bool covers(const Operand& tensor) const {
    const AddressSpan wanted = address_span(tensor);
    const auto after = std::partition_point(filled_.begin(), filled_.end(),
                                            [&](const AddressSpan& span) { return span.low <= wanted.low; });
    if (after != filled_.begin() && wanted.high <= (after - 1)->high) return true;
    return std::binary_search(unfilled_.begin(), unfilled_.end(), layout_key(tensor));
  }

 private:
  /// The spans that are written throughout, in order. Each has been widened by those before it that it touches.
  std::vector<AddressSpan> filled_;
  /// The layouts of the tensors that are empty or have gaps.
  std::vector<std::vector<Index>> unfilled_;
};

}  // namespace sinter::detail
