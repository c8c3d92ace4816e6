#pragma once

#include "sinter/cuda/attention/products.hpp"
#include "sinter/cuda/lanes.hpp"

// What a block owns and what it streams. QueryOwner and KeyOwner have the same members, so one loop serves both.

namespace sinter::detail::cuda {

template <class Tree, int Count>
struct AttentionParameters {
  Table<Count> table;
  AttentionPlan plan;
  Tree tree;
};

/// A block's place: its key head, its rows and its panels of the results. T is the element type of q, k and v, and E
/// that of the panels.
template <class Stored, class Panel, class Tree, int Count>
struct AttentionBlock {
  using T = Stored;
  using E = Panel;
  using C = Computed<E>;
  using Products = ProductsOf<E>;
  using tree_type = Tree;
  static constexpr int count = Count;
  static constexpr int tile_rows = panel_shape<E>.tile_rows;
  static constexpr int held_panels = panel_shape<E>.held_panels;
  static constexpr int pitch = panel_shape<E>.pitch;

  SINTER_DEVICE_FN AttentionBlock(const AttentionParameters<Tree, Count>& given, const OwnerGrid& grid, unsigned number)
      : table(given.table), plan(given.plan), tree(given.tree) {
    const auto next_digit = [&](int base) {
      const unsigned digit = number % static_cast<unsigned>(base);
      number /= static_cast<unsigned>(base);
      return static_cast<int>(digit);
    };
    split = next_digit(grid.splits);
    job = number;
    first_output = grid.first_output + next_digit(grid.slices) * held_panels;
    end_output = at_most(first_output + held_panels, grid.end_output);
    row_block = next_digit(grid.row_blocks);
    first_statistic = Index{number} * plan.group * plan.queries;
    key_head = next_digit(plan.key_heads);
    batch.advance(table, first_batch_loop, table.loop_count, number);
    most_keys = keys_of(0);
    if constexpr (Tree::has_count) {
      is_refused = most_keys == bad_count;
#pragma unroll 1
      for (int member = 1; plan.count_varies_by_head && member < plan.group; ++member) {
        const int keys = keys_of(member);
        is_refused |= keys == bad_count;
        most_keys = ::max(most_keys, keys);
      }
    }
  }

  /// Where each slot is for a query, whose head is a member of this block's group.
  SINTER_DEVICE_FN Offsets<Count> at_query(int member, int query) const {
    return at(Index{key_head} * plan.group + member, query);
  }
  SINTER_DEVICE_FN Offsets<Count> at_key(int key) const { return at(key_head, key); }

  SINTER_DEVICE_FN RowStatistics<C>* statistics_of(const Slot& slot, int member, int query) const {
    return reinterpret_cast<RowStatistics<C>*>(slot.data) + first_statistic + (member * plan.queries + query);
  }

  /// It reports a count that is out of range, and gives `bad_count`.
  SINTER_DEVICE_FN int keys_of([[maybe_unused]] int member) const {
    if constexpr (Tree::has_count) {
      const Offsets<Count> offsets = at_query(member, 0);
      const Index keys = fetch<Tree::count_slot>(tree.count, Loader<1, Count>{table, offsets, {0, 1, 1}})[0];
      if (keys >= 0 && keys <= plan.keys) return static_cast<int>(keys);
      report_bad_index(table.fault, keys, plan.keys, BadElement::key_count);
      return bad_count;
    } else {
      return plan.keys;
    }
  }

  /// How far the position of a query is past its number, among this many keys.
  SINTER_DEVICE_FN int shift_among(int keys) const {
    return plan.causality == Causality::from_end ? keys - plan.queries : 0;
  }

  SINTER_DEVICE_FN bool is_second(int panel) const { return panel >= plan.first_panels; }

  SINTER_DEVICE_FN PanelExtent extent_of(int panel, int rows) const {
    const int first_column = (is_second(panel) ? panel - plan.first_panels : panel) * panel_columns;
    return {rows, first_column,
            at_most((is_second(panel) ? plan.widths[1] : plan.widths[0]) - first_column, panel_columns)};
  }

  /// The rows of this warp, from `first` to before `end`.
  SINTER_DEVICE_FN int rows_between(int first, int end) const {
    return warp_in_block() < plan.owning_warps ? ::max(at_most(end - first, warp_rows), 0) : 0;
  }

  SINTER_DEVICE_FN E* streamed_panel(int side) const {
    return reinterpret_cast<E*>(memory() + side * plan.streamed_bytes);
  }
  SINTER_DEVICE_FN E* own_panel(int panel) const {
    return reinterpret_cast<E*>(warp_memory()) + (plan.is_resident ? panel * warp_rows * pitch : 0);
  }
  SINTER_DEVICE_FN C* scratch() const { return reinterpret_cast<C*>(warp_memory() + plan.own_bytes); }
  SINTER_DEVICE_FN std::uint8_t* kept() const {
    return reinterpret_cast<std::uint8_t*>(scratch() + warp_rows * scratch_pitch);
  }

  const Table<Count>& table;
  const AttentionPlan& plan;
  const Tree& tree;
  Offsets<Count> batch;
  int key_head, row_block, split;
  int first_output, end_output;
  /// The same for all blocks that split the keys of the same results.
  unsigned job;
  Index first_statistic;
  /// Of any head in the group.
  int most_keys;
  /// A key count of the group is out of range, so the block must touch nothing.
  bool is_refused = false;

 private:
  static constexpr int bad_count = -1;
  SINTER_DEVICE_FN Offsets<Count> at(Index head, int row) const {
    Offsets<Count> offsets = batch;
    offsets.step(table, heads_loop, head);
    offsets.step(table, length_loop, row);
    return offsets;
  }

  SINTER_DEVICE_FN static char* memory() {
    extern __shared__ uint4 attention_memory[];
    return reinterpret_cast<char*>(attention_memory);
  }
  SINTER_DEVICE_FN char* warp_memory() const {
    return reinterpret_cast<char*>(streamed_panel(2)) + warp_in_block() * plan.warp_bytes;
  }
};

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
