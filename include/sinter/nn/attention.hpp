#pragma once

#include <string>
#include <utility>

#include "sinter/nn/layers.hpp"

namespace sinter::nn {

/// `mha(q, k, v[, mask][, causal])` on [batch, length, width]. True keeps, in a mask that broadcasts to [queries,
/// keys], [batch, queries, keys] or [batch, heads, queries, keys].
template <class T = float, class Device = Host>
class MultiheadAttention : public Module<MultiheadAttention<T, Device>> {
 public:
  /// It evaluates them itself, once where they are equal.
  static constexpr bool takes_expressions = true;

  MultiheadAttention(Index width, Index heads, Device device = {})
      : out_proj(checked_width(width, heads), width, device), heads_(heads) {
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
  std::string settings() const { return detail::text({"embed_dim=", width(), ", num_heads=", heads_}); }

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
    return sinter::linear(x, rows(in_proj_weight.like(x)), rows(in_proj_bias.like(x)));
  }

  template <class X>
  X part(const X& projections, Index which) const {
    return sinter::slice<-1>(projections, which * width(), (which + 1) * width());
  }

  /// A mask for each example holds for all its heads.
  template <int Rank, class Option>
  static auto for_heads(const Option& option) {
    if constexpr (!detail::TensorLike<Option>) {
      return option;
    } else if constexpr (Option::rank == Rank && Rank > 2) {
      return sinter::unsqueeze<-3>(sinter::eval(sinter::detach(option)));
    } else {
      return sinter::eval(sinter::detach(option));
    }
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

  template <class X, class... Options>
  auto attend(const X& q, const X& k, const X& v, const Options&... options) const {
    auto mixed = sinter::transpose<-3, -2>(sinter::attention(split(q), split(k), split(v), options...));
    Shape<X::rank> shape;
    for (int axis = 0; axis < X::rank - 1; ++axis) shape.values[axis] = mixed.shape().values[axis];
    shape.values[X::rank - 1] = width();
    return out_proj(sinter::reshape(std::move(mixed), shape));
  }

  Index heads_;
};

}  // namespace sinter::nn
