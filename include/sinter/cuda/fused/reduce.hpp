#pragma once

#include "sinter/cuda/fused/walk.hpp"

namespace sinter::detail::cuda {

/// Reduces the tile. Where several blocks share a result, the last to finish merges their states in a fixed order.
template <class Outputs, bool KeepsColumns, class Tree, int Count>
SINTER_DEVICE_FN void reduce_tile(const BlockTile<Tree, Count>& tile, const Tree& tree, unsigned block) {
  constexpr int slot = fold_slot<Tree>;
  constexpr int first = first_slot_of_step<slot, Tree>;
  constexpr int lanes = KeepsColumns ? walk_width : 1;
  using Reducer = typename NodeAt<slot, Tree>::reducer;
  using State = typename Reducer::State;
  const TileGrid& grid = tile.grid;
  const auto& folded = node_at<slot>(tree).tree;

  State states[lanes];
#pragma unroll
  for (State& state : states) state = Reducer::identity();
  for_each_line<first>(tile, folded, grid.walk, [&](const auto& line) {
    line.for_each_place([&](const auto& source, int /*column*/) {
      const auto reader = fetch<first>(folded, source);
#pragma unroll
      for (int lane = 0; lane < walk_width; ++lane) {
        if (lane < source.place.count) states[lane % lanes] = Reducer::add(states[lane % lanes], reader[lane]);
      }
    });
  });

  const int thread = static_cast<int>(threadIdx.x);
  const int kept_bits = KeepsColumns ? grid.walk.thread_bits : 0;
  const int owner = thread & ((1 << kept_bits) - 1);
  const int member = thread >> kept_bits;
  Index own = block;
  const Index group = KeepsColumns ? grid.column_tiles.split(own) : 0;
  const int block_states = lanes << kept_bits;
  State* const partials = static_cast<State*>(grid.partials) + group * grid.sharing * block_states + owner * lanes;
#pragma unroll 1
  for (bool is_whole = grid.sharing == 1;; is_whole = true) {
#pragma unroll
    for (State& state : states) state = merge_threads<Reducer, false>(state, thread, kept_bits, block_bits);
    if (is_whole) break;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      if (member == 0) partials[own * block_states + lane] = states[lane];
      states[lane] = Reducer::identity();
    }
    if (!is_last_block(grid.tickets + group, grid.sharing)) return;
#pragma unroll 1
    for (Index other = member; other < grid.sharing; other += block_threads >> kept_bits) {
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) {
        states[lane] =
            Reducer::merge(states[lane], load_fresh(partials[other * block_states + lane], CountTo<State::size>{}));
      }
    }
  }

  const Index column = KeepsColumns ? tile.corner.column + owner * lanes : 0;
  const Place place{column, 1, KeepsColumns ? at_most(grid.walk.columns - column, lanes) : 1};
  if (member != 0 || place.count <= 0) return;
  const Offsets<Count> offsets;
  FoldedLoader<typename Reducer::type, lanes, Count> loader{{tile.table, offsets, place}, {}};
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane)
    loader.results.values[lane] = Reducer::finish(lane < place.count ? states[lane] : states[0], grid.count);
  store_results<Outputs>(tree, loader);
}

}  // namespace sinter::detail::cuda
