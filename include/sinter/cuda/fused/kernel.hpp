#pragma once

// The kernel of a fused stage: its products from the inside out, each after the operands that it holds, and then its
// own tree. The products are turns of one loop, so that the code of their sums stands once, however many there are.

#include "sinter/cuda/fused/multiply.hpp"
#include "sinter/cuda/fused/reduce.hpp"
#include "sinter/lower/fused_gemm.hpp"

namespace sinter::detail::cuda {

/// Computes a block's part of an operand into shared memory, if it is held.
template <int First, class OnTile, class Operand>
SINTER_DEVICE_FN void hold(const OnTile& tile, const Operand& operand, const Factor& factor) {
  if constexpr (is_held<Operand>) {
    using T = typename Operand::stored;
    if (!factor.is_held) return;
    for_each_line<First>(tile, operand.tree, factor.walk, [&](const auto& line) {
      line.for_each_place([&](const auto& source, int column) {
        const auto reader = fetch<First>(operand.tree, source);
        Vector<T, walk_width> vector;
#pragma unroll
        for (int lane = 0; lane < walk_width; ++lane) vector.set(lane, reader[lane]);
        store_on_tile(tile_memory<T>(factor.held_at) + line.number() * factor.pitch + column, vector);
      });
    });
    __syncthreads();
  }
}

template <int First, class OnTile, class Tree>
SINTER_DEVICE_FN void hold_operands_of(int product, const OnTile& tile, const Tree& tree);

template <int First, class OnTile, class Tree, int... I>
SINTER_DEVICE_FN void hold_in_arguments(int product, const OnTile& tile, const Tree& tree, Ints<I...> /*arguments*/) {
  (hold_operands_of<First + Tree::template first_slot<I>>(product, tile, at<I>(tree.arguments)), ...);
}

/// Computes the held operands of the product with this number, if that is in a tree.
template <int First, class OnTile, class Tree>
SINTER_DEVICE_FN void hold_operands_of([[maybe_unused]] int product, [[maybe_unused]] const OnTile& tile,
                                       [[maybe_unused]] const Tree& tree) {
  if constexpr (is_fused_product<Tree>) {
    constexpr int number = OnTile::template number<First + Tree::slots - 1>;
    hold_operands_of<First>(product, tile, tree.left);
    if (product != number) return;
    hold<First>(tile, tree.left, tile.products[number].left);
    hold<First + decltype(Tree::left)::slots>(tile, tree.right, tile.products[number].right);
  } else if constexpr (IsStep<Tree> || is_held<Tree>) {
    hold_operands_of<First>(product, tile, tree.tree);
  } else if constexpr (IsApply<Tree>) {
    hold_in_arguments<First>(product, tile, tree, CountTo<arity_of<Tree>>{});
  }
}

template <class T, class Right>
struct ElementsOf {
  using left = T;
  using right = Right;
};

/// Walks some trees, and adds the ElementsOf their products to Found, in the order in which those run.
template <class Found, class... Trees>
struct ProductElements : std::type_identity<Found> {};
template <class Found, class Leaf, class... Rest>
struct ProductElements<Found, Leaf, Rest...> : ProductElements<Found, Rest...> {};
template <class Found, class Result, class Op, class... Arguments, class... Rest>
struct ProductElements<Found, Apply<Result, Op, Arguments...>, Rest...>
    : ProductElements<Found, Arguments..., Rest...> {};
template <class Found, Role R, class Tree, class Reducer, class... Rest>
struct ProductElements<Found, Step<R, Tree, Reducer>, Rest...> : ProductElements<Found, Tree, Rest...> {};
template <class Found, class T, class Tree, class... Rest>
struct ProductElements<Found, HeldOperand<T, Tree>, Rest...> : ProductElements<Found, Tree, Rest...> {};
template <class Found, class T, class Left, class Right, class... Rest>
struct ProductElements<Found, FusedProduct<T, Left, Right>, Rest...>
    : ProductElements<Found, Left, ElementsOf<T, typename Right::stored>, Rest...> {};
template <class... Found, class T, class Right, class... Rest>
struct ProductElements<Pack<Found...>, ElementsOf<T, Right>, Rest...>
    : ProductElements<Pack<Found..., ElementsOf<T, Right>>, Rest...> {};

/// Runs a product if it has the elements of product Which, and that is the first to have them. A rider has the first's.
template <int Which, class Elements, class OnTile, class... All, int... I>
SINTER_DEVICE_FN void multiply_if_like([[maybe_unused]] int product, [[maybe_unused]] const OnTile& tile,
                                       Pack<All...>* /*elements*/, Ints<I...> /*products*/) {
  if constexpr (!((I < Which && std::same_as<All, Elements>) || ...)) {
    if (Which == 0 ? ((!std::same_as<All, Elements> && product == I) || ...)
                   : !((std::same_as<All, Elements> && product == I) || ...))
      return;
    multiply_on_tile<typename Elements::left, typename Elements::right>(tile.table, tile.table.slots, tile.grid,
                                                                        tile.products[product], tile.corner);
  }
}

template <class OnTile, class... All, int... I>
SINTER_DEVICE_FN void multiply(int product, const OnTile& tile, Pack<All...>* elements, Ints<I...> products) {
  (multiply_if_like<I, All>(product, tile, elements, products), ...);
}

/// Evaluates a stage's own tree, once its products are in shared memory.
template <class Outputs, Ending How, class Tree, int Count>
SINTER_DEVICE_FN void finish_tile(const BlockTile<Tree, Count>& tile, const Tree& tree,
                                  [[maybe_unused]] unsigned block) {
  if constexpr (How == Ending::total || How == Ending::per_column) {
    reduce_tile<Outputs, How == Ending::per_column>(tile, tree, block);
  } else {
    for_each_line<0>(tile, tree, tile.grid.walk, [&](const auto& line) {
      if constexpr (How == Ending::per_row) {
        if (line.is_real() && line.thread() == 0) store_results<Outputs>(tree, line.once());
      } else {
        line.for_each_place([&](const auto& source, int /*column*/) { store_results<Outputs>(tree, source); });
      }
    });
  }
}

/// Plain products of one matrix each, with elements of type T, whose blocks come after those of a stage.
template <class T>
struct Riders {
  using Tree = PlainTree<T, T>;
  static constexpr int count = most_riders;

  Table<Tree::slots + 1> tables[count];
  Tree trees[count];
};
template <>
struct Riders<void> {
  static constexpr int count = 0;
};

template <class Tree, int Count, class Rider>
struct FusedParameters {
  static constexpr int own_products = count_products<Tree>();

  Table<Count> table;
  /// Those of the riders come last.
  TileGrid grids[1 + Riders<Rider>::count];
  ProductPlan products[own_products + Riders<Rider>::count];
  Tree tree;
  Riders<Rider> riders;
};

SINTER_DEVICE_FN Corner corner_of(const TileGrid& grid, Index block) {
  const Index column = grid.column_tiles.split(block) << grid.column_bits;
  const Index row = grid.row_tiles.split(block) << grid.row_bits;
  return {block << grid.matrix_bits, row, column};
}

/// The blocks that a multiprocessor must hold at once. Left to choose, ptxas spills a few registers to fit a third.
template <class Elements>
inline constexpr int fused_blocks_at_once = 1;
template <class... Elements>
inline constexpr int fused_blocks_at_once<Pack<Elements...>> =
    (std::same_as<Elements, ElementsOf<float, float>> && ...) ? 2 : 1;

template <class Tree, class Outputs, Ending How, class Rider, int Count = Tree::slots + Outputs::size>
__global__ void __launch_bounds__(block_threads, fused_blocks_at_once<typename ProductElements<Pack<>, Tree>::type>)
    fused_kernel(const __grid_constant__ FusedParameters<Tree, Count, Rider> given) {
  constexpr int own_products = FusedParameters<Tree, Count, Rider>::own_products;
  unsigned block = blockIdx.x;
  int rider = -1;
  if constexpr (!std::is_void_v<Rider>) {
#pragma unroll 1
    for (; block >= given.grids[rider + 1].blocks; ++rider) block -= given.grids[rider + 1].blocks;
  }
  const TileGrid& grid = given.grids[rider + 1];
  const BlockTile<Tree, Count> tile{given.table, grid, given.products, corner_of(grid, block)};
#pragma unroll 1
  for (int product = rider < 0 ? 0 : own_products + rider; product <= own_products + rider; ++product) {
    if (own_products > 1 && !given.products[product].runs) continue;
    hold_operands_of<0>(product, tile, given.tree);
    multiply(product, tile, static_cast<typename ProductElements<Pack<>, Tree>::type*>(nullptr),
             CountTo<own_products>{});
  }
  if constexpr (!std::is_void_v<Rider>) {
    using Plain = typename Riders<Rider>::Tree;
    if (rider >= 0) {
      const BlockTile<Plain, Plain::slots + 1> its_tile{given.riders.tables[rider], grid,
                                                        given.products + own_products + rider, tile.corner};
      return finish_tile<Pack<Rider>, Ending::elements>(its_tile, given.riders.trees[rider], block);
    }
  }
  finish_tile<Outputs, How>(tile, given.tree, block);
}

}  // namespace sinter::detail::cuda
