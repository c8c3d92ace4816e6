#pragma once

#include <string>
#include <utility>

#include "sinter/nn/layers.hpp"

namespace sinter {
namespace detail {

struct MultiheadOptions {
  /// Of the attention's weights, in training.
  double dropout = 0;
};

template <class Mask>
struct KeyMask {
  Mask keeps;
};

}  // namespace detail

namespace nn {

/// A padding mask for MultiheadAttention: [batch, keys], and true keeps. As a plain mask, two axes mean [queries,
/// keys].
template <detail::TensorLike Mask>
auto key_mask(const Mask& keeps) {
  static_assert(Mask::rank >= 1, "sinter: key_mask takes [batch, keys]; add axes with unsqueeze");
  return detail::KeyMask<detail::TensorOf<Mask>>{sinter::eval(sinter::detach(keeps))};
}

/// `mha(q, k, v, options...)` on [batch, length, width], with the options of `attention` and `key_mask`. A mask or a
/// bias broadcasts to [queries, keys], [batch, queries, keys] or [batch, heads, queries, keys].
template <class T = float, class Device = Host>
class MultiheadAttention : public Module<MultiheadAttention<T, Device>> {
 public:
  /// It evaluates them itself, once where they are equal.
  static constexpr bool takes_expressions = true;

  MultiheadAttention(Index width, Index heads, Device device = {}, detail::MultiheadOptions options = {})
      : out_proj(checked_width(width, heads), width, device),
        heads_(heads),
        dropout_(detail::checked_probability(options.dropout)) {
    const double xavier_bound = detail::math::sqrt(6.0 / static_cast<double>(4 * width));
    in_proj_weight = detail::uniform_within<T>(xavier_bound, Shape<2>{{3 * width, width}}, device);
    in_proj_bias = zeros<T>({3 * width}, device);
    out_proj.bias.value().assign(0);
  }

  template <detail::TensorLike Q, detail::TensorLike K, detail::TensorLike V, class... Options>
  auto forward(const Q& q, const K& k, const V& v, const Options&... options) const {
    constexpr int rank = Q::rank;
    static_assert(rank >= 2 && K::rank == rank && V::rank == rank,
                  "sinter: MultiheadAttention takes q, k and v of one rank, [batch, length, width]; use unsqueeze");
    const auto input = []<class X>(const X& x) {
      if constexpr (detail::Tracked<Q> || detail::Tracked<K> || detail::Tracked<V>) {
        return sinter::track(x);
      } else {
        return sinter::eval(x);
      }
    };
    const auto queries = input(q);
    if (is_same(q, k) && is_same(k, v)) {
      const auto all = projected(queries, 0, 3);
      return attend(part(all, 0), part(all, 1), part(all, 2), for_heads<rank>(options)...);
    }
    if (is_same(k, v)) {
      const auto both = projected(input(k), 1, 3);
      return attend(projected(queries, 0, 1), part(both, 0), part(both, 1), for_heads<rank>(options)...);
    }
    const auto keys = projected(input(k), 1, 2);
    return attend(projected(queries, 0, 1), keys, projected(input(v), 2, 3), for_heads<rank>(options)...);
  }

  void visit(auto& visitor) {
    visitor("in_proj_weight", in_proj_weight), visitor("in_proj_bias", in_proj_bias), visitor("out_proj", out_proj);
  }
  std::string settings() const {
    return detail::text(
        {"embed_dim=", width(), ", num_heads=", heads_, dropout_ > 0 ? detail::text({", dropout=", dropout_}) : ""});
  }

  /// [3 * width, width]: the rows for queries, keys and values.
  Parameter<T, 2, Device> in_proj_weight;
  Parameter<T, 1, Device> in_proj_bias;
  Linear<T, Device> out_proj;

 private:
  static Index checked_width(Index width, Index heads) {
    if (width < 1 || heads < 1 || width % heads != 0) {
      detail::fail<ValueError>(
          {"MultiheadAttention: the width must be a positive multiple of the number of heads: width ", width,
           ", heads ", heads});
    }
    return width;
  }

  Index width() const { return in_proj_weight.shape()[1]; }

  template <class A, class B>
  static bool is_same(const A& a, const B& b) {
    if constexpr (std::same_as<A, B>) {
      return detail::same_value<true, detail::NodeOf<A>>(a, b);
    } else {
      return false;
    }
  }

  /// Projections `first` to `last` of the three, side by side, from one GEMM.
  template <class X>
  X projected(const X& x, Index first, Index last) const {
    const auto rows = [&](const auto& all) {
      return last - first == 3 ? all : sinter::eval(sinter::slice<0>(all, first * width(), last * width()));
    };
    return sinter::linear(x, detail::rounded_for<X>(rows(in_proj_weight.like(x))),
                          detail::rounded_for<X>(rows(in_proj_bias.like(x))));
  }

  template <class X>
  X part(const X& projections, Index which) const {
    return sinter::slice<-1>(projections, which * width(), (which + 1) * width());
  }

  /// What is given for each example holds for all its heads.
  template <int Rank, class X>
  static auto scores_for_heads(const X& x) {
    if constexpr (X::rank == Rank && Rank > 2) {
      return sinter::unsqueeze<-3>(x);
    } else {
      return x;
    }
  }

  template <int Rank, class Option>
  static constexpr bool is_count_of_examples =
      requires { requires Option::setting == detail::Setting::key_count&& decltype(Option::value)::rank <= Rank - 2; };

  template <int Rank, class Option>
  static auto for_heads(const Option& option) {
    constexpr detail::Setting setting = detail::setting_of<Option>();
    static_assert(setting != detail::Setting::dropout,
                  "sinter: MultiheadAttention drops weights by itself, in training; construct it with {.dropout = p}");
    if constexpr (setting == detail::Setting::mask) {
      return scores_for_heads<Rank>(sinter::eval(sinter::detach(option)));
    } else if constexpr (setting == detail::Setting::bias) {
      return sinter::biased_by(scores_for_heads<Rank>(option.value));
    } else if constexpr (is_count_of_examples<Rank, Option>) {
      return sinter::key_count(sinter::unsqueeze<-1>(option.value));
    } else {
      return option;
    }
  }

  template <int Rank, class Mask>
  static auto for_heads(const detail::KeyMask<Mask>& option) {
    return sinter::unsqueeze<-2>(sinter::unsqueeze<-2>(option.keeps));
  }

  /// [..., length, width] as [..., heads, length, width / heads].
  template <class X>
  auto split(const X& x) const {
    Shape<X::rank + 1> shape;
    for (int axis = 0; axis < X::rank - 1; ++axis) shape.values[axis] = x.shape().values[axis];
    shape.values[X::rank - 1] = heads_;
    shape.values[X::rank] = width() / heads_;
    return sinter::eval(sinter::transpose<-3, -2>(sinter::reshape(x, shape)));
  }

  template <class X, class K, class V, class... Options>
  auto attend(const X& q, const K& k, const V& v, const Options&... options) const {
    const auto dropout = sinter::dropped(this->is_training() ? dropout_ : 0);
    auto mixed = sinter::transpose<-3, -2>(sinter::attention(split(q), split(k), split(v), dropout, options...));
    Shape<X::rank> shape;
    for (int axis = 0; axis < X::rank - 1; ++axis) shape.values[axis] = mixed.shape().values[axis];
    shape.values[X::rank - 1] = width();
    return out_proj(sinter::reshape(std::move(mixed), shape));
  }

  Index heads_;
  double dropout_;
};

}  // namespace nn
}  // namespace sinter
