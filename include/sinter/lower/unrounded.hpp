#pragma once

// A value inside a 16-bit expression is a float. Kernels compute in float anyway, and a stage stores its root in that
// node's own type. So before an expression is lowered or recorded, each inner node is retyped as float, and every
// temporary and saved value follows. Only the root, casts and the operands of products stay in 16 bits.

#include "sinter/ops/elementwise.hpp"

namespace sinter::detail {

/// An operation that reads its operands from memory in their own type, and can write that type or float.
template <class N>
concept RoundsOperands = N::kind == Kind::product || N::op_type::rounds_operands;

template <class N>
concept TakesMapAfter = N::kind == Kind::staged && N::op_type::takes_map_after;

/// An operation whose own lowering may take its operands and its result to be of one type. It runs wholly in float.
template <class N>
concept NeedsOneType = N::kind == Kind::staged && !OnlyMoves<N> && !RoundsOperands<N> && !TakesMapAfter<N>;

/// Gives a float tensor a 16-bit type, so that it can enter such an expression. Retyping then takes it away again.
struct StaysFloat : Identity {};

/// The type that holds a node's values as they are.
template <class N>
using UnroundedElement = std::conditional_t<is_exact<N>(), ValueOf<N>, float>;

template <class To, class N>
auto retyped(const N& node);

/// A node that gives elements of type To, over operands that are rounded only where the rule says so.
template <class To, class N>
decltype(auto) with_element([[maybe_unused]] const N& node) {
  if constexpr (std::same_as<To, ValueOf<N>> && (!N::has_16_bit_values || N::kind == Kind::leaf)) {
    return (node);
  } else {
    return retyped<To>(node);
  }
}

/// A node as it stands inside an expression.
template <class N>
decltype(auto) unrounded(const N& node) {
  return with_element<UnroundedElement<N>>(node);
}

/// The type that operand C of a node N gives, where N gives To.
template <class To, class N, class C>
using OperandElement = std::conditional_t<
    OnlyMoves<N>, To,
    std::conditional_t<RoundsOperands<N>, ValueOf<C>,
                       std::conditional_t<NeedsOneType<N>, Computed<ValueOf<C>>, UnroundedElement<C>>>>;

template <class To, class N, class... Children>
Node<typename N::op_type, To, N::rank, DeviceOf<N>, Children...> rebuilt(const N& node, const Children&... children) {
  return {node.op, node.extents, node.place, children...};
}

template <class To, class N>
auto retyped(const N& node) {
  if constexpr (N::kind == Kind::constant) {
    return Constant<To>{node.value};
  } else if constexpr (N::kind == Kind::leaf) {
    return map_nodes<To>(Identity{}, node);
  } else if constexpr (NodeWith<N, StaysFloat> && std::same_as<To, float>) {
    return at<0>(node.children);
  } else if constexpr (NeedsOneType<N> && Half<To>) {
    return map_nodes<To>(Identity{}, with_element<float>(node));
  } else {
    return [&]<int... I>(Ints<I...>) {
      return rebuilt<To>(node, with_element<OperandElement<To, N, ChildOf<I, N>>>(at<I>(node.children))...);
    }(CountTo<N::arity>{});
  }
}

/// Whether a tree has yet to be retyped.
template <class N>
concept RoundsInside =
    N::has_16_bit_values && !std::same_as<NodeOf<decltype(with_element<ValueOf<N>>(std::declval<const N&>()))>, N>;

}  // namespace sinter::detail
