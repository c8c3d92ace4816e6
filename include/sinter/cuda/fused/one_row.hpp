#pragma once

#include "sinter/cuda/fused/multiply.hpp"
#include "sinter/cuda/fused/one_row_plan.hpp"
#include "sinter/cuda/fused/walk.hpp"

// The kernel of a fused stage that has one row. A thread asks for its weights first, so that they arrive while the
// block computes the row into shared memory. The threads of a column add up their sums, and one of them finishes the
// tree.

namespace sinter::detail::cuda {

/// Product number Which of a tree whose products lie side by side.
template <int Which, class Tree>
struct FlatProduct {
  static constexpr int end = [] {
    int slot = 0;
    while (count_products<Tree>(slot) <= Which) ++slot;
    return slot;
  }();
  using Node = NodeAt<end - 1, Tree>;
  static constexpr int first_slot = end - Node::slots;
};

/// One thread's share of the dot product of the row with one column of weights, which are stored as Right.
template <class T, class Right>
class ColumnDot {
  using C = Computed<T>;

 public:
  /// Starts the first loads.
  SINTER_DEVICE_FN ColumnDot(const RowProductPlan& plan, Index column, int lane, int lane_bits)
      : plan_(plan), first_(lane * width), step_(width << lane_bits) {
    const Index offset = column * plan.column_stride;
    weights_ = static_cast<const Right*>(plan.weights) + offset;
    if constexpr (is_quantized) scales_ = static_cast<const C*>(plan.scales) + (offset >> plan.group_bits);
    load();
  }

  /// The row must be in shared memory.
  SINTER_DEVICE_FN C sum() {
    const C* const row = tile_memory<C>(plan_.row_at);
    C sums[independent_sums] = {};
#pragma unroll 1
    while (true) {
#pragma unroll
      for (int i = 0; i < vectors_in_flight; ++i) {
        const int done = first_ + i * step_;
        if (done >= plan_.depth) break;
        const auto factors = *reinterpret_cast<const Vector<C, width>*>(row + place_in_row<C>(done));
#pragma unroll
        for (int lane = 0; lane < width; ++lane)
          sums[lane % independent_sums] += factors.elements[lane] * weight(i, lane);
      }
      first_ += vectors_in_flight * step_;
      if (first_ >= plan_.depth) return (sums[0] + sums[1]) + (sums[2] + sums[3]);
      load();
    }
  }

 private:
  static constexpr bool is_quantized = std::same_as<Right, QuantizedValue>;
  static constexpr int width = vector_bytes / sizeof(Right);
  /// An addition takes four cycles, and one can start in each.
  static constexpr int independent_sums = 4;
  using Loaded = std::conditional_t<is_quantized, QuantizedVector<C, width>, PackedVector<Right, width>>;

  SINTER_DEVICE_FN void load() {
#pragma unroll
    for (int i = 0; i < vectors_in_flight; ++i) {
      const int done = first_ + i * step_;
      if (done >= plan_.depth) break;
      if constexpr (is_quantized) {
        loaded_[i] = Loaded::from(weights_ + done, scales_ + ((plan_.place_in_group + done) >> plan_.group_bits));
      } else {
        loaded_[i] = Loaded::from(weights_ + done);
      }
    }
  }

  SINTER_DEVICE_FN C weight(int vector, int lane) const {
    if constexpr (is_quantized) {
      return loaded_[vector].template factor<T>(lane);
    } else {
      return cast_weight<T, Right>(loaded_[vector][lane]);
    }
  }

  const RowProductPlan& plan_;
  const Right* weights_;
  const C* scales_ = nullptr;
  /// Where in the depth its next vector is, and how far apart its vectors are.
  int first_;
  int step_;
  Loaded loaded_[vectors_in_flight];
};

/// Puts the values of a tree that starts at slot First into shared memory, rounded to T. All threads call it.
template <int First, class T, class Root, class Tree, int Count>
SINTER_DEVICE_FN void write_row(const Table<Count>& table, const Tree& tree, const RowProductPlan& plan) {
  using C = Computed<T>;
  // These are constants, so all that a walk does for tiles is compiled away.
  TileGrid grid{};
  grid.matrices = 1;
  const Walk walk{1, plan.depth, 0, plan.depth, block_bits, row_loop, Portion::whole, Portion::whole};
  const BlockTile<Root, Count> tile{table, grid, nullptr, {}};
  TileLine<First, Tree, BlockTile<Root, Count>> line(tile, tree, walk, 0);
  line.run_steps(StepSlots<Tree>{});
  line.for_each_place([&](const auto& source, int column) {
    const auto reader = fetch<First>(tree, source);
    Vector<C, walk_width> vector;
#pragma unroll
    for (int lane = 0; lane < walk_width; ++lane) vector.elements[lane] = Cast<T>{}(reader[lane]);
    store_on_tile(tile_memory<C>(plan.row_at) + place_in_row<C>(column), vector);
  });
}

template <int Which, class Tree, int Count>
SINTER_DEVICE_FN void hold_row(const Table<Count>& table, const Tree& tree, const RowProductPlan& plan) {
  using Product = FlatProduct<Which, Tree>;
  using T = typename Product::Node::element;
  using Left = decltype(Product::Node::left);
  if (Which > 0 && !plan.holds_row) return;
  if constexpr (is_held<Left>) {
    if (plan.computes_row)
      return write_row<Product::first_slot, T, Tree>(table, node_at<Product::first_slot>(tree).left.tree, plan);
  }
  write_row<Product::first_slot + Left::slots - 1, T, Tree>(table, Input<T>{}, plan);
}

/// A product in the stage's own tree. Its sum need not be there until the lane is asked for.
template <class C>
struct ScaledSum {
  SINTER_DEVICE_FN C operator[](int /*lane*/) const { return math::product(alpha, sum); }
  C alpha;
  const C& sum;
};

/// Loads the leaves of the stage's own tree in one column.
template <class Tree, int Count, class Sums>
struct ColumnSource : Loader<1, Count> {
  template <int Slot, class Leaf>
  SINTER_DEVICE_FN auto leaf() const {
    using T = typename Leaf::stored;
    if constexpr (is_fused_product<Leaf>) {
      constexpr int number = BlockTile<Tree, Count>::template number<Slot>;
      return ScaledSum<T>{node_at<Slot>(tree).alpha, at<number>(sums)};
    } else if constexpr (std::same_as<Leaf, OptionalInput<T>>) {
      if (this->table.slots[Slot].data == nullptr) return Lanes<Computed<T>, 1>{};
      return Loader<1, Count>::template leaf<Slot, Input<T>>();
    } else {
      return Loader<1, Count>::template leaf<Slot, Leaf>();
    }
  }

  const Tree& tree;
  const Sums& sums;
};

template <class Tree, int Count>
struct OneRowParameters {
  static constexpr int products = count_products<Tree>();
  Table<Count> table;
  OneRowPlan plan;
  Tree tree;
};

template <class Product>
using DotOf = ColumnDot<typename Product::element, typename decltype(Product::right)::stored>;

template <int Target, class T, class Source, class Value>
SINTER_DEVICE_FN void store_one(const Source& source, Value value) {
  Vector<T, 1> vector;
  vector.set(0, value);
  source.template store<Target>(vector);
}

template <class Tree, int Count, int... P, class... Outputs, int... O>
SINTER_DEVICE_FN void run_one_row(const OneRowParameters<Tree, Count>& given, Ints<P...> /*products*/,
                                  Pack<Outputs...>* /*types*/, Ints<O...> /*outputs*/) {
  const OneRowPlan& plan = given.plan;
  const int lane = static_cast<int>(threadIdx.x) & ((1 << plan.lane_bits) - 1);
  const Index own_column = (Index{blockIdx.x} * block_threads + threadIdx.x) >> plan.lane_bits;
  // Spare threads repeat the last column, since all must take part in the barriers and the shuffles.
  const Index column = own_column < given.table.columns ? own_column : given.table.columns - 1;
  Pack<DotOf<typename FlatProduct<P, Tree>::Node>...> dots{{{{plan.products[P], column, lane, plan.lane_bits}}...}};

  Pack<typename FlatProduct<P, Tree>::Node::type...> sums;
  const Offsets<Count> offsets;
  const ColumnSource<Tree, Count, decltype(sums)> source{{given.table, offsets, {column, 1, 1}}, given.tree, sums};
  const auto reader = fetch<0>(given.tree, source);
  (hold_row<P>(given.table, given.tree, plan.products[P]), ...);
  __syncthreads();

  ((at<P>(sums) = at<P>(dots).sum()), ...);
#pragma unroll
  for (int bit = 0; bit < warp_bits; ++bit) {
    if (bit >= plan.lane_bits) break;
    ((at<P>(sums) += __shfl_xor_sync(~0U, at<P>(sums), 1 << bit)), ...);
  }
  if (lane != 0 || column != own_column) return;
  const auto value = reader[0];
  (store_one<Tree::slots + O, Outputs>(source, output_value<O>(value)), ...);
}

template <class Tree, class Outputs, int Count = Tree::slots + Outputs::size>
__global__ void __launch_bounds__(block_threads)
    one_row_kernel(const __grid_constant__ OneRowParameters<Tree, Count> given) {
  run_one_row(given, CountTo<OneRowParameters<Tree, Count>::products>{}, static_cast<Outputs*>(nullptr),
              CountTo<Outputs::size>{});
}

}  // namespace sinter::detail::cuda
