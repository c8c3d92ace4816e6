#pragma once

#include <cstdint>

#include "sinter/core/philox.hpp"
#include "sinter/core/random_state.hpp"
#include "sinter/expr/generated.hpp"
#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

template <class T>
struct Uniform {
  static constexpr const char* name = "uniform";
  template <class... Words>
  SINTER_FN Computed<T> operator()(Words... words) const {
    if constexpr (Half<T>) {
      // Only as many bits as T holds, or rounding would reach 1.
      constexpr int bits = std::same_as<T, float16> ? 11 : 8;
      return static_cast<float>(static_cast<std::int32_t>((words, ...) >> (32 - bits))) / (1 << bits);
    } else {
      return uniform<T>(words...);
    }
  }
};

template <class T>
struct Normal {
  static constexpr const char* name = "normal";
  template <class... Words>
  SINTER_FN Computed<T> operator()(Words... words) const {
    return standard_normal<Computed<T>>(words...);
  }
};

template <class T, class Distribution, int Rank, class Device>
auto draw(Distribution distribution, const Shape<Rank>& shape, Device device) {
  require_real<T>();
  auto words = random_words(shape, device);
  if constexpr (std::same_as<T, double>) {
    return map_nodes<T>(distribution, std::move(words), random_words(shape, device));
  } else {
    return map_nodes<T>(distribution, std::move(words));
  }
}

/// Drops an element where the top 31 bits of its word are below the threshold.
template <class T>
struct Dropout {
  static constexpr const char* name = "dropout";
  static constexpr unsigned reads[] = {0b10, 0};
  T scale;
  std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t> threshold;  // as wide as T: no padding

  static Dropout with(double p) {
    return {static_cast<T>(p < 1 ? 1 / (1 - p) : 0), static_cast<std::uint32_t>(p * 0x1p31)};
  }

  SINTER_FN T operator()(T x, std::uint32_t word) const {
    return x * math::select(word >> 1U >= static_cast<std::uint32_t>(threshold), scale, T(0));
  }
  template <int I>
  SINTER_FN T pullback(T gradient, T /*y*/, T /*x*/, std::uint32_t word) const {
    return (*this)(gradient, word);
  }
};

inline double checked_probability(double p) {
  if (math::isnan(p) || p < 0 || p > 1) fail<ValueError>({"dropout: p is a probability, from 0 to 1, not ", p});
  return p;
}

}  // namespace detail

/// Zeroes each element with probability p and scales the others by 1 / (1 - p). The mask is drawn here, once.
template <detail::TensorLike X>
auto dropout(X&& x, double p) {
  using T = detail::Computed<detail::ValueOf<X>>;
  detail::require_real<detail::ValueOf<X>>();
  const auto op = detail::Dropout<T>::with(detail::checked_probability(p));
  // Even ranks that are seeded alike need masks of their own.
  auto words = detail::random_words(x.shape(), x.device(), detail::current_generator().rank_offset());
  return detail::map_nodes<detail::ValueOf<X>>(op, std::forward<X>(x), std::move(words));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
