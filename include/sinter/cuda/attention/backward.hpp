#pragma once

#include "sinter/cuda/attention/sweep.hpp"
#include "sinter/cuda/collective.hpp"

// The two kernels of the backward pass. The first prepares each query's row. In the second, some blocks own keys and
// the others queries, and both compute the weights again.

namespace sinter::detail::cuda {

/// The type in which the backward pass multiplies. A gradient may lie outside the range of float16.
template <class T>
using GradientPanel = std::conditional_t<std::same_as<T, float16>, float, T>;

struct PreparingParameters {
  /// The result, its gradient, the copy of that and the gradient of the bias. The last two may be null.
  static constexpr int result = 0, gradient = 1, copy = 2, of_bias = 3, count = 4;
  static constexpr int threads_in_row = 8;

  Table<count> table;
  Index rows;
  Index keys;
  /// How many neighbouring rows have one row of the bias.
  Divisor rows_of_bias;
  GradientScale scale;
  void* statistics;
};

/// Finds each row's delta, writes its gradient in elements of type E, and clears its part of the bias's gradient.
template <class E>
__global__ void __launch_bounds__(block_threads)
    prepare_attention_kernel(const __grid_constant__ PreparingParameters given) {
  using C = Computed<E>;
  using P = PreparingParameters;
  constexpr int step = P::threads_in_row * scratch_lanes;
  const Slot* slots = given.table.slots;
  const Index row = (Index{blockIdx.x} * block_threads + threadIdx.x) / P::threads_in_row;
  const int first = static_cast<int>(threadIdx.x) % P::threads_in_row * scratch_lanes;
  Offsets<P::count> offsets;
  offsets.advance(given.table, 0, given.table.loop_count, row);
  const auto factor = static_cast<C>(given.scale.factor);
  C delta = 0;
#pragma unroll 1
  for (Index column = first; row < given.rows && column < given.table.columns; column += step) {
    const Place place{column, 1, at_most(given.table.columns - column, scratch_lanes)};
    const auto results = load<C, scratch_lanes>(slots[P::result], offsets.of[P::result], place);
    auto gradients = load<C, scratch_lanes>(slots[P::gradient], offsets.of[P::gradient], place);
#pragma unroll
    for (int lane = 0; lane < scratch_lanes; ++lane) {
      gradients.values[lane] = static_cast<E>(given.scale.is_uniform ? factor : factor * gradients[lane]);
      if (lane < place.count) delta += gradients[lane] * results[lane];
    }
    if (slots[P::copy].data != nullptr) store_lanes<E>(slots[P::copy], offsets.of[P::copy], place, gradients);
  }
#pragma unroll
  for (int distance = 1; distance < P::threads_in_row; distance *= 2) delta += exchange_field(delta, distance);
  if (row >= given.rows) return;
  if (first == 0) static_cast<RowStatistics<C>*>(given.statistics)[row].delta = delta;
  Index row_of_bias = row;
  if (slots[P::of_bias].data == nullptr || given.rows_of_bias.split(row_of_bias) != 0) return;
#pragma unroll 1
  for (Index key = first; key < given.keys; key += step)
    store_lanes<C>(slots[P::of_bias], offsets.of[P::of_bias], {key, 1, at_most(given.keys - key, scratch_lanes)},
                   Lanes<C, scratch_lanes>{});
}

template <class Owner, class Block, class Slope>
class GradientPass {
  using C = typename Block::C;
  using Products = typename Block::Products;
  using Scores = typename Products::Scores;
  static constexpr int first_extra = Block::tree_type::slots;
  static constexpr int first_target = first_extra + AttentionExtras::count;

 public:
  static constexpr bool is_backward = true;

  SINTER_DEVICE_FN explicit GradientPass(const Block& block) : block_(block), owner_(block) {}

  SINTER_DEVICE_FN void run() {
    HeldSums<Block> sums = {};
    sweep(owner_, block_, *this, sums, !block_.is_second(block_.first_output));
    const AttentionPlan& plan = block_.plan;
    for_each_sum(owner_, block_, sums, [&](int row, int panel, Place place, const Lanes<C, scratch_lanes>& lanes) {
      if (Owner::owns_keys && block_.is_second(panel))
        return add_to<AttentionTargets::of_values>(row, place, lanes, plan.kept_scale);
      add_to<Owner::owns_keys ? AttentionTargets::of_keys : AttentionTargets::of_queries>(row, place, lanes,
                                                                                          plan.scale);
    });
  }

  /// Turns the products of queries and keys into weights, and those of gradients and values into the gradients of the
  /// scores.
  SINTER_DEVICE_FN void weigh(const TileScores<Owner, Block>& tile, Scores& weights, Scores& gradients,
                              HeldSums<Block>& /*sums*/) const {
    const auto kept_scale = static_cast<C>(block_.plan.kept_scale);
    if (tile.drops())
      for_each_element(gradients,
                       [&](C& gradient, int i, int j) { gradient = tile.is_kept(i, j) ? gradient * kept_scale : 0; });
    constexpr int queries = Owner::owns_keys ? Products::score_columns : Products::rows;
    constexpr int keys = Owner::owns_keys ? Products::rows : Products::score_columns;
#pragma unroll
    for (int query = 0; query < queries; ++query) {
      const RowStatistics<C> row = statistics_of(tile.tile, query);
#pragma unroll
      for (int key = 0; key < keys; ++key) {
        const int i = Owner::owns_keys ? key : query;
        const int j = Owner::owns_keys ? query : key;
        C gradient = gradients.values[i][j] - row.delta;
        C excess = tile.template score<Slope>(weights.values[i][j], i, j, &gradient) - row.largest;
        // The forward pass of float16 added its products in another order, and may have found a smaller largest score.
        if (!std::same_as<typename Block::T, typename Block::E> && excess > 0) excess = 0;
        const C weight = weights.values[i][j] = fast_decay(excess) * row.inverse_total;
        // A functor's slope at a hidden score may be anything.
        gradients.values[i][j] = Block::tree_type::has_functor && weight == 0 ? 0 : weight * gradient;
      }
    }
    if (!tile.is_whole) {
      for_each_element(weights, [&](C& weight, int i, int j) {
        if (!tile.is_in_sight(i, j)) weight = gradients.values[i][j] = 0;
      });
    }
    if (tile.drops())
      for_each_element(weights, [&](C& weight, int i, int j) { weight = tile.is_kept(i, j) ? weight : 0; });
    if constexpr (Owner::owns_keys && Block::tree_type::has_offsets) write_bias_gradient(tile.tile, gradients);
  }

 private:
  /// Of a row or a column of a fragment. A ragged tile reads on into the next head's, or into the padding.
  SINTER_DEVICE_FN RowStatistics<C> statistics_of(StreamedTile tile, int query) const {
    const Slot& slot = block_.table.slots[first_extra + AttentionExtras::statistics];
    if constexpr (Owner::owns_keys) {
      static_assert(Block::tile_rows <= spare_statistics);
      return block_.statistics_of(slot, tile.member, tile.first)[Products::score_column(query)];
    } else {
      const QueryPlace place = owner_.own_query(Products::row(query));
      return *block_.statistics_of(slot, place.member, place.query);
    }
  }

  /// A bias that is the same for all queries gets their sum. Only this warp writes these keys.
  SINTER_DEVICE_FN void write_bias_gradient(StreamedTile tile, Scores& gradients) const {
    constexpr int target = first_target + AttentionTargets::of_bias;
    const Slot& slot = block_.table.slots[target];
    if (slot.data == nullptr || block_.first_output != 0) return;
    C* scratch = block_.scratch();
    __syncwarp();
    for_each_element(gradients, [&](C gradient, int i, int j) {
      scratch[Products::row(i) * scratch_pitch + Products::score_column(j)] = gradient;
    });
    __syncwarp();
    const int key = lane_in_warp() % warp_rows;
    const Index step = slot.strides[length_loop];
    C* first =
        reinterpret_cast<C*>(slot.data) + block_.at_query(tile.member, tile.first).of[target] + owner_.first_key + key;
    C sum = 0;
#pragma unroll 1
    for (int query = lane_in_warp() / warp_rows; key < owner_.rows && query < owner_.rows_in(tile); query += 2) {
      const C gradient = scratch[key * scratch_pitch + query];
      sum += gradient;
      if (step != 0) first[query * step] = gradient;
    }
    sum += exchange_field(sum, warp_rows);
    if (step == 0 && lane_in_warp() < owner_.rows) *first += sum;
  }

  template <int Which>
  SINTER_DEVICE_FN void add_to(int row, Place place, Lanes<C, scratch_lanes> lanes, double factor) const {
    constexpr int previous_slot = first_extra + AttentionExtras::previous + Which;
    const Offsets<Block::count> offsets = owner_.own_offsets(row);
    const GradientScale scale = block_.plan.previous[Which];
    Lanes<C, scratch_lanes> previous{{1, 1, 1, 1}};
    if (!scale.is_uniform)
      previous = load<C, scratch_lanes>(block_.table.slots[previous_slot], offsets.of[previous_slot], place);
#pragma unroll
    for (int lane = 0; lane < scratch_lanes; ++lane)
      lanes.values[lane] = lanes[lane] * static_cast<C>(factor) + previous[lane] * static_cast<C>(scale.factor);
    store_lanes<C>(block_.table.slots[first_target + Which], offsets.of[first_target + Which], place, lanes);
  }

  const Block& block_;
  const Owner owner_;
};

template <class T, class Tree, class Slope,
          int Count = Tree::slots + AttentionExtras::count + AttentionTargets::backward_count>
__global__ void __launch_bounds__(attention_threads, 2)
    attention_gradients_kernel(const __grid_constant__ AttentionParameters<Tree, Count> given) {
  using Block = AttentionBlock<T, GradientPanel<T>, Tree, Count>;
  const unsigned key_blocks = given.plan.of_keys.blocks;
  if (blockIdx.x < key_blocks) {
    const Block block(given, given.plan.of_keys, blockIdx.x);
    if (!block.is_refused) GradientPass<KeyOwner<Block>, Block, Slope>(block).run();
  } else {
    const Block block(given, given.plan.of_queries, blockIdx.x - key_blocks);
    if (!block.is_refused) GradientPass<QueryOwner<Block>, Block, Slope>(block).run();
  }
}

}  // namespace sinter::detail::cuda
