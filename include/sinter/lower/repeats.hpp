#pragma once

#include <cstring>

#include "sinter/core/small_vector.hpp"
#include "sinter/expr/kernel_tree.hpp"
#include "sinter/lower/gemm_pattern.hpp"
#include "sinter/lower/wide.hpp"

// Subtrees of one type need not be equal, so repeats are found at run time, and only where a type stands twice.

namespace sinter::detail {

/// How often the type Part stands in the expression Whole.
template <class Part, class Whole>
inline constexpr int occurrences = std::same_as<Part, Whole> ? 1 : 0;
template <class Part, class Op, class T, int Rank, class Device, class... Children>
inline constexpr int occurrences<Part, Node<Op, T, Rank, Device, Children...>> =
    std::same_as<Part, Node<Op, T, Rank, Device, Children...>> ? 1 : (0 + ... + occurrences<Part, Children>);

template <class Part, class Whole>
inline constexpr bool occurs_twice = 1 < occurrences<Part, Whole>;

/// Whether the type of N, or of any inner node under it, stands more than once in Root.
template <class N, class Root>
inline constexpr bool holds_repeats = false;
template <class Op, class T, int Rank, class Device, class... Children, class Root>
inline constexpr bool holds_repeats<Node<Op, T, Rank, Device, Children...>, Root> =
    occurs_twice<Node<Op, T, Rank, Device, Children...>, Root> || (holds_repeats<Children, Root> || ...);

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

template <class T, int Rank, class Device>
[[gnu::noinline]] bool same_elements(const Leaf<T, Rank, Device>& a, const Leaf<T, Rank, Device>& b) {
  return a.data == b.data && a.extents == b.extents && a.strides == b.strides && a.write_count == b.write_count;
}

template <class T, class Device>
bool same_elements(const Wide<T, Device>& a, const Wide<T, Device>& b) {
  return *a.operand == *b.operand;
}

/// Whether two nodes of one type have the same value. WithHistories, their Variables must be the same ones too.
template <bool WithHistories, class N>
bool same_value(const N& a, const N& b) {
  if constexpr (N::kind == Kind::leaf) {
    if constexpr (WithHistories && N::tracked) {
      if (a.history != b.history) return false;
    }
    return same_elements(a, b);
  } else if constexpr (N::kind == Kind::constant) {
    return same_bytes(a.value, b.value);
  } else {
    return same_bytes(a.extents, b.extents) && same_operation(a.op, b.op) && [&]<int... I>(Ints<I...>) {
      return (same_value<WithHistories>(at<I>(a.children), at<I>(b.children)) && ...);
    }(CountTo<N::arity>{});
  }
}

using SameNodes = bool (*)(const void* a, const void* b);

template <bool WithHistories, class N>
bool same_erased(const void* a, const void* b) {
  return same_value<WithHistories>(*static_cast<const N*>(a), *static_cast<const N*>(b));
}

/// Its address stands for a type.
template <class N>
inline constexpr char type_tag = 0;

/// A node that may equal others in one expression. The first of them to run leaves its result for the rest.
struct Repeated {
  const void* node;
  const void* type;
  /// The position of the first equal node in the list; the other fields count only there.
  int first;
  bool is_shared = false;
  bool is_done = false;
  Operand result = {};
};

class Repeats {
 public:
  /// Lists a node, and says whether an equal one came before it.
  template <bool WithHistories, class N>
  bool add(const N& node) {
    return add(&node, &type_tag<N>, &same_erased<WithHistories, N>);
  }

  /// The entry that all nodes equal to this one share, or null if there are no others.
  [[gnu::noinline]] Repeated* shared(const void* node) const {
    for (const Repeated& entry : entries_) {
      if (entry.node == node) return entries_[entry.first].is_shared ? &entries_[entry.first] : nullptr;
    }
    return nullptr;
  }

  /// Whether `test` holds for every listed node that equals this one.
  template <class Test>
  bool all_equal_ones(const void* node, const Test& test) const {
    const Repeated* first = shared(node);
    bool holds = true;
    for (const Repeated& entry : entries_) holds = holds && (&entries_[entry.first] != first || test(entry.node));
    return holds;
  }

  bool has_any() const {
    bool found = false;
    for (const Repeated& entry : entries_) found |= entry.is_shared;
    return found;
  }

  void clear() { entries_.clear(); }

 private:
  [[gnu::noinline]] bool add(const void* node, const void* type, SameNodes same) {
    const int position = entries_.size();
    int first = 0;
    while (first < position && !(entries_[first].type == type && same(entries_[first].node, node))) ++first;
    entries_.push_back({node, type, first});
    entries_[first].is_shared = first != position;
    return first != position;
  }

  SmallVector<Repeated> entries_;
};

/// Whether a GEMM that takes this node reads the node's operand instead.
template <class N>
constexpr bool is_looked_through() {
  if constexpr (N::kind == Kind::view) {
    return N::op_type::cover != Cover::part;
  } else {
    return scaled_operand<N>() >= 0;
  }
}

/// Whether a node takes none of its operands into its own kernel.
template <class N>
concept ReadsOperandsFromMemory = N::kind == Kind::product || N::op_type::reads_operands_from_memory;

/// Lists the nodes of Root that may equal others. Under a repeat that is read from memory there is nothing more to
/// list, as it will not run. Any other is fused into its reader, which must then find the stages under it.
template <class Root, bool IsReadFromMemory = false, class N>
void find_repeats(Repeats& repeats, const N& node) {
  if constexpr (holds_repeats<N, Root>) {
    constexpr bool stores_operands = ReadsOperandsFromMemory<N>;
    constexpr bool passes_on = IsReadFromMemory && is_looked_through<N>();
    if constexpr (N::kind != Kind::view && occurs_twice<N, Root>) {
      if (repeats.add<false>(node) && (stores_operands || (IsReadFromMemory && !passes_on))) return;
    }
    [&]<int... I>(Ints<I...>) {
      (find_repeats<Root, (stores_operands || passes_on)>(repeats, at<I>(node.children)), ...);
    }(CountTo<N::arity>{});
  }
}

}  // namespace sinter::detail
