#pragma once

#include <cstdint>
#include <cstring>

#include "sinter/host/isa.hpp"
#include "sinter/lower/steps.hpp"

// The only host code that is compiled for each expression: loops over blocks of packed elements. Whatever is not
// packed (strides, broadcasts, gathers, random bits) is put in small buffers first, by code that is compiled once.

// g++ keeps a block in registers only if told to unroll its vectors; clang does so unasked.
#ifdef __clang__
#define SINTER_UNROLL_VECTORS(count)
#else
#define SINTER_UNROLL_VECTORS(count) SINTER_UNROLL(count)
#endif

namespace sinter::detail::host {

inline constexpr int map_lanes = 32;
inline constexpr int fold_lanes = 64;

/// Rows of packed elements. Each has at least as many as the loop has lanes; a step of 0 repeats those.
struct Stream {
  char* data;
  /// In bytes, from one element and from one row to the next.
  Index step;
  Index row_step;
};

/// A bit for each input of a kernel whose stream is one packed value for each row, which it keeps in a register.
using Scalars = std::uint64_t;

/// Compilers vectorise loads of bool badly.
template <class T>
using Raw = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;

template <class T, int Lanes>
struct LaneArray {
  alignas(64) T lanes[Lanes];
};

template <class Tree>
using CalledAs = decltype(Tree::op);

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
    if (!is_on(cursor.next[0].data != nullptr)) return;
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
    for (std::size_t line = 0; line < Lanes * sizeof(float) / 64; ++line) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_[0]), 0, 2);  // NOLINT(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(next_[1]), 0, 2);  // NOLINT(performance-no-int-to-ptr)
      next_[0] += 64;
      next_[1] += 64;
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

  const char* block;
  Index step;
};

template <class T>
struct LiteralReader {
  SINTER_HOST_FN T operator[](int /*lane*/) const { return value; }
  SINTER_HOST_FN void advance() {}

  T value;
};

template <class Result, class Op, class Positions, class... Readers>
struct ApplyReader;
template <class Result, class Op, int... I, class... Readers>
struct ApplyReader<Result, Op, Ints<I...>, Readers...> {
  SINTER_HOST_FN Result operator[](int lane) const {
    if constexpr (IsUserFunctor<Op>) {
      return static_cast<Result>(op.functor(at<I>(readers)[lane]...));
    } else {
      return static_cast<Result>(op(at<I>(readers)[lane]...));
    }
  }
  SINTER_HOST_FN void advance() { (at<I>(readers).advance(), ...); }

  Op op;
  Pack<Readers...> readers;
};

template <Scalars Mask, class Tree>
SINTER_HOST_FN auto reader_of(const Tree& tree, Cursor& cursor);

/// The part of a mask that concerns argument Argument of a tree.
template <class Tree, int... I>
constexpr Scalars mask_after(Scalars mask, Ints<I...> /*arguments*/) {
  const int before = (0 + ... + inputs_of<ArgumentOf<I, Tree>>.count);
  return before < 64 ? mask >> before : 0;
}
template <Scalars Mask, class Tree, int Argument>
inline constexpr Scalars argument_mask = mask_after<Tree>(Mask, CountTo<(Mask == 0 ? 0 : Argument)>{});

template <Scalars Mask, class Tree, int... I>
SINTER_HOST_FN auto apply_reader(const Tree& tree, Cursor& cursor, Ints<I...> /*arguments*/) {
  return ApplyReader<typename Tree::type, CalledAs<Tree>, Ints<I...>,
                     decltype(reader_of<argument_mask<Mask, Tree, I>>(at<I>(tree.arguments), cursor))...>{
      tree.op, {{{reader_of<argument_mask<Mask, Tree, I>>(at<I>(tree.arguments), cursor)}...}}};
}

/// Takes one stream for each of `inputs_of<Tree>`.
template <Scalars Mask, class Tree>
SINTER_HOST_FN auto reader_of(const Tree& tree, Cursor& cursor) {
  if constexpr (IsProgram<Tree>) {
    return reader_of<Mask>(at<arity_of<Tree> - 1>(tree.arguments), cursor);
  } else if constexpr (IsApply<Tree>) {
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

/// Computes rows of at least `map_lanes` columns. A ragged end is one more block that overlaps the last; it is
/// computed before that and stored after, so an output may be an input too.
template <class Tree, class Outputs, Scalars Mask, class Positions = CountTo<Outputs::size>>
struct MapLoop;
template <class Tree, class... Outputs, Scalars Mask, int... I>
struct MapLoop<Tree, Pack<Outputs...>, Mask, Ints<I...>> {
  SINTER_HOST_FN static void run(const void* erased, const Stream* inputs, const Stream* outputs, Index rows,
                                 Index columns) {
    const Tree tree = *static_cast<const Tree*>(erased);
    const bool is_ragged = columns % map_lanes != 0;
    const Index whole_blocks = columns / map_lanes;
    Pack<LaneArray<Raw<Outputs>, map_lanes>...> ends;
    for (Index row = 0; row < rows; ++row) {
      const auto starts = pack(reinterpret_cast<Raw<Outputs>*>(outputs[I].data + row * outputs[I].row_step)...);
      for (int pass = 0; pass < (is_ragged ? 3 : 1); ++pass) {
        const Index column = pass == 0 ? 0 : pass == 1 ? columns - map_lanes : (whole_blocks - 1) * map_lanes;
        Cursor cursor{inputs, row, column, map_lanes, 0};
        auto reader = reader_of<Mask>(tree, cursor);
        auto to = pass == 1 ? pack(+at<I>(ends).lanes...) : pack((at<I>(starts) + column)...);
        Prefetcher<Mask != 0> prefetcher(cursor);
        for (Index blocks = pass > 0 ? 1 : whole_blocks - (is_ragged ? 1 : 0); blocks > 0; --blocks) {
          prefetcher.template advance<map_lanes>();
          SINTER_SIMD_LOOP
          SINTER_UNROLL_VECTORS(4)
          for (int lane = 0; lane < map_lanes; ++lane) {
            const auto value = reader[lane];
            ((at<I>(to)[lane] = static_cast<Raw<Outputs>>(output_value<I>(value))), ...);
          }
          reader.advance();
          ((at<I>(to) += map_lanes), ...);
        }
      }
      if (is_ragged)
        (std::memcpy(at<I>(starts) + columns - map_lanes, at<I>(ends).lanes, sizeof(Outputs) * map_lanes), ...);
    }
  }
};

/// The states of `fold_lanes` reductions, field by field.
template <class Reducer, class State = typename Reducer::State, class Positions = CountTo<State::size>>
struct LaneStates;
template <class Reducer, class... Fields, int... I>
struct LaneStates<Reducer, Pack<Fields...>, Ints<I...>> {
  SINTER_HOST_FN Pack<Fields...> get(int lane) const { return {{{static_cast<Fields>(at<I>(fields).lanes[lane])}...}}; }
  SINTER_HOST_FN void set(int lane, Pack<Fields...> state) { ((at<I>(fields).lanes[lane] = at<I>(state)), ...); }

  SINTER_HOST_FN void fill(Pack<Fields...> state) {
    SINTER_SIMD_LOOP
    SINTER_UNROLL_VECTORS(8)
    for (int lane = 0; lane < fold_lanes; ++lane) set(lane, state);
  }

  SINTER_HOST_FN void merge(const LaneStates& other) {
    SINTER_SIMD_LOOP
    SINTER_UNROLL_VECTORS(8)
    for (int lane = 0; lane < fold_lanes; ++lane) set(lane, Reducer::merge(get(lane), other.get(lane)));
  }

  /// The identity, hidden from the optimiser, which would fill with zeros through a slow `rep stos`.
  SINTER_HOST_FN static Pack<Fields...> opaque_identity() {
    Pack<Fields...> identity = Reducer::identity();
    asm("" : "+m"(identity));
    return identity;
  }

  SINTER_HOST_FN void clear_outside(int first, int last) {
    const Pack<Fields...> identity = Reducer::identity();
    SINTER_SIMD_LOOP
    SINTER_UNROLL_VECTORS(8)
    for (int lane = 0; lane < fold_lanes; ++lane) {
      const Pack<Fields...> state = get(lane);
      set(lane, {{{math::select((lane >= first) & (lane < last), at<I>(state), at<I>(identity))}...}});
    }
  }

  /// Merges all lanes, pairwise.
  template <int Half = fold_lanes / 2>
  SINTER_HOST_FN Pack<Fields...> total() {
    if constexpr (Half == 0) {
      return get(0);
    } else {
      SINTER_SIMD_LOOP
      SINTER_UNROLL_VECTORS(4)
      for (int lane = 0; lane < Half; ++lane) set(lane, Reducer::merge(get(lane), get(lane + Half)));
      return total<Half / 2>();
    }
  }

  Pack<LaneArray<Raw<Fields>, fold_lanes>...> fields;
};

/// Along: reduces each of at most `fold_lanes` rows, and sets that lane of one LaneStates.
/// Down: adds all rows to one LaneStates for each strip of columns. A ragged last strip overlaps the one before.
template <class Reducer, class Tree, Scalars Mask>
struct FoldLoop {
  SINTER_HOST_FN static void run(const void* erased, const Stream* inputs, void* states, Index rows, Index columns,
                                 bool down) {
    if (Mask != 0) down = false;
    const Tree tree = *static_cast<const Tree*>(erased);
    auto* results = static_cast<LaneStates<Reducer>*>(states);
    const Index last_block = larger(columns - fold_lanes, 0);
    const auto ragged = static_cast<int>(down ? 0 : columns % fold_lanes);
    const Index lines = down ? divide_up(columns, fold_lanes) : rows;
    const auto identity = LaneStates<Reducer>::opaque_identity();
    for (Index line = 0; line < lines; ++line) {
      LaneStates<Reducer> partial;
      LaneStates<Reducer> whole;
      for (int pass = 0; pass < (ragged != 0 ? 2 : 1); ++pass) {
        if (pass == 1) whole.fill(identity), whole.merge(partial);
        partial.fill(identity);
        Cursor cursor = down ? Cursor{inputs, 0, smaller(line * fold_lanes, last_block), 0, 1}
                             : Cursor{inputs, line, pass == 1 ? last_block : 0, fold_lanes, 0};
        auto reader = reader_of<Mask>(tree, cursor);
        Prefetcher<Mask != 0> prefetcher(cursor);
        for (Index blocks = down ? rows : pass == 1 ? 1 : columns / fold_lanes; blocks > 0; --blocks) {
          prefetcher.template advance<fold_lanes>();
          SINTER_SIMD_LOOP
          SINTER_UNROLL_VECTORS(8)
          for (int lane = 0; lane < fold_lanes; ++lane)
            partial.set(lane, Reducer::add(partial.get(lane), reader[lane]));
          reader.advance();
        }
      }
      if (ragged != 0) {
        const int first = columns < fold_lanes ? 0 : fold_lanes - ragged;
        partial.clear_outside(first, first + ragged);
        partial.merge(whole);
      }
      if (down) {
        results[line].merge(partial);
      } else {
        results->set(static_cast<int>(line), partial.total());
      }
    }
  }
};

/// Work on whole LaneStates, for at least their first `lanes` lanes.
template <class Reducer>
struct StateLoops {
  using States = LaneStates<Reducer>;
  static constexpr int group = 8;

  static void clear(void* states) { static_cast<States*>(states)->fill(States::opaque_identity()); }

  static void merge(void* into, const void* from, int lanes) {
    States& a = *static_cast<States*>(into);
    const States& b = *static_cast<const States*>(from);
    for (int first = 0; first < lanes; first += group) {
      SINTER_SIMD_LOOP
      for (int i = 0; i < group; ++i) a.set(first + i, Reducer::merge(a.get(first + i), b.get(first + i)));
    }
  }

  static void finish(const void* from, int lanes, Index count, void* to) {
    const States& states = *static_cast<const States*>(from);
    auto* results = static_cast<Raw<typename Reducer::type>*>(to);
    for (int first = 0; first < lanes; first += group) {
      SINTER_SIMD_LOOP
      for (int i = 0; i < group; ++i) results[first + i] = Reducer::finish(states.get(first + i), count);
    }
  }
};

}  // namespace SINTER_HOST_LOOPS

/// A compiled loop with its tree, and the slots that it reads, counted from the tree's first.
template <class Function>
struct Kernel {
  Function function;
  const void* tree;
  const int* inputs;
  int input_count;
};

using MapKernel = Kernel<void (*)(const void*, const Stream*, const Stream*, Index, Index)>;

struct FoldKernel : Kernel<void (*)(const void*, const Stream*, void*, Index, Index, bool)> {
  Index states_bytes;
  int result_size;
  void (*clear)(void* states);
  void (*merge)(void* into, const void* from, int lanes);
  void (*finish)(const void* states, int lanes, Index count, void* results);
};

inline namespace SINTER_HOST_LOOPS {

template <class Outputs, Scalars Mask = 0, class Tree>
MapKernel map_kernel(const Tree& tree) {
  return {best_clone<MapLoop<Tree, Outputs, Mask>, const void*, const Stream*, const Stream*, Index, Index>(), &tree,
          inputs_of<Tree>.slots, inputs_of<Tree>.count};
}

template <Scalars Mask = 0, class Tree, class Reducer>
FoldKernel fold_kernel(const Step<Role::fold, Tree, Reducer>& step) {
  using Loops = StateLoops<Reducer>;
  return {{best_clone<FoldLoop<Reducer, Tree, Mask>, const void*, const Stream*, void*, Index, Index, bool>(),
           &step.tree, inputs_of<Tree>.slots, inputs_of<Tree>.count},
          sizeof(LaneStates<Reducer>),
          sizeof(typename Reducer::type),
          &Loops::clear,
          &Loops::merge,
          &Loops::finish};
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
