#pragma once

#include <cstring>

#include "sinter/expr/generated.hpp"
#include "sinter/lower/evaluation.hpp"
#include "sinter/lower/gemm_pattern.hpp"

// Subtrees of one type need not be equal, so repeats are found at run time, and only where a type stands twice.

namespace sinter::detail {

/// How often the type Part stands in the expression Whole.
template <class Part, class Whole>
inline constexpr int occurrences = std::same_as<Part, Whole> ? 1 : 0;
template <class Part, class Op, class T, int Rank, class Device, class... Children>
inline constexpr int occurrences<Part, Expression<Op, T, Rank, Device, Children...>> =
    std::same_as<Part, Expression<Op, T, Rank, Device, Children...>> ? 1 : (0 + ... + occurrences<Part, Children>);

/// Padding can make equal values look different, which only costs a repeat.
template <class T>
bool same_bytes(const T& a, const T& b) {
  return std::is_empty_v<T> || std::memcmp(&a, &b, sizeof(T)) == 0;  // NOLINT(bugprone-suspicious-memory-comparison)
}

template <class Op>
bool same_operation(const Op& a, const Op& b) {
  if constexpr (IsUserFunctor<Op>) {
    return same_bytes(a.functor, b.functor);
  } else {
    return same_bytes(a, b);
  }
}

template <class N>
bool same_value(const N& a, const N& b) {
  if constexpr (N::kind == Kind::leaf) {
    return a.tensor.data() == b.tensor.data() && a.shape() == b.shape() && a.tensor.strides() == b.tensor.strides() &&
           a.write_count == b.write_count;
  } else if constexpr (N::kind == Kind::constant) {
    return same_bytes(a.value, b.value);
  } else {
    return a.shape() == b.shape() && same_operation(a.op, b.op) && [&]<int... I>(Ints<I...>) {
      return (same_value(at<I>(a.children), at<I>(b.children)) && ...);
    }(CountTo<N::arity>{});
  }
}

/// Calls `visit` on each operand of a node.
template <class N, class Visit>
void for_each_child(const N& node, Visit visit) {
  if constexpr (N::kind != Kind::leaf && N::kind != Kind::constant) {
    [&]<int... I>(Ints<I...>) { (visit(at<I>(node.children)), ...); }(CountTo<N::arity>{});
  }
}

template <class N>
inline constexpr char type_tag = 0;

/// Whether a GEMM that takes this node reads the node's operand instead.
template <class N>
constexpr bool is_looked_through() {
  if constexpr (N::kind == Kind::view) {
    return N::op_type::cover != Cover::part;
  } else {
    return scaled_operand<N>() >= 0;
  }
}

/// Lists a node, and says whether an equal one came before it.
inline bool list_repeat(std::vector<Repeated>& repeats, const void* node, const void* type,
                        bool (*same)(const void*, const void*)) {
  const std::size_t position = repeats.size();
  std::size_t first = 0;
  while (first < position && !(repeats[first].type == type && same(repeats[first].node, node))) ++first;
  repeats.push_back({node, type, first});
  repeats[first].is_shared = first != position;
  return first != position;
}

/// Lists the nodes of Root that may equal others. Under a repeat that is read from memory there is nothing more to
/// list, as it will not run. Any other is fused into its reader, which must then find the stages under it.
template <class Root, bool IsReadFromMemory = false, class N>
void find_repeats(std::vector<Repeated>& repeats, const N& node) {
  if constexpr (N::node_count > 1) {
    constexpr bool multiplies = N::kind == Kind::matmul || N::kind == Kind::attention;
    constexpr bool passes_on = IsReadFromMemory && is_looked_through<N>();
    if constexpr (N::kind != Kind::view && occurrences < N, Root >> 1) {
      const auto same = [](const void* a, const void* b) {
        return same_value(*static_cast<const N*>(a), *static_cast<const N*>(b));
      };
      const bool is_repeat = list_repeat(repeats, &node, &type_tag<N>, same);
      if (is_repeat && (multiplies || (IsReadFromMemory && !passes_on))) return;
    }
    for_each_child(node, [&](const auto& child) { find_repeats<Root, multiplies || passes_on>(repeats, child); });
  }
}

}  // namespace sinter::detail
