#pragma once

#include "sinter/expr/algebra.hpp"
#include "sinter/expr/node.hpp"

// What a GEMM does by itself: activation(alpha * a @ b + beta * c + bias), however the user spelled it.

namespace sinter::detail {

/// Which operand a scale factor or a sign is applied to, or -1 if this node is no such thing.
template <class N>
constexpr int scaled_operand() {
  if constexpr (algebra_of<N> == Algebra::product || algebra_of<N> == Algebra::quotient) {
    if (ChildOf<1, N>::kind == Kind::constant) return 0;
    return algebra_of<N> == Algebra::product && ChildOf<0, N>::kind == Kind::constant ? 1 : -1;
  } else {
    return algebra_of<N> == Algebra::negation ? 0 : -1;
  }
}

/// A factor, with that of a node which scales its operand.
template <class N>
double scaled([[maybe_unused]] const N& node, double factor) {
  if constexpr (algebra_of<N> == Algebra::negation) {
    return -factor;
  } else {
    const double number = at<1 - scaled_operand<N>()>(node.children).value;
    return algebra_of<N> == Algebra::quotient ? factor / number : factor * number;
  }
}

/// What is left of a node without its scale factors, which go into `factor`.
template <class N>
const auto& unscaled(const N& node, double& factor) {
  constexpr int operand = scaled_operand<N>();
  if constexpr (operand < 0) {
    return node;
  } else {
    factor = scaled(node, factor);
    return unscaled(at<operand>(node.children), factor);
  }
}
template <class N>
using Unscaled = std::remove_cvref_t<decltype(unscaled(std::declval<const N&>(), std::declval<double&>()))>;

/// What a product reads of an operand. A computed 16-bit value keeps its factor, without which it might not fit.
template <class N>
const auto& unscaled_operand(const N& node, [[maybe_unused]] double& factor) {
  if constexpr (std::same_as<ValueOf<Unscaled<N>>, ValueOf<N>>) {
    return unscaled(node, factor);
  } else {
    return node;
  }
}

template <class N>
concept IsSum = algebra_of<N> == Algebra::sum || algebra_of<N> == Algebra::difference;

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
  /// Products of any rank.
  int all_products = 0;
  /// Whether all are stored but those that could be the bias.
  bool others_stored = true;
};

template <class N, int Rank>
constexpr Terms terms_of() {
  if constexpr (IsSum<N>) {
    constexpr Terms a = terms_of<ChildOf<0, N>, Rank>();
    constexpr Terms b = terms_of<ChildOf<1, N>, Rank>();
    return {a.count + b.count,
            a.products + b.products,
            a.vectors + b.vectors,
            a.all_stored && b.all_stored,
            a.all_products + b.all_products,
            a.others_stored && b.others_stored};
  } else {
    using Term = Unscaled<N>;
    const bool is_product = Term::kind == Kind::product && Term::rank == Rank;
    return {1,
            is_product ? 1 : 0,
            !is_product && Term::rank == 1 ? 1 : 0,
            is_stored<Term>(),
            Term::kind == Kind::product ? 1 : 0,
            is_stored<Term>() || Term::rank == 1};
  }
}

/// The activation at the root of E, if the GEMM under it is to apply that. A device that runs any map on a product's
/// tiles builds in only ReLU, which is too cheap to be worth a map.
template <class E>
constexpr Activation folded_activation() {
  if constexpr (requires { static_cast<Activation>(E::op_type::activation); }) {
    constexpr Activation activation = E::op_type::activation;
    if (activation == Activation::relu || !Abilities<DeviceOf<E>>::runs_any_epilogue) return activation;
  }
  return Activation::none;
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

/// Whether a GEMM that writes elements of type T can take a sum with this many products. It reads its addend and its
/// bias as T, and writes either its operands' type or float.
template <class T, int Products, class N>
constexpr bool has_types_of_gemm() {
  if constexpr (IsSum<N>) {
    return has_types_of_gemm<T, Products, ChildOf<0, N>>() && has_types_of_gemm<T, Products, ChildOf<1, N>>();
  } else if constexpr (Unscaled<N>::kind == Kind::product && Products == 1) {
    return !Half<T> || std::same_as<ValueOf<ChildOf<0, Unscaled<N>>>, T>;
  } else {
    return std::same_as<ValueOf<Unscaled<N>>, T>;
  }
}

/// Whether one GEMM computes all of E, or would once a computed bias is stored.
template <class E, bool StoresBias = false>
constexpr bool is_gemm_pattern() {
  constexpr Terms terms = terms_of<BeforeActivation<E>, E::rank>();
  constexpr bool has_terms = StoresBias ? terms.others_stored && terms.vectors == 1 : terms.all_stored;
  if constexpr (terms.products > 0 && has_terms && terms.count <= (terms.vectors > 0 ? 3 : 2)) {
    return has_types_of_gemm<ValueOf<E>, terms.all_products, BeforeActivation<E>>();
  } else {
    return false;
  }
}

}  // namespace sinter::detail
