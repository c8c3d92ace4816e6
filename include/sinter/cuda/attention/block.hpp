#pragma once

#include "sinter/cuda/attention/products.hpp"
#include "sinter/cuda/lanes.hpp"

// Where a block of an attention stands, and how its shared memory is laid out.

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

}  // namespace sinter::detail::cuda
