#pragma once

// The sizes that allocations are rounded up to, and lists of free blocks by size.

#include <cstddef>
#include <utility>

namespace sinter::detail::cuda {

/// Blocks from 512 bytes to 64 MiB have size classes.
inline constexpr int smallest_block_bits = 9;
inline constexpr int largest_class_bits = 26;
/// With four classes to each doubling of the size, rounding up wastes less than a fifth of a block.
inline constexpr int class_step_bits = 2;
inline constexpr int classes_per_doubling = 1 << class_step_bits;
/// All larger blocks share this last class.
inline constexpr int large_class = classes_per_doubling * (largest_class_bits - smallest_block_bits) + 1;
/// Large blocks are whole multiples of the GPU's page size.
inline constexpr std::size_t gpu_page_bytes = std::size_t{2} << 20;

struct SizeClass {
  int index;
  std::size_t capacity;
};

/// Returns the class that a request falls in, and the capacity that it is rounded up to.
constexpr SizeClass size_class(std::size_t bytes) {
  constexpr std::size_t smallest = std::size_t{1} << smallest_block_bits;
  constexpr std::size_t largest = std::size_t{1} << largest_class_bits;
  if (bytes <= smallest) return {0, smallest};
  if (bytes > largest) return {large_class, (bytes + gpu_page_bytes - 1) / gpu_page_bytes * gpu_page_bytes};
  const int bits = 63 - __builtin_clzll(bytes - 1);
  const int step_bits = bits - class_step_bits;
  const std::size_t steps = ((bytes - 1) >> step_bits) + 1;
  const int doublings = bits - smallest_block_bits;
  return {classes_per_doubling * (doublings - 1) + static_cast<int>(steps), steps << step_bits};
}

/// A stack of blocks, linked through their `next`, so that keeping one allocates nothing.
template <class Block>
class BlockList {
 public:
  BlockList() = default;
  BlockList(BlockList&& other) noexcept : first_(std::exchange(other.first_, nullptr)) {}
  BlockList& operator=(BlockList&& other) noexcept {
    std::swap(first_, other.first_);
    return *this;
  }
  ~BlockList() = default;

  Block* first() const { return first_; }
  void push(Block* block) { block->next = std::exchange(first_, block); }
  Block* pop() { return first_ == nullptr ? nullptr : std::exchange(first_, first_->next); }

  Block* take(std::size_t capacity) {
    Block** slot = &first_;
    while (*slot != nullptr && (*slot)->size.capacity != capacity) slot = &(*slot)->next;
    return *slot == nullptr ? nullptr : std::exchange(*slot, (*slot)->next);
  }

  void take_all(BlockList other) {
    while (Block* block = other.pop()) push(block);
  }

 private:
  Block* first_ = nullptr;
};

/// Free blocks, by size.
template <class Block>
class BlockCache {
 public:
  void put(Block* block) { lists_[block->size.index].push(block); }
  Block* take(SizeClass size) { return lists_[size.index].take(size.capacity); }

  /// Removes and returns all the blocks of this class and of larger ones.
  BlockList<Block> take_from(int first_class) {
    BlockList<Block> taken;
    for (int index = first_class; index <= large_class; ++index) taken.take_all(std::move(lists_[index]));
    return taken;
  }

 private:
  BlockList<Block> lists_[large_class + 1];
};

}  // namespace sinter::detail::cuda
