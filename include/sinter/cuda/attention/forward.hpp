#pragma once

#include "sinter/cuda/attention/sweep.hpp"
#include "sinter/cuda/collective.hpp"

// The forward kernel. Each query keeps its largest score so far and the total of its weights relative to that, and
// rescales its sums when the largest rises.

namespace sinter::detail::cuda {

template <class Block>
class OnlineSoftmax {
  using C = typename Block::C;
  using Products = typename Block::Products;
  using Scores = typename Products::Scores;

 public:
  static constexpr bool is_backward = false;
  /// Weights are 2^lift times as large, which keeps the small ones of a long row out of float16's subnormal numbers.
  static constexpr int lift = std::same_as<typename Block::E, float16> ? 15 : 0;

  SINTER_DEVICE_FN OnlineSoftmax() {
#pragma unroll
    for (C& value : largest) value = math::lowest<C>();
  }

  SINTER_DEVICE_FN void weigh(const TileScores<QueryOwner<Block>, Block>& tile, Scores& scores, Scores& /*second*/,
                              HeldSums<Block>& sums) {
    for_each_element(scores, [&](C& score, int i, int j) { score = tile.score(score, i, j); });
    if (!tile.is_whole)
      for_each_element(scores,
                       [&](C& score, int i, int j) { score = tile.is_in_sight(i, j) ? score : math::lowest<C>(); });
    C corrections[Products::rows];
    bool has_risen = false;
#pragma unroll
    for (int i = 0; i < Products::rows; ++i) {
      const C before = largest[i];
#pragma unroll
      for (const C score : scores.values[i]) largest[i] = ::fmax(largest[i], score);
#pragma unroll
      for (int distance = 1; distance < Products::row_lanes; distance *= 2)
        largest[i] = ::fmax(largest[i], exchange_field(largest[i], distance));
      has_risen |= largest[i] != before;
      corrections[i] = largest[i] == before ? 1 : fast_decay(before - largest[i]);
      totals[i] *= corrections[i];
    }
    for_each_element(
        scores, [&](C& score, int i, int /*j*/) { totals[i] += score = fast_decay<lift>(score - shift(largest[i])); });
    if (tile.drops())
      for_each_element(scores, [&](C& weight, int i, int j) { weight = tile.is_kept(i, j) ? weight : 0; });
    if (__any_sync(~0U, has_risen) == 0) return;
#pragma unroll
    for (auto& panel : sums) for_each_element(panel, [&](C& sum, int i, int /*j*/) { sum *= corrections[i]; });
  }

  /// Adds up the totals that the threads of a row hold, and divides the sums by them.
  SINTER_DEVICE_FN void finish(HeldSums<Block>& sums) {
    C inverses[Products::rows];
#pragma unroll
    for (int i = 0; i < Products::rows; ++i) {
#pragma unroll
      for (int distance = 1; distance < Products::row_lanes; distance *= 2)
        totals[i] += exchange_field(totals[i], distance);
      inverses[i] = inverse_or_zero(totals[i]);
      totals[i] /= 1 << lift;
    }
#pragma unroll
    for (auto& panel : sums) for_each_element(panel, [&](C& sum, int i, int /*j*/) { sum *= inverses[i]; });
  }

  /// What is taken from the scores of a row. One that sees no key has only scores of minus infinity.
  SINTER_DEVICE_FN static C shift(C largest_score) { return largest_score == math::lowest<C>() ? 0 : largest_score; }
  SINTER_DEVICE_FN static C inverse_or_zero(C total) { return total == 0 ? 0 : 1 / total; }

  C largest[Products::rows];
  C totals[Products::rows] = {};
};

template <class Block>
class ForwardPass {
  using T = typename Block::T;
  using C = typename Block::C;
  using Products = typename Block::Products;
  using Softmax = OnlineSoftmax<Block>;
  using Results = Lanes<C, scratch_lanes>;
  static constexpr int first_target = Block::tree_type::slots;
  static constexpr int pitch = panel_shape<typename Block::E>.partial_pitch;
  static constexpr int largest_column = Block::held_panels * panel_columns;

 public:
  SINTER_DEVICE_FN explicit ForwardPass(const Block& block) : block_(block), owner_(block) {}

  SINTER_DEVICE_FN void run() const {
    if (block_.split >= owner_.splits) return;
    Softmax softmax;
    HeldSums<Block> sums = {};
    sweep(owner_, block_, softmax, sums);
    softmax.finish(sums);
    const bool is_split = owner_.splits > 1;
    const int first_row = warp_in_block() * warp_rows;
#pragma unroll
    for (int i = 0; i < Products::rows; ++i) {
      if (Products::score_column(0) != 0 || Products::row(i) >= owner_.rows) continue;
      const int row = first_row + Products::row(i);
      if (is_split) {
        *reinterpret_cast<Vector<C, 2>*>(partial(block_.split, row) + largest_column) = {softmax.largest[i],
                                                                                         softmax.totals[i]};
      } else {
        write_statistics(row, softmax.largest[i], softmax.totals[i]);
      }
    }
    for_each_sum(owner_, block_, sums, [&](int row, int panel, Place place, const Results& results) {
      if (!is_split) return write_results(first_row + row, place, results);
      const int column = (panel - block_.first_output) * panel_columns + static_cast<int>(place.column) % panel_columns;
      *reinterpret_cast<Vector<C, scratch_lanes>*>(partial(block_.split, first_row + row) + column) = {
          results[0], results[1], results[2], results[3]};
    });
    if (is_split && is_last_block(block_.plan.tickets + block_.job, static_cast<unsigned>(owner_.splits)))
      merge_splits();
  }

 private:
  /// Rows count from the block's first.
  SINTER_DEVICE_FN C* partial(int split, int row) const {
    const AttentionPlan& plan = block_.plan;
    const Index block = Index{block_.job} * plan.of_queries.splits + split;
    return static_cast<C*>(plan.partials) + (block * plan.owning_warps * warp_rows + row) * pitch;
  }

  SINTER_DEVICE_FN void write_statistics(int row, C largest, C total) const {
    const Slot& slot = block_.table.slots[first_target + AttentionTargets::statistics];
    if (slot.data == nullptr || block_.first_output != block_.plan.first_panels) return;
    const QueryPlace place = owner_.place_of(owner_.first_block_row + row);
    *block_.statistics_of(slot, place.member, place.query) = {Softmax::shift(largest), Softmax::inverse_or_zero(total),
                                                              0};
  }

  SINTER_DEVICE_FN void write_results(int row, Place place, Results results) const {
    constexpr int target = first_target + AttentionTargets::result;
    const QueryPlace query = owner_.place_of(owner_.first_block_row + row);
    const Index offset = block_.at_query(query.member, query.query).of[target];
#pragma unroll
    for (C& result : results.values) {
      // A mean of finite values is finite, though its weights were rounded after their total was taken.
      constexpr C most = 65504;
      if (std::same_as<T, float16> && math::isfinite(result)) result = ::fmin(::fmax(result, -most), most);
      result *= static_cast<C>(block_.plan.kept_scale);
    }
    const Slot& slot = block_.table.slots[target];
    if (Half<T> && slot.element_size != sizeof(T)) return store_lanes<C>(slot, offset, place, results);
    store_lanes<T>(slot, offset, place, results);
  }

  /// Another block wrote it, so the load must go past the first cache.
  SINTER_DEVICE_FN static C fresh(const volatile C* number) { return *number; }

  /// Weighs the results of the splits by their totals, in a fixed order.
  SINTER_DEVICE_FN void merge_splits() const {
    constexpr int threads_in_panel = panel_columns / scratch_lanes;
    constexpr int loads_in_flight = 8;
    const int threads_in_row = (block_.end_output - block_.first_output) * threads_in_panel;
#pragma unroll 1
    for (int item = static_cast<int>(threadIdx.x); item < owner_.block_rows * threads_in_row;
         item += static_cast<int>(blockDim.x)) {
      const int row = item / threads_in_row;
      const int column = item % threads_in_row * scratch_lanes;
      const PanelExtent extent = block_.extent_of(block_.first_output + column / panel_columns, 1);
      const int in_panel = column % panel_columns;
      if (in_panel >= extent.columns) continue;
      C largest = math::lowest<C>();
#pragma unroll loads_in_flight
      for (int split = 0; split < owner_.splits; ++split)
        largest = ::fmax(largest, fresh(partial(split, row) + largest_column));
      C total = 0;
      Results results{};
#pragma unroll loads_in_flight / 2
      for (int split = 0; split < owner_.splits; ++split) {
        const C* from = partial(split, row);
        const C weight =
            fresh(from + largest_column + 1) * fast_decay(fresh(from + largest_column) - Softmax::shift(largest));
        total += weight;
#pragma unroll
        for (int lane = 0; lane < scratch_lanes; ++lane) results.values[lane] += weight * fresh(from + column + lane);
      }
#pragma unroll
      for (C& result : results.values) result *= Softmax::inverse_or_zero(total);
      if (column == 0) write_statistics(row, largest, total);
      write_results(row, {extent.first_column + in_panel, 1, at_most(extent.columns - in_panel, scratch_lanes)},
                    results);
    }
  }

  const Block& block_;
  const QueryOwner<Block> owner_;
};

/// Tensor cores need the warps of three blocks to keep busy, which leaves a thread 168 registers. Multiply-adds, and
/// trees with more than a mask, need more registers than that.
template <class T, class Tree>
inline constexpr int resident_attention_blocks =
    std::same_as<ProductsOf<T>, TensorProducts<T>> && !Tree::has_functor && Tree::slots <= 6 ? 3 : 2;

template <class T, class Tree, int Count = Tree::slots + AttentionTargets::forward_count>
__global__ void __launch_bounds__(attention_threads, (resident_attention_blocks<T, Tree>))
    attention_kernel(const __grid_constant__ AttentionParameters<Tree, Count> given) {
  using Block = AttentionBlock<T, T, Tree, Count>;
  const Block block(given, given.plan.of_queries, blockIdx.x);
  if (!block.is_refused) ForwardPass<Block>(block).run();
}

}  // namespace sinter::detail::cuda
