#pragma once

// The cache blocking of a matrix product: the loops that pack the operands and call the micro-kernels.

#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/gemm/pairs.hpp"
#include "sinter/host/gemm/part.hpp"
#include "sinter/host/gemm/plan.hpp"
#include "sinter/host/memory.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {
inline namespace SINTER_HOST_LOOPS {

/// Covers the rows with tall tiles, and then with as many short ones as waste the fewest rows: 32 rows are 4 x 6 + 2 x
/// 4.
template <class R>
void multiply(const TileKernels<R>& tiles, Index rows, const TileProduct<R>& product) {
  Index short_rows = tiles.short_tiles != nullptr ? rows % tiles.tall_rows : 0;
  if (short_rows > short_tile_rows) short_rows = 0;
  if (short_rows > 0 && short_rows < rows && short_rows + tiles.tall_rows <= 2 * short_tile_rows)
    short_rows += tiles.tall_rows;
  if (short_rows < rows) tiles.tall_tiles(product, 0, rows - short_rows);
  if (short_rows > 0) tiles.short_tiles(product, rows - short_rows, rows);
}

/// Runs a small product whose rows are whole vectors. It needs no packing or buffer, so it calls the micro-kernels
/// directly.
template <class T>
void multiply_in_place(const Kernels<T>& kernels, const Part<T, T>& part) {
  const Block& block = part.block;
  // Four vectors go faster as two and two than as three and one, whose last tile does little for each load.
  const Index width = block.columns == 4 * kernels.machine.lanes ? block.columns / 2 : kernels.machine.tile_columns;
  for (Index column = block.column; column < block.column + block.columns; column += width) {
    const Index columns = smaller(width, block.column + block.columns - column);
    multiply(kernels.tiles[(columns >> __builtin_ctzll(kernels.machine.lanes)) - 1], block.rows,
             {part.left.template as<T>().from(block.row, 0),
              {part.right.template as<T>().data + column, part.right.row_stride, 0},
              part.depth,
              columns,
              &part.out,
              block.row,
              column,
              kernels.write_sums,
              Lookahead{}});
  }
  part.report(block);
}

/// The loops around the micro-kernels. From the outside in: blocks of the result that suit L3, passes along k, slabs of
/// the right operand that fit in L2, and groups of rows whose results fit in L1. Sums gather in d itself, unless they
/// have yet to be transposed or rounded, or take several passes and are then scaled or added to. That is an operation
/// of the user's, which must see the whole sum.
template <class T, class D>
class BlockedProduct {
 public:
  using R = Computed<T>;

  BlockedProduct(const Kernels<T>& kernels, const Plan& plan, const Part<T, D>& part)
      : kernels_(kernels),
        plan_(plan),
        part_(part),
        lanes_(kernels.machine.lanes),
        panel_width_(kernels.machine.tile_columns),
        buffered_(Half<D> || plan.swapped || (plan.pass_depth < part.depth && part.out.scales_or_adds())),
        keeps_sums_(buffered_ && plan.pass_depth < part.depth),
        slab_columns_(smaller(plan.slab_columns, part.block.columns)),
        group_rows_(part.block.rows),
        block_rows_(part.block.rows),
        block_columns_(part.block.columns) {
    if (group_rows_ * slab_columns_ > tuning::group_elements) {
      group_rows_ =
          smaller(group_rows_, round_up(divide_up(tuning::group_elements, slab_columns_), kernels.machine.row_granule));
    }
    const bool buffers_each_row = plan.packs_left || keeps_sums_;
    block_rows_ = even_part(block_rows_, buffers_each_row ? tuning::buffered_block_rows : tuning::block_rows,
                            kernels.machine.row_granule);
    group_rows_ = smaller(group_rows_, block_rows_);
    if (keeps_sums_) block_columns_ = even_part(block_columns_, tuning::buffered_block_columns, slab_columns_);
    sums_stride_ = pad_to(keeps_sums_ ? block_columns_ : slab_columns_, line_elements);
    // Rows that are an odd number of cache lines apart spread over all the sets of the cache.
    left_stride_ = pad_to(words_in(plan.pass_depth), 2 * line_elements) + line_elements;
  }

  void run() {
    const Index packed_columns = plan_.packs_right ? slab_columns_ + panel_width_ : panel_width_;
    const Index right_size = pad_to(words_in(plan_.pass_depth) * packed_columns, line_elements);
    const Index unpaired_rows = takes_pairs() ? 2 * tuning::widest_vector_lanes : 0;
    const Index left_size = plan_.packs_left ? (block_rows_ + unpaired_rows) * left_stride_ : 0;
    const Index sums_size = buffered_ ? (keeps_sums_ ? block_rows_ : group_rows_) * sums_stride_ : 0;
    const Index transposed_size = plan_.swapped ? sums_stride_ * pad_to(group_rows_, line_elements) : 0;
    const Scratch scratch((right_size + left_size + sums_size + transposed_size) * sizeof(R));
    packed_right_ = static_cast<R*>(scratch.data());
    packed_left_ = packed_right_ + right_size;
    sums_ = packed_left_ + left_size;
    transposed_ = sums_ + sums_size;

    const Block& all = part_.block;
    for (Index row = 0; row < all.rows; row += block_rows_) {
      for (Index column = 0; column < all.columns; column += block_columns_) {
        const Block block = all.rows_from(row, block_rows_).columns_from(column, block_columns_);
        for (Index done = 0; done < part_.depth; done += plan_.pass_depth) run_pass(block, done);
      }
    }
  }

 private:
  static constexpr Index line_elements = cache_line_bytes / sizeof(R);

  bool takes_pairs() const { return std::same_as<T, bfloat16> && kernels_.pairing != nullptr; }
  Index words_in(Index depth) const { return takes_pairs() ? divide_up(depth, 2) : depth; }

  /// One pass over a block of the result, which adds the products for one range of k.
  struct Pass {
    const Block& block;
    Index done;
    /// The elements of k that it takes, and the words that those fill.
    Index elements;
    Index depth;
    bool last;
    Output<R> out;
  };

  void run_pass(const Block& block, Index done) const {
    const Index depth = smaller(plan_.pass_depth, part_.depth - done);
    const bool last = done + depth == part_.depth;
    const Pass pass{block, done, depth, words_in(depth), last, target(done == 0, last)};
    for (Index column = 0; column < block.columns; column += slab_columns_) {
      run_slab(pass, block.columns_from(column, slab_columns_));
    }
  }

  /// Of a group of rows. The first slab packs it just before use, and keeps it only if others follow.
  SINTER_HOST_FN Matrix<R> left_operand(const Pass& pass, const Block& group) const {
    const StoredMatrix<R> left = part_.left.from(group.row, pass.done);
    if constexpr (std::same_as<T, bfloat16>) {
      if (!plan_.packs_left) return as_words(kernels_, left).template as<R>();
    } else if constexpr (!Half<T>) {
      if (!plan_.packs_left) return left.template as<R>();
    }
    R* const packed =
        packed_left_ + (group.columns < pass.block.columns ? group.row - pass.block.row : 0) * left_stride_;
    if (group.column == pass.block.column) pack_left(left, group.rows, pass.elements, packed);
    return {packed, left_stride_, 1};
  }

  SINTER_HOST_FN void pack_left(const StoredMatrix<R>& left, Index rows, Index depth, R* packed) const {
    if constexpr (std::same_as<T, bfloat16>) {
      if (takes_pairs())
        return pack_left_pairs(kernels_, left, rows, depth, packed, left_stride_,
                               packed_left_ + block_rows_ * left_stride_);
    }
    left.pack(rows, depth, left_stride_, packed);
  }

  SINTER_HOST_FN void pack_right(const StoredMatrix<R>& right, const Pass& pass, Index columns) const {
    if constexpr (std::same_as<T, bfloat16>) {
      if (plan_.right_has_words)
        return as_words(kernels_, right).pack(pass.depth, columns, panel_width_, packed_right_);
      if (takes_pairs()) return pack_right_pairs(kernels_, right, pass.elements, columns, packed_right_);
    }
    right.pack(pass.depth, columns, panel_width_, packed_right_);
  }

  SINTER_HOST_FN Output<R> target(bool first, bool last) const {
    if constexpr (!Half<D>) {
      if (!buffered_) return part_.out.for_pass(first, last);
    }
    return Output<R>{sums_, sums_stride_}.for_pass(first, last);
  }

  void run_slab(const Pass& pass, const Block& slab) const {
    const Index whole_panels = slab.columns / panel_width_;
    const Index edge_column = whole_panels * panel_width_;
    const Index edge_columns = slab.columns - edge_column;
    const Index padded_edge = pad_to(edge_columns, lanes_);

    const StoredMatrix<R> right = part_.right.from(pass.done, slab.column);
    Panels<R> panels{packed_right_, panel_width_, pass.depth * panel_width_};
    if (plan_.packs_right) {
      pack_right(right, pass, slab.columns);
    } else if constexpr (!Half<T>) {
      panels = {right.template as<R>().data, right.row_stride, panel_width_};
    }
    Panels<R> edge{panels.data + whole_panels * panels.panel_stride, panels.row_stride, 0};
    if (!plan_.packs_right && edge_columns != padded_edge) {
      edge = {packed_right_, padded_edge, 0};
      right.from(0, edge_column).pack(pass.depth, edge_columns, padded_edge, packed_right_);
    }

    for (Index offset = 0; offset < slab.rows; offset += group_rows_) {
      const Block group = slab.rows_from(offset, group_rows_);
      const Matrix<R> left = left_operand(pass, group);
      const Index row = buffered_ ? (keeps_sums_ ? offset : 0) : group.row;
      const Index column = buffered_ ? (keeps_sums_ ? slab.column - pass.block.column : 0) : slab.column;
      if (whole_panels > 0) {
        multiply(kernels_.tiles[kernels_.geometry.vectors - 1], group.rows,
                 {left, panels, pass.depth, edge_column, &pass.out, row, column, kernels_.write_sums,
                  lookahead(left, whole_panels)});
      }
      if (edge_columns > 0) {
        // The buffer has room for whole vectors, which are quicker to write.
        multiply(kernels_.tiles[(padded_edge >> __builtin_ctzll(lanes_)) - 1], group.rows,
                 {left, edge, pass.depth, buffered_ ? padded_edge : edge_columns, &pass.out, row, column + edge_column,
                  kernels_.write_sums, whole_panels > 0 ? Lookahead{} : lookahead(left, 1)});
      }
      if (pass.last) finish(group, buffered_ ? sums_ + row * sums_stride_ + column : nullptr);
    }
  }

  /// For a strip of so many tiles.
  SINTER_HOST_FN Lookahead lookahead(const Matrix<R>& left, Index tiles) const {
    constexpr Index bytes = sizeof(R);
    const bool output = plan_.prefetches_output;
    if (plan_.packs_left || !plan_.prefetches_left) return {.output = output};
    if (left.column_stride != 1) {
      const Index step_bytes = left.column_stride * bytes;
      return {steps_between_prefetches, step_bytes, steps_between_prefetches * step_bytes, 0, 1, output};
    }
    // The rows of a strip are shared out between its tiles.
    const Index rows = divide_up(edge_tile_rows, tiles);
    const Index row_bytes = left.row_stride * bytes;
    return {rows,  row_bytes, steps_between_prefetches * bytes, rows * row_bytes, divide_up(edge_tile_rows, rows),
            output};
  }

  void finish(const Block& group, const R* sums) const {
    if (!plan_.swapped) {
      if (buffered_) kernels_.template writer_of<D>()(sums, sums_stride_, part_.out, group);
      part_.report(group);
    } else {
      const Index stride = pad_to(group.rows, line_elements);
      const StoredMatrix<R> columns{reinterpret_cast<const char*>(sums), 1, sums_stride_, &kernels_.sums_reader};
      columns.pack(pad_to(group.columns, lanes_), group.rows, stride, transposed_);
      kernels_.template writer_of<D>()(transposed_, stride, part_.out, group.transposed());
      part_.report(group.transposed());
    }
  }

  const Kernels<T>& kernels_;
  const Plan& plan_;
  const Part<T, D>& part_;
  Index lanes_;
  Index panel_width_;
  bool buffered_;
  /// Whether the buffer of sums must last from one pass to the next.
  bool keeps_sums_;
  Index slab_columns_;
  Index group_rows_;
  Index block_rows_;
  Index block_columns_;
  Index sums_stride_;
  Index left_stride_;
  R* packed_right_ = nullptr;
  R* packed_left_ = nullptr;
  R* sums_ = nullptr;
  R* transposed_ = nullptr;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
