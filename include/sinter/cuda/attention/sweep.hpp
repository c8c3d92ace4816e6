#pragma once

#include "sinter/cuda/attention/scores.hpp"

// The loop over the tiles, which the forward and the backward pass share. For each tile it streams the panels whose
// products give the scores, and then those that the weights mix into the results.

namespace sinter::detail::cuda {

/// Hands out the streamed panels in order. While the warps work on one, the next is on its way.
template <class Owner, class Block>
class PanelStream {
  using E = typename Block::E;
  using Copy = AsyncCopy<E>;

 public:
  /// The panels of a tile are those before `end_product`, and then the block's outputs.
  SINTER_DEVICE_FN PanelStream(const Owner& owner, int end_product) : owner_(owner), end_product_(end_product) {
    const Block& block = owner.block;
    const Offsets<Block::count> offsets = Owner::owns_keys ? block.at_query(0, 0) : block.at_key(0);
    first_offset_ = offsets.of[Owner::first_streamed_slot];
    second_offset_ = offsets.of[Owner::second_streamed_slot];
    is_plain_ = blockDim.x == attention_threads && Copy::suits(slot_of(false)) && Copy::suits(slot_of(true));
  }

  SINTER_DEVICE_FN void begin(StreamedTile tile) {
    if (is_ahead_) return;
    wait_for_copies();  // of a tile that was skipped
    start_copy(tile, 0);
  }

  SINTER_DEVICE_FN void skip() { is_ahead_ = false; }

  /// Every thread of the block calls it.
  SINTER_DEVICE_FN const E* take(StreamedTile tile, int panel, bool is_output) {
    const Block& block = owner_.block;
    wait_for_copies();
    __syncthreads();
    int next = !is_output && panel + 1 == end_product_ ? block.first_output : panel + 1;
    if (is_output && next == block.end_output) {
      tile = owner_.after(tile);
      next = 0;
    }
    side_ ^= 1;
    is_ahead_ = owner_.exists(tile);
    if (is_ahead_) start_copy(tile, next);
    return block.streamed_panel(side_ ^ 1);
  }

 private:
  SINTER_DEVICE_FN const Slot& slot_of(bool is_second) const {
    return owner_.block.table.slots[is_second ? Owner::second_streamed_slot : Owner::first_streamed_slot];
  }

  SINTER_DEVICE_FN void start_copy(StreamedTile tile, int panel) const {
    const Block& block = owner_.block;
    const Slot& slot = slot_of(block.is_second(panel));
    const PanelExtent extent = block.extent_of(panel, owner_.rows_in(tile));
    const Index stride = slot.strides[length_loop];
    Index offset = block.is_second(panel) ? second_offset_ : first_offset_;
    if constexpr (Owner::owns_keys) offset += tile.member * slot.strides[heads_loop];
    E* const to = block.streamed_panel(side_);
    if (!is_plain_ || extent.rows < Block::tile_rows) {
      return copy_panel<typename Block::T>(to, Block::Products::padded_rows(extent.rows), extent, whole_block(), slot,
                                           [&](int row) { return offset + (tile.first + row) * stride; });
    }
    // The usual case is unrolled, as a tile on tensor cores takes only a few hundred instructions.
    constexpr int row_step = attention_threads / Copy::threads_in_row;
    const int first_row = Copy::first_row(whole_block());
    const int bytes = Copy::bytes_within(extent.columns);
    const E* from = reinterpret_cast<const E*>(slot.data) + (offset + (tile.first + first_row) * stride +
                                                             (extent.first_column + (bytes > 0 ? Copy::column() : 0)));
#pragma unroll
    for (int row = 0; row < Block::tile_rows; row += row_step, from += row_step * stride)
      Copy::start(to, first_row + row, from, bytes);
  }

  const Owner& owner_;
  /// Of the first rows of the two matrices.
  Index first_offset_, second_offset_;
  bool is_plain_;
  int end_product_;
  int side_ = 0;
  bool is_ahead_ = false;
};

template <class Block>
using HeldSums = typename Block::Products::Sums[Block::held_panels];

/// The products of the own and the streamed rows, over the panels from `first` to before `end`.
template <bool IsSecond, class Owner, class Block>
SINTER_DEVICE_FN auto multiply_panels(const Owner& owner, PanelStream<Owner, Block>& stream,
                                      const TileScores<Owner, Block>& scores, int first, int end, bool has_own) {
  const Block& block = owner.block;
  typename Block::Products::Scores products{};
#pragma unroll 1
  for (int panel = first; panel < end; ++panel) {
    if (!has_own && owner.rows > 0) {
      __syncwarp();
      owner.template copy_own<IsSecond>(panel);
    }
    const auto* streamed = stream.take(scores.tile, panel, false);
    const PanelExtent extent = block.extent_of(panel, owner.rows_in(scores.tile));
    if (scores.is_seen)
      Block::Products::multiply(products, block.own_panel(panel), streamed, {owner.rows, extent.rows, extent.columns});
  }
  return products;
}

/// Adds each tile to the sums. `pass.weigh(scores, first, second, sums)` turns the products of the first and of the
/// second matrices into weights: `second` then mixes first matrices, and `first` second ones. Only a pass that
/// `is_backward` has second products, and then only if `wants_second`.
template <class Owner, class Block, class Pass>
SINTER_DEVICE_FN void sweep(const Owner& owner, const Block& block, Pass& pass, HeldSums<Block>& sums,
                            bool wants_second = false) {
  using Products = typename Block::Products;
  const AttentionPlan& plan = block.plan;
  const int end_product = wants_second ? plan.all_panels : plan.first_panels;
  PanelStream<Owner, Block> stream(owner, end_product);
  bool has_own = false;
#pragma unroll 1
  for (StreamedTile tile = owner.first_tile(); owner.exists(tile); tile = owner.after(tile)) {
    const TileScores<Owner, Block> scores(owner, tile);
    if (Block::tree_type::has_offsets && __syncthreads_or(scores.is_seen) == 0) {
      stream.skip();
      continue;
    }
    stream.begin(tile);
    auto first = multiply_panels<false>(owner, stream, scores, 0, plan.first_panels, has_own);
    typename Products::Scores second{};
    if constexpr (Pass::is_backward)
      second = multiply_panels<true>(owner, stream, scores, plan.first_panels, end_product, has_own);
    has_own = plan.is_resident;
    if (scores.is_seen) pass.weigh(scores, first, second, sums);
#pragma unroll
    for (int held = 0; held < Block::held_panels; ++held) {
      const int panel = block.first_output + held;
      if (panel >= block.end_output) break;
      const auto* streamed = stream.take(tile, panel, true);
      if (!scores.is_seen) continue;
      auto weights = Pass::is_backward ? second : first;
      if (Owner::owns_keys && block.is_second(panel)) weights = first;
      const PanelExtent extent = block.extent_of(panel, owner.rows_in(tile));
      Products::mix(sums[held], weights, streamed, {owner.rows, extent.rows, extent.columns}, block.scratch());
    }
  }
  wait_for_copies();
}

/// Calls `write(row, panel, place, lanes)` on this warp's sums, in runs of neighbouring columns.
template <class Owner, class Block, class Write>
SINTER_DEVICE_FN void for_each_sum(const Owner& owner, const Block& block, const HeldSums<Block>& sums,
                                   const Write& write) {
  using Products = typename Block::Products;
  constexpr int threads_in_row = panel_columns / scratch_lanes;
  auto* scratch = block.scratch();
#pragma unroll 1
  for (int panel = block.first_output; owner.rows > 0 && panel < block.end_output; ++panel) {
    __syncwarp();
#pragma unroll
    for (int n = 0; n < Products::rows * Products::sum_columns; ++n) {
      const int i = n / Products::sum_columns;
      const int j = n % Products::sum_columns;
      scratch[Products::row(i) * scratch_pitch + Products::sum_column(j)] =
          panel == block.first_output ? sums[0].values[i][j] : sums[Block::held_panels - 1].values[i][j];
    }
    __syncwarp();
    const PanelExtent extent = block.extent_of(panel, owner.rows);
    const int column = lane_in_warp() % threads_in_row * scratch_lanes;
    const Place place{extent.first_column + column, 1, at_most(extent.columns - column, scratch_lanes)};
#pragma unroll 1
    for (int row = lane_in_warp() / threads_in_row; place.count > 0 && row < owner.rows;
         row += warp_size / threads_in_row)
      write(row, panel, place, load_vector<typename Block::C, scratch_lanes>(scratch + row * scratch_pitch + column));
  }
}

/// Stores neighbouring columns of a slot as elements of type U.
template <class U, class C>
SINTER_DEVICE_FN void store_lanes(const Slot& slot, Index offset, Place place, const Lanes<C, scratch_lanes>& lanes) {
  Vector<U, scratch_lanes> vector;
#pragma unroll
  for (int lane = 0; lane < scratch_lanes; ++lane) vector.set(lane, lanes[lane]);
  store_vector(slot, offset, place, vector);
}

}  // namespace sinter::detail::cuda
