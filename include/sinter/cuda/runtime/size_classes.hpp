#pragma once

#include <cstddef>
#include <utility>

namespace sinter::detail::cuda {

inline constexpr int smallest_block_bits = 9;
inline constexpr int largest_class_bits = 26;
/// Four classes to each doubling. All larger blocks share the last one.
inline constexpr int large_class = 4 * (largest_class_bits - smallest_block_bits) + 1;

struct SizeClass {
  int index;
  std::size_t capacity;
};

/// Wastes less than a fifth of a block of up to 64 MiB, and less than 2 MiB of a larger one.
constexpr SizeClass size_class(std::size_t bytes) {
  constexpr std::size_t smallest = std::size_t{1} << smallest_block_bits;
  constexpr std::size_t page = std::size_t{2} << 20;
  if (bytes <= smallest) return {0, smallest};
  if (bytes > std::size_t{1} << largest_class_bits) return {large_class, (bytes + page - 1) / page * page};
  const int bits = 63 - __builtin_clzll(bytes - 1);
  const std::size_t quarters = ((bytes - 1) >> (bits - 2)) + 1;
  return {4 * (bits - smallest_block_bits) + static_cast<int>(quarters) - 4, quarters << (bits - 2)};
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
    Block** link = &first_;
    while (*link != nullptr && (*link)->size.capacity != capacity) link = &(*link)->next;
    return *link == nullptr ? nullptr : std::exchange(*link, (*link)->next);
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

  /// All the blocks of this class and of larger ones.
  BlockList<Block> take_from(int first_class) {
    BlockList<Block> taken;
    for (int index = first_class; index <= large_class; ++index) taken.take_all(std::move(lists_[index]));
    return taken;
  }

 private:
  BlockList<Block> lists_[large_class + 1];
};

}  // namespace sinter::detail::cuda
