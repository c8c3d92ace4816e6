#pragma once

// Cuts a fused stage into tiles: which tile, how each product shares it among the threads, and where its values lie in
// shared memory.

#include "sinter/cuda/collective.hpp"
#include "sinter/cuda/fused/cost.hpp"
#include "sinter/cuda/fused/problem.hpp"

namespace sinter::detail::cuda {

/// With up to so many rows, a product is bound by reading its weights.
inline constexpr Index most_few_rows = 8;

/// A tile has so many powers of two of matrices, rows and columns.
struct TileShape {
  int matrix_bits;
  int row_bits;
  int column_bits;
};

/// The shared memory that a block may ask for, which leaves room for that of the reducers.
constexpr Index most_tile_bytes(int architecture) { return (architecture < 80 ? 56 : 88) * Index{1024}; }

inline ScaleTable scale_table(const GroupScales& scales, const Factor& weights) {
  const Index stride = weights.is_across ? weights.depth_stride : weights.line_stride;
  return {scales.origin, scales.scales, Divisor(scales.group), stride / scales.group};
}

class Tiler {
 public:
  /// `plans` has room for all products. `beside` is what else the launch holds.
  [[gnu::noinline]] Tiler(const FusedProblem& problem, int held_levels, int architecture, TileGrid& grid,
                          ProductPlan* plans, Workload beside = {})
      : problem_(problem),
        products_(problem.fusion.products),
        held_levels_(held_levels),
        most_bytes_(most_tile_bytes(architecture)),
        grid_(grid),
        plans_(plans),
        beside_(beside) {
    for (int i = 0; i < products_.size(); ++i) {
      const ProductSlots& product = products_[i];
      ProductPlan& plan = plans_[i] = {};
      if (!takes(product)) continue;
      plan.left = problem.factor_in_memory(product, true);
      plan.right = problem.factor_in_memory(product, false);
      plan.left.is_held = product.left.is_computed() && product.level < held_levels;
      plan.right.is_held = product.right.is_computed() && product.level < held_levels;
      if (product.right.is_quantized()) plan.scales = scale_table(product.right.scales, plan.right);
      plan.columns = product.columns;
      plan.depth = static_cast<int>(product.depth);
      plan.has_whole_rows = product.level > 0 || problem.has_row_steps() || product.columns != problem.columns;
      plan.runs = product.same_as < 0;
      least_column_bits_ =
          static_cast<int>(larger(least_column_bits_, log2_up(patch_width(product.right.element_size))));
    }
  }

  bool takes(const ProductSlots& product) const { return product.is_needed && product.level <= held_levels_; }

  /// Halves the largest tile again and again, each time in the better direction, and returns the one that is estimated
  /// to be fastest. If none fits, `fits` is then false.
  [[gnu::cold, gnu::noinline]] TileShape best_tile() {
    constexpr int largest_bits = block_bits + patch_row_bits + 2;
    Candidate current =
        weigh({at_most_bits(problem_.matrices, block_bits), at_most_bits(problem_.rows, largest_bits),
               static_cast<int>(larger(at_most_bits(problem_.columns, largest_bits), least_column_bits_))});
    Candidate best = current;
    for (int worse = 0; worse < 2;) {
      const auto [matrix_bits, row_bits, column_bits] = current.tile;
      const bool has_columns = !problem_.has_row_steps() && column_bits > least_column_bits_;
      // A product of a few rows keeps them together, and so reads its weights once.
      const bool has_rows = row_bits > 0 && (problem_.rows > most_few_rows ||
                                             (!has_columns && (!best.fits() || problem_.has_row_steps())));
      if (matrix_bits > 0) {
        current = weigh({matrix_bits - 1, row_bits, column_bits});
      } else if (has_columns || has_rows) {
        const Candidate narrower = has_columns ? weigh({0, row_bits, column_bits - 1}) : Candidate{};
        const Candidate shorter = has_rows ? weigh({0, row_bits - 1, column_bits}) : Candidate{};
        const bool prefers_narrower = narrower.fits() || shorter.fits() ? narrower.score <= shorter.score
                                                                        : column_bits > row_bits && !holds_products();
        current = has_columns && (prefers_narrower || !has_rows) ? narrower : shorter;
      } else {
        break;
      }
      worse = current.score < best.score || !best.fits() ? 0 : worse + 1;
      if (worse == 0) best = current;
    }
    if (!best.fits() || !lay_out(best.tile)) fits_ = false;
    return best.tile;
  }

  /// Writes the grid and the plans for a tile, and says whether it fits a block.
  [[gnu::noinline]] bool lay_out(TileShape tile) {
    cost_ = {};
    results_end_ = held_bytes_ = 0;
    fits_ = true;
    grid_.matrices = problem_.matrices;
    grid_.rows = problem_.rows;
    grid_.matrix_bits = tile.matrix_bits;
    grid_.row_bits = tile.row_bits;
    grid_.column_bits = tile.column_bits;
    const bool keeps_rows = problem_.has_row_steps();
    grid_.column_tiles.value = keeps_rows ? 1 : divide_up(problem_.columns, Index{1} << tile.column_bits);
    grid_.row_tiles.value = divide_up(problem_.rows, Index{1} << tile.row_bits);
    blocks_ =
        grid_.column_tiles.value * grid_.row_tiles.value * divide_up(problem_.matrices, Index{1} << tile.matrix_bits);
    lay_out_products(0, 0, 0);
    for (int i = 0; i < products_.size(); ++i) {
      for (Factor* factor : {&plans_[i].left, &plans_[i].right}) {
        if (factor->is_held) factor->held_at += static_cast<int>(results_end_ / vector_bytes);
      }
    }
    lay_out_ending();
    return fits_ = fits_ && shared_bytes() <= most_bytes_ && blocks_ <= INT32_MAX / 4;
  }

  const ProductPlan& plan(int product) const { return plans_[product]; }
  bool fits() const { return fits_; }
  Index blocks() const { return blocks_; }
  Index shared_bytes() const { return results_end_ + held_bytes_; }

  Workload workload() const { return cost_.times(blocks_); }

  /// The estimate for the last tile that was laid out, with the blocks of any riders, but without the launch itself.
  double cycles() const {
    constexpr Index multiprocessor_bytes = 220 * 1024;
    const Index by_registers = least_column_bits_ > 2 || products_[0].left.element_size == 8 ? 1 : 2;
    return (workload() + beside_).cycles(larger(smaller(by_registers, multiprocessor_bytes / (shared_bytes() + 1)), 1));
  }

 private:
  struct Candidate {
    static constexpr double unfit = 1e30;
    bool fits() const { return score < unfit; }

    TileShape tile = {};
    double score = unfit;
  };

  /// Of two tiles with one bound, the one whose blocks are done sooner is better. A rider should leave room for others.
  Candidate weigh(TileShape tile) {
    constexpr double cycles_for_room = 16;
    if (!has_few_patches(tile) || !lay_out(tile)) return {tile};
    return {tile,
            cycles() + cost_.latency / 16 +
                (problem_.fusion.rides ? cycles_for_room * static_cast<double>(smaller(blocks_, enough_blocks)) : 0)};
  }

  /// Each tile of columns computes such products again.
  bool holds_products() const { return held_levels_ > 0 && products_[0].level > 0; }

  static int at_most_bits(Index count, int most) { return static_cast<int>(smaller(log2_up(count), most)); }
  static Index round_up(Index count, Index step) { return divide_up(count, step) * step; }
  static int patch_bits_of(int row_bits) { return static_cast<int>(larger(row_bits - patch_row_bits, 0)); }

  bool has_few_patches(TileShape tile) const {
    return tile.matrix_bits + patch_bits_of(tile.row_bits) +
               (problem_.has_row_steps() ? 0 : tile.column_bits - least_column_bits_) <=
           block_bits;
  }

  /// Lays out the products that one tree reads, whose results go from a byte of shared memory on. Those under an
  /// operand of one of them have been read by the time that it is written, and so may lie in its place.
  void lay_out_products(int level, int scope, Index first_byte) {
    for (int i = 0; i < products_.size() && fits_; ++i) {
      const ProductSlots& product = products_[i];
      if (product.level != level || product.scope != scope || !takes(product)) continue;
      ProductPlan& plan = plans_[i];
      if (!plan.runs) {
        plan.result_at = plans_[product.same_as].result_at;
        plan.pitch = plans_[product.same_as].pitch;
        continue;
      }
      if (plan.left.is_held) lay_out_products(level + 1, product.left.first, first_byte);
      const Index columns =
          plan.has_whole_rows ? product.columns : smaller(product.columns, Index{1} << grid_.column_bits);
      hold_operands(product, plan, columns);
      share_patches(product, plan, columns);
      if (!fits_) return;
      const Index slice_bytes = plan.slice_size * larger(product.left.element_size, sizeof(float));
      plan.result_at = static_cast<int>(first_byte / vector_bytes);
      results_end_ = larger(results_end_, first_byte + plan.slices * slice_bytes);
      first_byte += slice_bytes;
      cost_.add_product(plan, product, grid_, columns);
    }
  }

  Walk walk_over(Index lines, int line_bits, Portion of_lines, Index columns, Index block_columns, Portion of_columns,
                 int line_loop) const {
    // A line takes few threads where that keeps the whole block busy, as its folds are then quick to merge.
    const int least_bits = static_cast<int>(larger(block_bits - line_bits - grid_.matrix_bits, 3));
    const int thread_bits = at_most_bits(divide_up(block_columns, walk_width), least_bits);
    return {lines, columns, line_bits, static_cast<int>(block_columns), thread_bits, line_loop, of_lines, of_columns};
  }

  /// Returns the bytes that it takes.
  Index hold(Factor& factor, const FactorSlots& slots, const Walk& walk, int width, bool is_across, Index first_byte) {
    const Index lanes = larger(width, vector_bytes / slots.element_size);
    const Index pitch = round_up(walk.block_columns, lanes) + (walk.block_columns >= warp_size ? lanes : 0);
    const Index bytes = pitch * slots.element_size << (walk.line_bits + grid_.matrix_bits);
    fits_ = fits_ && bytes <= most_bytes_;
    factor = {nullptr,
              slots.own,
              is_across ? 1 : pitch,
              is_across ? pitch : 1,
              is_across,
              true,
              true,
              static_cast<int>(first_byte / vector_bytes),
              static_cast<int>(pitch),
              walk};
    cost_.add_walk(walk, grid_.matrix_bits, slots.work, streamed_bytes(slots.first, slots.own, walk.columns));
    return bytes;
  }

  void hold_operands(const ProductSlots& product, ProductPlan& plan, Index columns) {
    const int width = patch_width(product.right.element_size);
    const Index depth = product.depth;
    const Portion of_columns = plan.has_whole_rows ? Portion::whole : Portion::tile_columns;
    if ((plan.left.is_held || plan.right.is_held) && larger(depth, columns) > most_bytes_) fits_ = false;
    if (!fits_) return;
    Index bytes = 0;
    if (plan.left.is_held) {
      bytes = hold(plan.left, product.left,
                   walk_over(problem_.rows, grid_.row_bits, Portion::tile_rows, depth, depth, Portion::whole, row_loop),
                   width, false, 0);
    }
    if (plan.right.is_held) {
      const bool is_across = !problem_.holds_along_depth(product.right);
      const Walk walk =
          is_across
              ? walk_over(depth, log2_up(depth), Portion::whole, product.columns, columns, of_columns, right_line_loop)
              : walk_over(product.columns, log2_up(columns), of_columns, depth, depth, Portion::whole, right_line_loop);
      bytes += hold(plan.right, product.right, walk, width, is_across, bytes);
    }
    held_bytes_ = larger(held_bytes_, bytes);
  }

  /// Gives the lowest bits of a thread's number to what lies together in memory, so that a warp's loads touch few
  /// lines.
  void share_patches(const ProductSlots& product, ProductPlan& plan, Index columns) {
    constexpr int line_bits = 3;  // so many threads' vectors fill a cache line
    const int width = patch_width(product.right.element_size);
    const int column_bits = log2_up(divide_up(columns, width));
    const int row_bits = patch_bits_of(grid_.row_bits) + grid_.matrix_bits;
    fits_ = fits_ && column_bits + row_bits <= block_bits;
    if (!fits_) return;
    const int depth_bits = at_most_bits(divide_up(product.depth, width), block_bits - column_bits - row_bits);
    Index low_depth = 0;
    Index low_columns = 0;
    if (plan.right.is_across) {
      low_columns = smaller(column_bits, line_bits);
      low_depth = plan.left.is_across ? 0 : smaller(depth_bits, warp_bits - low_columns);
    } else {
      low_depth = smaller(depth_bits, plan.left.is_across ? line_bits - 1 : line_bits);
      low_columns = plan.left.is_across || plan.left.is_held ? 0 : smaller(column_bits, (warp_bits - low_depth) / 2);
    }
    plan.depth_bits = static_cast<int>(larger(low_depth, smaller(depth_bits, warp_bits - column_bits - row_bits)));
    plan.low_column_bits = static_cast<int>(low_columns);
    plan.high_column_bits = column_bits - plan.low_column_bits;
    plan.slices = 1 << (depth_bits - plan.depth_bits);
    plan.busy_threads = static_cast<int>(larger(1 << (depth_bits + column_bits + row_bits), warp_size));
    const int padded = width << column_bits;
    plan.pitch = padded + (padded >= warp_size ? walk_width : 0);
    plan.slice_size = plan.pitch << (grid_.row_bits + grid_.matrix_bits);
  }

  /// For each element of a tree, the bytes of its operands that differ all along a line and from one line to the next.
  Index streamed_bytes(int first, int end, Index columns) const {
    Index bytes = 0;
    for (int slot = first; slot < end; ++slot) {
      const Operand& operand = problem_.stage.operands[slot];
      const bool is_streamed = operand.source == Source::gathered ||
                               (operand.in_memory() && (distinct_count(operand) > columns || problem_.rows == 1));
      if (is_streamed && !lies_under_product(slot, end)) bytes += operand.element_size;
    }
    return bytes;
  }

  /// Whether a slot of the tree that ends before `end` belongs to an operand of one of its products.
  bool lies_under_product(int slot, int end) const {
    bool lies_under = false;
    for (const ProductSlots& product : products_)
      lies_under |= slot >= product.left.first && slot <= product.right.own + (product.right.is_quantized() ? 1 : 0) &&
                    product.right.own < end;
    return lies_under;
  }

  void lay_out_ending() {
    const Fusion<Cuda>& fusion = problem_.fusion;
    const bool keeps_rows = problem_.has_row_steps();
    Index columns = keeps_rows ? problem_.columns : smaller(problem_.columns, Index{1} << grid_.column_bits);
    for (const Operand& operand : problem_.stage.operands) {
      if (keeps_rows && operand.source == Source::step && !operand.is_reread) columns = larger(columns, operand.length);
    }
    fits_ = fits_ && columns <= most_bytes_;
    if (!fits_) return;
    Walk& walk = grid_.walk = walk_over(problem_.rows, grid_.row_bits, Portion::tile_rows, problem_.columns, columns,
                                        keeps_rows ? Portion::whole : Portion::tile_columns, row_loop);
    TreeWork work = fusion.work;
    if (problem_.is_reduction()) {
      const bool keeps_columns = fusion.ending == Ending::per_column;
      if (keeps_columns) walk.thread_bits = log2_up(divide_up(columns, walk_width));
      fits_ = walk.thread_bits <= block_bits && (!keeps_columns || grid_.column_tiles.value <= ticket_count);
      grid_.sharing = static_cast<unsigned>(keeps_columns ? blocks_ / grid_.column_tiles.value : blocks_);
      grid_.count = problem_.matrices * problem_.rows * (keeps_columns ? 1 : problem_.columns);
      constexpr double merging = 500;
      const double merges = (keeps_columns ? walk_width : 1) * merging;
      const auto gathering = static_cast<double>(
          divide_up(grid_.sharing, keeps_columns ? larger(block_threads >> walk.thread_bits, 1) : block_threads) + 1);
      cost_.latency +=
          merges + (grid_.sharing > 1 ? merges + 2 * reference_gpu::fence + gathering * reference_gpu::l2_latency : 0);
      work.folds = 0;
    }
    if (fits_)
      cost_.add_walk(walk, grid_.matrix_bits, work, streamed_bytes(0, problem_.stage.operands.count, problem_.columns));
    if (!problem_.is_reduction())
      cost_.bytes +=
          static_cast<double>(columns * products_[0].left.element_size << (grid_.row_bits + grid_.matrix_bits));
  }

  const FusedProblem& problem_;
  const SmallVector<ProductSlots>& products_;
  int held_levels_;
  Index most_bytes_;
  TileGrid& grid_;
  ProductPlan* plans_;
  Workload beside_;
  int least_column_bits_ = walk_bits;

  // Of the last tile.
  BlockCost cost_;
  Index blocks_ = 0;
  Index results_end_ = 0;
  Index held_bytes_ = 0;
  bool fits_ = false;
};

}  // namespace sinter::detail::cuda
