#pragma once

// A convolution whose groups would leave most of a tile empty, such as a depthwise one. A thread sums one column of
// four neighbouring rows, whatever their groups, and the first cache serves the windows that overlap.

#include "sinter/cuda/collective.hpp"
#include "sinter/cuda/convolution/windows.hpp"

namespace sinter::detail::cuda {

template <class T, class C = Computed<T>>
class DirectSums {
 public:
  using Sums = Vector<C, epilogue_rows>;

  /// Rows past the last repeat it.
  SINTER_DEVICE_FN DirectSums(const WindowPlan& plan, const WindowShare& share, Index first_row,
                              const WindowColumn& column)
      : column_(share.part_of(plan, column)) {
    Index group = first_row;
    Index row = plan.rows.split(group);
    const Index to_next_group = plan.plain_group_stride - (plan.rows.value - 1) * plan.plain_row_stride;
    plain_[0] = share.plain(plan, group, row);
    windowed_[0] = plan.windowed + group * plan.windowed_group_stride + column_.offset;
#pragma unroll
    for (int lane = 1; lane < epilogue_rows; ++lane) {
      const bool is_real = first_row + lane < plan.all_rows;
      const bool begins_group = is_real && row + 1 == plan.rows.value;
      row = begins_group ? 0 : row + 1;
      plain_[lane] = plain_[lane - 1] + (begins_group ? to_next_group : is_real ? plan.plain_row_stride : 0);
      windowed_[lane] = windowed_[lane - 1] + (begins_group ? plan.windowed_group_stride : 0);
    }
  }

  /// Adds this thread's entries among the first `count` of the table.
  SINTER_DEVICE_FN void add(const WindowPlan& plan, const DepthTable& depths, int count) {
    const int step = 1 << plan.depth_bits;
#pragma unroll 1
    for (int first = own_lane(plan); first < count; first += depths_in_flight * step) {
      Loaded<T> left[depths_in_flight][epilogue_rows], right[depths_in_flight][epilogue_rows];
#pragma unroll
      for (int turn = 0; turn < depths_in_flight; ++turn) {
        const int wanted = first + turn * step;
        const int entry = wanted < count ? wanted : first;
        const WindowPart depth = load_part(depths.windowed + entry);
        const Bound is_real{static_cast<unsigned>(wanted), static_cast<unsigned>(count)};
        const Bound is_inside = wanted < count ? inside(plan, column_, depth) : Bound{0, 0};
#pragma unroll
        for (int lane = 0; lane < epilogue_rows; ++lane) {
          left[turn][lane].load_if(is_real, plain_[lane] + depths.plain[entry]);
          right[turn][lane].load_if(is_inside, windowed_[lane] + depth.offset);
        }
      }
#pragma unroll
      for (int turn = 0; turn < depths_in_flight; ++turn) {
#pragma unroll
        for (int lane = 0; lane < epilogue_rows; ++lane)
          sums.elements[lane] += left[turn][lane].value() * right[turn][lane].value();
      }
    }
  }

  /// Among the threads that share a sum.
  SINTER_DEVICE_FN static int own_lane(const WindowPlan& plan) {
    return static_cast<int>(threadIdx.x) & ((1 << plan.depth_bits) - 1);
  }

  SINTER_DEVICE_FN void add_lanes(const WindowPlan& plan) {
#pragma unroll 1
    for (int distance = 1; distance < 1 << plan.depth_bits; distance *= 2) {
#pragma unroll
      for (C& sum : sums.elements) sum += __shfl_xor_sync(~0U, sum, distance);
    }
  }

  /// Whether this block is the last of those that share its sums. That one adds them up, in a fixed order.
  SINTER_DEVICE_FN bool merge_blocks(const WindowPlan& plan, unsigned ticket) {
    const auto pieces = static_cast<unsigned>(plan.pieces.value);
    const unsigned in_block = block_threads >> plan.depth_bits;
    Sums* const partials = static_cast<Sums*>(plan.partials) + (threadIdx.x >> plan.depth_bits);
    if (own_lane(plan) == 0) partials[blockIdx.x * in_block] = sums;
    if (!is_last_block(plan.tickets + ticket, pieces)) return false;
    sums = {};
#pragma unroll 1
    for (unsigned piece = own_lane(plan); piece < pieces; piece += 1U << plan.depth_bits)
      add_partial(sums, partials + (ticket * pieces + piece) * in_block);
    add_lanes(plan);
    return true;
  }

  Sums sums = {};

 private:
  /// A row of the commonest window.
  static constexpr int depths_in_flight = 3;

  WindowPart column_;
  const char* plain_[epilogue_rows];
  const char* windowed_[epilogue_rows];
};

template <class T, class Tree, class Outputs, int Count = Tree::slots + Outputs::size>
__global__ void __launch_bounds__(block_threads)
    direct_convolution_kernel(const __grid_constant__ WindowParameters<Tree, Count> given) {
  __shared__ WindowShare share;
  __shared__ DepthTable depths;
  const WindowPlan& plan = given.plan;
  const int thread = static_cast<int>(threadIdx.x);
  // Finding the share takes nearly as many instructions as a window of 3 x 3, so one thread does it for all.
  if (thread == 0) share = WindowShare(plan);
  __syncthreads();
  Index first_row = (share.tile * block_threads + thread) >> plan.depth_bits;
  const WindowColumn column(plan, plan.columns.split(first_row));
  first_row *= epilogue_rows;
  const bool is_real = first_row < plan.all_rows;

  DirectSums<T> direct(plan, share, first_row, column);
#pragma unroll 1
  for (Index first = 0; first < share.depths; first += DepthTable::size) {
    const int count = at_most(share.depths - first, DepthTable::size);
    if (first > 0) __syncthreads();
    if (thread < count) share.locate_depths(plan, first, depths);
    __syncthreads();
    direct.add(plan, depths, is_real ? count : 0);
  }
  direct.add_lanes(plan);
  if (plan.pieces.value > 1 && !direct.merge_blocks(plan, share.ticket)) return;

  Offsets<Count> offsets;
  if (!is_real || direct.own_lane(plan) != 0 || !share.locate_column(plan, given.table, column, offsets)) return;
  Lanes<Computed<T>, epilogue_rows> sums;
  memcpy(&sums, &direct.sums, sizeof sums);
  finish_rows<Outputs>(given, offsets, first_row, plan.all_rows, sums);
}

}  // namespace sinter::detail::cuda
