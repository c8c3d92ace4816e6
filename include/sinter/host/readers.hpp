#pragma once

#include <cstdint>

#include "sinter/host/isa.hpp"
#include "sinter/host/tuning.hpp"
#include "sinter/lower/stage.hpp"
#include "sinter/lower/steps.hpp"

// A reader gives the value of a kernel tree in each lane of a block, and moves on to the next block.

// g++ keeps a block in registers only if told to unroll its vectors; clang does so unasked.
#ifdef __clang__
#define SINTER_UNROLL_VECTORS(count)
#else
#define SINTER_UNROLL_VECTORS(count) SINTER_UNROLL(count)
#endif

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

/// Rows of packed elements. Each has at least as many as the loop has lanes; a step of 0 repeats those.
struct Stream {
  char* data;
  /// In bytes, from one element and from one row to the next.
  Index step;
  Index row_step;
};

/// A compiled loop, and the slots that it reads, counted from its tree's first. All but `tree` is constant data.
template <class Function>
struct Kernel {
  Clones<Function> loop;
  const int* inputs;
  int input_count;
  int tree_bytes;
  /// What `lanes_of` gave.
  const void* tree = nullptr;
};

/// A bit for each input of a kernel whose stream is one packed value for each row, which it keeps in a register.
using Scalars = std::uint64_t;
inline constexpr int most_scalars = 64;

constexpr bool is_scalar(Scalars scalars, int input) { return input < most_scalars && (scalars >> input & 1U) != 0; }

/// Compilers vectorise loads of bool badly.
template <class T>
using Raw = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;

/// Whether a tree holds more than operators. Its work then fills the processor's window, and loads start too late.
template <class Tree>
inline constexpr bool is_costly = false;
template <class Result, class Op, class... Arguments>
inline constexpr bool is_costly<Apply<Result, Op, Arguments...>> = !is_operator<Op> || (is_costly<Arguments> || ...);

/// What a loop sees of a tree: every leaf and step is a stream of packed elements, wherever those come from. Trees that
/// differ only in that share their loops.
template <class Tree>
struct LaneTree {
  using type = Input<typename Tree::stored>;
};
template <class Tree>
using LanesOf = typename LaneTree<Tree>::type;
template <class T>
struct LaneTree<Literal<T>> {
  using type = Literal<T>;
};
template <class Result, class Op, class... Arguments>
struct LaneTree<Apply<Result, Op, Arguments...>> {
  using type = Apply<Result, Op, LanesOf<Arguments>...>;
};
template <class Result, class Op, class... Arguments>
struct LaneTree<Apply<Result, Program<Op>, Arguments...>>
    : LaneTree<typename Apply<Result, Program<Op>, Arguments...>::result_tree> {};

template <class Tree>
LanesOf<Tree> lanes_of([[maybe_unused]] const Tree& tree) {
  if constexpr (std::same_as<Tree, LanesOf<Tree>>) {
    return tree;
  } else if constexpr (IsProgram<Tree>) {
    return lanes_of(at<arity_of<Tree> - 1>(tree.arguments));
  } else if constexpr (IsApply<Tree>) {
    return [&]<int... I>(Ints<I...>) {
      return LanesOf<Tree>{tree.op, {{{lanes_of(at<I>(tree.arguments))}...}}};
    }(CountTo<arity_of<Tree>>{});
  } else {
    return {};
  }
}

inline namespace SINTER_HOST_LOOPS {

/// Where readers start, and how they move from one block to the next: along the row, or down to the next.
struct Cursor {
  const Stream* next;
  Index row;
  Index column;
  Index columns_per_block;
  Index rows_per_block;
};

/// In a row stage, a pass over values in cache fetches what later passes will need from memory: the two streams after
/// its inputs, unless the first is null.
template <bool Enabled>
class Prefetcher {
 public:
  SINTER_HOST_FN explicit Prefetcher(const Cursor& cursor) {
    if (!is_on(Enabled && cursor.next[0].data != nullptr)) return;
    for (int i = 0; i < 2; ++i) {
      const Stream& stream = cursor.next[i];
      next_[i] = reinterpret_cast<std::uintptr_t>(stream.data) +
                 static_cast<std::uintptr_t>(cursor.row * stream.row_step + cursor.column * Index{sizeof(float)});
    }
  }

  template <int Lanes>
  SINTER_HOST_FN void advance() {
    if (!is_on(next_[0] != 0)) return;
    SINTER_UNROLL(4)
    for (std::size_t line = 0; line < Lanes * sizeof(float) / cache_line_bytes; ++line) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_[0]), 0, 2);  // NOLINT(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(next_[1]), 0, 2);  // NOLINT(performance-no-int-to-ptr)
      next_[0] += cache_line_bytes;
      next_[1] += cache_line_bytes;
    }
  }

 private:
  /// A function, or nvcc would warn of loops that cannot be reached.
  SINTER_HOST_FN static bool is_on(bool has_streams) { return Enabled && has_streams; }

  /// They may run past the end of a tensor, which a pointer must not.
  std::uintptr_t next_[2] = {};
};

template <class T>
struct StreamReader {
  SINTER_HOST_FN Computed<T> operator[](int lane) const {
    return static_cast<Computed<T>>(reinterpret_cast<const Raw<T>*>(block)[lane]);
  }
  SINTER_HOST_FN void advance() { block += step; }
  template <int Lanes>
  SINTER_HOST_FN void prefetch() const {
    const std::uintptr_t ahead =
        reinterpret_cast<std::uintptr_t>(block) + static_cast<std::uintptr_t>(prefetched_elements / Lanes * step);
    SINTER_UNROLL(8)
    for (std::size_t line = 0; line < Lanes * sizeof(T); line += cache_line_bytes)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + line));  // NOLINT(performance-no-int-to-ptr)
  }

  const char* block;
  Index step;
};

template <class T>
struct LiteralReader {
  SINTER_HOST_FN T operator[](int /*lane*/) const { return value; }
  SINTER_HOST_FN void advance() {}
  template <int Lanes>
  SINTER_HOST_FN void prefetch() const {}

  T value;
};

template <class Result, class Op, class Positions, class... Readers>
struct ApplyReader;
template <class Result, class Op, int... I, class... Readers>
struct ApplyReader<Result, Op, Ints<I...>, Readers...> {
  SINTER_HOST_FN Result operator[](int lane) const {
    if constexpr (IsUserFunctor<Op>) {
      return result_of<Op, Result>(math::sealed(op.functor(math::sealed(at<I>(readers)[lane])...)));
    } else {
      return result_of<Op, Result>(op(at<I>(readers)[lane]...));
    }
  }
  SINTER_HOST_FN void advance() { (at<I>(readers).advance(), ...); }
  template <int Lanes>
  SINTER_HOST_FN void prefetch() const {
    (at<I>(readers).template prefetch<Lanes>(), ...);
  }

  Op op;
  Pack<Readers...> readers;
};

template <Scalars Mask, class Tree>
SINTER_HOST_FN auto reader_of(const Tree& tree, Cursor& cursor);

/// The part of a mask that concerns one argument of a tree.
template <Scalars Mask, class Tree, int Argument, int Before = Tree::template first_slot<Argument>>
inline constexpr Scalars argument_mask = Before < most_scalars ? Mask >> (Before % most_scalars) : 0;

template <Scalars Mask, class Tree, int... I>
SINTER_HOST_FN auto apply_reader(const Tree& tree, Cursor& cursor, Ints<I...> /*arguments*/) {
  return ApplyReader<typename Tree::type, typename Tree::op_type, Ints<I...>,
                     decltype(reader_of<argument_mask<Mask, Tree, I>>(at<I>(tree.arguments), cursor))...>{
      tree.op, {{{reader_of<argument_mask<Mask, Tree, I>>(at<I>(tree.arguments), cursor)}...}}};
}

/// Takes one stream for each input of a lane tree.
template <Scalars Mask, class Tree>
SINTER_HOST_FN auto reader_of(const Tree& tree, Cursor& cursor) {
  if constexpr (IsApply<Tree>) {
    return apply_reader<Mask>(tree, cursor, CountTo<arity_of<Tree>>{});
  } else if constexpr (IsLiteral<Tree>) {
    return LiteralReader<typename Tree::type>{tree.value};
  } else if constexpr (Mask % 2 == 1) {
    const Stream& stream = *cursor.next++;
    return LiteralReader<typename Tree::type>{
        StreamReader<typename Tree::stored>{stream.data + cursor.row * stream.step, 0}[0]};
  } else {
    const Stream& stream = *cursor.next++;
    return StreamReader<typename Tree::stored>{
        stream.data + cursor.row * stream.row_step + cursor.column * stream.step,
        cursor.rows_per_block * stream.row_step + cursor.columns_per_block * stream.step};
  }
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
