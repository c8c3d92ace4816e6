#pragma once

// A product is three trees: how an element of each operand is read, and what is done with an element of the result. A
// device that `fuses_products` runs all three as one stage, tile by tile. In that stage's kernel tree the product is a
// leaf, whose operands may hold further products.

#include "sinter/lower/gemm_call.hpp"
#include "sinter/lower/stage.hpp"
#include "sinter/lower/steps.hpp"

namespace sinter::detail {

/// An operand that is computed, and rounded to T. A tile holds the part that it needs. Where that is too large, the
/// operand is computed beforehand instead, and its last slot says where it lies.
template <class T, class Tree>
struct HeldOperand {
  using stored = T;
  using tree_type = Tree;
  static constexpr int slots = Tree::slots + 1;
  static constexpr Formula formula = KeptStep<Tree>::formula;

  Tree tree;
};

template <class Tree>
inline constexpr bool is_held = false;
template <class T, class Tree>
inline constexpr bool is_held<HeldOperand<T, Tree>> = true;

/// An int8_t that stands for itself times the scale of its group.
enum class QuantizedValue : std::int8_t {};

/// Quantised weights on the right of a product. Its own slot has the values, and the next one the scales.
struct QuantizedInput {
  using stored = QuantizedValue;
  static constexpr int slots = 2;
  static constexpr const Formula* arguments[] = {&Input<std::int8_t>::formula, &Input<float>::formula};
  static constexpr Formula formula{"dequantize", arguments, 2, slots};
};

/// `alpha * left @ right` for elements of type T. An operand is held, or an Input. One on the right is cast or
/// dequantised as it is read.
template <class T, class Left, class Right>
struct FusedProduct {
  using element = T;
  using type = Computed<T>;
  using stored = type;
  static constexpr int slots = Left::slots + Right::slots + 1;
  static constexpr const Formula* arguments[] = {&Left::formula, &Right::formula};
  static constexpr Formula formula{"matmul", arguments, 2, slots};

  Left left;
  Right right;
  type alpha;
};

template <class Tree>
inline constexpr bool is_fused_product = false;
template <class T, class Left, class Right>
inline constexpr bool is_fused_product<FusedProduct<T, Left, Right>> = true;

/// An Input whose slot may be empty, and which is then 0.
template <class T>
struct OptionalInput : Input<T> {};

/// How many products of a tree, those under others included, have their result in a slot before `end`.
template <class Tree>
constexpr int count_products(int end = Tree::slots) {
  if constexpr (is_fused_product<Tree>) {
    using Left = decltype(Tree::left);
    return count_products<Left>(end) + count_products<decltype(Tree::right)>(end - Left::slots) +
           (Tree::slots <= end ? 1 : 0);
  } else if constexpr (IsStep<Tree> || is_held<Tree>) {
    return count_products<typename Tree::tree_type>(end);
  } else if constexpr (IsApply<Tree>) {
    return [end]<int... I>(Ints<I...>) {
      return (0 + ... + count_products<ArgumentOf<I, Tree>>(end - Tree::template first_slot<I>));
    }(CountTo<arity_of<Tree>>{});
  } else {
    return 0;
  }
}

/// What it takes to compute one element of a tree, apart from its products.
struct TreeWork {
  /// Roughly, in instructions.
  int instructions = 0;
  int folds = 0;

  constexpr TreeWork operator+(TreeWork other) const {
    return {instructions + other.instructions, folds + other.folds};
  }
};

template <class Tree>
constexpr TreeWork work_of() {
  constexpr int of_function = 12;
  constexpr int of_random_word = 30;
  constexpr int of_load = 4;
  if constexpr (IsStep<Tree>) {
    return work_of<typename Tree::tree_type>() + TreeWork{1, Tree::role == Role::fold ? 1 : 0};
  } else if constexpr (IsApply<Tree>) {
    return []<int... I>(Ints<I...>) {
      return (TreeWork{MayEndInProduct<typename Tree::op_type> ? of_function : 1} + ... +
              work_of<ArgumentOf<I, Tree>>());
    }(CountTo<arity_of<Tree>>{});
  } else {
    return {std::same_as<Tree, RandomWords> ? of_random_word : Tree::slots > 0 ? of_load : 0};
  }
}

/// Whether each product of a tree reads its right operand from memory, and has no product under its left one.
template <class Tree>
inline constexpr bool has_plain_weights = true;
template <class T, class Left, class Right>
inline constexpr bool has_plain_weights<FusedProduct<T, Left, Right>> = !is_held<Right> && count_products<Left>() == 0;
template <class Result, class Op, class... Arguments>
inline constexpr bool has_plain_weights<Apply<Result, Op, Arguments...>> = (has_plain_weights<Arguments> && ...);

/// As many as a gate has.
inline constexpr int most_flat_products = 2;

/// Whether a tree is a map of one or two such products, as the layers of a decoder are.
template <class Tree>
inline constexpr bool is_flat_tree =
    has_plain_weights<Tree> && work_of<Tree>().folds == 0 && count_products<Tree>() <= most_flat_products;

/// One operand of a fused product, with its types erased.
struct FactorSlots {
  /// The slots of its tree, if it has one, run from `first` to before its own.
  int first;
  int own;
  int element_size;
  /// The launches that it takes by itself, apart from those of its products.
  int launches;
  TreeWork work;
  GroupScales scales = {};

  bool is_computed() const { return first < own; }
  bool is_quantized() const { return scales.group != 0; }
};

struct ProductSlots {
  FactorSlots left;
  FactorSlots right;
  /// What it sums over, and the length of its rows.
  Index depth;
  Index columns;
  /// How many held operands it lies under, and the first slot of the nearest.
  int level;
  int scope;
  /// The axes before the last two of its right operand are then the last but one of its result, and those before.
  bool left_is_vector;
  /// An earlier product with the same value, or -1.
  int same_as;
  /// An earlier product with the same left operand, or -1.
  int same_left_as;
  /// False under an operand that is not held after all, or under a product that repeats another.
  bool is_needed;
  const void* node;
  const void* type;
};

/// What a fused stage does with the values of its tile.
enum class Ending {
  /// It writes one result for each, or with `per_row` one for each row.
  elements,
  per_row,
  /// It reduces all of them, or with `per_column` all but the last axis.
  total,
  per_column,
};

/// A back end's answer to whether it runs a stage fused.
struct FusionChoice {
  /// Products under up to this many held operands join the stage, and those under fewer hold their own. -1 declines.
  int held_levels = -1;
  const char* reason = "";
  /// The back end's own notes, for the launch.
  std::uint64_t notes[9] = {};

  explicit operator bool() const { return held_levels >= 0; }
};

inline constexpr FusionChoice refusal_for_equal_product{.reason = "another stage needs this product too"};

inline constexpr int most_riders = 2;

template <class Device>
struct RiderList {
  Stage<Device>* const* begin() const { return stages; }
  Stage<Device>* const* end() const { return stages + count; }

  Stage<Device>* stages[most_riders] = {};
  int count = 0;
};

/// What a fused stage has beyond other stages.
template <class Device>
struct Fusion {
  /// The held levels that take in all of it.
  int levels() const {
    int most = 0;
    for (const ProductSlots& product : products) {
      const int own = product.level + (product.left.is_computed() || product.right.is_computed() ? 1 : 0);
      if (product.is_needed && own > most) most = own;
    }
    return most;
  }

  /// In the order of their results' slots.
  SmallVector<ProductSlots> products;
  Ending ending = Ending::elements;
  TreeWork work;
  /// The launches that would follow the products if they ran by themselves, or surround them, less those that it adds.
  int other_launches = 0;
  bool has_extreme_factor = false;
  /// It is a plain product, or its tree `is_flat_tree` and has no room for riders.
  bool is_flat = false;
  /// No more may be chosen.
  int most_held_levels = max_nodes;
  FusionChoice choice;
  /// It would be a rider, and so have no launch of its own.
  bool rides = false;
  /// Independent plain products that share the launch, each of which has been chosen as a rider.
  RiderList<Device> riders;
};

}  // namespace sinter::detail
