#pragma once

#include "sinter/derivatives/splitting.hpp"
#include "sinter/ops/concat.hpp"
#include "sinter/ops/convolution.hpp"
#include "sinter/ops/linear.hpp"
#include "sinter/ops/pooling.hpp"
#include "sinter/ops/scan.hpp"
#include "sinter/ops/shifts.hpp"

// The tangent of a linear operation is that operation on the tangents.

namespace sinter::detail {

/// Linear in its first operand. Any others are indices.
struct LinearTangent {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    const auto x = splitter.split(at<0>(node.children));
    if constexpr (N::arity == 1) {
      return split_of(with_children(node, x.value), with_children(node, x.tangent));
    } else {
      const auto indices = splitter.shared(at<1>(node.children));
      return split_of(with_children(node, x.value, indices), with_children(node, x.tangent, indices));
    }
  }
};

template <class Op>
  requires(kind_of<Op> == Kind::view || kind_of<Op> == Kind::gather)
struct TangentRule<Op> : LinearTangent {};
template <class T, unsigned Axes, bool KeepsAxes, int Rank>
struct TangentRule<Reduce<Sum<T>, Axes, KeepsAxes, Rank>> : LinearTangent {};
template <class T, unsigned Axes, bool KeepsAxes, int Rank>
struct TangentRule<Reduce<Mean<T>, Axes, KeepsAxes, Rank>> : LinearTangent {};
template <class T, int Axis, bool IsReverse>
struct TangentRule<Cumsum<T, Axis, IsReverse>> : LinearTangent {};
template <class T, int Axes>
struct TangentRule<Pooling<Mean<T>, Axes>> : LinearTangent {};

/// Padding does not move.
template <class T, int Axis>
struct TangentRule<Shift<T, Axis, false>> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    const auto x = splitter.split(at<0>(node.children));
    return split_of(with_children(node, x.value),
                    shifted(Shift<T, Axis, false>{node.op.before, node.op.after, 0}, x.tangent));
  }
};

template <int Axis>
struct TangentRule<Concat<Axis>> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    return of(splitter, node, CountTo<N::arity>{});
  }

 private:
  template <class S, class N, int... I>
  static auto of(const S& splitter, const N& node, Ints<I...> all) {
    const auto parts = split_operands(splitter, node, all);
    return split_of(with_children(node, at<I>(parts).value...),
                    with_children(node, short_enough<N::arity>(splitter, splitter.tangent_or_zeros(at<I>(parts)))...));
  }

  template <int Parts, class S, class N>
  static auto short_enough([[maybe_unused]] const S& splitter, const N& tangent) {
    if constexpr (Parts * N::node_count < max_nodes) {
      return tangent;
    } else {
      return splitter.template stored<directions_of<N>>(tangent);
    }
  }
};

/// Linear in each of its two operands.
struct ProductTangent {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    const auto parts = split_operands(splitter, node, CountTo<2>{});
    const auto& a = at<0>(parts);
    const auto& b = at<1>(parts);
    const auto left = operand<TypeAt<1, std::remove_const_t<decltype(parts)>>::moves>(splitter, a.value);
    const auto right = operand<TypeAt<0, std::remove_const_t<decltype(parts)>>::moves>(splitter, b.value);
    return split_of(with_children(node, left, right),
                    sum_of_terms(term(node, a.tangent, right), term(node, left, b.tangent)));
  }

 private:
  /// Weights stay as they are, since a product may read them through a cast or dequantise them itself.
  template <bool IsReadTwice, class S, class N>
  static auto operand([[maybe_unused]] const S& splitter, const N& node) {
    constexpr bool may_be_weights = directions_of<N> == 0 && !has_stage<N> && N::node_count <= most_recomputed_nodes;
    if constexpr (IsReadTwice && !may_be_weights && !is_in_memory<N>) {
      return splitter.template stored<directions_of<N>>(node);
    } else {
      return node;
    }
  }

  template <class N, class A, class B>
  static auto term([[maybe_unused]] const N& node, [[maybe_unused]] const A& a, [[maybe_unused]] const B& b) {
    if constexpr (std::same_as<A, NoTangent> || std::same_as<B, NoTangent>) {
      return NoTangent{};
    } else {
      return with_children(node, a, b);
    }
  }
};

template <>
struct TangentRule<Matmul> : ProductTangent {};
template <ConvolutionPart Result>
struct TangentRule<Convolution<Result>> : ProductTangent {};

}  // namespace sinter::detail
