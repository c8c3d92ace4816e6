#pragma once

#include <bit>
#include <utility>

#include "sinter/derivatives/component_store.hpp"

// Forward-mode differentiation of a node. Splitting it along one direction gives two nodes, its value and its tangent,
// which are split in turn along the other directions. What is left has only Variables, and runs as any expression does.
// Each direction is a bit of a mask, and the highest is split first.

namespace sinter::detail {

/// A jet in a node, with a component for each subset of the directions in Mask.
template <class T, int Rank, class Device, unsigned Mask>
struct JetLeaf : Leaf<T, Rank, Device> {
  using node_type = JetLeaf;
  static constexpr bool tracked = true;
  static constexpr bool has_tangents = true;

  [[gnu::noinline]] JetLeaf(const Component<Device>* first, Device device)
      : Leaf<T, Rank, Device>(leaf_of<T, Rank>(first->elements, device)), components(first) {}

  const Component<Device>* components;
};

template <unsigned Mask>
inline constexpr unsigned component_count = 1U << std::popcount(Mask);

template <class T, int Rank, unsigned Mask, class Device>
auto leaf_over(const Component<Device>* components, Device device) {
  if constexpr (Mask == 0) {
    return components->template leaf<T, Rank>(device);
  } else {
    return JetLeaf<T, Rank, Device, Mask>(components, device);
  }
}

/// The directions along which a node moves.
template <class N>
inline constexpr unsigned directions_of = 0;
template <class T, int Rank, class Device, unsigned Mask>
inline constexpr unsigned directions_of<JetLeaf<T, Rank, Device, Mask>> = Mask;
template <class Op, class T, int Rank, class Device, class... Children>
inline constexpr unsigned directions_of<Node<Op, T, Rank, Device, Children...>> =
    Real<T> ? (0U | ... | directions_of<Children>) : 0U;

/// Whether a node is more than a map of what is in memory.
template <class N>
inline constexpr bool has_stage = false;
template <class Op, class T, int Rank, class Device, class... Children>
inline constexpr bool has_stage<Node<Op, T, Rank, Device, Children...>> =
    kind_of<Op> == Kind::reduce || kind_of<Op> == Kind::row || kind_of<Op> == Kind::product ||
    kind_of<Op> == Kind::staged || (has_stage<Children> || ...);

template <class N>
inline constexpr bool is_in_memory = N::kind == Kind::leaf || N::kind == Kind::constant;
template <class Op, class T, int Rank, class Device, class Source>
inline constexpr bool is_in_memory<Node<Op, T, Rank, Device, Source>> =
    (kind_of<Op> == Kind::view || std::same_as<Op, Identity>) && is_in_memory<Source>;

/// A map of up to this many nodes is computed again where it is read twice. A larger one is stored, since each copy
/// would be differentiated, and so multiplied, along every other direction.
inline constexpr int most_recomputed_nodes = 8;
/// A larger tangent is stored, since the kernel of its backward pass has a result for each Variable in it.
inline constexpr int most_tangent_nodes = 24;

/// The tangent of what does not move.
struct NoTangent {};

/// A tangent has the shape of its value.
template <class Value, class Tangent>
struct SplitNode {
  static constexpr bool moves = !std::same_as<Tangent, NoTangent>;
  Value value;
  Tangent tangent;
};

template <class Value, class Tangent>
SplitNode<Value, Tangent> split_of(const Value& value, const Tangent& tangent) {
  return {value, tangent};
}

/// How an operation is differentiated. A specialisation has `static auto of(auto splitter, const auto& node)`, which
/// gives a SplitNode. It may use any operation that has a rule itself.
template <class Op>
struct TangentRule {
  static_assert(never<Op>,
                "sinter: jvp and grad cannot pass this operation, as it has no TangentRule; write it with other "
                "operations, or pass detach(x)");
};

/// What a rule does along the direction Bit. IsFirstOrder: no derivative of the tangent will be asked for. IsRoot: the
/// node's value is about to be stored.
template <class Device, bool IsFirstOrder, unsigned Bit = 0, bool IsRoot = false>
struct Splitter {
  static constexpr bool is_first_order = IsFirstOrder;
  static constexpr bool is_root = IsRoot;
  template <class N>
  static constexpr bool moves = (directions_of<N> & Bit) != 0;

  template <class N>
  auto split(const N& node) const {
    return Splitter<Device, IsFirstOrder, Bit>{store}.split_here(node);
  }

  template <class N>
  auto split_here(const N& node) const {
    if constexpr (!moves<N>) {
      return split_of(node, NoTangent{});
    } else if constexpr (N::kind == Kind::leaf) {
      constexpr unsigned rest = directions_of<N> ^ Bit;
      return split_of(leaf_over<ValueOf<N>, N::rank, rest>(node.components, node.place),
                      leaf_over<ValueOf<N>, N::rank, rest>(node.components + component_count<rest>, node.place));
    } else {
      const auto parts = TangentRule<typename N::op_type>::of(*this, node);
      if constexpr (!IsRoot && decltype(parts.tangent)::node_count > most_tangent_nodes) {
        return split_of(parts.value, kept(parts.tangent));
      } else {
        return parts;
      }
    }
  }

  /// Appends the components of a node along the directions in Mask, which include its own.
  template <unsigned Mask, class N>
  void append(Components<Device>& components, const N& node) const {
    if constexpr (Mask == 0) {
      components.push_back(store.component(node));
    } else {
      constexpr unsigned highest = std::bit_floor(Mask);
      const auto parts = Splitter<Device, IsFirstOrder, highest, true>{store}.split_here(node);
      append<Mask ^ highest>(components, parts.value);
      if constexpr (decltype(parts)::moves) {
        append<Mask ^ highest>(components, parts.tangent);
      } else {
        components.insert(components.end(), component_count < Mask ^ highest >,
                          store.zeros(sizeof(ValueOf<N>), node.extents.dims()));
      }
    }
  }

  /// A node's value as a leaf, which moves along the directions in Mask.
  template <unsigned Mask, class N>
  auto stored(const N& node) const {
    Components<Device> components;
    Splitter<Device, IsFirstOrder>{store}.template append<Mask>(components, node);
    return leaf_over<ValueOf<N>, N::rank, Mask>(store.hold(std::move(components)), node.place);
  }

  /// The same value, in memory. What is computed in 16 bits is kept as float.
  template <class N>
  auto kept(const N& node) const {
    if constexpr (is_in_memory<N>) {
      return node;
    } else if constexpr (!is_exact<N>()) {
      return map_nodes<ValueOf<N>>(Identity{}, kept(map_nodes<float>(Identity{}, node)));
    } else if constexpr (passes_gradient<N>) {
      return stored<directions_of<N>>(node);
    } else {
      return untracked(stored<0>(untracked(node)));
    }
  }

  /// The same value, for reading more than once.
  template <class N>
  auto shared(const N& node) const {
    if constexpr (has_stage<N> || N::node_count > most_recomputed_nodes) {
      return kept(node);
    } else {
      return node;
    }
  }

  template <class N>
  LeafOf<N> zeros_like(const N& node) const {
    return leaf_of<ValueOf<N>, N::rank>(store.zeros(sizeof(ValueOf<N>), node.extents.dims()).elements, node.place);
  }

  /// A tangent, or zeros for none.
  template <class Value, class Tangent>
  auto tangent_or_zeros(const SplitNode<Value, Tangent>& parts) const {
    if constexpr (SplitNode<Value, Tangent>::moves) {
      return parts.tangent;
    } else {
      return zeros_like(parts.value);
    }
  }

  ComponentStore<Device>& store;
};

/// The sum of some tangents.
template <class First, class... Rest>
auto sum_of_terms(const First& first, const Rest&... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return first;
  } else if constexpr (std::same_as<First, NoTangent>) {
    return sum_of_terms(rest...);
  } else if constexpr (std::same_as<decltype(sum_of_terms(rest...)), NoTangent>) {
    return first;
  } else {
    return first + sum_of_terms(rest...);
  }
}

/// The splits of a node's operands, which are made in order.
template <class S, class N, int... I>
auto split_operands(const S& splitter, const N& node, Ints<I...> /*operands*/) {
  return Pack<decltype(splitter.split(at<I>(node.children)))...>{{{splitter.split(at<I>(node.children))}...}};
}

}  // namespace sinter::detail
