#pragma once

#include "sinter/lower/operand.hpp"

namespace sinter::detail {

// Wide casts one to the other. CUDA 12.6 refuses that cast unless something has asked for both sizes before.
static_assert(sizeof(Shape<max_rank>) == sizeof(FullShape));

/// An operand in memory, as a leaf with all eight axes. The library's own expressions, such as those of a backward
/// pass, are written on these, and so are compiled once for all ranks. The operand must outlive it.
template <class T, class Device>
struct Wide : Shaped<T, max_rank, Device> {
  using node_type = Wide;
  static constexpr Kind kind = Kind::leaf;
  static constexpr int node_count = 1;
  static constexpr int reference_count = 1;
  static constexpr bool tracked = false;

  Wide(const Operand& elements, Device device)
      : Shaped<T, max_rank, Device>(__builtin_bit_cast(Shape<max_rank>, elements.shape), device), operand(&elements) {}

  const Operand* operand;
};

/// An operand in memory, as a leaf of the rank that it has without its leading axes of size 1.
template <class T, int Rank, class Device>
Leaf<T, Rank, Device> leaf_of(const Operand& operand, Device device) {
  Shape<Rank> shape;
  Shape<Rank> strides;
  for (int axis = 0; axis < Rank; ++axis) {
    shape.values[axis] = operand.shape[max_rank - Rank + axis];
    strides.values[axis] = operand.strides[max_rank - Rank + axis];
  }
  return {operand.storage, reinterpret_cast<T*>(operand.address()), shape, strides,
          device,          operand.storage->write_count()};
}

/// Sets an operand to a leaf. Throws if the leaf's tensor has been written since it was taken.
template <class T, int Rank, class Device>
[[gnu::noinline]] void set_leaf(Operand& operand, const Leaf<T, Rank, Device>& leaf) {
  require_fresh(leaf);
  set_operand(operand, Source::memory, sizeof(T), leaf.storage, leaf.data, leaf.extents.dims(), leaf.strides.values);
}

template <class T, class Device>
[[gnu::noinline]] void set_leaf(Operand& operand, const Wide<T, Device>& leaf) {
  operand = *leaf.operand;
}

}  // namespace sinter::detail
