#pragma once

#include <concepts>

namespace sinter::detail {

/// What an operation is in linear algebra, if it says so as `algebra`. A GEMM takes in such operations, and a gradient
/// passes them without a kernel.
enum class Algebra { none, identity, negation, sum, difference, product, quotient };

template <class N>
inline constexpr Algebra algebra_of = Algebra::none;
template <class N>
  requires std::same_as<decltype(N::op_type::algebra), const Algebra>
inline constexpr Algebra algebra_of<N> = N::op_type::algebra;

/// The activations that a GEMM can apply as it writes. An operation that is one says so as `activation`.
enum class Activation { none, relu, gelu_tanh };

}  // namespace sinter::detail
