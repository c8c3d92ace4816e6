#pragma once

#include "sinter/lower/stage.hpp"
#include "sinter/ops/activations.hpp"
#include "sinter/ops/arithmetic.hpp"

// What a GEMM does by itself: activation(alpha * a @ b + beta * c + bias), however the user spelled it.

namespace sinter::detail {

template <class N, class Op>
concept NodeWith = std::same_as<typename N::op_type, Op>;

/// Which operand a scale factor or a sign is applied to, or -1 if this node is no such thing.
template <class N>
constexpr int scaled_operand() {
  if constexpr (NodeWith<N, Negate>) {
    return 0;
  } else if constexpr (NodeWith<N, Multiply> || NodeWith<N, Divide>) {
    if (ChildOf<1, N>::kind == Kind::constant) return 0;
    return NodeWith<N, Multiply> && ChildOf<0, N>::kind == Kind::constant ? 1 : -1;
  } else {
    return -1;
  }
}

/// What is left of a node without its scale factors, which go into `factor`.
template <class N>
const auto& unscaled(const N& node, double& factor) {
  constexpr int operand = scaled_operand<N>();
  if constexpr (operand < 0) {
    return node;
  } else {
    if constexpr (NodeWith<N, Negate>) {
      factor = -factor;
    } else {
      const double number = at<1 - operand>(node.children).value;
      factor = NodeWith<N, Divide> ? factor / number : factor * number;
    }
    return unscaled(at<operand>(node.children), factor);
  }
}
template <class N>
using Unscaled = std::remove_cvref_t<decltype(unscaled(std::declval<const N&>(), std::declval<double&>()))>;

template <class N>
concept IsSum = NodeWith<N, Add> || NodeWith<N, Subtract>;

/// A value that is in memory, or would be put there anyway, so that taking it as an addend costs no stage.
template <class N>
constexpr bool is_stored() {
  if constexpr (N::kind == Kind::view) {
    return is_stored<ChildOf<0, N>>();
  } else {
    return N::kind != Kind::map && N::kind != Kind::constant && N::kind != Kind::gather && N::kind != Kind::generated;
  }
}

/// The terms of a sum.
struct Terms {
  int count = 0;
  /// Those that could be the GEMM's own product, or its bias.
  int products = 0;
  int vectors = 0;
  bool all_stored = true;
};

template <class N, int Rank>
constexpr Terms terms_of() {
  if constexpr (IsSum<N>) {
    constexpr Terms a = terms_of<ChildOf<0, N>, Rank>();
    constexpr Terms b = terms_of<ChildOf<1, N>, Rank>();
    return {a.count + b.count, a.products + b.products, a.vectors + b.vectors, a.all_stored && b.all_stored};
  } else {
    using Term = Unscaled<N>;
    const bool is_product = Term::kind == Kind::matmul && Term::rank == Rank;
    return {1, is_product ? 1 : 0, !is_product && Term::rank == 1 ? 1 : 0, is_stored<Term>()};
  }
}

template <class E>
constexpr Activation folded_activation() {
  if (NodeWith<E, Relu>) return Activation::relu;
  return NodeWith<E, GeluTanh> && !runs_any_epilogue<DeviceOf<E>> ? Activation::gelu_tanh : Activation::none;
}

template <class E>
const auto& before_activation(const E& expression) {
  if constexpr (folded_activation<E>() == Activation::none) {
    return expression;
  } else {
    return at<0>(expression.children);
  }
}
template <class E>
using BeforeActivation = std::remove_cvref_t<decltype(before_activation(std::declval<const E&>()))>;

/// Whether one GEMM computes all of E.
template <class E>
constexpr bool is_gemm_pattern() {
  constexpr Terms terms = terms_of<BeforeActivation<E>, E::rank>();
  return terms.products > 0 && terms.all_stored && terms.count <= (terms.vectors > 0 ? 3 : 2);
}

/// Where a term stands: the first product, the first vector, or the other.
enum class TermRole { product, bias, addend };

/// Calls `visit(role, term, factor)` for each term of a sum, with the role as a std::integral_constant.
template <int Rank, bool HasProduct = false, bool HasBias = false, class N, class Visit>
void for_each_term(const N& node, double factor, Visit visit) {
  if constexpr (IsSum<N>) {
    constexpr Terms left = terms_of<ChildOf<0, N>, Rank>();
    for_each_term<Rank, HasProduct, HasBias>(at<0>(node.children), factor, visit);
    for_each_term<Rank, (HasProduct || left.products > 0), (HasBias || left.vectors > 0)>(
        at<1>(node.children), NodeWith<N, Subtract> ? -factor : factor, visit);
  } else {
    constexpr Terms term = terms_of<N, Rank>();
    constexpr TermRole role = term.products > 0 && !HasProduct ? TermRole::product
                              : term.vectors > 0 && !HasBias   ? TermRole::bias
                                                               : TermRole::addend;
    const auto& bare = unscaled(node, factor);
    visit(std::integral_constant<TermRole, role>{}, bare, factor);
  }
}

}  // namespace sinter::detail
