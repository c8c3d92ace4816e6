#pragma once

#include "sinter/lower/repeats.hpp"

// What both back ends need to know about the steps of a kernel tree.

namespace sinter::detail {

/// Whether a tree's value follows from its own slots, with no reference to an earlier step.
template <class Tree>
inline constexpr bool is_closed = !IsBack<Tree>;
template <Role R, class Tree, class Reducer>
inline constexpr bool is_closed<Step<R, Tree, Reducer>> = is_closed<Tree>;
template <class Result, class Op, class... Arguments>
inline constexpr bool is_closed<Apply<Result, Op, Arguments...>> =
    IsProgram<Apply<Result, Op, Arguments...>> || (is_closed<Arguments> && ...);

/// Marks the place of a step's own slot, after its subtree, in the walk below.
struct StepResult {};

/// Walks some trees whose first slot is First, and adds the slots of their steps to Found.
template <class Found, int First, class... Trees>
struct StepSlotsOf : std::type_identity<Found> {};
template <class Found, int First, class Leaf, class... Rest>
struct StepSlotsOf<Found, First, Leaf, Rest...> : StepSlotsOf<Found, First + Leaf::slots, Rest...> {};
template <class Found, int First, class Result, class Op, class... Arguments, class... Rest>
struct StepSlotsOf<Found, First, Apply<Result, Op, Arguments...>, Rest...>
    : StepSlotsOf<Found, First, Arguments..., Rest...> {};
template <class Found, int First, Role R, class Tree, class Reducer, class... Rest>
struct StepSlotsOf<Found, First, Step<R, Tree, Reducer>, Rest...>
    : StepSlotsOf<Found, First, Tree, StepResult, Rest...> {};
template <int... Found, int First, class... Rest>
struct StepSlotsOf<Ints<Found...>, First, StepResult, Rest...>
    : StepSlotsOf<Ints<Found..., First>, First + 1, Rest...> {};

/// The slots of a tree's steps, in the order in which they run.
template <class Tree>
using StepSlots = typename StepSlotsOf<Ints<>, 0, Tree>::type;

/// The first slot of the subtree of the step in slot Slot.
template <int Slot, class Tree>
inline constexpr int first_slot_of_step = Slot + 1 - NodeAt<Slot, Tree>::slots;

template <class Wanted, class Tree, int... Slot>
constexpr int first_step_of_type(int from, Ints<Slot...> /*steps*/) {
  int first = -1;
  ((first = first < 0 && Slot >= from && std::same_as<NodeAt<Slot, Tree>, Wanted> ? Slot : first), ...);
  return first;
}

/// The first slot from From on that holds a step of the same type as Slot does. That may be Slot itself.
template <int Slot, class Tree, int From = 0>
inline constexpr int twin_of = first_step_of_type<NodeAt<Slot, Tree>, Tree>(From, StepSlots<Tree>{});

template <int Slot>
constexpr int only_slot(Ints<Slot> /*steps*/) {
  return Slot;
}

/// The slot of the one fold in the tree of a stage that is built around it.
template <class Tree>
inline constexpr int fold_slot = only_slot(StepSlots<Tree>{});

/// Whether two trees hold the same numbers and functors.
template <class Tree>
bool same_state(const Tree& a, const Tree& b) {
  if constexpr (IsStep<Tree>) {
    return same_state(a.tree, b.tree);
  } else if constexpr (IsApply<Tree>) {
    return same_operation(a.op, b.op) && [&]<int... I>(Ints<I...>) {
      return (same_state(at<I>(a.arguments), at<I>(b.arguments)) && ...);
    }(CountTo<arity_of<Tree>>{});
  } else {
    return same_bytes(a, b);
  }
}

/// If the `count` slots up to `slot` equal those up to `twin`, has each of their steps refer to its earlier self.
[[gnu::noinline]] inline bool refer_back(Operand* operands, int slot, int twin, int count) {
  for (int back = 0; back < count; ++back) {
    const Operand& a = operands[slot - back];
    const Operand& b = operands[twin - back];
    if (a.source == Source::step ? a.length != b.length : a != b) return false;
  }
  for (int back = 0; back < count; ++back) {
    const int earlier = operands[twin - back].same_as;
    if (operands[slot - back].source == Source::step)
      operands[slot - back].same_as = earlier < 0 ? twin - back : earlier;
  }
  return true;
}

template <int Slot, class Tree, int From = 0>
inline constexpr bool may_repeat_earlier = is_closed<NodeAt<Slot, Tree>> && twin_of<Slot, Tree, From> != Slot;

template <int Slot, int From = 0, class Tree>
void match_step(const Tree& tree, Operand* operands) {
  if constexpr (may_repeat_earlier<Slot, Tree, From>) {
    constexpr int twin = twin_of<Slot, Tree, From>;
    const bool is_equal = same_state(node_at<twin>(tree), node_at<Slot>(tree)) &&
                          refer_back(operands, Slot, twin, NodeAt<Slot, Tree>::slots);
    if (!is_equal) match_step<Slot, twin + 1>(tree, operands);
  }
}

/// Sets `same_as` for every step that equals an earlier one, so that it need not run.
template <class Tree, int... Slot>
void match_steps([[maybe_unused]] const Tree& tree, [[maybe_unused]] Operand* operands, Ints<Slot...> /*steps*/) {
  if constexpr ((may_repeat_earlier<Slot, Tree> || ...)) (match_step<Slot>(tree, operands), ...);
}

/// The slots that a tree reads itself, in order and counted from its first: those of leaves, and the results of steps.
template <int Capacity>
struct SlotList {
  int count = 0;
  int slots[Capacity > 0 ? Capacity : 1] = {};
};

template <class Tree, int Capacity>
constexpr void list_inputs(SlotList<Capacity>& list, int first) {
  if constexpr (IsProgram<Tree>) {
    list_inputs<typename Tree::result_tree>(list, first + Tree::template first_slot<arity_of<Tree> - 1>);
  } else if constexpr (IsApply<Tree>) {
    [&]<int... I>(Ints<I...>) {
      (list_inputs<ArgumentOf<I, Tree>>(list, first + Tree::template first_slot<I>), ...);
    }(CountTo<arity_of<Tree>>{});
  } else if constexpr (!IsLiteral<Tree>) {
    int slot = first + Tree::slots - 1;
    if constexpr (IsBack<Tree>) slot = first - Tree::distance;
    if (list.count < Capacity) list.slots[list.count] = slot;
    ++list.count;
  }
}

template <class Tree, int Capacity>
constexpr SlotList<Capacity> listed_inputs() {
  SlotList<Capacity> list;
  list_inputs<Tree>(list, 0);
  return list;
}
template <class Tree>
inline constexpr auto inputs_of = listed_inputs<Tree, listed_inputs<Tree, 0>().count>();

}  // namespace sinter::detail
