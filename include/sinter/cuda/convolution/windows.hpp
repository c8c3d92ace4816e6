#pragma once

// How both kernels find their share of a convolution, read its operands, and hand their sums to the stage's tree.

#include <cstdint>

#include "sinter/cuda/convolution/plan.hpp"
#include "sinter/cuda/lanes.hpp"

namespace sinter::detail::cuda {

/// What a column or a depth adds to the place of an element of the windowed operand. The ys and xs wrap around, so
/// one comparison finds both edges.
struct alignas(vector_bytes) WindowPart {
  Index offset;
  unsigned y, x;
};

/// One load, where nvcc would make one for the offset and one for the rest.
SINTER_DEVICE_FN WindowPart load_part(const WindowPart* part) {
  const uint4 words = *reinterpret_cast<const uint4*>(part);
  Index offset = 0;
  asm("mov.b64 %0, {%1, %2};" : "=l"(offset) : "r"(words.x), "r"(words.y));
  return {offset, words.z, words.w};
}

/// The condition of a load: that `position` is less than `end`.
struct Bound {
  unsigned position, end;
};

/// That a column and a depth meet inside the windowed operand.
SINTER_DEVICE_FN Bound inside(const WindowPlan& plan, const WindowPart& one, const WindowPart& other) {
  const bool has_y = one.y + other.y < static_cast<unsigned>(plan.y.windowed_size);
  return {one.x + other.x, has_y ? static_cast<unsigned>(plan.x.windowed_size) : 0};
}

/// Where some neighbouring depths lie in both operands. Each thread of a block finds one, and all use all.
struct DepthTable {
  static constexpr int size = block_threads;

  WindowPart windowed[size];
  Index plain[size];
};

/// A block's phase along one axis.
struct Phase {
  Phase() = default;
  SINTER_DEVICE_FN Phase(const WindowAxis& axis, Index number) {
    Index tap = number;
    const Index past_tap = axis.spacing.split(tap);
    Index strides = tap * axis.dilation + past_tap + axis.lift;
    first_pixel = static_cast<int>(axis.phases.split(strides));
    origin = static_cast<int>(axis.origin - strides);
    depths = tap < axis.deeper_taps ? axis.depths[0] : axis.depths[1];
    if (past_tap != 0) depths.value = 0;
    plain_offset = tap * axis.tap_stride;
  }

  int first_pixel;
  int origin;
  Divisor depths;
  Index plain_offset;
};

/// The three indices of a column.
struct WindowColumn {
  SINTER_DEVICE_FN WindowColumn(const WindowPlan& plan, Index column) : outer(column) {
    x = static_cast<int>(plan.x.columns.split(outer));
    y = static_cast<int>(plan.y.columns.split(outer));
  }

  Index outer;
  int y, x;
};

/// A block's tile, phase and piece of the depth.
struct WindowShare {
  WindowShare() = default;
  SINTER_DEVICE_FN explicit WindowShare(const WindowPlan& plan) {
    Index rest = blockIdx.x;
    const Index piece = plan.pieces.split(rest);
    ticket = static_cast<unsigned>(rest);
    tile = plan.tiles.split(rest);
    x = Phase(plan.x, plan.x.phases.split(rest));
    y = Phase(plan.y, rest);
    const Index depth = plan.outer_depth * y.depths.value * x.depths.value;
    const Index granules = (depth + depth_granule - 1) / depth_granule;
    Index begin = piece * granules;
    Index end = begin + granules;
    plan.pieces.split(begin);
    plan.pieces.split(end);
    first_depth = begin * depth_granule;
    depths = (end == granules ? depth : end * depth_granule) - first_depth;
  }

  SINTER_DEVICE_FN const char* plain(const WindowPlan& plan, Index group, Index row) const {
    return plan.plain + y.plain_offset + x.plain_offset + group * plan.plain_group_stride + row * plan.plain_row_stride;
  }

  SINTER_DEVICE_FN WindowPart part_of(const WindowPlan& plan, const WindowColumn& column) const {
    return part_at(plan, column.outer * plan.windowed_column_stride, y.origin + column.y * plan.y.column_step,
                   x.origin + column.x * plan.x.column_step);
  }

  /// Writes this thread's entry of the table that begins `first` depths into the piece. A depth past the piece lies
  /// outside the windowed operand for every column.
  SINTER_DEVICE_FN void locate_depths(const WindowPlan& plan, Index first, DepthTable& table) const {
    const Index depth = first + threadIdx.x;
    constexpr unsigned far_outside = 1U << 31U;
    Index outer = first_depth + depth;
    const auto at_x = static_cast<int>(x.depths.split(outer));
    const auto at_y = static_cast<int>(y.depths.split(outer));
    WindowPart part =
        part_at(plan, outer * plan.windowed_depth_stride, at_y * plan.y.depth_step, at_x * plan.x.depth_step);
    if (depth >= depths) part.y = far_outside;
    table.windowed[threadIdx.x] = part;
    table.plain[threadIdx.x] =
        outer * plan.plain_depth_stride + at_y * plan.y.plain_stride + at_x * plan.x.plain_stride;
  }

  /// Moves to a column of the result. False where only earlier phases have that column.
  template <int Count>
  SINTER_DEVICE_FN bool locate_column(const WindowPlan& plan, const Table<Count>& table, const WindowColumn& column,
                                      Offsets<Count>& offsets) const {
    const int at_y = y.first_pixel + column.y * static_cast<int>(plan.y.phases.value);
    const int at_x = x.first_pixel + column.x * static_cast<int>(plan.x.phases.value);
    offsets.step(table, outer_column_loop, column.outer);
    offsets.step(table, y_loop, at_y);
    offsets.step(table, x_loop, at_x);
    return at_y < plan.y.result_size && at_x < plan.x.result_size;
  }

  Phase y, x;
  Index tile;
  Index first_depth;
  Index depths;
  /// The same for all blocks that share a tile.
  unsigned ticket;

 private:
  SINTER_DEVICE_FN static WindowPart part_at(const WindowPlan& plan, Index offset, int at_y, int at_x) {
    return {offset + at_y * plan.y.windowed_stride + at_x * plan.x.windowed_stride, static_cast<unsigned>(at_y),
            static_cast<unsigned>(at_x)};
  }
};

/// An element as it was loaded, which nothing reads until its value is asked for.
template <class T>
struct Loaded {
  /// Gives 0 where the bound fails. Written in C++, each load would get a branch of its own.
  SINTER_DEVICE_FN void load_if(Bound bound, const char* from) {
    word = 0;
    if constexpr (Half<T>) {
      asm("{.reg .pred p; setp.lt.u32 p, %2, %3; @p ld.global.nc.u16 %0, [%1];}"
          : "+r"(word)
          : "l"(from), "r"(bound.position), "r"(bound.end));
    } else if constexpr (std::same_as<T, float>) {
      asm("{.reg .pred p; setp.lt.u32 p, %2, %3; @p ld.global.nc.f32 %0, [%1];}"
          : "+f"(word)
          : "l"(from), "r"(bound.position), "r"(bound.end));
    } else {
      asm("{.reg .pred p; setp.lt.u32 p, %2, %3; @p ld.global.nc.f64 %0, [%1];}"
          : "+d"(word)
          : "l"(from), "r"(bound.position), "r"(bound.end));
    }
  }

  SINTER_DEVICE_FN Computed<T> value() const {
    return Vector<T, 1>::decode(static_cast<typename Vector<T, 1>::Element>(word));
  }

  /// A whole register, as ptxas would otherwise pack two loads into one, and wait for them.
  std::conditional_t<Half<T>, std::uint32_t, T> word;
};

/// Adds sums that another block wrote. It reads past the first cache, which may hold an older copy.
template <class C, int Width>
SINTER_DEVICE_FN void add_partial(Vector<C, Width>& sums, const Vector<C, Width>* partial) {
  uint4 words[sizeof sums / vector_bytes];
#pragma unroll
  for (unsigned i = 0; i < sizeof sums / vector_bytes; ++i) {
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[i].x), "=r"(words[i].y), "=r"(words[i].z), "=r"(words[i].w)
                 : "l"(reinterpret_cast<const uint4*>(partial) + i)
                 : "memory");
  }
  Vector<C, Width> more;
  memcpy(&more, words, sizeof more);
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) sums.elements[lane] += more.elements[lane];
}

/// Loads the leaves of the stage's tree, of which the convolution is the product.
template <class C, int Count>
struct SumsLoader : Loader<epilogue_rows, Count> {
  template <int First, class Leaf>
  SINTER_DEVICE_FN auto leaf() const {
    if constexpr (std::same_as<Leaf, ProductInput<C>>) {
      return sums;
    } else {
      return Loader<epilogue_rows, Count>::template leaf<First, Leaf>();
    }
  }

  Lanes<C, epilogue_rows> sums;
};

/// Evaluates the stage's tree on the sums of neighbouring rows, from `first_row` to before `end_row` at most.
template <class Outputs, class C, class Tree, int Count>
SINTER_DEVICE_FN void finish_rows(const WindowParameters<Tree, Count>& given, const Offsets<Count>& offsets,
                                  Index first_row, Index end_row, const Lanes<C, epilogue_rows>& sums) {
  const Place place{first_row, 1, at_most(end_row - first_row, epilogue_rows)};
  store_results<Outputs>(given.tree, SumsLoader<C, Count>{{given.table, offsets, place}, sums});
}

}  // namespace sinter::detail::cuda
