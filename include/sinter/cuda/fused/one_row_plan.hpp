#pragma once

#include <cstdint>

#include "sinter/cuda/fused/problem.hpp"

// The plan of a fused stage that has one row, as each step of decoding does. Such a stage is over in a few round trips
// to memory, so it has a kernel of its own, with no tiles to set up: a few neighbouring threads take each column.

namespace sinter::detail::cuda {

/// The vectors of each product that a thread loads at once. A warp then takes 768 floats in one round trip.
inline constexpr int vectors_in_flight = 6;

/// Where an element of the row is in shared memory. A gap of one vector after each cache line spreads the threads over
/// the banks, however many elements each of them reads.
template <class C>
__host__ __device__ constexpr int place_in_row(int element) {
  constexpr unsigned line = 128 / sizeof(C);
  return element + static_cast<int>(static_cast<unsigned>(element) / line * (vector_bytes / sizeof(C)));
}

struct RowProductPlan {
  const void* weights;
  Index column_stride;
  int depth;
  /// Where the row is, in units of 16 bytes of shared memory.
  int row_at;
  /// Whether it puts the row there, which an earlier product may have done, and whether that is computed or copied.
  bool holds_row;
  bool computes_row;
  /// Of quantised weights: the scale of the first, that weight's place in its group, and the size of a group.
  const void* scales;
  int place_in_group;
  int group_bits;
};

struct OneRowPlan {
  /// `1 << lane_bits` threads share a column.
  int lane_bits;
  unsigned blocks;
  int shared_bytes;
  RowProductPlan products[most_flat_products];
};

/// Whether threads can read a product's weights in whole, aligned vectors along the depth.
inline bool has_columns_of_vectors(const ProductSlots& product, const Factor& weights) {
  const Index size = product.right.element_size;
  const auto address = static_cast<Index>(reinterpret_cast<std::uintptr_t>(weights.data));
  const Index group = product.right.scales.group;
  const bool shifts_to_scale = group % vector_bytes == 0 && (group & (group - 1)) == 0 && group <= INT32_MAX / 2;
  return weights.depth_stride == 1 &&
         (address | weights.line_stride * size | product.depth * size) % vector_bytes == 0 && shifts_to_scale;
}

/// Enough threads for a column that they load it in one round trip, and more while some multiprocessors are idle. But
/// each block prepares the row anew, so once all are busy a block takes more columns, while those read whole cache
/// lines.
inline int lane_bits_for(Index columns, Index vectors) {
  constexpr int line_bits = 3;
  const auto blocks = [columns](int bits) { return divide_up(columns << bits, block_threads); };
  const auto most = static_cast<int>(smaller(log2_up(vectors), warp_bits));
  auto bits = static_cast<int>(smaller(larger(log2_up(divide_up(vectors, vectors_in_flight)), line_bits), most));
  while (bits < most && blocks(bits + 1) <= enough_blocks) ++bits;
  while (bits > line_bits && blocks(bits - 1) >= 3 * enough_blocks / 2) --bits;
  return bits;
}

/// Plans a stage that takes in all its operands. False, with the plan unfinished, where this kernel does not suit it.
[[gnu::noinline]] inline bool plan_one_row(const FusedProblem& problem, OneRowPlan& plan) {
  // The shared memory that a kernel has without asking, less that of the reducers.
  constexpr int most_shared_bytes = 40 * 1024;
  // With fewer columns than this, too few warps would work through long ones, which tiles share between warps.
  constexpr Index columns_to_fill_gpu = 256;
  constexpr Index longest_of_few_columns = Index{2} * vectors_in_flight * warp_size;

  const Fusion<Cuda>& fusion = problem.fusion;
  if (!fusion.is_flat || fusion.rides || fusion.riders.count > 0 || !problem.can_run) return false;
  if (problem.rows != 1 || problem.matrices != 1 || problem.columns > INT32_MAX) return false;
  plan = {};
  Index vectors = 0;
  for (int i = 0; i < fusion.products.size(); ++i) {
    const ProductSlots& product = fusion.products[i];
    const Factor weights = problem.factor_in_memory(product, false);
    const bool has_row = product.left.is_computed() || problem.stage.operands[product.left.own].in_memory();
    if (!has_row || product.same_as >= 0 || product.columns != problem.columns || product.depth > most_shared_bytes ||
        !has_columns_of_vectors(product, weights))
      return false;

    RowProductPlan& own = plan.products[i];
    own.weights = weights.data;
    own.column_stride = weights.line_stride;
    own.depth = static_cast<int>(product.depth);
    own.holds_row = product.same_left_as < 0;
    own.computes_row = product.left.is_computed();
    own.row_at = own.holds_row ? plan.shared_bytes / vector_bytes : plan.products[product.same_left_as].row_at;
    const Index sum_size = larger(product.left.element_size, sizeof(float));
    const Index row_vectors = divide_up(product.depth, walk_width) * walk_width * sum_size / vector_bytes;
    if (own.holds_row) plan.shared_bytes += place_in_row<uint4>(static_cast<int>(row_vectors)) * vector_bytes;
    if (const GroupScales& scales = product.right.scales; product.right.is_quantized()) {
      const Index first = static_cast<const std::int8_t*>(weights.data) - scales.origin;
      own.scales = static_cast<const char*>(scales.scales) + first / scales.group * sum_size;
      own.place_in_group = static_cast<int>(first % scales.group);
      own.group_bits = log2_up(scales.group);
    }
    vectors = larger(vectors, product.depth * product.right.element_size / vector_bytes);
  }
  plan.lane_bits = lane_bits_for(problem.columns, vectors);
  plan.blocks = static_cast<unsigned>(divide_up(problem.columns << plan.lane_bits, block_threads));
  return plan.shared_bytes <= most_shared_bytes &&
         (problem.columns >= columns_to_fill_gpu || vectors <= longest_of_few_columns);
}

}  // namespace sinter::detail::cuda
