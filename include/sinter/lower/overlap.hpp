#pragma once

#include <cstdint>

#include "sinter/lower/operand.hpp"

namespace sinter::detail {

/// Decides whether two strided layouts share a byte: whether a sum of bounded multiples of their strides can make up
/// the distance between them. Interleaved slices and neighbouring blocks of columns do not.
class OverlapTest {
 public:
  OverlapTest(const Operand& a, const Operand& b) {
    const Index lowest_of_a = add_layout(a).low;
    distance_ = add_layout(b).high - lowest_of_a;
  }

  bool holds() { return reaches(0, distance_); }

 private:
  struct Term {
    Index step;
    Index most;
  };
  struct Bytes {
    Index low;
    Index high;
  };

  [[gnu::noinline]] Bytes add_layout(const Operand& operand) {
    const auto first = static_cast<Index>(reinterpret_cast<std::uintptr_t>(operand.address()));
    Bytes bytes{first, first};
    const auto add_axis = [&](Index step, Index size) {
      if (size < 2 || step == 0) return;
      (step < 0 ? bytes.low : bytes.high) += step * (size - 1);
      add_term({magnitude(step), size - 1});
    };
    for (int axis = 0; axis < max_rank; ++axis)
      add_axis(operand.strides[axis] * operand.element_size, operand.shape[axis]);
    add_axis(operand.gather_stride * operand.element_size, operand.length);
    if (operand.shift_count > 0) add_axis(-operand.gather_stride * operand.element_size, operand.length);
    add_axis(1, operand.element_size);
    return bytes;
  }

  /// Keeps the terms distinct and in descending order.
  [[gnu::noinline]] void add_term(Term term) {
    int position = 0;
    while (position < count_ && terms_[position].step > term.step) ++position;
    if (position < count_ && terms_[position].step == term.step) {
      terms_[position].most += term.most;
      return;
    }
    for (int i = count_++; i > position; --i) terms_[i] = terms_[i - 1];
    terms_[position] = term;
  }

  /// Whether the terms from `first` on can add up to `total`. Where the search grows long, the safe answer is yes.
  [[gnu::noinline]] bool reaches(int first, Index total) {
    if (first == count_ || total <= 0) return total == 0;
    if (--budget_ < 0) return true;
    Index rest = 0;
    for (int i = first + 1; i < count_; ++i) rest += terms_[i].step * terms_[i].most;
    const auto [step, most] = terms_[first];
    for (Index times = smaller(most, total / step); times >= 0 && total - times * step <= rest; --times) {
      if (reaches(first + 1, total - times * step)) return true;
    }
    return false;
  }

  Term terms_[2 * (max_rank + 2)] = {};
  int count_ = 0;
  Index distance_ = 0;
  /// The steps that the search may still take. This many take well under a millisecond.
  int budget_ = 100000;
};

[[gnu::noinline]] inline bool share_bytes(const Operand& a, const Operand& b) {
  return a.shape.count() != 0 && b.shape.count() != 0 && OverlapTest(a, b).holds();
}

inline bool may_share_memory(const Operand& a, const Operand& b) {
  return a.in_memory() && b.in_memory() && (a.storage == b.storage || a.storage->borrowed || b.storage->borrowed);
}

[[gnu::noinline]] inline bool overlap(const Operand& a, const Operand& b) {
  return may_share_memory(a, b) && share_bytes(a, b);
}

/// Each element is at the same address in both, so one can be written while the other is read.
[[gnu::noinline]] inline bool in_step(const Operand& a, const Operand& b) {
  return a.source == Source::memory && b.source == Source::memory && !a.is_reread && a.address() == b.address() &&
         a.element_size == b.element_size && a.strides == b.strides && a.shape == b.shape;
}

inline bool overlap_out_of_step(const Operand& a, const Operand& b) {
  return may_share_memory(a, b) && !in_step(a, b) && share_bytes(a, b);
}

/// Whether two of an operand's elements have one address.
[[gnu::cold, gnu::noinline]] inline bool overlaps_itself(Operand operand) {
  for (int axis = 0; axis < max_rank; ++axis) {
    const Index size = operand.shape[axis];
    if (size < 2) continue;
    const Operand rest = narrowed(operand, axis, 1, size - 1);
    operand = narrowed(operand, axis, 0, 1);
    if (share_bytes(operand, rest)) return true;
  }
  return false;
}

}  // namespace sinter::detail
