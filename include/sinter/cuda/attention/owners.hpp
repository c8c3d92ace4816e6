#pragma once

#include "sinter/cuda/attention/block.hpp"

// What a block owns and what it streams. QueryOwner and KeyOwner have the same members, so one loop serves both.

namespace sinter::detail::cuda {

/// Some streamed rows. Queries come from one member of the group at a time.
struct StreamedTile {
  int member;
  int first;
};

struct QueryPlace {
  int member;
  int query;
};

/// The streamed rows that one own row sees, and the shift of the query's position.
struct Sight {
  int begin, end, shift;
};

/// The scores of a warp and a tile, as rows of queries.
struct ScoreWindow {
  int queries;
  int first_key;
  int keys;
};

/// Its rows are the queries of all heads in a group, with the heads innermost, so the group reads its keys once.
template <class Block>
class QueryOwner {
  using Tree = typename Block::tree_type;
  using Products = typename Block::Products;

 public:
  static constexpr bool owns_keys = false;
  static constexpr int first_streamed_slot = Tree::keys_slot, second_streamed_slot = Tree::keys_slot + 1;

  SINTER_DEVICE_FN explicit QueryOwner(const Block& its_block) : block(its_block) {
    const AttentionPlan& plan = block.plan;
    const int all_rows = plan.queries * plan.group;
    // Causal blocks grow with their queries, so the last start first.
    first_block_row = (plan.of_queries.row_blocks - 1 - block.row_block) * plan.owning_warps * warp_rows;
    block_rows = at_most(all_rows - first_block_row, plan.owning_warps * warp_rows);
    first_row_ = first_block_row + warp_in_block() * warp_rows;
    rows = block.rows_between(first_row_, all_rows);
    end_key_ = sight_of(place_of(first_block_row + block_rows - 1).query, block.most_keys).end;
    constexpr int fewest_keys = panel_shape<typename Block::E>.fewest_split_keys;
    splits = ::max(at_most((end_key_ + fewest_keys - 1) / fewest_keys, plan.of_queries.splits), 1);
#pragma unroll
    for (int i = 0; i < Products::rows; ++i) {
      const QueryPlace place = own_query(Products::row(i));
      const bool is_real = Products::row(i) < rows;
      const bool has_own_count = Tree::has_count && plan.count_varies_by_head && is_real;
      sights_[i] = sight_of(place.query, has_own_count ? block.keys_of(place.member) : block.most_keys);
      if (!is_real) sights_[i].end = 0;
    }
  }

  SINTER_DEVICE_FN StreamedTile first_tile() const { return {0, block.split * Block::tile_rows}; }
  SINTER_DEVICE_FN StreamedTile after(StreamedTile tile) const { return {0, tile.first + splits * Block::tile_rows}; }
  SINTER_DEVICE_FN bool exists(StreamedTile tile) const { return tile.first < end_key_; }
  SINTER_DEVICE_FN int rows_in(StreamedTile tile) const { return at_most(end_key_ - tile.first, Block::tile_rows); }

  SINTER_DEVICE_FN Sight sight(StreamedTile /*tile*/, int i) const { return sights_[i]; }
  SINTER_DEVICE_FN ScoreWindow window(StreamedTile tile) const { return {rows, tile.first, rows_in(tile)}; }
  SINTER_DEVICE_FN QueryPlace query_at(StreamedTile /*tile*/, int row) const { return own_query(row); }

  SINTER_DEVICE_FN QueryPlace place_of(int row) const {
    const int group = block.plan.group;
    return group == 1 ? QueryPlace{0, row} : QueryPlace{row % group, row / group};
  }
  /// Rows past the warp's own repeat a real one.
  SINTER_DEVICE_FN QueryPlace own_query(int row) const {
    return place_of(at_most(first_row_ + row, first_block_row + block_rows - 1));
  }
  SINTER_DEVICE_FN Offsets<Block::count> own_offsets(int row) const {
    const QueryPlace place = own_query(row);
    return block.at_query(place.member, place.query);
  }

  template <bool IsSecond>
  SINTER_DEVICE_FN void copy_own(int panel) const {
    const PanelExtent extent = block.extent_of(panel, rows);
    if constexpr (IsSecond || std::same_as<decltype(Tree::queries), Input<typename Block::T>>) {
      constexpr int slot = IsSecond ? Tree::slots + AttentionExtras::gradient : 0;
      copy_panel<typename Block::T>(block.own_panel(panel), warp_rows, extent, one_warp(), block.table.slots[slot],
                                    [&](int row) { return own_offsets(row).of[slot]; });
    } else {
      fill_panel<scratch_lanes>(block.own_panel(panel), warp_rows, extent, one_warp(), [&](int row, Place place) {
        const Offsets<Block::count> offsets = own_offsets(row);
        return fetch<0>(block.tree.queries, Loader<scratch_lanes, Block::count>{block.table, offsets, place});
      });
    }
  }

  const Block& block;
  /// Of this warp.
  int rows;
  int first_block_row, block_rows;
  /// The blocks that take turns with the tiles. With a key count, that is known only here.
  int splits;

 private:
  SINTER_DEVICE_FN Sight sight_of(int query, int keys) const {
    const int shift = block.shift_among(keys);
    const bool is_causal = block.plan.causality != Causality::none;
    return {0, is_causal ? ::max(at_most(query + shift + 1, keys), 0) : keys, shift};
  }

  int first_row_;
  int end_key_;
  Sight sights_[Products::rows];
};

/// It streams the queries of each head in the group in turn, and so sums over them.
template <class Block>
class KeyOwner {
  using Tree = typename Block::tree_type;

 public:
  static constexpr bool owns_keys = true;
  static constexpr int first_streamed_slot = 0, second_streamed_slot = Tree::slots + AttentionExtras::gradient;

  SINTER_DEVICE_FN explicit KeyOwner(const Block& its_block) : block(its_block) {
    const int first_of_block = block.row_block * block.plan.owning_warps * warp_rows;
    first_key = first_of_block + warp_in_block() * warp_rows;
    rows = block.rows_between(first_key, block.plan.keys);
    first_query_ = sight_of(first_of_block, block.most_keys).begin;
  }

  SINTER_DEVICE_FN StreamedTile first_tile() const { return {0, first_query_}; }
  SINTER_DEVICE_FN StreamedTile after(StreamedTile tile) const {
    const int next = tile.first + Block::tile_rows;
    return next < block.plan.queries ? StreamedTile{tile.member, next} : StreamedTile{tile.member + 1, first_query_};
  }
  SINTER_DEVICE_FN bool exists(StreamedTile tile) const {
    return tile.member < block.plan.group && tile.first < block.plan.queries;
  }
  SINTER_DEVICE_FN int rows_in(StreamedTile tile) const {
    return at_most(block.plan.queries - tile.first, Block::tile_rows);
  }

  SINTER_DEVICE_FN Sight sight(StreamedTile tile, int i) const {
    const bool has_own_count = Tree::has_count && block.plan.count_varies_by_head;
    return sight_of(first_key + Block::Products::row(i), has_own_count ? block.keys_of(tile.member) : block.most_keys);
  }
  SINTER_DEVICE_FN ScoreWindow window(StreamedTile tile) const { return {rows_in(tile), first_key, existing_rows()}; }
  SINTER_DEVICE_FN QueryPlace query_at(StreamedTile tile, int row) const { return {tile.member, tile.first + row}; }
  SINTER_DEVICE_FN Offsets<Block::count> own_offsets(int row) const { return block.at_key(first_key + row); }

  template <bool IsSecond>
  SINTER_DEVICE_FN void copy_own(int panel) const {
    constexpr int slot = Tree::keys_slot + (IsSecond ? 1 : 0);
    copy_panel<typename Block::T>(block.own_panel(panel), warp_rows, block.extent_of(panel, existing_rows()),
                                  one_warp(), block.table.slots[slot],
                                  [&](int row) { return own_offsets(row).of[slot]; });
  }

  const Block& block;
  /// Of this warp.
  int rows;
  int first_key;

 private:
  SINTER_DEVICE_FN int existing_rows() const { return block.rows_between(first_key, block.most_keys); }

  SINTER_DEVICE_FN Sight sight_of(int key, int keys) const {
    const int queries = block.plan.queries;
    const int shift = block.shift_among(keys);
    const int begin = block.plan.causality == Causality::none ? 0 : ::max(key - shift, 0);
    return {key < keys ? at_most(begin, queries) : queries, queries, shift};
  }

  int first_query_;
};

}  // namespace sinter::detail::cuda
