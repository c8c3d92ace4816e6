#pragma once

#include "sinter/expr/generated.hpp"
#include "sinter/lower/deferred.hpp"

// Binding turns the nodes of one stage into a kernel tree and its table of operands, first running what is cut off.

namespace sinter::detail {

/// Applies a view node to operands of the value under it.
template <class Device, class N>
void view_operands([[maybe_unused]] Evaluation<Device>& evaluation, OperandList operands, const N& node) {
  const Dims from = at<0>(node.children).extents.dims();
  for (Operand& operand : operands) {
    if constexpr (NodeWith<N, Reshape>) {
      evaluation.reshape(operand, from, node.extents.dims());
    } else {
      remap(operand, node.op.map, from.rank, node.extents.dims());
    }
  }
}

/// Runs a node into a temporary, or finds the result of an equal one.
template <class Device>
[[gnu::noinline]] void run_once(Evaluation<Device>& evaluation, const void* node, Dims shape, int element_size,
                                RunNode<Device> run_node, Operand& result) {
  Repeated* shared = evaluation.repeats().shared(node);
  if (shared != nullptr && shared->is_done) {
    result = shared->result;
    return;
  }
  Operand target = result = evaluation.temporary(full_shape(shape), element_size);  // whose layout the stage may change
  if (evaluation.is_survey()) return;
  if (shared != nullptr) shared->is_shared = false;  // so that its own stage does not wait for it
  run_node(evaluation, {&target, 1}, node);
  if (shared == nullptr) return;
  shared->is_shared = shared->is_done = true;
  shared->result = result;
}

/// Sets an operand to a node's value in memory, computed if need be.
template <class Device, class N>
void store([[maybe_unused]] Evaluation<Device>& evaluation, const N& node, Operand& operand) {
  if constexpr (N::kind == Kind::leaf) {
    set_leaf(operand, node);
  } else if constexpr (NodeWith<N, Deferred>) {
    if (!node.op.is_evaluated()) return store(evaluation, at<0>(node.children), operand);
    Storage* value = node.op.references[0];
    operand = dense_operand(value, value->data, full_shape(node.extents.dims()), sizeof(ValueOf<N>));
  } else if constexpr (ViewOfStored<N>) {
    store(evaluation, at<0>(node.children), operand);
    view_operands(evaluation, {&operand, 1}, node);
  } else {
    run_once<Device>(evaluation, &node, node.shape().dims(), sizeof(ValueOf<N>), &run_erased<Device, N>, operand);
  }
}

/// Fills a table of operands from its first slot on.
template <class Device>
struct Binder {
  Evaluation<Device>& evaluation;
  Operand* next;
  /// The slots of the stage's head, from its first to that of its result.
  OperandList head = {};
};

template <class T>
struct ComputedAs {
  using type = Computed<T>;
};
template <class... Ts>
struct ComputedAs<Pack<Ts...>> {
  using type = Pack<Computed<Ts>...>;
};

/// The kernel node of an elementwise node. Initialising it with braces binds its arguments in the order of their slots.
template <class N, class... Trees>
using Applied = Apply<typename ComputedAs<ValueOf<N>>::type, typename N::op_type, Trees...>;

template <int Rank>
Positions bind_generated(Operand& operand, const Position<Rank>& op, const Shape<Rank>& shape) {
  set_operand(operand, Source::positions, sizeof(Index), nullptr, nullptr, shape.dims(), op.strides.values);
  return {};
}

template <int Rank>
[[gnu::noinline]] RandomWords bind_generated(Operand& operand, const Random& op, const Shape<Rank>& shape) {
  Storage* state = op.replay_state();
  set_operand(operand, Source::random, sizeof(std::uint32_t), state, state != nullptr ? state->data : nullptr,
              shape.dims(), row_major_strides(shape).values);
  operand.seed = op.seed;
  operand.counter = op.counter;
  return {};
}

/// What binding and scattering need to know of a gather.
struct GatherLayout {
  const char* name;
  int axis;
  bool along;
  bool counts_from_end;
  int source_rank;
  int index_rank;
};

template <class Op, int SourceRank, int IndexRank>
inline constexpr GatherLayout gather_layout{Op::name, Op::axis, Op::along, Op::counts_from_end, SourceRank, IndexRank};

/// Makes the indices in `slots[0]` pick from the source in `slots[1]`, along an axis of this length.
template <class Device>
[[gnu::noinline]] void bind_gather(Evaluation<Device>& evaluation, const GatherLayout& layout, Index length,
                                   Operand* slots) {
  align_gather(slots[0], layout.index_rank, slots[1], layout.source_rank, layout.axis, layout.along);
  slots[1].length = length;  // a broadcast operand has size 1 there
  slots[1].counts_from_end = layout.counts_from_end;
  if (!evaluation.is_dry_run()) Stages<Device>::check_indices(layout.name, slots[0], slots[1]);
}

/// Sets an operand to the position along a last axis of this width.
inline void set_columns(Operand& operand, Index width) {
  const Index stride = 1;
  set_operand(operand, Source::positions, sizeof(Index), nullptr, nullptr, {&width, 1}, &stride);
}

/// Fills the two slots of a Partners leaf, which pairs the columns of a source whose rows have this width.
[[gnu::noinline]] inline void bind_partners(Operand* slots, const Operand& source, Index width, Index distance) {
  set_columns(slots[0], width);
  slots[0].length = distance;
  slots[1] = source;
  align_gather(slots[0], max_rank, slots[1], max_rank, last_axis, true);
  slots[1].length = width;
}

template <class Device, class N>
auto bind(Binder<Device>& binder, const N& node);

template <class Device, class N>
using TreeOf = decltype(detail::bind(std::declval<Binder<Device>&>(), std::declval<const N&>()));

template <class Device, class N, int... I>
auto bind_operands(Binder<Device>& binder, const N& node, Ints<I...> /*operands*/) {
  return Applied<N, TreeOf<Device, ChildOf<I, N>>...>{node.op, {{{detail::bind(binder, at<I>(node.children))}...}}};
}

/// A gather from the cast of a tensor, such as an embedding that is stored in 16 bits.
template <class N>
concept GathersFromCast =
    (N::kind == Kind::gather) && std::derived_from<typename ChildOf<0, N>::op_type, Cast<ValueOf<N>>> &&
    (ChildOf<0, ChildOf<0, N>>::kind == Kind::leaf);

/// Converts only the elements that it picks.
template <class Device, class N>
auto bind_gather_from_cast(Binder<Device>& binder, const N& node) {
  using Stored = ChildOf<0, ChildOf<0, N>>;
  using Picked = Node<typename N::op_type, ValueOf<Stored>, N::rank, Device, Stored, ChildOf<1, N>>;
  const auto& cast = at<0>(node.children);
  const Picked picked(node.op, node.extents, node.place, at<0>(cast.children), at<1>(node.children));
  return applied<Computed<ValueOf<N>>>(cast.op, detail::bind(binder, picked));
}

/// Binds a node where only elementwise work is taken in. A binder that takes in products too decides for itself.
template <class Device, class N>
auto bind([[maybe_unused]] Binder<Device>& binder, const N& node) {
  using T = ValueOf<N>;
  if constexpr (!DeviceTag<Device>) {
    return binder.bind_on_tiles(node);
  } else if constexpr (N::kind == Kind::leaf) {
    set_leaf(*binder.next++, node);
    return Input<T>{};
  } else if constexpr (N::kind == Kind::constant) {
    return Literal<Computed<T>>{node.value};
  } else if constexpr (is_cut<N>) {
    store(binder.evaluation, node, *binder.next++);
    return Input<T>{};
  } else if constexpr (N::kind == Kind::map) {
    return bind_operands(binder, node, CountTo<N::arity>{});
  } else if constexpr (N::kind == Kind::view) {
    Operand* first = binder.next;
    const auto tree = detail::bind(binder, at<0>(node.children));
    view_operands(binder.evaluation, {first, tree.slots}, node);
    return tree;
  } else if constexpr (BindsItself<N>) {
    return Binding<typename N::op_type>::bind(binder, node);
  } else if constexpr (GathersFromCast<N>) {
    return bind_gather_from_cast(binder, node);
  } else if constexpr (N::kind == Kind::gather) {
    using Op = typename N::op_type;
    Operand* slots = binder.next;
    store(binder.evaluation, at<1>(node.children), *binder.next++);
    store(binder.evaluation, at<0>(node.children), *binder.next++);
    bind_gather(binder.evaluation, gather_layout<Op, ChildOf<0, N>::rank, ChildOf<1, N>::rank>,
                at<0>(node.children).extents.values[Op::axis], slots);
    return Gathered<ValueOf<ChildOf<0, N>>, ValueOf<ChildOf<1, N>>>{};
  } else {
    static_assert(N::kind == Kind::generated);
    return bind_generated(*binder.next++, node.op, node.extents);
  }
}

/// Binds a value as what a reducer folds, and makes that fold the stage's head.
template <class Reducer, class Device, class N>
auto bind_fold(Binder<Device>& binder, const N& node) {
  Operand* first = binder.next;
  const FoldStep<Reducer, TreeOf<Device, N>> tree{detail::bind(binder, node)};
  set_step(*binder.next++, 0);
  binder.head = {first, tree.slots};
  return tree;
}

/// Binds the root of a stage that is built around a head, which `Owner::bind_head(binder, head)` binds.
template <class Owner, template <class, class> class IsHead, class E, bool LeadsToHead = true, class Device, class N>
auto bind_around_head(Binder<Device>& binder, const N& node) {
  if constexpr (!LeadsToHead) {
    return detail::bind(binder, node);
  } else if constexpr (N::kind == Kind::map) {
    return [&]<int... I>(Ints<I...>) {
      constexpr int way = way_to_head<IsHead, E, N>;
      return Applied<N, decltype(bind_around_head<Owner, IsHead, E, (I == way)>(binder, at<I>(node.children)))...>{
          node.op, {{{bind_around_head<Owner, IsHead, E, (I == way)>(binder, at<I>(node.children))}...}}};
    }(CountTo<N::arity>{});
  } else {
    return Owner::bind_head(binder, node);
  }
}

/// The kernel tree and the operands of such a stage.
template <class Owner, template <class, class> class IsHead, class Device, class E>
struct BoundAroundHead {
  using Tree = decltype(bind_around_head<Owner, IsHead, E>(std::declval<Binder<Device>&>(), std::declval<const E&>()));
  using Outputs = AsPack<ValueOf<E>>;

  BoundAroundHead(Evaluation<Device>& evaluation, const E& root)
      : binder{evaluation, operands}, tree(bind_around_head<Owner, IsHead, E>(binder, root)) {}

  Stage<Device> stage(const char* kind, typename Stage<Device>::Launch launch, OperandList targets) {
    return {{kind, &Tree::formula}, launch, &tree, {operands, Tree::slots}, targets};
  }

  Operand operands[Tree::slots];
  Binder<Device> binder;
  const Tree tree;
};

}  // namespace sinter::detail
