#pragma once

#include "sinter/lower/operand.hpp"

namespace sinter::detail {

/// A run of operands.
struct OperandList {
  Operand* first = nullptr;
  int count = 0;

  Operand* begin() const { return first; }
  Operand* end() const { return first + count; }
  Operand& operator[](int i) const { return first[i]; }
  bool holds(const Operand& operand) const { return &operand >= begin() && &operand < end(); }
};

inline constexpr unsigned all_axes = (1U << max_rank) - 1;
inline constexpr unsigned outer_axes = all_axes >> 1U;

/// The loops that walk some axes of a stage, innermost first. Past `count` there are loops of one turn.
struct Loops {
  int count = 0;
  Index extents[max_rank];
  /// The axis whose stride each loop takes.
  int axes[max_rank];

  /// One loop for each axis in `mask` that is longer than 1.
  [[gnu::noinline]] Loops(const FullShape& shape, unsigned mask) {
    for (int axis = last_axis; axis >= 0; --axis) {
      if (shape[axis] == 1 || (mask >> axis & 1U) == 0) continue;
      extents[count] = shape[axis];
      axes[count++] = axis;
    }
  }

  Index extent(int loop) const { return loop < count ? extents[loop] : 1; }
  Index stride(const Operand& operand, int loop) const { return loop < count ? operand.strides[axes[loop]] : 0; }

  /// The turns of the loops from `first` outwards.
  Index turns(int first = 0) const {
    Index product = 1;
    for (int loop = first; loop < count; ++loop) product *= extents[loop];
    return product;
  }

  /// The offset that the loops from `first` outwards give an operand at one of their turns.
  [[gnu::noinline]] Index offset(const Operand& operand, Index turn, int first = 0) const {
    Index total = 0;
    for (int loop = first; loop + 1 < count && turn != 0; ++loop) {
      total += turn % extents[loop] * operand.strides[axes[loop]];
      turn /= extents[loop];
    }
    return first < count ? total + turn * operand.strides[axes[count - 1]] : 0;
  }

  /// Makes loop `from` loop `to`, further in.
  void move_in(int from, int to) {
    for (; from > to; --from) {
      std::swap(extents[from], extents[from - 1]);
      std::swap(axes[from], axes[from - 1]);
    }
  }

  /// Orders the loops as the guide lies in memory; those along which it repeats go outside.
  [[gnu::noinline]] void follow(const Operand& guide) {
    const auto distance = [&](int loop) { return static_cast<std::uint64_t>(magnitude(stride(guide, loop))) - 1; };
    for (int next = 1; next < count; ++next) {
      for (int loop = next; loop > 0 && distance(loop) < distance(loop - 1); --loop) move_in(loop, loop - 1);
    }
  }

  /// Joins neighbouring loops, from `first` outwards, that every operand walks as one.
  [[gnu::noinline]] void merge(OperandList operands, OperandList more, int first = 0) {
    int last = first;
    for (int loop = first + 1; loop < count; ++loop) {
      if (continues(operands, last, loop) && continues(more, last, loop)) {
        extents[last] *= extents[loop];
      } else {
        extents[++last] = extents[loop];
        axes[last] = axes[loop];
      }
    }
    if (count > first) count = last + 1;
  }

  /// Where an operand is transposed against the innermost loop, makes its unit stride the second loop, so that a
  /// tile of those two reads whole cache lines. True if it did.
  [[gnu::noinline]] bool pair_with_transposed(OperandList operands) {
    for (const Operand& operand : operands) {
      if (!operand.in_memory() || magnitude(stride(operand, 0)) <= 1) continue;
      for (int loop = 1; loop < count; ++loop) {
        if (stride(operand, loop) != 1) continue;
        move_in(loop, 1);
        return true;
      }
    }
    return false;
  }

 private:
  bool continues(OperandList operands, int inner, int outer) const {
    bool all = true;
    for (const Operand& operand : operands) all &= stride(operand, outer) == stride(operand, inner) * extents[inner];
    return all;
  }
};

/// The operand that moves the most bytes, whose layout should decide the order of the loops.
[[gnu::noinline]] inline const Operand& heaviest(OperandList operands) {
  const Operand* best = operands.first;
  Index most = -1;
  for (const Operand& operand : operands) {
    const Index bytes = operand.in_memory() ? distinct_count(operand) * operand.element_size : -1;
    if (bytes <= most) continue;
    best = &operand;
    most = bytes;
  }
  return *best;
}

}  // namespace sinter::detail
