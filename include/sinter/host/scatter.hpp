#pragma once

#include "sinter/host/staging.hpp"
#include "sinter/ops/arithmetic.hpp"

namespace sinter::detail::host {

/// Looks at every index before anything is written, so that a bad one leaves the target as it was.
[[gnu::noinline]] inline void check_indices(const char* operation, Operand indices, const Operand& source) {
  FullShape shape = indices.shape;
  for (int axis = 0; axis < max_rank; ++axis)
    shape[axis] = indices.strides[axis] == 0 ? smaller(shape[axis], 1) : shape[axis];
  if (shape.count() == 0) return;
  const Index lowest = source.counts_from_end ? -source.length : 0;
  Loops loops(shape, all_axes);
  loops.merge({&indices, 1}, {});
  for (Index row = 0; row < loops.turns(1); ++row) {
    const Index first = loops.offset(indices, row, 1);
    for (Index i = 0; i < loops.extent(0); ++i) {
      const Index index = index_at(indices, first + i * loops.stride(indices, 0));
      if (index < lowest || index >= source.length) fail_on_index(operation, index, source.length);
    }
  }
}

inline namespace SINTER_HOST_LOOPS {

template <class T>
struct AddRowLoop {
  SINTER_HOST_FN static T sum(T a, T b) {
    return static_cast<T>(Add{}(static_cast<Computed<T>>(a), static_cast<Computed<T>>(b)));
  }

  SINTER_HOST_FN static void run(T* to, const T* from, Index count) {
    for (; count >= map_lanes; count -= map_lanes, to += map_lanes, from += map_lanes) {
      SINTER_SIMD_LOOP
      for (int lane = 0; lane < map_lanes; ++lane) to[lane] = sum(to[lane], from[lane]);
    }
    for (Index i = 0; i < count; ++i) to[i] = sum(to[i], from[i]);
  }
};

/// On one thread and in row-major order, so that sums repeat.
template <class T>
void run_scatter(const Stage<Host>& stage) {
  if (stage.reporting.say({"in order"})) return;
  const Operand& values = stage.operands[0];
  const Operand& indices = stage.operands[1];
  const Operand& target = stage.operands[2];
  Loops loops(stage.shape, all_axes);
  loops.merge(stage.operands, {});
  const bool whole_rows = loops.stride(indices, 0) == 0 && loops.stride(values, 0) == 1 && loops.stride(target, 0) == 1;
  const auto add_row = best_clone<AddRowLoop<T>, T*, const T*, Index>();
  for (Index row = 0; row < loops.turns(1); ++row) {
    const T* from = reinterpret_cast<const T*>(values.address()) + loops.offset(values, row, 1);
    T* to = reinterpret_cast<T*>(target.address()) + loops.offset(target, row, 1);
    const Index first_index = loops.offset(indices, row, 1);
    if (whole_rows) {
      add_row(to + gathered_offset(target, index_at(indices, first_index)), from, loops.extent(0));
      continue;
    }
    for (Index i = 0; i < loops.extent(0); ++i) {
      T& element = to[i * loops.stride(target, 0) +
                      gathered_offset(target, index_at(indices, first_index + i * loops.stride(indices, 0)))];
      element = AddRowLoop<T>::sum(element, from[i * loops.stride(values, 0)]);
    }
  }
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
