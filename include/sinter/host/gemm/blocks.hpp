#pragma once

#include <cstring>

#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/gemm/plan.hpp"
#include "sinter/host/memory.hpp"

namespace sinter::detail::host {

/// Called exactly once for each finished rectangle of d, while that is in cache, on the thread that made it. Rows are
/// counted through the batches, and no rectangle crosses from one matrix to the next.
struct BlockHook {
  void (*run)(const void* context, Index first_row, Index rows, Index first_column, Index columns) = nullptr;
  const void* context = nullptr;
};

namespace dense {

/// About as many elements as are finished at once: they fit in L1.
inline constexpr Index rectangle_elements = 6144;

/// One task's share of one matrix: out = left @ right, or its transpose where the plan is swapped.
template <class T>
struct Part {
  Matrix<T> left;
  Matrix<T> right;
  Index rows;
  Index depth;
  Index columns;
  Output<T> out;
  BlockHook hook;
  /// Where `out` begins, as the hook counts.
  Index first_row;
  Index first_column;

  void report(Index row, Index height, Index column, Index width) const {
    if (hook.run != nullptr) hook.run(hook.context, first_row + row, height, first_column + column, width);
  }
};

inline namespace SINTER_HOST_LOOPS {

/// A part with a single row.
template <class T>
void multiply_vector(const Kernels<T>& kernels, const Plan& plan, const Part<T>& part) {
  using R = Computed<T>;
  constexpr Index block = 2048;
  alignas(64) R sums[block];
  alignas(64) R gathered[block];
  const bool dots = part.right.column_stride != 1 || (part.right.row_stride == 1 && part.depth > 1);
  for (Index column = 0; column < part.columns; column += block) {
    const Index width = smaller(block, part.columns - column);
    std::memset(sums, 0, pad_to(width, 4) * sizeof(R));
    for (Index done = 0; done < part.depth; done += block) {
      const Index depth = smaller(block, part.depth - done);
      const Matrix<T> left = part.left.from(0, done);
      const R* x = gathered;
      if constexpr (!Half<T>) x = left.column_stride == 1 ? left.data : x;
      for (Index i = 0; x == gathered && i < depth; ++i) gathered[i] = R(left.data[i * left.column_stride]);
      (dots ? kernels.dot_columns : kernels.add_rows)(x, part.right.from(done, column), depth, width, sums);
    }
    if (plan.swapped) {
      kernels.write_block(sums, 1, width, 1, part.out.from(column, 0));
      part.report(column, width, 0, 1);
    } else {
      kernels.write_block(sums, 0, 1, width, part.out.from(0, column));
      part.report(0, 1, column, width);
    }
  }
}

/// The loops around the micro-kernels: over blocks of the right operand that fit in L2, passes along k, and groups of
/// rows. Sums gather in d itself, unless they have yet to be transposed or rounded.
template <class T>
class BlockedProduct {
 public:
  using R = Computed<T>;

  BlockedProduct(const Kernels<T>& kernels, const Plan& plan, const Part<T>& part)
      : kernels_(kernels),
        plan_(plan),
        part_(part),
        lanes_(kernels.geometry.vector_bytes / Index{sizeof(R)}),
        panel_width_(lanes_ * kernels.geometry.vectors),
        buffered_(Half<T> || plan.swapped),
        block_columns_(smaller(plan.block_columns, part.columns)),
        sums_stride_(pad_to(block_columns_, line)),
        left_stride_(pad_to(plan.pass_depth, 2 * line) + line),  // an odd number of lines spreads over the cache
        group_rows_(part.rows),
        block_rows_(part.rows) {
    if (part.rows > row_granule && (plan.packs_left || part.rows * block_columns_ > rectangle_elements)) {
      const Index wanted = plan.packs_left && !plan.swapped ? 1 : rectangle_elements / block_columns_;
      group_rows_ = smaller(part.rows, round_up(larger(smaller(wanted, KNOB(10, 192)), 1), row_granule));
    }
    if (keeps_sums()) block_rows_ = even_part(part.rows, larger(group_rows_, (1 << 17) / sums_stride_), group_rows_);
  }

  void run() {
    const Index packed_columns = plan_.packs_right ? block_columns_ + panel_width_ : panel_width_;
    const Index right_size = pad_to(plan_.pass_depth * packed_columns, line);
    const Index left_size = plan_.packs_left ? group_rows_ * left_stride_ : 0;
    const Index sums_size = buffered_ ? (keeps_sums() ? block_rows_ : group_rows_) * sums_stride_ : 0;
    const Index transposed_size = plan_.swapped ? sums_stride_ * pad_to(group_rows_, line) : 0;
    const Scratch scratch((right_size + left_size + sums_size + transposed_size) * sizeof(R));
    packed_right_ = static_cast<R*>(scratch.data());
    packed_left_ = packed_right_ + right_size;
    sums_ = packed_left_ + left_size;
    transposed_ = sums_ + sums_size;

    for (Index row = 0; row < part_.rows; row += block_rows_) {
      for (Index column = 0; column < part_.columns; column += block_columns_) {
        const Block block{row, smaller(block_rows_, part_.rows - row), column,
                          smaller(block_columns_, part_.columns - column)};
        for (Index done = 0; done < part_.depth; done += plan_.pass_depth) run_pass(block, done);
      }
    }
  }

 private:
  static constexpr Index line = 64 / sizeof(R);

  struct Block {
    Index row;
    Index rows;
    Index column;
    Index columns;
  };

  bool keeps_sums() const { return buffered_ && plan_.pass_depth < part_.depth; }

  void run_pass(const Block& block, Index done) const {
    const Index depth = smaller(plan_.pass_depth, part_.depth - done);
    const bool last = done + depth == part_.depth;
    // The buffer has room for whole vectors, so no tile need be written in part.
    const Index columns = buffered_ ? pad_to(block.columns, lanes_) : block.columns;
    const Index whole_panels = block.columns / panel_width_;
    const Index edge_column = whole_panels * panel_width_;
    const Index edge_vectors = pad_to(columns - edge_column, lanes_) >> __builtin_ctzll(lanes_);

    const Matrix<T> right = part_.right.from(done, block.column);
    Panels<R> panels{packed_right_, panel_width_, depth * panel_width_};
    if (plan_.packs_right) {
      kernels_.pack(right, depth, block.columns, panel_width_, packed_right_);
    } else if constexpr (!Half<T>) {
      panels = {right.data, right.row_stride, panel_width_};
    }
    Panels<R> edge{panels.data + whole_panels * panels.panel_stride, panels.row_stride, 0};
    if (!plan_.packs_right && (block.columns & (lanes_ - 1)) != 0) {
      edge = {packed_right_, edge_vectors * lanes_, 0};
      kernels_.pack(right.from(0, edge_column), depth, block.columns - edge_column, edge.row_stride, packed_right_);
    }

    for (Index offset = 0; offset < block.rows; offset += group_rows_) {
      const Block group{block.row + offset, smaller(group_rows_, block.rows - offset), block.column, block.columns};
      R* sums = sums_ + (keeps_sums() ? offset * sums_stride_ : 0);
      TileProduct<R> product{left_operand(group, done, depth),
                             panels,
                             depth,
                             edge_column,
                             target(group, sums).for_pass(done == 0, last),
                             kernels_.write_sums};
      if (whole_panels > 0) multiply(kernels_.tiles[kernels_.geometry.vectors - 1], product, group.rows);
      if (edge_vectors > 0) {
        product.b = edge;
        product.columns = columns - edge_column;
        product.out = product.out.from(0, edge_column);
        multiply(kernels_.tiles[edge_vectors - 1], product, group.rows);
      }
      if (last) finish(group, sums);
    }
  }

  Matrix<R> left_operand(const Block& group, Index done, Index depth) const {
    const Matrix<T> left = part_.left.from(group.row, done);
    if constexpr (!Half<T>) {
      if (!plan_.packs_left) return left;
    }
    kernels_.pack(left, group.rows, depth, left_stride_, packed_left_);
    return {packed_left_, left_stride_, 1};
  }

  Output<R> target(const Block& group, R* sums) const {
    if constexpr (!Half<T>) {
      if (!buffered_) return part_.out.from(group.row, group.column);
    }
    return {sums, sums_stride_};
  }

  /// Tall tiles, then as many short ones as waste the fewest rows: 32 rows are 4 x 6 + 2 x 4.
  static void multiply(const TileKernels<R>& tiles, const TileProduct<R>& product, Index rows) {
    Index spare = rows % tiles.tall_rows;
    if (spare > short_tile_rows) spare = 0;
    if (spare > 0 && spare < rows && spare + tiles.tall_rows <= 2 * short_tile_rows) spare += tiles.tall_rows;
    if (spare < rows) tiles.tall(product, 0, rows - spare);
    if (spare > 0) tiles.low(product, rows - spare, rows);
  }

  void finish(const Block& group, const R* sums) const {
    if (!plan_.swapped) {
      if (buffered_) {
        kernels_.write_block(sums, sums_stride_, group.rows, group.columns, part_.out.from(group.row, group.column));
      }
      part_.report(group.row, group.rows, group.column, group.columns);
    } else if constexpr (!Half<T>) {
      const Index stride = pad_to(group.rows, line);
      kernels_.pack({sums, 1, sums_stride_}, pad_to(group.columns, lanes_), group.rows, stride, transposed_);
      kernels_.write_block(transposed_, stride, group.columns, group.rows, part_.out.from(group.column, group.row));
      part_.report(group.column, group.columns, group.row, group.rows);
    }
  }

  const Kernels<T>& kernels_;
  const Plan& plan_;
  const Part<T>& part_;
  Index lanes_;
  Index panel_width_;
  bool buffered_;
  Index block_columns_;
  Index sums_stride_;
  Index left_stride_;
  Index group_rows_;
  Index block_rows_;
  R* packed_right_ = nullptr;
  R* packed_left_ = nullptr;
  R* sums_ = nullptr;
  R* transposed_ = nullptr;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace dense
}  // namespace sinter::detail::host
