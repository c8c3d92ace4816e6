#pragma once

#include "sinter/lower/repeats.hpp"

// What both back ends need to know about the steps of a kernel tree.

namespace sinter::detail {

/// Whether a tree's value follows from its own slots, with no reference to an earlier step.
template <class Tree>
constexpr bool is_closed() {
  if constexpr (IsStep<Tree>) {
    return is_closed<typename Tree::tree_type>();
  } else if constexpr (IsApply<Tree> && !IsProgram<Tree>) {
    return []<int... I>(Ints<I...>) { return (is_closed<ArgumentOf<I, Tree>>() && ...); }(CountTo<arity_of<Tree>>{});
  } else {
    return !IsBack<Tree>;
  }
}

/// The first slot of the subtree of the step in slot Slot.
template <int Slot, class Tree>
inline constexpr int first_slot_of_step = Slot + 1 - NodeAt<Slot, Tree>::slots;

/// The first slot from From on that holds a step of the same type as Slot does. That may be Slot itself.
template <int Slot, class Tree, int From = 0>
inline constexpr int twin_of = []<int... I>(Ints<I...>) {
  int twin = Slot;
  ((twin = twin == Slot && std::same_as<NodeAt<From + I, Tree>, NodeAt<Slot, Tree>> ? From + I : twin), ...);
  return twin;
}(CountTo<Slot - From>{});

/// The slot of the one fold in a reduce stage's tree.
template <class Tree>
inline constexpr int fold_slot =
    []<int... I>(Ints<I...>) { return ((IsStep<NodeAt<I, Tree>> ? I : 0) + ...); }(CountTo<Tree::slots>{});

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
inline bool refer_back(Operand* operands, int slot, int twin, int count) {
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

template <int Slot, int From = 0, class Tree>
void match_step(const Tree& tree, Operand* operands) {
  using Node = NodeAt<Slot, Tree>;
  if constexpr (IsStep<Node>) {
    if constexpr (constexpr int twin = twin_of<Slot, Tree, From>; is_closed<Node>() && twin != Slot) {
      if (same_state(node_at<twin>(tree), node_at<Slot>(tree)) && refer_back(operands, Slot, twin, Node::slots)) return;
      match_step<Slot, twin + 1>(tree, operands);
    }
  }
}

/// Sets `same_as` for every step that equals an earlier one, so that it need not run.
template <class Tree>
void match_steps(const Tree& tree, Operand* operands) {
  [&]<int... Slot>(Ints<Slot...>) { (match_step<Slot>(tree, operands), ...); }(CountTo<Tree::slots>{});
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
