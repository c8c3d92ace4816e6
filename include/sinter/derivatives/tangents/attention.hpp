#pragma once

#include "sinter/autograd/attention_rule.hpp"
#include "sinter/derivatives/splitting.hpp"
#include "sinter/ops/rows.hpp"
#include "sinter/ops/selection.hpp"

// The tangent of attention is that of its formula, so it stores the scores. The value is the operation's own, which
// also checks the key count.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// The user's functor of a score and its positions.
template <class Functor>
struct ScoreThrough {
  static constexpr const char* name = "scores_through";
  static constexpr bool has_only_first_derivative = true;

  template <class T>
  SINTER_FN T operator()(T score, Index query, Index key) const {
    return static_cast<T>(functor(score, query, key));
  }
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*y*/, T score, Index query, Index key) const {
    return gradient * ScoreSlope::of(functor, score, query, key);
  }

  Functor functor;
};

/// The head of the keys that serves a head of the queries.
struct ServingHead {
  SINTER_FN Index operator()(Index head) const { return head / group; }
  Index group;
};

/// A query's position among the keys.
struct QueryPosition {
  SINTER_FN Index operator()(Index query, Index keys) const { return query + from_end * (keys - queries); }
  Index from_end;
  Index queries;
};

struct SeesKey {
  SINTER_FN bool operator()(Index query, Index key, Index keys) const {
    return (key < keys) & ((is_causal == 0) | (key <= query));
  }
  Index is_causal;
};

template <class Functor>
struct TangentRule<Attention<Functor>> {
  using Op = Attention<Functor>;

  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    const auto q = in_memory(splitter, at<Op::queries>(node.children));
    const auto k = in_memory(splitter, at<Op::keys>(node.children));
    const auto v = in_memory(splitter, at<Op::values>(node.children));
    const auto bias = splitter.shared(at<Op::bias>(node.children));
    const auto mask = splitter.shared(at<Op::mask>(node.children));
    const auto count = splitter.shared(at<Op::key_count>(node.children));
    const auto& words = at<Op::random_words>(node.children);
    const auto value = with_children(node, splitter.split(q).value, splitter.split(k).value, splitter.split(v).value,
                                     mask, splitter.split(bias).value, count, words);

    const auto keys = existing_keys(count, k.extents[-2]);
    const auto products = sinter::matmul(q, with_last_axes_swapped(for_each_head(node, k, keys)));
    const auto scores = splitter.kept(visible_scores(node, products, bias, mask, keys));
    const auto mixed = sinter::matmul(map_nodes<ValueOf<N>>(Identity{}, weights(splitter, node, scores)),
                                      for_each_head(node, v, keys));
    return split_of(value, splitter.split(mixed).tangent);
  }

 private:
  template <class S, class N>
  static auto in_memory(const S& splitter, const N& node) {
    return splitter.template stored<directions_of<N>>(node);
  }

  /// How many keys there are, with axes for the queries and the keys.
  template <class Count>
  static auto existing_keys([[maybe_unused]] const Count& count, [[maybe_unused]] Index all) {
    if constexpr (IsGiven<Count>) {
      return sinter::unsqueeze<-1>(sinter::unsqueeze<-1>(sinter::cast<Index>(count)));
    } else {
      return Constant<Index>{all};
    }
  }

  /// Keys or values for each head of the result, with zeros for those that do not exist.
  template <class N, class X, class Keys>
  static auto for_each_head([[maybe_unused]] const N& node, const X& x, const Keys& keys) {
    if constexpr (X::rank >= 3) {
      const Index heads = node.extents[-3];
      const auto serving = map_nodes<Index>(ServingHead{larger(heads / larger(x.extents[-3], 1), 1)},
                                            positions(Shape<1>{{heads}}, Shape<1>{{1}}, x.place));
      return without_absent(sinter::take<-3>(x, serving), keys);
    } else {
      return without_absent(x, keys);
    }
  }

  template <class X, class Keys>
  static auto without_absent(const X& x, [[maybe_unused]] const Keys& keys) {
    if constexpr (Keys::kind == Kind::constant) {
      return x;
    } else {
      return sinter::where(positions(Shape<2>{{x.extents[-2], 1}}, Shape<2>{{1, 0}}, x.place) < keys, x, 0);
    }
  }

  /// Minus infinity where a query does not see a key.
  template <class N, class Products, class Bias, class Mask, class Keys>
  static auto visible_scores(const N& node, const Products& products, [[maybe_unused]] const Bias& bias,
                             [[maybe_unused]] const Mask& mask, const Keys& keys) {
    using C = Computed<ValueOf<N>>;
    const AttentionSettings& settings = node.op.settings;
    const Shape<2> plane{{products.extents[-2], products.extents[-1]}};
    const auto key = positions(plane, Shape<2>{{0, 1}}, node.place);
    const auto query = map_nodes<Index>(QueryPosition{settings.causality == Causality::from_end, plane[0]},
                                        positions(plane, Shape<2>{{1, 0}}, node.place), keys);
    const auto biased = plus_if_given(map_nodes<C>(Identity{}, products) * settings.scale, bias);
    const auto is_seen =
        and_if_given(map_nodes<bool>(SeesKey{settings.causality != Causality::none}, query, key, keys), mask);
    if constexpr (std::same_as<Functor, NoFunctor>) {
      return sinter::where(is_seen, biased, math::lowest<C>());
    } else {
      return sinter::where(is_seen, map_nodes<C>(ScoreThrough<Functor>{node.op.functor}, biased, query, key),
                           math::lowest<C>());
    }
  }

  template <class A, class B>
  static auto plus_if_given(const A& a, [[maybe_unused]] const B& b) {
    if constexpr (IsGiven<B>) {
      return a + b;
    } else {
      return a;
    }
  }

  template <class A, class B>
  static auto and_if_given(const A& a, [[maybe_unused]] const B& b) {
    if constexpr (IsGiven<B>) {
      return a && b;
    } else {
      return a;
    }
  }

  /// A query that sees no key has weights of 0.
  template <class S, class N, class Scores>
  static auto weights(const S& splitter, const N& node, const Scores& scores) {
    using C = ValueOf<Scores>;
    const auto sees_any = splitter.kept(sinter::any<-1>(untracked(scores) != math::lowest<C>(), keepdims));
    const auto shares = sinter::where(sees_any, sinter::softmax(sinter::where(sees_any, scores, 0)), 0);
    const double p = node.op.settings.dropout;
    const auto words = sinter::slice<-1>(at<Op::random_words>(node.children), 0, scores.extents[-1]);
    return map_nodes<C>(Dropout<C>::with(p), shares, words);
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
