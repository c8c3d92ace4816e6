#pragma once

#include "sinter/lower/cut.hpp"
#include "sinter/lower/evaluation.hpp"

// How a stage brings its lowering, and how a device brings a kernel for one. docs/extending.md has worked examples.

namespace sinter::detail {

/// Specialised for each stage that `StageOf` can name, with two static function templates over the stage's root E:
///
///   constexpr int stage_count<E>()                                     with the stages that run first for its operands
///   void run(Evaluation<Device>&, OperandList targets, const E& root)  may change the layout of the targets
///
/// An operation without a specialisation runs as the expression that its `decompose(operands...)` returns.
template <class Op>
struct Lowering;

/// Specialised by a back end that has a kernel of its own for an operation, with a `run` like that of Lowering, which
/// it replaces on that device.
template <class Op, class Device>
struct DeviceKernel {
  static constexpr bool is_absent = true;
};

template <class Op, class Device>
concept LacksKernel = DeviceKernel<Op, Device>::is_absent;

/// Specialised for an operation that says `binds_itself`, and which joins the stage that reads it:
///
///   constexpr int count_cuts<N>()                the stages that run first for its operands
///   auto bind(Binder<Device>&, const N& node)    fills its slots, and returns its kernel tree
template <class Op>
struct Binding;

/// Runs a node of a type that only it knows, into targets that the node broadcasts to.
template <class Device>
using RunNode = void (*)(Evaluation<Device>& evaluation, OperandList targets, const void* node);

template <class Device, class E>
void run_erased(Evaluation<Device>& evaluation, OperandList targets, const void* root) {
  using Op = StageOf<E>;
  using Runner = std::conditional_t<LacksKernel<Op, Device>, Lowering<Op>, DeviceKernel<Op, Device>>;
  Runner::run(evaluation, targets, *static_cast<const E*>(root));
}

/// Runs a bare node into targets that it broadcasts to.
template <class Device, class E>
void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
  run_erased<Device, E>(evaluation, targets, &root);
}

/// The stages that computing a node takes.
template <class E, class = void>
struct StageCount : std::integral_constant<int, Lowering<StageOf<E>>::template stage_count<E>()> {};

template <class Device, class E>
void run_sharing_repeats(Evaluation<Device>& evaluation, OperandList targets, const void* root) {
  find_repeats<E>(evaluation.repeats(), *static_cast<const E*>(root));
  run_erased<Device, E>(evaluation, targets, root);
  evaluation.repeats().clear();
}

/// The function that runs a whole expression, each of its equal stages once.
template <class Device, class E>
inline constexpr RunNode<Device> run_whole = &run_erased<Device, E>;
template <class Device, class E>
  requires(!RoundsInside<E> && holds_repeats<E, E> && StageCount<E>::value != 1)
inline constexpr RunNode<Device> run_whole<Device, E> = &run_sharing_repeats<Device, E>;

template <class Device, class E>
void run_unrounded(Evaluation<Device>& evaluation, OperandList targets, const void* root) {
  using Retyped = decltype(retyped<ValueOf<E>>(std::declval<const E&>()));
  const Retyped tree = retyped<ValueOf<E>>(*static_cast<const E*>(root));
  run_whole<Device, Retyped>(evaluation, targets, &tree);
}
template <class Device, RoundsInside E>
inline constexpr RunNode<Device> run_whole<Device, E> = &run_unrounded<Device, E>;

/// A view that is taken of its stored operand. One that picks from a map runs that map on what it picks instead.
template <class N>
concept ViewOfStored =
    (N::kind == Kind::view) && (N::op_type::cover != Cover::part || is_stored<N>() || !runs_as_map<ChildOf<0, N>>);

/// The stages that put a value in memory.
template <class N, class = void>
struct StoringCount : StageCount<N> {};
template <class N, class Unused>
  requires(N::kind == Kind::leaf)
struct StoringCount<N, Unused> : std::integral_constant<int, 0> {};
template <ViewOfStored N, class Unused>
struct StoringCount<N, Unused> : StoringCount<ChildOf<0, N>> {};

template <class N>
constexpr int count_cuts();

/// The stages that run first for a node, where it stands in a stage that takes in only elementwise work.
template <class N, class = void>
struct CutCount : std::integral_constant<int, count_cuts<N>()> {};

/// An elementwise node that takes fewer stages as one row stage than the reductions under it would take one by one.
template <class N>
constexpr bool is_cut_whole() {
  if constexpr (N::kind == Kind::map && !is_pack<ValueOf<N>>) {
    if constexpr (std::same_as<StageOf<N>, AsRows<false>> || std::same_as<StageOf<N>, AsRows<true>>) {
      return StageCount<N>::value < over_children<CutCount, void, N>;
    }
  }
  return false;
}

/// Whether such a node itself runs first.
template <class N>
inline constexpr bool is_cut = IsStage<N>::value || OpaqueReshape<N> || is_cut_whole<N>();

template <class N>
constexpr int count_cuts() {
  if constexpr (is_cut<N>) {
    return StoringCount<N>::value;
  } else if constexpr (BindsItself<N>) {
    return Binding<typename N::op_type>::template count_cuts<N>();
  } else if constexpr (N::kind == Kind::gather) {
    return over_children<StoringCount, void, N>;
  } else {
    return over_children<CutCount, void, N>;
  }
}

/// The stages that run first for the nodes between N and the head, leaving the head out.
template <template <class, class> class IsHead, class E, class N = E>
constexpr int count_cuts_beside_head() {
  if constexpr (N::kind == Kind::map) {
    using Way = ChildOf<way_to_head<IsHead, E, N>, N>;
    return over_children<CutCount, void, N> - CutCount<Way>::value + count_cuts_beside_head<IsHead, E, Way>();
  } else {
    return 0;
  }
}

template <class N>
auto decomposition_of(const N& node) {
  return [&]<int... I>(Ints<I...>) {
    if constexpr (requires { node.op.decompose(at<I>(node.children)...); }) {
      return node.op.decompose(at<I>(node.children)...);
    } else {
      static_assert(never<Ints<I...>>,
                    "sinter: this operation has no lowering; give it `decompose`, or specialise Lowering for it");
    }
  }(CountTo<N::arity>{});
}

template <class Op>
struct Lowering {
  template <class E>
  static constexpr int stage_count() {
    return StageCount<decltype(decomposition_of(std::declval<const E&>()))>::value;
  }

  template <class Device, class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    detail::run(evaluation, targets, with_element<ValueOf<E>>(decomposition_of(root)));
  }
};

}  // namespace sinter::detail
