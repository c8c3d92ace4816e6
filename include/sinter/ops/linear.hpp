#pragma once

#include "sinter/ops/arithmetic.hpp"
#include "sinter/ops/reductions.hpp"
#include "sinter/ops/views.hpp"

namespace sinter {
namespace detail {

struct Matmul {
  static constexpr Kind kind = Kind::product;
};

constexpr Dims batch_of(Dims shape) { return {shape.values, shape.rank > 2 ? shape.rank - 2 : 0}; }

/// A vector counts as a row on the left and a column on the right, and that axis is not in the result.
constexpr int product_rank(int a, int b) {
  const int widest = a > b ? a : b;
  return (widest > 2 ? widest - 2 : 0) + (a > 1 ? 1 : 0) + (b > 1 ? 1 : 0);
}

[[gnu::noinline]] inline void product_shape(Dims a, Dims b, Index* result) {
  const Index inner = a.values[a.rank - 1];
  if (inner != b.values[b.rank > 1 ? b.rank - 2 : 0]) {
    const bool transposed = b.rank > 1 && inner == b.values[b.rank - 1];
    fail<ShapeError>(
        {"matmul: inner sizes differ: ", a, " @ ", b, transposed ? ". Did you mean matmul(a, b.t())?" : ""});
  }
  int rank = batch_of(a.rank > b.rank ? a : b).rank;
  for (int axis = 0; axis < rank; ++axis) result[axis] = 1;
  if (!broadcast_into(result, rank, batch_of(a)) || !broadcast_into(result, rank, batch_of(b))) {
    fail<ShapeError>({"matmul: batch axes do not broadcast: ", a, " @ ", b});
  }
  if (a.rank > 1) result[rank++] = a.values[a.rank - 2];
  if (b.rank > 1) result[rank] = b.values[b.rank - 1];
}

[[gnu::noinline]] inline void check_linear_input(Dims x, Dims weight) {
  if (x.values[x.rank - 1] == weight.values[1]) return;
  fail<ShapeError>(
      {"linear: the input's last size must be the weight's, which is [out, in]: input ", x, ", weight ", weight});
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_on_linear_bias(Dims bias, Dims weight) {
  fail<ShapeError>({"linear: the bias must be [out] for a weight of [out, in]: bias ", bias, ", weight ", weight});
}

/// The sum over k in a product of integer matrices, of which only as many bits are wanted as T has. Its operand is
/// `a * b`, in the axes [..., rows, k, columns].
template <class T>
struct SumOfProducts {
  static constexpr const char* name = "sum";
  static constexpr bool multiplies_matrices = true;
  using type = std::conditional_t<sizeof(T) == sizeof(std::int64_t), std::int64_t, std::int32_t>;
  using State = Pack<type>;
  SINTER_FN static State identity() { return pack(type(0)); }
  SINTER_FN static State add(State state, type x) { return merge(state, pack(x)); }
  SINTER_FN static State merge(State a, State b) { return pack(Add{}(at<0>(a), at<0>(b))); }
  SINTER_FN static type finish(State state, Index /*count*/) { return at<0>(state); }
};

/// BLAS has no integer product, so it is a sum of products.
template <class A, class B>
auto integer_product(A&& a, B&& b) {
  if constexpr (rank_of<B> == 1) {
    return sinter::cast<ValueOf<A>>(sinter::sum<-1>(std::forward<A>(a) * std::forward<B>(b)));
  } else if constexpr (rank_of<A> == 1) {
    return sinter::cast<ValueOf<A>>(sinter::sum<-2>(sinter::unsqueeze<-1>(std::forward<A>(a)) * std::forward<B>(b)));
  } else {
    auto products = sinter::unsqueeze<-1>(std::forward<A>(a)) * sinter::unsqueeze<-3>(std::forward<B>(b));
    if constexpr (Tracked<A> || Tracked<B>) {  // The tape knows only the plain sum.
      return sinter::cast<ValueOf<A>>(sinter::sum<-2>(std::move(products)));
    } else {
      return sinter::cast<ValueOf<A>>(reduce<SumOfProducts, false, -2>(std::move(products)));
    }
  }
}

}  // namespace detail

/// The matrix product, with NumPy's rules for vectors and for broadcasting batches.
template <detail::TensorLike A, detail::TensorLike B>
auto matmul(A&& a, B&& b) {
  using T = detail::ValueOf<A>;
  detail::require_same_element<A, B>();
  static_assert(!std::same_as<T, bool>, "sinter: matmul does not take bool; convert with cast<float>(x)");
  static_assert(detail::rank_of<A> >= 1 && detail::rank_of<B> >= 1, "sinter: matmul does not take rank 0; use *");
  Shape<detail::product_rank(detail::rank_of<A>, detail::rank_of<B>)> shape;
  detail::product_shape(a.shape().dims(), b.shape().dims(), shape.values);
  if constexpr (detail::Real<T>) {
    return detail::make_node<T>("matmul", detail::Matmul{}, shape, std::forward<A>(a), std::forward<B>(b));
  } else {
    return detail::integer_product(std::forward<A>(a), std::forward<B>(b));
  }
}

/// x @ w.t(), for x of [..., in] and w of [out, in].
template <detail::TensorLike X, detail::TensorLike W>
auto linear(X&& x, W&& w) {
  static_assert(detail::rank_of<W> == 2, "sinter: the weight of linear is [out, in]; for other ranks use matmul");
  static_assert(detail::rank_of<X> >= 1, "sinter: the input of linear is [..., in]; add an axis with unsqueeze");
  detail::check_linear_input(x.shape().dims(), w.shape().dims());
  return sinter::matmul(std::forward<X>(x), sinter::transpose<0, 1>(std::forward<W>(w)));
}

/// x @ w.t() + b, for b of [out].
template <detail::TensorLike X, detail::TensorLike W, detail::TensorLike B>
auto linear(X&& x, W&& w, B&& b) {
  static_assert(detail::rank_of<B> == 1, "sinter: the bias of linear is [out]; add any other with +");
  const auto weight_shape = w.shape();
  auto product = sinter::linear(std::forward<X>(x), std::forward<W>(w));
  if (b.shape().values[0] != weight_shape.values[0]) detail::fail_on_linear_bias(b.shape().dims(), weight_shape.dims());
  return std::move(product) + std::forward<B>(b);
}

}  // namespace sinter
