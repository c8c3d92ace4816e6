#pragma once

#include "sinter/host/recording.hpp"
#include "sinter/host/staging.hpp"
#include "sinter/ops/arithmetic.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

/// Looks at every index before anything is written, so that a bad one leaves the target as it was.
[[gnu::noinline]] inline void check_indices(const char* operation, Operand indices, const Operand& source) {
  FullShape shape = indices.shape;
  for (int axis = 0; axis < max_rank; ++axis)
    shape[axis] = indices.strides[axis] == 0 ? smaller(shape[axis], 1) : shape[axis];
  if (shape.count() == 0) return;
  Loops loops(shape, all_axes);
  loops.merge({&indices, 1}, {});
  if (is_recording() && indices.storage != nullptr) recording().touch(*indices.storage, Access::read);
  submit([=, lowest = source.counts_from_end ? -source.length : 0, length = source.length] {
    with_indices(indices, [&](const auto* all) {
      const Index stride = loops.stride(indices, 0);
      for (Index row = 0; row < loops.turns(1); ++row) {
        const auto* next = all + loops.offset(indices, row, 1);
        for (Index i = 0, count = loops.extent(0); i < count; ++i) {
          const Index index = next[i * stride];
          if (index < lowest || index >= length) fail_on_index(operation, index, length);
        }
      }
    });
  });
}

inline namespace SINTER_HOST_LOOPS {

template <class From, class To, bool Adds>
struct ScatterRowLoop {
  SINTER_HOST_FN static void write(To& element, From value) {
    if constexpr (Adds) {
      element = Add{}(element, static_cast<To>(value));
    } else {
      element = static_cast<To>(value);
    }
  }

  SINTER_HOST_FN static void run(To* to, const From* from, Index count) {
    for (; count >= map_lanes; count -= map_lanes, to += map_lanes, from += map_lanes) {
      SINTER_SIMD_LOOP
      for (int lane = 0; lane < map_lanes; ++lane) write(to[lane], from[lane]);
    }
    for (Index i = 0; i < count; ++i) write(to[i], from[i]);
  }
};

/// On one thread and in row-major order, so that sums repeat.
template <class From, class To, bool Adds>
void scatter_in_order(const Stage<Host>& stage, const Loops& loops) {
  using Loop = ScatterRowLoop<From, To, Adds>;
  const Operand& values = stage.operands[0];
  const Operand& indices = stage.operands[1];
  const Operand& target = stage.operands[2];
  const bool is_row = loops.stride(indices, 0) == 0 && loops.stride(target, 0) == 1;
  const auto write_row = best_clone<Loop, To*, const From*, Index>();
  for (Index row = 0; row < loops.turns(1); ++row) {
    const From* from = reinterpret_cast<const From*>(values.address()) + loops.offset(values, row, 1);
    To* to = reinterpret_cast<To*>(target.address()) + loops.offset(target, row, 1);
    const Index first_index = loops.offset(indices, row, 1);
    if (!Adds && is_row && loops.stride(values, 0) == 0 && values.gather_stride == 0) {
      auto value = static_cast<To>(*from);
      copy_grid({reinterpret_cast<char*>(to + gathered_offset(target, index_at(indices, first_index))), 0, 1},
                {reinterpret_cast<char*>(&value), 0, 0}, 1, loops.extent(0), sizeof(To));
      continue;
    }
    if (is_row && loops.stride(values, 0) == 1) {
      const Index index = index_at(indices, first_index);
      write_row(to + gathered_offset(target, index), from + gathered_offset(values, index), loops.extent(0));
      continue;
    }
    for (Index i = 0; i < loops.extent(0); ++i) {
      const Index index = index_at(indices, first_index + i * loops.stride(indices, 0));
      Loop::write(to[i * loops.stride(target, 0) + gathered_offset(target, index)],
                  from[i * loops.stride(values, 0) + gathered_offset(values, index)]);
    }
  }
}

template <class From, class To, bool Adds>
void run_scatter(const Stage<Host>& stage) {
  if (stage.reporting.say({"in order"})) return;
  Loops loops(stage.shape, all_axes);
  loops.merge(stage.operands, {});
  submit([&own = kept(stage), loops] { scatter_in_order<From, To, Adds>(own, loops); });
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
