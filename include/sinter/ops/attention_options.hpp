#pragma once

// The options of attention. It takes them in any order, so each has a type that says what it sets.

#include "sinter/ops/indexing.hpp"
#include "sinter/ops/random.hpp"

namespace sinter {
namespace detail {

/// Which keys a query sees by its position alone.
enum class Causality : Index { none, from_start, from_end };

/// The type of `causal`. A bool does as well, where it is known only at run time.
struct Causal {
  constexpr operator bool() const { return true; }  // NOLINT(google-explicit-constructor)
};
struct CausalFromEnd {};

constexpr Causality causality_of(bool is_causal) { return is_causal ? Causality::from_start : Causality::none; }
constexpr Causality causality_of(CausalFromEnd /*option*/) { return Causality::from_end; }

enum class Setting { unknown, mask, causality, key_count, scale, bias, functor, dropout };

template <Setting Which, class Value>
struct AttentionOption {
  static constexpr Setting setting = Which;
  Value value;
};

template <class X>
constexpr Setting setting_of() {
  using Option = std::remove_cvref_t<X>;
  if constexpr (TensorLike<X>) {
    return Setting::mask;
  } else if constexpr (std::same_as<Option, Causal> || std::same_as<Option, bool> ||
                       std::same_as<Option, CausalFromEnd>) {
    return Setting::causality;
  } else if constexpr (requires { requires std::same_as<decltype(Option::setting), const Setting>; }) {
    return Option::setting;
  } else {
    return Setting::unknown;
  }
}

template <Setting Which, class... Options>
inline constexpr int times_set = (0 + ... + (setting_of<Options>() == Which ? 1 : 0));

template <class... Options>
constexpr void require_attention_options() {
  static_assert(times_set<Setting::unknown, Options...> == 0,
                "sinter: this is no option of attention; pass a bool mask, causal, causal_from_end, key_count(n), "
                "scaled_by(s), biased_by(b), scores_through(f) or dropped(p)");
  static_assert(((TensorLike<Options> || times_set<setting_of<Options>(), Options...> == 1) && ...),
                "sinter: attention takes each option but a mask once, and either causal or causal_from_end; join two "
                "biases with +");
}

/// What the options give for one setting, or else the fallback. Masks are joined.
template <Setting Which, class Fallback>
Fallback&& value_of_setting(Fallback&& fallback) {
  return std::forward<Fallback>(fallback);
}

template <Setting Which, class Fallback, class First, class... Rest>
decltype(auto) value_of_setting([[maybe_unused]] Fallback&& fallback, [[maybe_unused]] First&& first,
                                [[maybe_unused]] Rest&&... rest) {
  if constexpr (setting_of<First>() != Which) {
    return value_of_setting<Which>(std::forward<Fallback>(fallback), std::forward<Rest>(rest)...);
  } else if constexpr (Which == Setting::mask && times_set<Which, Rest...> != 0) {
    return std::forward<First>(first) && value_of_setting<Which>(fallback, std::forward<Rest>(rest)...);
  } else if constexpr (Which == Setting::mask || Which == Setting::causality) {
    return std::forward<First>(first);
  } else {
    return (std::forward<First>(first).value);
  }
}

}  // namespace detail

/// Query i sees only keys 0 to i.
inline constexpr detail::Causal causal{};

/// The last query sees the last key, and each query before it one key fewer.
inline constexpr detail::CausalFromEnd causal_from_end{};

/// Only the first n keys exist, and no other is read. n broadcasts to the axes before `length`.
template <class N>
auto key_count(N&& n) {
  static_assert(detail::TensorLike<N>,
                "sinter: key_count takes an integer tensor, which a graph reads at each replay; for a number, pass "
                "slice<-2>(k, 0, n) and the same of v");
  static_assert(detail::Integer<detail::ValueOf<N>>,
                "sinter: a key count is an integer; convert it with cast<Index>(n)");
  auto readable = detail::readable_indices(std::forward<N>(n));
  return detail::AttentionOption<detail::Setting::key_count, decltype(readable)>{std::move(readable)};
}

/// The factor of the scores, in place of 1 / sqrt(width).
inline auto scaled_by(double scale) {
  if (!detail::math::isfinite(scale)) detail::fail<ValueError>({"scaled_by: the scale must be finite, not ", scale});
  return detail::AttentionOption<detail::Setting::scale, double>{scale};
}

template <detail::TensorLike X>
auto scaled_by(const X& /*scale*/) {
  static_assert(detail::never<X>,
                "sinter: scaled_by takes a number; for a tensor, multiply q by it and pass scaled_by(1)");
}

/// Is added to the scaled scores, and broadcasts to [..., queries, keys]. Minus infinity hides a key.
template <detail::TensorLike B>
auto biased_by(B&& bias) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  require_real<ValueOf<B>>();
  if constexpr (Half<ValueOf<B>>) {
    return sinter::biased_by(map_nodes<float>(Identity{}, std::forward<B>(bias)));
  } else {
    return AttentionOption<Setting::bias, std::remove_cvref_t<B>>{std::forward<B>(bias)};
  }
}

/// Replaces each scaled and biased score by `functor(score, query position, key position)`.
template <class Functor>
auto scores_through(Functor functor) {
  static_assert(std::is_trivially_copy_constructible_v<Functor> && std::is_trivially_destructible_v<Functor>,
                "sinter: a functor is copied into kernels byte by byte; pass a tensor to biased_by, not as a member");
  return detail::AttentionOption<detail::Setting::functor, Functor>{functor};
}

/// Zeroes each weight with probability p, and scales the others by 1 / (1 - p).
inline auto dropped(double p) {
  return detail::AttentionOption<detail::Setting::dropout, double>{detail::checked_probability(p)};
}

}  // namespace sinter
