#pragma once

#include <cstring>

#include "sinter/host/reduce.hpp"
#include "sinter/lower/bind.hpp"

// The commonest small work needs no plan: a map, or a reduction along rows, over row-major tensors of one shape.
// It runs the same kernels as a planned stage. Whatever is unusual, every error included, is left to the planner.

namespace sinter::detail::host {

/// Whether a tree is only elementwise work on numbers, and on tensors of this rank.
template <class N, int Rank>
inline constexpr bool is_plain = N::kind == Kind::constant || (N::kind == Kind::leaf && N::rank == Rank);
template <class Op, class T, int OwnRank, class... Children, int Rank>
inline constexpr bool is_plain<Node<Op, T, OwnRank, Host, Children...>, Rank> =
    kind_of<Op> == Kind::map && (is_plain<Children, Rank> && ...);

/// Gathers the streams of a tree's leaves, for as long as those suit the shortcut.
template <int Rank>
struct DenseBinder {
  /// Beyond `most_unshared` elements, a plan may share the work between threads.
  [[gnu::noinline]] DenseBinder(const Storage* target, const Shape<Rank>& leaf_shape, Stream* streams,
                                Index most_unshared)
      : shape(leaf_shape), written(target), next(streams) {
    for (int axis = 0; axis < Rank; ++axis) count *= shape.values[axis];
    suits = written != nullptr && !written->read_only && !is_tracing() && !is_recording() && count > 0 &&
            suits_one_call(count, most_unshared);
  }

  template <class T>
  bool is_dense(const Leaf<T, Rank, Host>& x) const {
    bool dense = true;
    Index stride = 1;
    for (int axis = Rank - 1; axis >= 0; stride *= shape.values[axis--]) {
      const Index size = shape.values[axis];
      dense = dense && x.extents.values[axis] == size && (x.strides.values[axis] == stride || size == 1);
    }
    return dense;
  }

  template <class T>
  [[gnu::noinline]] void add(const Leaf<T, Rank, Host>& x) {
    if (!suits) return;
    const bool may_overlap = x.storage == written || x.storage->borrowed || written->borrowed;
    const bool is_in_step =
        output != nullptr && reinterpret_cast<char*>(x.data) == output->data && Index{sizeof(T)} == output->step;
    suits = is_dense(x) && x.storage->write_count() == x.write_count && (!may_overlap || is_in_step);
    *next++ = {reinterpret_cast<char*>(x.data), sizeof(T), 0};
  }

  template <class N>
  TreeOf<Host, N> bind(const N& node) {
    if constexpr (N::kind == Kind::leaf) {
      add(node);
      return {};
    } else if constexpr (N::kind == Kind::constant) {
      return {node.value};
    } else {
      return bind_operands(node, CountTo<N::arity>{});
    }
  }

  template <class N, int... I>
  TreeOf<Host, N> bind_operands(const N& node, Ints<I...> /*operands*/) {
    return {node.op, {{{this->bind(at<I>(node.children))}...}}};
  }

  const Shape<Rank>& shape;
  const Storage* written;
  Stream* next;
  /// Of a map, whose target an input may be.
  const Stream* output = nullptr;
  Index count = 1;
  bool suits;
};

inline namespace SINTER_HOST_LOOPS {

template <class T, int Rank>
[[gnu::noinline]] bool finish_dense_map(const DenseBinder<Rank>& binder, const Leaf<T, Rank, Host>& target,
                                        const MapKernel& code, const void* tree) {
  const Stream* streams = binder.output - code.input_count;
  if (!binder.suits || !binder.is_dense(target) || !suits_dense_map(code, streams, binder.count)) return false;
  run_dense_map(code.on(tree), streams, binder.count);
  return true;
}

template <class Target, class N>
bool try_dense_map(const Target& target, const void* node) {
  using T = ValueOf<Target>;
  using Tree = TreeOf<Host, N>;
  Stream streams[Tree::slots + 1];
  DenseBinder<N::rank> binder(target.storage, target.extents, streams, 2 * task_elements - 1);
  binder.output = &(streams[Tree::slots] = {reinterpret_cast<char*>(target.data), sizeof(T), 0});
  const Tree tree = binder.bind(*static_cast<const N*>(node));
  [[maybe_unused]] const FlushToZeroIf<may_underflow<Tree>> flushing;
  return finish_dense_map(binder, target, map_kernel<Tree, Pack<T>>, &tree);
}

/// Folds each of `rows` packed rows, if the target can take one packed result for each. It finishes with the function
/// that a planned reduction uses, since another could round differently.
[[gnu::noinline]] inline bool run_dense_fold(const FoldKernel& kernel, Stream* streams, Dims result, Index columns,
                                             void* states, char* target, Dims target_shape, Dims target_strides) {
  const Index rows = element_count(result);
  if (columns < fold_lanes || columns > piece_columns || element_count(target_shape) != rows ||
      !broadcasts_to(result, target_shape) || !is_row_major(target_shape, target_strides)) {
    return false;
  }
  for (int i = 0; i < kernel.input_count; ++i) streams[i].row_step = columns * streams[i].step;
  fold_rows(kernel, streams, rows, columns, states, target);
  return true;
}

template <class Target, class N>
bool try_dense_fold(const Target& target, const void* node) {
  using Reducer = typename N::op_type::reducer;
  using Tree = TreeOf<Host, ChildOf<0, N>>;
  constexpr int rank = ChildOf<0, N>::rank;
  const N& value = *static_cast<const N*>(node);
  const auto& operand = at<0>(value.children);
  Stream streams[Tree::slots + 1];
  DenseBinder<rank> binder(target.storage, operand.extents, streams, piece_columns);
  const Tree tree = binder.bind(operand);
  LaneStates<FoldsAs<Reducer>> states;
  [[maybe_unused]] const FlushToZeroIf<may_underflow<Reducer> || may_underflow<Tree>> flushing;

  return binder.suits &&
         run_dense_fold(fold_kernel<Reducer, Tree, false, true>.on(&tree), streams, value.extents.dims(),
                        N::rank == 0 ? binder.count : operand.extents.values[rank - 1], &states,
                        reinterpret_cast<char*>(target.data), target.extents.dims(), target.strides.dims());
}

/// A reduction of all elements or of each row, whose results need no conversion.
template <class N>
concept PlainFold =
    N::kind == Kind::reduce && std::same_as<StageOf<N>, AsReduction> && ChildOf<0, N>::rank != 0 &&
    (N::rank == 0 || N::op_type::along_last_axis) && std::same_as<ValueOf<N>, typename N::op_type::reducer::type> &&
    is_plain<ChildOf<0, N>, ChildOf<0, N>::rank>;

template <class Target, class N>
constexpr auto shortcut() -> bool (*)(const Target&, const void*) {
  if constexpr (N::rank == Target::rank && is_plain<N, N::rank>) {
    return &try_dense_map<Target, N>;
  } else if constexpr (PlainFold<N> && N::rank <= Target::rank) {
    return &try_dense_fold<Target, N>;
  } else {
    return nullptr;
  }
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
