#pragma once

// Evaluating a tree over a block's tile: the stage's own, or that of a held operand. A line makes a pass for each fold,
// as a row that is not held in registers does.

#include "sinter/cuda/collective.hpp"
#include "sinter/cuda/fused/plan.hpp"
#include "sinter/cuda/row_kernels.hpp"
#include "sinter/lower/fused_tree.hpp"

namespace sinter::detail::cuda {

/// A block's tile of a stage whose tree is Root.
template <class Root, int Count>
struct BlockTile {
  static constexpr int count = Count;
  /// Of the product whose result has this slot. Products are numbered in the order in which they run.
  template <int Slot>
  static constexpr int number = count_products<Root>(Slot);

  const Table<Count>& table;
  const TileGrid& grid;
  const ProductPlan* products;
  Corner corner;
};

/// One thread's part of one line of a tree whose first slot is First.
template <int First, class Tree, class OnTile>
class TileLine {
  static constexpr int count = OnTile::count;

 public:
  /// A place in the line, with the results of the steps so far.
  template <int Width>
  struct Source : Loader<Width, count> {
    template <int Slot, class Leaf>
    SINTER_DEVICE_FN auto leaf() const {
      using T = typename Leaf::stored;
      if constexpr (is_fused_product<Leaf>) {
        return line.template product<Slot, Leaf, Width>(this->place.column);
      } else if constexpr (std::same_as<Leaf, OptionalInput<T>>) {
        Lanes<Computed<T>, Width> lanes{};
        if (this->table.slots[Slot].data != nullptr) {
          const auto loaded = Loader<Width, count>::template leaf<Slot, Input<T>>();
#pragma unroll
          for (int lane = 0; lane < Width; ++lane) lanes.values[lane] = loaded[lane];
        }
        return lanes;
      } else {
        return Loader<Width, count>::template leaf<Slot, Leaf>();
      }
    }

    template <int Slot>
    SINTER_DEVICE_FN auto result() const {
      using Node = NodeAt<Slot - First, Tree>;
      if constexpr (Node::role == Role::keep) {
        return line.template fetch_step<Slot - First>(*this);
      } else {
        return Uniform<typename Node::type>{at<Slot - First>(line.results_).values[0]};
      }
    }

    const TileLine& line;
  };

  /// `number` counts the lines of the tile, through its matrices.
  SINTER_DEVICE_FN TileLine(const OnTile& tile, const Tree& tree, const Walk& walk, int number)
      : tile_(tile), tree_(tree), walk_(walk), number_(number) {
    const TileGrid& grid = tile.grid;
    const Index matrix = tile.corner.matrix + (number >> walk.line_bits);
    const Index line = tile.corner.first_of(walk.of_lines) + (number & ((1 << walk.line_bits) - 1));
    is_real_ = number < 1 << (walk.line_bits + grid.matrix_bits) && matrix < grid.matrices && line < walk.lines;
    offsets_.step(tile.table, walk.line_loop, line);
    if (grid.matrices > 1) offsets_.advance(tile.table, row_loop + 1, tile.table.loop_count, matrix);
  }

  SINTER_DEVICE_FN int number() const { return number_; }
  SINTER_DEVICE_FN int thread() const { return static_cast<int>(threadIdx.x) & ((1 << walk_.thread_bits) - 1); }
  SINTER_DEVICE_FN bool is_real() const { return is_real_; }

  /// Every thread of the block calls it.
  template <int... Slot>
  SINTER_DEVICE_FN void run_steps(Ints<Slot...> /*steps*/) {
    (run_step<Slot>(), ...);
  }

  SINTER_DEVICE_FN Source<1> once() const { return {{tile_.table, offsets_, {0, 1, 1}}, *this}; }

  /// Calls `visit(source, column)` for this thread's places, whose columns count from the block's first.
  template <class Visit>
  SINTER_DEVICE_FN void for_each_place(const Visit& visit) const {
    const Index first = tile_.corner.first_of(walk_.of_columns);
    for_each_place(first, at_most(walk_.columns - first, walk_.block_columns), visit);
  }

 private:
  template <class Visit>
  SINTER_DEVICE_FN void for_each_place(Index first, int columns, const Visit& visit) const {
#pragma unroll 1
    for (int column = thread() * walk_width; is_real_ && column < columns; column += walk_width << walk_.thread_bits) {
      const Place place{first + column, 1, at_most(columns - column, walk_width)};
      visit(Source<walk_width>{{tile_.table, offsets_, place}, *this}, column);
    }
  }

  template <int Slot, class Product, int Width>
  SINTER_DEVICE_FN auto product(Index column) const {
    using C = typename Product::type;
    const ProductPlan& plan = tile_.products[OnTile::template number<Slot + Product::slots - 1>];
    const bool repeats = plan.columns == 1;
    const int in_tile = repeats ? 0 : static_cast<int>(column - (plan.has_whole_rows ? 0 : tile_.corner.column));
    const auto sums =
        *reinterpret_cast<const Vector<C, Width>*>(tile_memory<C>(plan.result_at) + number_ * plan.pitch + in_tile);
    const C alpha = node_at<Slot - First>(tree_).alpha;
    Lanes<C, Width> lanes;
#pragma unroll
    for (int lane = 0; lane < Width; ++lane)
      lanes.values[lane] = math::product(alpha, repeats ? sums.elements[0] : sums.elements[lane]);
    return lanes;
  }

  template <int Slot, class From>
  SINTER_DEVICE_FN auto fetch_step(const From& source) const {
    return fetch<First + first_slot_of_step<Slot, Tree>>(node_at<Slot>(tree_).tree, source);
  }

  template <int Slot>
  SINTER_DEVICE_FN void run_step() {
    using Node = NodeAt<Slot, Tree>;
    if constexpr (Node::role == Role::per_row) {
      if (is_real_) at<Slot>(results_).values[0] = fetch_step<Slot>(once())[0];
    } else if constexpr (Node::role == Role::fold) {
      using Reducer = typename Node::reducer;
      const Index length = tile_.table.slots[First + Slot].length;
      auto state = Reducer::identity();
      for_each_place(0, static_cast<int>(length), [&](const auto& source, int /*column*/) {
        const auto reader = fetch_step<Slot>(source);
#pragma unroll
        for (int lane = 0; lane < walk_width; ++lane) {
          if (lane < source.place.count) state = Reducer::add(state, reader[lane]);
        }
      });
      state = merge_threads<Reducer, true>(state, static_cast<int>(threadIdx.x), 0, walk_.thread_bits);
      at<Slot>(results_).values[0] = Reducer::finish(state, length);
    }
  }

  const OnTile& tile_;
  const Tree& tree_;
  const Walk& walk_;
  int number_;
  bool is_real_;
  Offsets<count> offsets_;
  StepResults<Tree, 1> results_;
};

/// Calls `visit` on each of this thread's lines of a tree, once its steps have run. All threads make as many turns.
template <int First, class Tree, class OnTile, class Visit>
SINTER_DEVICE_FN void for_each_line(const OnTile& tile, const Tree& tree, const Walk& walk, const Visit& visit) {
  const int lines = 1 << (walk.line_bits + tile.grid.matrix_bits);
#pragma unroll 1
  for (int first = 0; first < lines; first += block_threads >> walk.thread_bits) {
    TileLine<First, Tree, OnTile> line(tile, tree, walk, first + (static_cast<int>(threadIdx.x) >> walk.thread_bits));
    line.run_steps(StepSlots<Tree>{});
    visit(line);
  }
}

}  // namespace sinter::detail::cuda
