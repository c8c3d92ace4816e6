#pragma once

#include "sinter/expr/generated.hpp"
#include "sinter/ops/comparisons.hpp"
#include "sinter/ops/linear.hpp"
#include "sinter/ops/rows.hpp"
#include "sinter/ops/selection.hpp"

namespace sinter {
namespace detail {

/// The type of `causal`. A bool does as well, where it is known only at run time.
struct Causal {
  constexpr operator bool() const { return true; }  // NOLINT(google-explicit-constructor)
};
struct NotCausal {
  constexpr explicit operator bool() const { return false; }
};
template <class C>
concept Causality = std::same_as<C, Causal> || std::same_as<C, bool> || std::same_as<C, NotCausal>;

/// Its operands are q, k, v and perhaps a mask. stages/attention.hpp has its lowering.
template <bool MayBeCausal>
struct Attention {
  static constexpr Kind kind = Kind::staged;
  static constexpr bool reads_operands_from_memory = true;
  static constexpr bool rounds_operands = true;
  static constexpr bool may_be_causal = MayBeCausal;
  bool causal;

  /// The weights of the values, from the scaled scores [..., queries, keys].
  template <class Scores, class... Mask>
  auto weights(const Scores& scores, const Mask&... mask) const {
    const auto hidden = math::lowest<Computed<ValueOf<Scores>>>();
    if constexpr (MayBeCausal) {
      const Shape<2> shape{{scores.shape()[-2], scores.shape()[-1]}};
      const auto key_minus_query = positions(shape, causal ? Shape<2>{{-1, 1}} : Shape<2>{}, scores.device());
      return row_operation(MaskedSoftmax{}, sinter::where(((key_minus_query <= 0) && ... && mask), scores, hidden));
    } else if constexpr (sizeof...(Mask) == 1) {
      return row_operation(MaskedSoftmax{}, sinter::where(mask..., scores, hidden));
    } else {
      return row_operation(MaskedSoftmax{}, scores);
    }
  }
};

inline double attention_scale(Index width) { return width > 0 ? 1 / math::sqrt(static_cast<double>(width)) : 1; }

[[gnu::noinline]] inline void attention_shape(Dims q, Dims k, Dims v, Dims mask, Index* result, int rank) {
  if (q.values[q.rank - 1] != k.values[k.rank - 1]) {
    fail<ShapeError>({"attention: q and k must have the same width: ", q, " and ", k});
  }
  if (k.values[k.rank - 2] != v.values[v.rank - 2]) {
    fail<ShapeError>({"attention: k and v must have the same length: ", k, " and ", v});
  }
  for (int axis = 0; axis < rank; ++axis) result[axis] = 1;
  for (const Dims operand : {q, k, v}) {
    if (!broadcast_into(result, rank - 2, batch_of(operand))) {
      fail<ShapeError>({"attention: batch axes do not broadcast: q ", q, ", k ", k, ", v ", v});
    }
  }
  result[rank - 2] = q.values[q.rank - 2];
  result[rank - 1] = k.values[k.rank - 2];
  if (!broadcasts_to(mask, {result, rank})) {
    fail<ShapeError>(
        {"attention: the mask must broadcast to [..., queries, keys]: ", mask, " to ", Dims{result, rank}});
  }
  result[rank - 1] = v.values[v.rank - 1];
}

template <class C, class Q, class K, class V, class... Mask>
auto attend(C causal, Q&& q, K&& k, V&& v, Mask&&... mask) {
  constexpr int rank = widest_rank<Q, K, V>;
  require_real<ValueOf<Q>>();
  require_same_element<Q, K, V>();
  static_assert(rank_of<Q> >= 2 && rank_of<K> >= 2 && rank_of<V> >= 2,
                "sinter: attention takes [..., length, width]; add axes with unsqueeze");
  static_assert((std::same_as<ValueOf<Mask>, bool> && ...),
                "sinter: the mask of attention is bool, and true keeps; compare it, as in mask != 0");
  static_assert(((rank_of<Mask> <= rank) && ...), "sinter: the mask has more axes than q, k and v; squeeze it");
  Dims mask_shape{nullptr, 0};
  ((mask_shape = mask.shape().dims()), ...);
  Shape<rank> shape;
  attention_shape(q.shape().dims(), k.shape().dims(), v.shape().dims(), mask_shape, shape.values, rank);
  return make_node<ValueOf<Q>>("attention", Attention<!std::same_as<C, NotCausal>>{static_cast<bool>(causal)}, shape,
                               std::forward<Q>(q), std::forward<K>(k), std::forward<V>(v), std::forward<Mask>(mask)...);
}

}  // namespace detail

/// Query i sees only keys 0 to i.
inline constexpr detail::Causal causal{};

/// softmax(q @ k.t() / sqrt(width)) @ v, on [..., length, width].
template <detail::TensorLike Q, detail::TensorLike K, detail::TensorLike V, detail::Causality C = detail::NotCausal>
auto attention(Q&& q, K&& k, V&& v, C is_causal = {}) {
  return detail::attend(is_causal, std::forward<Q>(q), std::forward<K>(k), std::forward<V>(v));
}

/// The mask broadcasts to [..., queries, keys], and true keeps. A query that sees no key gives zeros.
template <detail::TensorLike Q, detail::TensorLike K, detail::TensorLike V, detail::TensorLike Mask,
          detail::Causality C = detail::NotCausal>
auto attention(Q&& q, K&& k, V&& v, Mask&& mask, C is_causal = {}) {
  return detail::attend(is_causal, std::forward<Q>(q), std::forward<K>(k), std::forward<V>(v),
                        std::forward<Mask>(mask));
}

}  // namespace sinter
