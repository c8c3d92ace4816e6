#pragma once

#include <type_traits>
#include <utility>

#include "sinter/core/attributes.hpp"

namespace sinter::detail {

template <int... I>
using Ints = std::integer_sequence<int, I...>;
template <int N>
using CountTo = std::make_integer_sequence<int, N>;

template <int I, class T>
struct Item {
  T value;
};

template <class Positions, class... Ts>
struct Items;
template <int... I, class... Ts>
struct Items<Ints<I...>, Ts...> : Item<I, Ts>... {};

/// A tuple that works in kernels and costs little to compile.
template <class... Ts>
struct Pack : Items<CountTo<sizeof...(Ts)>, Ts...> {
  static constexpr int size = sizeof...(Ts);
};

template <class... Ts>
SINTER_FN constexpr Pack<Ts...> pack(Ts... values) {
  return {{{values}...}};
}

template <int I, class T>
SINTER_FN constexpr T& at(Item<I, T>& item) {
  return item.value;
}
template <int I, class T>
SINTER_FN constexpr const T& at(const Item<I, T>& item) {
  return item.value;
}

template <int I, class T>
std::type_identity<T> item_type(const Item<I, T>&);
/// The type at position I of a Pack.
template <int I, class P>
using TypeAt = typename decltype(item_type<I>(std::declval<const P&>()))::type;

template <class T>
inline constexpr bool is_pack = false;
template <class... Ts>
inline constexpr bool is_pack<Pack<Ts...>> = true;

}  // namespace sinter::detail
