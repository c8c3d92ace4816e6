#pragma once

#include "sinter/expr/generated.hpp"
#include "sinter/ops/attention_options.hpp"
#include "sinter/ops/linear.hpp"

namespace sinter {
namespace detail {

/// Stands among the operands of a node for one that was not given.
struct NoOperand : Constant<bool> {
  using node_type = NoOperand;
  static constexpr int node_count = 0;
};

template <class X>
concept IsGiven = !std::same_as<std::remove_cvref_t<X>, NoOperand>;

struct NoFunctor {};

/// The options of an attention that are numbers.
struct AttentionSettings {
  double scale;
  double dropout;
  Causality causality;
};

/// stages/attention.hpp has its lowering.
template <class Functor>
struct Attention {
  static constexpr Kind kind = Kind::staged;
  static constexpr bool reads_operands_from_memory = true;
  static constexpr bool rounds_operands = true;
  /// The places of its operands.
  static constexpr int queries = 0, keys = 1, values = 2, mask = 3, bias = 4, key_count = 5, random_words = 6;

  AttentionSettings settings;
  [[no_unique_address]] Functor functor;
};

/// Kernels count the keys, and the queries of all heads that share them, in 32 bits.
inline constexpr Index longest_attention = Index{1} << 30;

struct AttentionShapes {
  Dims q, k, v, mask, bias, key_count;
};

inline Index heads_of(Dims shape) { return shape.rank < 3 ? 1 : shape.values[shape.rank - 3]; }

/// Checks the shapes against each other, and writes that of the scores.
[[gnu::noinline]] inline void shape_scores(const AttentionShapes& shapes, Index* scores, int rank) {
  const auto [q, k, v, mask, bias, key_count] = shapes;
  if (q.values[q.rank - 1] != k.values[k.rank - 1]) {
    fail<ShapeError>({"attention: q and k must have the same width: ", q, " and ", k});
  }
  if (k.values[k.rank - 2] != v.values[v.rank - 2]) {
    fail<ShapeError>({"attention: k and v must have the same length: ", k, " and ", v});
  }
  for (int axis = 0; axis < rank; ++axis) scores[axis] = 1;
  bool fits = broadcast_into(scores, rank - 2, batch_of(k)) && broadcast_into(scores, rank - 2, batch_of(v));
  const Index key_heads = heads_of({scores, rank});
  Index group = 1;
  if (fits && key_heads > 0 && heads_of(q) > 1) {
    if (heads_of(q) % key_heads != 0) {
      fail<ShapeError>({"attention: the ", key_heads, " heads of k and v (axis -3) do not divide the ", heads_of(q),
                        " of q, so these batch axes do not broadcast: q ", q, ", k ", k, ", v ", v});
    }
    group = heads_of(q) / key_heads;
    scores[rank - 3] = heads_of(q);
  }
  if (!fits || !broadcast_into(scores, rank - 2, batch_of(q))) {
    fail<ShapeError>({"attention: batch axes do not broadcast: q ", q, ", k ", k, ", v ", v});
  }
  const Index queries = scores[rank - 2] = q.values[q.rank - 2];
  const Index keys = scores[rank - 1] = k.values[k.rank - 2];
  if (queries > longest_attention / group || keys > longest_attention) {
    fail<ShapeError>({"attention: a head of k may have 2^30 keys, and serve as many queries: q ", q, ", k ", k});
  }
  const Dims all{scores, rank};
  if (!broadcasts_to(mask, all)) {
    fail<ShapeError>({"attention: the mask must broadcast to [..., queries, keys]: ", mask, " to ", all});
  }
  if (!broadcasts_to(bias, all)) {
    fail<ShapeError>({"attention: the bias must broadcast to [..., queries, keys]: ", bias, " to ", all});
  }
  if (!broadcasts_to(key_count, batch_of(all))) {
    fail<ShapeError>({"attention: the key count must broadcast to the axes before length: ", key_count, " to ",
                      batch_of(all), ". With a heads axis, a count for each example is [batch, 1]"});
  }
}

/// A word for each weight. Rows are padded to whole counters of four words. Without dropout nothing is drawn.
template <int Rank, class Device>
[[gnu::noinline]] auto dropout_words(Shape<Rank> scores, Device device, double p) {
  scores.values[Rank - 1] = (scores[-1] + 3) / 4 * 4;
  if (p > 0) return random_words(scores, device, current_generator().rank_offset());
  using Drawn = Node<Random, std::uint32_t, Rank, Device>;
  return Expression<Drawn>(Drawn({}, scores, device));
}

template <class Functor, class Q, class K, class V, class Mask, class Bias, class Count>
auto attend(const Attention<Functor>& op, Q&& q, K&& k, V&& v, Mask&& mask, Bias&& bias, Count&& key_count) {
  using T = ValueOf<Q>;
  constexpr int rank = widest_rank<Q, K, V>;
  require_real<T>();
  require_same_element<Q, K, V>();
  static_assert(std::same_as<ValueOf<Mask>, bool>,
                "sinter: the mask of attention is bool, and true keeps; compare it, as in mask != 0, or add it to "
                "the scores with biased_by(mask)");
  static_assert(!IsGiven<Bias> || std::same_as<ValueOf<Bias>, Computed<T>>,
                "sinter: the bias of attention has the element type of q; convert it with cast<T>(bias)");
  static_assert(rank_of<Mask> <= rank, "sinter: the mask has more axes than q, k and v; squeeze it");
  static_assert(rank_of<Bias> <= rank, "sinter: the bias has more axes than q, k and v; squeeze it");
  static_assert(std::same_as<Functor, NoFunctor> || std::is_invocable_v<const Functor&, Computed<T>, Index, Index>,
                "sinter: scores_through needs `SINTER_FN float operator()(float score, Index query, Index key) const`");
  Shape<rank> shape;
  shape_scores({q.shape().dims(), k.shape().dims(), v.shape().dims(), mask.shape().dims(), bias.shape().dims(),
                key_count.shape().dims()},
               shape.values, rank);
  auto words = dropout_words(shape, q.device(), op.settings.dropout);
  shape.values[rank - 1] = v.shape()[-1];
  return make_node<T>("attention", op, shape, std::forward<Q>(q), std::forward<K>(k), std::forward<V>(v),
                      std::forward<Mask>(mask), std::forward<Bias>(bias), std::forward<Count>(key_count),
                      std::move(words));
}

}  // namespace detail

/// softmax(q @ k.t() / sqrt(width)) @ v, on [..., length, width]. A bool tensor among the options is a mask, in which
/// true keeps; ops/attention_options.hpp has the others. A query that sees no key gives zeros.
template <detail::TensorLike Q, detail::TensorLike K, detail::TensorLike V, class... Options>
auto attention(Q&& q, K&& k, V&& v, Options&&... options) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  static_assert(rank_of<Q> >= 2 && rank_of<K> >= 2 && rank_of<V> >= 2,
                "sinter: attention takes [..., length, width]; add axes with unsqueeze");
  require_attention_options<Options...>();
  const Index width = q.shape()[-1];
  const double usual_scale = width > 0 ? 1 / math::sqrt(static_cast<double>(width)) : 1;
  const AttentionSettings settings{value_of_setting<Setting::scale>(usual_scale, options...),
                                   value_of_setting<Setting::dropout>(0.0, options...),
                                   causality_of(value_of_setting<Setting::causality>(false, options...))};
  auto functor = value_of_setting<Setting::functor>(NoFunctor{}, options...);
  // NOLINTBEGIN(bugprone-use-after-move): each setting takes other options.
  return attend(Attention<decltype(functor)>{settings, functor}, std::forward<Q>(q), std::forward<K>(k),
                std::forward<V>(v), value_of_setting<Setting::mask>(NoOperand{}, std::forward<Options>(options)...),
                value_of_setting<Setting::bias>(NoOperand{}, std::forward<Options>(options)...),
                value_of_setting<Setting::key_count>(NoOperand{}, std::forward<Options>(options)...));
  // NOLINTEND(bugprone-use-after-move)
}

}  // namespace sinter
