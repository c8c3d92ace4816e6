#pragma once

#include "sinter/host/fold_kernel.hpp"
#include "sinter/host/memory.hpp"

namespace sinter::detail::host {
inline namespace SINTER_HOST_LOOPS {

/// The states of `count` results, in blocks of `fold_lanes`.
class States {
 public:
  States(const FoldKernel& kernel, Index count, void* memory)
      : kernel_(kernel), count_(count), data_(static_cast<char*>(memory)) {}

  static Index bytes(const FoldKernel& kernel, Index count) {
    return divide_up(count, fold_lanes) * kernel.states_bytes;
  }
  void* data() const { return data_; }

  [[gnu::noinline]] void clear() const {
    for (Index block = 0; block < blocks(); ++block) kernel_.clear(at(block));
  }
  [[gnu::noinline]] void merge(const States& other) const {
    for (Index block = 0; block < blocks(); ++block) kernel_.merge(at(block), other.at(block), lanes());
  }

  /// `results` has room for whole blocks. `reduced` values went into each.
  void finish(Index reduced, char* results) const {
    for (Index block = 0; block < blocks(); ++block) {
      const Index first = larger(smaller(block * fold_lanes, count_ - fold_lanes), 0);
      kernel_.finish(at(block), lanes(), reduced, results + first * kernel_.result_size);
    }
  }

  /// Sets these to the merged states of pieces `first` to `last`; `fold(piece, states)` adds one to cleared states.
  template <class Fold>
  void fold_pairwise(Index first, Index last, const Fold& fold) const {
    if (last - first <= 1) {
      clear();
      if (last > first) fold(first, data_);
      return;
    }
    const Scratch spare(static_cast<std::size_t>(deepest_halving * bytes(kernel_, count_)));
    halve(first, last, fold, static_cast<char*>(spare.data()));
  }

 private:
  /// Halving a count of 64 bits ends after this many levels.
  static constexpr Index deepest_halving = 64;

  Index blocks() const { return divide_up(count_, fold_lanes); }
  int lanes() const { return static_cast<int>(smaller(count_, fold_lanes)); }
  char* at(Index block) const { return data_ + block * kernel_.states_bytes; }

  template <class Fold>
  [[gnu::noinline]] void halve(Index first, Index last, const Fold& fold, char* spare) const {
    if (last - first == 1) {
      clear();
      return fold(first, data_);
    }
    const Index middle = first + (last - first) / 2;
    const States second(kernel_, count_, spare);
    halve(first, middle, fold, spare);
    second.halve(middle, last, fold, spare + bytes(kernel_, count_));
    merge(second);
  }

  const FoldKernel& kernel_;
  Index count_;
  char* data_;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
