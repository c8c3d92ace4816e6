#pragma once

// An estimate of the time that a fused stage takes, from its plan. It has the figures of an H100 on every GPU, so that
// no timing goes into a plan, and sums keep their order from run to run.

#include "sinter/cuda/fused/plan.hpp"
#include "sinter/lower/fused_tree.hpp"

namespace sinter::detail::cuda {

/// In cycles, or in bytes for each cycle.
namespace reference_gpu {
inline constexpr double cycles_per_microsecond = 1755;
/// Of a kernel that does nothing, in a graph.
inline constexpr double launch = 1.3 * cycles_per_microsecond;
inline constexpr double l2_latency = 280;
inline constexpr double fence = 500;
inline constexpr double instructions_per_cycle = 4;
inline constexpr double port_bandwidth = 64;
inline constexpr double l2_bandwidth = 3130;
inline constexpr double memory_bandwidth = 1710;
/// More bytes than this do not stay in the L2 cache.
inline constexpr double cached_bytes = 25e6;
inline constexpr int cache_line_bytes = 128;
}  // namespace reference_gpu

/// The least cycles that moving so many distinct bytes takes.
inline double cycles_to_move(double bytes) {
  using namespace reference_gpu;  // NOLINT(google-build-using-namespace)
  return bytes / (bytes > cached_bytes ? memory_bandwidth : l2_bandwidth);
}

/// The least cycles that so many multiply-adds take.
inline double least_cycles_of(double multiplications) {
  return multiplications / (enough_blocks * reference_gpu::instructions_per_cycle * warp_size);
}

constexpr double longer(double a, double b) { return a < b ? b : a; }

/// What all blocks of a launch take.
struct Workload {
  Index blocks = 0;
  double longest_latency = 0;
  // Sums over the blocks: of their latencies, of the cycles of their busiest units, and of their bytes.
  double latency = 0;
  double busy = 0;
  double bytes = 0;

  Workload operator+(const Workload& other) const {
    return {blocks + other.blocks, longer(longest_latency, other.longest_latency), latency + other.latency,
            busy + other.busy, bytes + other.bytes};
  }

  /// Without the launch itself, where so many blocks fit a multiprocessor.
  double cycles(Index resident) const {
    const auto count = static_cast<double>(blocks);
    const auto on_busiest = static_cast<double>(divide_up(blocks, enough_blocks));
    const double waiting = longer(longest_latency, on_busiest / static_cast<double>(resident) * latency / count);
    return longer(longer(waiting, on_busiest * busy / count), bytes / reference_gpu::l2_bandwidth);
  }
};

/// What one block takes.
struct BlockCost {
  static constexpr int warps_in_block = block_threads / warp_size;
  /// The cycles that it would take if it waited only for its own instructions.
  double latency = 150;
  /// Of all its warps. The first cache serves one line in a cycle.
  double instructions = 35.0 * warps_in_block;
  double cache_lines = 0;
  /// To and from the L2 cache.
  double bytes = 0;

  [[gnu::noinline]] void add_walk(const Walk& walk, int matrix_bits, TreeWork work, Index streamed_bytes_per_element) {
    constexpr double line_instructions = 55;
    constexpr double place_instructions = 45;
    constexpr double shuffle_latency = 30;
    const double lines = static_cast<double>(Index{1} << (walk.line_bits + matrix_bits));
    const double line_turns = longer(lines / (block_threads >> walk.thread_bits), 1);
    const auto places = static_cast<double>(divide_up(walk.block_columns, walk_width << walk.thread_bits));
    const double each =
        line_instructions + places * ((work.folds + 1) * place_instructions + walk_width * work.instructions);
    const double merging =
        work.folds * (100 + walk.thread_bits * shuffle_latency + (walk.thread_bits > warp_bits ? 250 : 0));
    const double streamed = lines * walk.block_columns * static_cast<double>(streamed_bytes_per_element);
    latency += line_turns * (each + merging) + (streamed > 0 ? line_turns * places : 1) * reference_gpu::l2_latency;
    const double busy_warps = longer(lines * (1 << walk.thread_bits) / warp_size, 1);
    instructions += busy_warps * each + longer(warps_in_block - busy_warps, 0) * line_instructions;
    cache_lines +=
        (streamed * (work.folds + 1) + lines * walk.block_columns * 12) / reference_gpu::cache_line_bytes + lines;
    bytes += streamed;
  }

  void add_product(const ProductPlan& plan, const ProductSlots& slots, const TileGrid& grid, Index block_columns) {
    const int width = patch_width(slots.right.element_size);
    const int patch_bits = static_cast<int>(larger(grid.row_bits - patch_row_bits, 0));
    int lane_bits = warp_bits - plan.depth_bits;
    const auto in_warp = [&lane_bits](int bits) {
      const int taken = bits < lane_bits ? bits : lane_bits;
      lane_bits -= taken;
      return taken;
    };
    int column_bits = in_warp(plan.low_column_bits);
    const int row_bits = in_warp(patch_bits);
    const int matrix_bits = in_warp(grid.matrix_bits);
    column_bits += in_warp(plan.high_column_bits);
    const int rows = static_cast<int>(smaller(Index{1} << grid.row_bits, patch_rows));
    const TurnLoads left =
        loads_of(plan.left, slots.left.element_size, rows, width, row_bits, plan.depth_bits, matrix_bits, plan.depth);
    const TurnLoads right =
        loads_of(plan.right, slots.right.element_size, static_cast<int>(smaller(block_columns, width)), width,
                 column_bits, plan.depth_bits, matrix_bits, plan.depth);

    const int all_bits = plan.depth_bits + plan.low_column_bits + patch_bits + grid.matrix_bits + plan.high_column_bits;
    const auto warps = static_cast<double>(divide_up(Index{plan.slices} << all_bits, warp_size));
    const auto turns = static_cast<double>(divide_up(plan.depth, (Index{plan.slices} << plan.depth_bits) * width));
    const double converting = slots.right.is_quantized() ? 4 : width > 4 ? 1.5 : 0;
    const double arithmetic = width * width * (patch_rows * (slots.left.element_size == 8 ? 2 : 1) + converting);
    const double each_turn = arithmetic + 8 + left.instructions + right.instructions;
    const double shuffles = plan.depth_bits * (rows == 1 ? 1 : patch_rows) * width;
    constexpr double setting_up = 200;
    const bool waits = !plan.left.is_held || !plan.right.is_held;
    latency += turns * ((waits ? reference_gpu::l2_latency : 60) + each_turn) + plan.depth_bits * 45 + 2 * shuffles +
               setting_up + (plan.slices > 1 ? 120 : 0);
    const double adding_slices = plan.slices > 1 ? longer(plan.slice_size / 128.0, 1) * (40 + 2 * plan.slices) : 0;
    instructions += warps * (setting_up + turns * each_turn + 2.5 * shuffles) + adding_slices + 10 * warps_in_block;
    cache_lines += warps * (turns * (left.cache_lines + right.cache_lines) + shuffles + 4 * rows) +
                   (plan.slices > 1 ? plan.slices * plan.slice_size / 32.0 : 0);
    const auto bytes_of = [&](const Factor& factor, Index lines, int size) {
      const Index least = factor.is_across ? sector_bytes : 0;
      return factor.is_held ? 0 : static_cast<double>(larger(lines * size, least) * plan.depth << grid.matrix_bits);
    };
    bytes += bytes_of(plan.left, smaller(grid.rows, Index{1} << grid.row_bits), slots.left.element_size) +
             bytes_of(plan.right, block_columns, slots.right.element_size);
  }

  Workload times(Index blocks) const {
    const auto count = static_cast<double>(blocks);
    const double busy = longer(longer(instructions / reference_gpu::instructions_per_cycle, cache_lines),
                               bytes / reference_gpu::port_bandwidth);
    return {blocks, latency, count * latency, count * busy, count * bytes};
  }

 private:
  /// Of one warp, for one turn.
  struct TurnLoads {
    double instructions;
    double cache_lines;
  };

  /// The warp's threads differ in so many bits of their lines, their depth and their matrix.
  [[gnu::noinline]] static TurnLoads loads_of(const Factor& factor, int size, int lines, int width, int line_bits,
                                              int depth_bits, int matrix_bits, Index depth) {
    const Index vector = Index{width} * size;
    const auto turn_depth = static_cast<int>(smaller(depth, width));
    const int vectors = factor.is_across ? turn_depth : lines;
    const Index requests =
        factor.is_wide ? vectors * divide_up(vector, vector_bytes) : larger(lines, patch_rows) * turn_depth;
    const int packed_bits = factor.is_across ? line_bits : depth_bits;
    const int apart_bits = factor.is_across ? depth_bits : line_bits;
    const Index stride = magnitude(factor.is_across ? factor.line_stride : factor.depth_stride);
    const Index spacing = magnitude(factor.is_across ? factor.depth_stride : factor.line_stride);
    const auto lines_in = [](Index bytes, int bits) {
      return smaller(divide_up(bytes << bits, reference_gpu::cache_line_bytes), Index{1} << bits);
    };
    Index each = larger(lines_in(vector * stride, packed_bits), 1) * larger(lines_in(vector * spacing, apart_bits), 1)
                 << matrix_bits;
    if (!factor.is_wide) each += (each + 1) / 2;  // Unaligned vectors straddle lines.
    if (factor.is_held)
      each = divide_up(smaller(vector, vector_bytes) << (line_bits + depth_bits + matrix_bits),
                       reference_gpu::cache_line_bytes) +
             1;
    return {factor.is_wide ? (lines < patch_rows ? 18.0 : 2.0 * lines) : 2.5 * width * larger(lines, patch_rows),
            static_cast<double>(requests * each)};
  }
};

}  // namespace sinter::detail::cuda
