#pragma once

#include <cstdint>
#include <type_traits>

#include "sinter/core/element.hpp"
#include "sinter/core/formula.hpp"
#include "sinter/core/math/rounding.hpp"
#include "sinter/core/pack.hpp"
#include "sinter/core/text.hpp"

// What one kernel computes for one element. A kernel tree has no shapes, ranks or pointers: its leaves take the slots
// of an operand table in order, so equal subtrees have equal types wherever they stand and are compiled once.
//
// Each node has `type`, what it gives, and `slots`, how many it takes. A leaf also has `stored`, its type in memory.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

template <class T>
struct Input {
  using stored = T;
  using type = Computed<T>;
  static constexpr int slots = 1;
  static constexpr Formula formula{nullptr, nullptr, 0, slots};
};

/// The product in the map that follows a GEMM.
template <class T>
struct ProductInput : Input<T> {
  static constexpr Formula formula{"product", nullptr, 0, 1};
};

/// Takes two slots: the indices, then the elements.
template <class T, class I>
struct Gathered {
  using stored = T;
  using index_type = I;
  using type = Computed<T>;
  static constexpr int slots = 2;
  static constexpr Formula source_formula{nullptr, nullptr, 0, 0, 1};
  static constexpr const Formula* arguments[] = {&source_formula, &Input<I>::formula};
  static constexpr Formula formula{"take", arguments, 2, slots};
};

/// The column that is paired with one: its neighbour at a distance of 1, and otherwise its twin in the row's other
/// half.
template <class Integer>
SINTER_FN Integer partner_of(Integer column, Integer distance) {
  return math::select(distance == 1, column ^ 1, column + math::select(column < distance, distance, -distance));
}

/// A gather whose index is computed, by `partner_of`. Takes two slots: the columns, as positions, then the elements.
template <class T>
struct Partners {
  using stored = T;
  using type = Computed<T>;
  static constexpr int slots = 2;
  static constexpr Formula formula{"partner", nullptr, 0, slots};
};

/// What a shift adds to an index along an axis of this length, to bring it inside: it wraps around from below, or else
/// goes to the nearest end.
SINTER_FN Index shift_correction(Index index, Index length, bool wraps) {
  if (index < 0) return wraps ? length : -index;
  return index < length ? 0 : length - 1 - index;
}

/// The operand of some pads and rolls. It has a slot of indices, as positions, for each of them, and then that of the
/// elements. Those have the strides that they would have if each axis went on past its ends, so that loops can follow
/// them, and each index adds its `shift_correction`.
template <class T, int Count>
struct Shifted {
  using stored = T;
  using type = Computed<T>;
  static constexpr int shift_count = Count;
  static constexpr int slots = Count + 1;
  static constexpr Formula source_formula{nullptr, nullptr, 0, 0, Count};
  static constexpr const Formula* arguments[] = {&source_formula};
  static constexpr Formula formula{"shifted", arguments, 1, slots};
};

template <class Leaf>
concept IsShifted = Leaf::shift_count > 0;

struct Positions {
  using stored = Index;
  using type = Index;
  static constexpr int slots = 1;
  static constexpr Formula formula{"position", nullptr, 0, slots};
};

struct RandomWords {
  using stored = std::uint32_t;
  using type = std::uint32_t;
  static constexpr int slots = 1;
  static constexpr Formula formula{"random", nullptr, 0, slots};
};

template <class T>
struct Literal {
  using type = T;
  static constexpr int slots = 0;
  static constexpr Formula formula{"number"};
  T value;
};

template <class Op>
inline constexpr const char* name_of = "functor";
template <class Op>
  requires requires { static_cast<const char*>(Op::name); }
inline constexpr const char* name_of<Op> = Op::name;

/// The base of the functors that C++ spells as operators. They print between their operands, and each costs about one
/// instruction, so a loop of nothing else is bound by memory.
struct Operator {};
template <class Op>
inline constexpr bool is_operator = std::is_base_of_v<Operator, Op>;

/// Whether the result of a functor may be a product that is not yet rounded. An Operator rounds its own, and any other
/// functor may say that it has none, as `ends_in_product`.
template <class Op>
concept MayEndInProduct = !is_operator<Op> && !requires { requires !Op::ends_in_product; };

/// The result of a functor as the next one may take it: no multiply-add is formed across the two.
template <class Op, class Result, class T>
SINTER_FN Result result_of(T value) {
  if constexpr (std::is_floating_point_v<Result> && MayEndInProduct<Op>) {
    return math::rounded(static_cast<Result>(value));
  } else {
    return static_cast<Result>(value);
  }
}

/// Like a Pack, but with its items as a member. nvcc visits an indirect base of a kernel's types twice, and would
/// so double its work with each level of a tree.
template <class... Trees>
struct Branches {
  static constexpr int size = sizeof...(Trees);
  Items<CountTo<size>, Trees...> items;
};

template <int I, class... Trees>
SINTER_FN constexpr const auto& at(const Branches<Trees...>& branches) {
  return at<I>(branches.items);
}

template <class Result, class Op, class... Arguments>
struct Apply {
  using type = Result;
  using op_type = Op;
  static constexpr int slots = (0 + ... + Arguments::slots);
  static constexpr const Formula* argument_formulas[] = {&Arguments::formula...};
  static constexpr Formula formula{
      name_of<Op>, argument_formulas, sizeof...(Arguments), slots, 0, is_operator<Op> && sizeof...(Arguments) == 2};

  /// The first slot of argument I, counted from this node's first.
  static constexpr int first_slot_of(int argument) {
    constexpr int counts[] = {Arguments::slots...};
    int first = 0;
    for (int i = 0; i < argument; ++i) first += counts[i];
    return first;
  }
  template <int I>
  static constexpr int first_slot = first_slot_of(I);

  Op op;
  Branches<Arguments...> arguments;
};

template <class Result, class Op, class... Arguments>
Apply<Result, Op, Arguments...> applied(Op op, Arguments... arguments) {
  return {op, {{{arguments}...}}};
}

/// Marks a functor as the user's, whose members mean nothing to the library but for `derivative`.
template <class Functor>
struct UserFunctor {
  static constexpr const char* name = name_of<Functor>;
  Functor functor;
};
template <class Op>
concept IsUserFunctor = std::same_as<Op, UserFunctor<decltype(Op::functor)>>;

/// Several results from one kernel.
struct Together {
  static constexpr const char* name = "together";
  template <class... Ts>
  SINTER_FN Pack<Ts...> operator()(Ts... values) const {
    return {{{values}...}};
  }
};

// The rest serves stages that work along an axis.

enum class Role {
  /// One value from many, by a reducer.
  fold,
  /// A value for each element of a row, which later passes use again.
  keep,
  /// A value that is the same all along a row.
  per_row,
};

/// A subtree that runs before its parent. Its result takes the slot after the subtree's own.
template <Role R, class Tree, class Reducer = void>
struct Step {
  using tree_type = Tree;
  using reducer = Reducer;
  using type = typename std::conditional_t<R == Role::fold, Reducer, Tree>::type;
  using stored = type;
  static constexpr Role role = R;
  static constexpr int slots = Tree::slots + 1;
  static constexpr const Formula* arguments[] = {&Tree::formula};
  static constexpr Formula formula =
      R == Role::fold ? Formula{name_of<Reducer>, arguments, 1, slots}
                      : Formula{Tree::formula.name,    Tree::formula.arguments, Tree::formula.argument_count, slots, 0,
                                Tree::formula.is_infix};
  Tree tree;
};

template <class Reducer, class Tree>
using FoldStep = Step<Role::fold, Tree, Reducer>;
template <class Tree>
using KeptStep = Step<Role::keep, Tree>;
template <class Tree>
using PerRowStep = Step<Role::per_row, Tree>;

/// The result of the step whose slot lies Distance before this node's place.
template <int Distance, class T>
struct Back {
  using stored = T;
  using type = T;
  static constexpr int distance = Distance;
  static constexpr int slots = 0;
  static constexpr Formula formula{"earlier"};
};

/// A named row operation spelled out: steps that refer back to each other, then the result. ops/row_program.hpp builds
/// it from a formula.
template <class Op>
struct Program {
  static constexpr const char* name = Op::name;
};

template <class Result, class Op, class First, class... Rest>
struct Apply<Result, Program<Op>, First, Rest...> : Apply<Result, Together, First, Rest...> {
  using result_tree = TypeAt<sizeof...(Rest), Pack<First, Rest...>>;
  static constexpr const Formula* operand_formula[] = {&First::formula};
  static constexpr Formula formula{Op::name, operand_formula, 1, (First::slots + ... + Rest::slots)};
};

/// Whether a functor or a reducer in a tree makes tiny results of ordinary operands, and says so as `underflows`.
template <class Tree>
inline constexpr bool may_underflow = requires { requires Tree::underflows; };
template <class Result, class Op, class... Arguments>
inline constexpr bool may_underflow<Apply<Result, Op, Arguments...>> =
    (may_underflow<Op> || ... || may_underflow<Arguments>);
template <Role R, class Tree, class Reducer>
inline constexpr bool may_underflow<Step<R, Tree, Reducer>> = may_underflow<Reducer> || may_underflow<Tree>;

template <class Tree>
concept IsApply = requires { typename Tree::op_type; };
template <class Tree>
concept IsProgram = requires { typename Tree::result_tree; };
template <class Tree>
concept IsStep = requires { Tree::role; };
template <class Tree>
concept IsBack = requires { Tree::distance; };
template <class Tree>
concept IsLiteral = requires { &Tree::value; };

template <class Tree>
inline constexpr int arity_of = decltype(Tree::arguments)::size;
template <int I, class Tree>
using ArgumentOf = TypeAt<I, decltype(decltype(Tree::arguments)::items)>;

template <class Tree>
constexpr int argument_holding(int slot) {
  int argument = 0;
  while (Tree::first_slot_of(argument + 1) <= slot) ++argument;
  return argument;
}
template <class Tree, int Slot>
inline constexpr int argument_at = argument_holding<Tree>(Slot);

template <int Slot, class Tree>
struct SlotOwner {
  using type = Tree;
};
template <int Slot, IsApply Tree>
struct SlotOwner<Slot, Tree>
    : SlotOwner<Slot - Tree::template first_slot<argument_at<Tree, Slot>>, ArgumentOf<argument_at<Tree, Slot>, Tree>> {
};
template <int Slot, IsStep Tree>
  requires(Slot < Tree::slots - 1)
struct SlotOwner<Slot, Tree> : SlotOwner<Slot, typename Tree::tree_type> {};

/// The leaf or step that owns a slot.
template <int Slot, class Tree>
using NodeAt = typename SlotOwner<Slot, Tree>::type;

template <int Slot, class Tree>
SINTER_FN const NodeAt<Slot, Tree>& node_at(const Tree& tree) {
  if constexpr (IsApply<Tree>) {
    constexpr int argument = argument_at<Tree, Slot>;
    return node_at<Slot - Tree::template first_slot<argument>>(at<argument>(tree.arguments));
  } else if constexpr (IsStep<Tree> && Slot < Tree::slots - 1) {
    return node_at<Slot>(tree.tree);
  } else {
    return tree;
  }
}

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
