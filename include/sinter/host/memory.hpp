#pragma once

// The memory that host kernels work in.

#include <cstddef>
#include <utility>

#include "sinter/core/process_state.hpp"
#include "sinter/host/pool.hpp"

namespace sinter::detail::host {

/// The blocks that one thread keeps for Scratch, one for each level of nesting.
struct ScratchStack {
  static constexpr int levels = 8;
  static constexpr std::size_t max_kept_bytes = std::size_t{8} << 20;

  void* blocks[levels] = {};
  std::size_t capacities[levels] = {};
  int depth = 0;
  /// The thread is ending, and its blocks are freed.
  bool retired = false;
  /// What is left of the memory that a replay has lent, which serves where no block does.
  char* lent = nullptr;
  std::size_t lent_bytes = 0;

  /// Frees the blocks that no Scratch is using.
  void free_unused() noexcept {
    for (int level = depth; level < levels; ++level) {
      Pool::deallocate(std::exchange(blocks[level], nullptr), std::exchange(capacities[level], 0));
    }
  }
};

inline constinit thread_local PerThread<ScratchStack> scratch_stack{"scratch stack"};

/// Uninitialised, aligned memory for the length of a scope. Other threads may use it meanwhile.
class Scratch {
 public:
  explicit Scratch(std::size_t bytes) {
    ScratchStack& stack = *scratch_stack;
    const bool fits = stack.depth < ScratchStack::levels && bytes < stack.capacities[stack.depth];
    data_ = fits ? stack.blocks[stack.depth] : find_room(bytes);
    ++stack.depth;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    --scratch_stack->depth;
    if (borrowed_ != nullptr) give_back();
  }

  void* data() const { return data_; }

 private:
  struct Retirer {
    Retirer() = default;
    Retirer(const Retirer&) = delete;
    Retirer& operator=(const Retirer&) = delete;
    ~Retirer() {
      scratch_stack->free_unused();
      scratch_stack->retired = true;
    }
  };

  [[gnu::noinline]] void give_back() noexcept {
    if (borrowed_ != data_) return pool->give_back(borrowed_, borrowed_bytes_);
    scratch_stack->lent -= borrowed_bytes_;
    scratch_stack->lent_bytes += borrowed_bytes_;
  }

  [[gnu::noinline]] void* find_room(std::size_t bytes) {
    ScratchStack& stack = *scratch_stack;
    if (bytes < stack.lent_bytes) {
      borrowed_bytes_ = (bytes + alignment - 1) / alignment * alignment;
      stack.lent_bytes -= borrowed_bytes_;
      return borrowed_ = std::exchange(stack.lent, stack.lent + borrowed_bytes_);
    }
    if (stack.depth >= ScratchStack::levels || bytes > ScratchStack::max_kept_bytes || stack.retired ||
        !caches_memory()) {
      borrowed_ = pool->take(bytes);
      borrowed_bytes_ = bytes;
      return static_cast<char*>(borrowed_) + Pool::header_bytes;
    }
    thread_local const Retirer retirer;
    const std::size_t capacity = bytes + bytes / 4 + 4096;
    void* block = pool->allocate(capacity, bytes);
    Pool::deallocate(std::exchange(stack.blocks[stack.depth], block),
                     std::exchange(stack.capacities[stack.depth], capacity));
    return block;
  }

  /// Lent memory, or a block of the pool, which starts before the data.
  void* borrowed_ = nullptr;
  std::size_t borrowed_bytes_ = 0;
  void* data_ = nullptr;
};

/// Lends aligned memory to this thread's Scratch for the length of a scope, so that it allocates none.
class LentScratch {
 public:
  LentScratch(char* memory, std::size_t bytes) : stack_(*scratch_stack) {
    stack_.lent = memory;
    stack_.lent_bytes = bytes / alignment * alignment;
  }
  LentScratch(const LentScratch&) = delete;
  LentScratch& operator=(const LentScratch&) = delete;
  ~LentScratch() { stack_.lent_bytes = 0; }

 private:
  ScratchStack& stack_;
};

}  // namespace sinter::detail::host
