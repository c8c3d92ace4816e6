#pragma once

#include <limits>

#include "sinter/core/math.hpp"
#include "sinter/cuda/lanes.hpp"

// What a kernel knows about the steps of a row stage when it is compiled.

namespace sinter::detail::cuda {

/// The registers that hold the result of a step: one value, or for a kept row this thread's elements.
template <class Node, int Elements>
struct StepResult {};
template <Role R, class Tree, class Reducer, int Elements>
struct StepResult<Step<R, Tree, Reducer>, Elements> {
  typename Step<R, Tree, Reducer>::type values[R == Role::keep ? Elements : 1];
};

template <class Tree, int Elements, class Slots = CountTo<Tree::slots>>
struct StepResults;
template <class Tree, int Elements, int... Slot>
struct StepResults<Tree, Elements, Ints<Slot...>> : Pack<StepResult<NodeAt<Slot, Tree>, Elements>...> {};

/// The step whose result the one in a slot shares, when steps of one type are equal.
template <int Slot, class Tree>
constexpr int merged_slot() {
  if constexpr (IsStep<NodeAt<Slot, Tree>>) {
    return is_closed<NodeAt<Slot, Tree>> ? twin_of<Slot, Tree> : Slot;
  } else {
    return Slot;
  }
}
template <int Slot, class Tree>
inline constexpr int merged = merged_slot<Slot, Tree>();

template <class Node>
concept IsFold = IsStep<Node> && Node::role == Role::fold;
template <class Node>
concept IsKept = IsStep<Node> && Node::role == Role::keep;
template <class Node>
concept FollowsLargest = Node::reducer::follows_largest;

/// The slot of the sum of powers that follows the fold in slot Largest, or -1 if the next fold is of another kind.
template <int Largest, class Tree, int... Slot>
constexpr int find_sum_of_powers(Ints<Slot...> /*steps*/) {
  int next = -1;
  ((next = next < 0 && Slot > Largest && IsFold<NodeAt<Slot, Tree>> ? Slot : next), ...);
  return ((Slot == next && FollowsLargest<NodeAt<Slot, Tree>>) || ...) ? next : -1;
}
template <int Largest, class Tree>
inline constexpr int sum_of_powers_after = find_sum_of_powers<Largest, Tree>(StepSlots<Tree>{});

/// Finds in one pass the largest number of a row, and the sum of exp(x - largest), which it rescales as the largest
/// rises. The sum is what two passes give: NaN if the row holds NaN or +infinity, and 0 if it is all -infinity.
template <class T>
struct LargestAndPowers {
  using State = Pack<T, T>;
  /// Finite, so that the distance to an element of -infinity is not NaN.
  static constexpr T lowest_finite = std::numeric_limits<T>::lowest();

  SINTER_DEVICE_FN static State identity() { return pack(lowest_finite, T(0)); }

  /// Adds the first `count` lanes, with one rescaling for them all.
  template <int Width>
  SINTER_DEVICE_FN static State add_lanes(State state, Lanes<T, Width> lanes, int count) {
    T largest = at<0>(state);
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) {
      const T x = lanes.values[lane] = math::select(lane < count, lanes[lane], math::lowest<T>());
      largest = math::select(x > largest, x, largest);
    }
    T total = at<1>(state) * math::decay(at<0>(state) - largest);
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) total += math::decay(lanes[lane] - largest);
    return pack(largest, total);
  }

  SINTER_DEVICE_FN static State merge(State a, State b) {
    const bool rises = at<0>(b) > at<0>(a);
    const T scale = math::decay(-math::abs(at<0>(a) - at<0>(b)));
    const T upper = math::select(rises, at<1>(b), at<1>(a));
    const T lower = math::select(rises, at<1>(a), at<1>(b));
    return pack(math::select(rises, at<0>(b), at<0>(a)), upper + lower * scale);
  }

  SINTER_DEVICE_FN static T largest_of(State state) { return at<1>(state) == 0 ? math::lowest<T>() : at<0>(state); }
  SINTER_DEVICE_FN static T total_of(State state) { return at<1>(state); }
};

/// Walks a node of Tree that starts at slot First, and adds to Found the slots of the inputs that are loaded to compute
/// it. Recomputes: kept values are not held, but computed again.
template <int First, class Node, class Tree, bool Recomputes, int... Found>
constexpr auto find_inputs(Ints<Found...> found);

template <int First, class Node, class Tree, bool Recomputes, int Argument, class Found>
constexpr auto find_argument_inputs(Found found) {
  if constexpr (Argument == arity_of<Node>) {
    return found;
  } else {
    return find_argument_inputs<First, Node, Tree, Recomputes, Argument + 1>(
        find_inputs<First + Node::template first_slot<Argument>, ArgumentOf<Argument, Node>, Tree, Recomputes>(found));
  }
}

template <int First, class Node, class Tree, bool Recomputes, int... Found>
constexpr auto find_inputs(Ints<Found...> found) {
  if constexpr (IsApply<Node>) {
    return find_argument_inputs<First, Node, Tree, Recomputes, (IsProgram<Node> ? arity_of<Node> - 1 : 0)>(found);
  } else if constexpr (Recomputes && IsBack<Node>) {
    constexpr int slot = First - Node::distance;
    return find_inputs<first_slot_of_step<slot, Tree>, NodeAt<slot, Tree>, Tree, Recomputes>(found);
  } else if constexpr (Recomputes && IsKept<Node>) {
    return find_inputs<First, typename Node::tree_type, Tree, Recomputes>(found);
  } else if constexpr (IsInput<Node> && ((Found != First) && ...)) {
    return Ints<Found..., First>{};
  } else {
    return found;
  }
}

template <int First, class Part, class Tree, bool Recomputes>
struct InputsOfPart {
  using Slots = decltype(find_inputs<First, Part, Tree, Recomputes>(Ints<>{}));
  static constexpr int count = static_cast<int>(Slots::size());
};

/// The size of a slot's elements if it holds an input, or lies past the tree and so holds a target. Otherwise 0.
template <int Slot, class Tree, class Outputs>
inline constexpr int walked_size = sizeof(TypeAt<Slot - Tree::slots, Outputs>);
template <int Slot, class Tree, class Outputs>
  requires(Slot < Tree::slots)
inline constexpr int walked_size<Slot, Tree, Outputs> =
    IsInput<NodeAt<Slot, Tree>> ? element_sizes<NodeAt<Slot, Tree>> : 0;

/// Whether a step before slot End keeps a row.
template <int End, class Tree, int... Slot>
SINTER_FN constexpr bool keeps_before(Ints<Slot...> /*steps*/) {
  return ((Slot < End && IsKept<NodeAt<Slot, Tree>>) || ...);
}

}  // namespace sinter::detail::cuda
