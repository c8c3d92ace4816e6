#pragma once

#include <utility>

#include "sinter/host/caches.hpp"
#include "sinter/host/readers.hpp"
#include "sinter/ops/reducers.hpp"

// The loops that are compiled for each reduction.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

template <class T, int Lanes>
struct LaneArray {
  alignas(64) T lanes[Lanes];
};

/// Where the totals of rows go: into the first lanes of a LaneStates, or finished, into whole vectors of results.
struct Totals {
  void* states;
  void* results;
};

using FoldFunction = void(const void* tree, const Stream* inputs, void* states, Index rows, Index columns,
                          bool fetches_ahead);

inline namespace SINTER_HOST_LOOPS {

/// The states of some reductions, field by field. The loops over them are for `fold_lanes`.
template <class Reducer, int Lanes = fold_lanes, class State = typename Reducer::State,
          class Positions = CountTo<State::size>>
struct LaneStates;
template <class Reducer, int Lanes, class... Fields, int... I>
struct LaneStates<Reducer, Lanes, Pack<Fields...>, Ints<I...>> {
  SINTER_HOST_FN Pack<Fields...> get(Index lane) const {
    return {{{static_cast<Fields>(at<I>(fields).lanes[lane])}...}};
  }
  SINTER_HOST_FN void set(Index lane, Pack<Fields...> state) { ((at<I>(fields).lanes[lane] = at<I>(state)), ...); }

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

  SINTER_HOST_FN void keep_first(int count) {
    const Pack<Fields...> identity = Reducer::identity();
    SINTER_SIMD_LOOP
    SINTER_UNROLL_VECTORS(8)
    for (int lane = 0; lane < fold_lanes; ++lane) {
      const Pack<Fields...> state = get(lane);
      set(lane, {{{math::select(lane < count, at<I>(state), at<I>(identity))}...}});
    }
  }

  Pack<LaneArray<Raw<Fields>, Lanes>...> fields;
};

/// A fold along rows leaves this many states of each row, to be merged for all rows together. Compilers merge the
/// lanes of one vector in scalars.
inline constexpr int row_lanes = 16;

template <class Reducer>
using RowStates = LaneStates<FoldsAs<Reducer>, fold_lanes * row_lanes>;

/// Merges neighbours until each row has one state left. Spare lanes repeat real rows.
template <class Reducer>
struct TotalsLoop {
  SINTER_HOST_FN static void run(RowStates<Reducer>* all, Index rows, Index columns, Totals totals) {
    RowStates<Reducer> spare;
    RowStates<Reducer>* halved = &spare;
    Index end = rows * row_lanes;
    if (rows % 2 != 0) {
      SINTER_SIMD_LOOP
      SINTER_UNROLL_VECTORS(2)
      for (int lane = 0; lane < row_lanes; ++lane) all->set(end + lane, all->get(end - row_lanes + lane));
    }
    for (int left = row_lanes; left > 1; left /= 2) {
      end = (end / row_lanes + 1) / 2 * row_lanes;
      for (Index done = 0; done < end; done += row_lanes) {
        SINTER_SIMD_LOOP
        SINTER_UNROLL_VECTORS(2)
        for (int lane = 0; lane < row_lanes; ++lane) {
          const auto merged = Reducer::merge(all->get(2 * (done + lane)), all->get(2 * (done + lane) + 1));
          halved->set(done + lane, merged);
          halved->set(done + row_lanes + lane, merged);  // the partner of an odd last block
        }
      }
      std::swap(all, halved);
    }
    auto* states = static_cast<LaneStates<FoldsAs<Reducer>>*>(totals.states);
    auto* results = static_cast<Raw<typename Reducer::type>*>(totals.results);
    for (Index done = 0; states != nullptr && done < end; done += row_lanes) {
      SINTER_SIMD_LOOP
      for (int lane = 0; lane < row_lanes; ++lane) states->set(done + lane, all->get(done + lane));
    }
    for (Index done = 0; results != nullptr && done < end; done += row_lanes) {
      SINTER_SIMD_LOOP
      for (int lane = 0; lane < row_lanes; ++lane)
        results[done + lane] = Reducer::finish(all->get(done + lane), columns);
    }
  }
};

template <class Reducer, class Reader>
SINTER_HOST_FN void add_block(LaneStates<Reducer>& states, Reader& reader) {
  SINTER_SIMD_LOOP
  SINTER_UNROLL_VECTORS(8)
  for (int lane = 0; lane < fold_lanes; ++lane) states.set(lane, Reducer::add(states.get(lane), reader[lane]));
  reader.advance();
}

/// What FoldAlongLoop does between its blocks: `from(row, column)` gives a function that does one block at each call.
struct NothingBeside {
  SINTER_HOST_FN explicit NothingBeside(const void* erased) : folded_tree(erased) {}
  SINTER_HOST_FN NothingBeside from(Index /*row*/, Index /*column*/) const { return *this; }
  SINTER_HOST_FN void operator()() const {}
  const void* folded_tree;
};

/// Reduces each of at most `fold_lanes` rows into RowStates. What does not fill a block is taken
/// first, from a block whose other lanes are then cleared. With MayBeLong, sums have a second level,
/// and it may prefetch.
template <class Reducer, class Tree, Scalars Mask, bool MayBeLong, class Beside = NothingBeside>
struct FoldAlongLoop {
  SINTER_HOST_FN static void run(const void* erased, const Stream* inputs, void* states, Index rows, Index columns,
                                 [[maybe_unused]] bool fetches_ahead) {
    const Beside beside(erased);
    const Tree tree = *static_cast<const Tree*>(beside.folded_tree);
    const auto ragged = static_cast<int>(columns % fold_lanes);
    const bool is_long = MayBeLong && columns > short_sum * fold_lanes;
    const auto identity = LaneStates<Reducer>::opaque_identity();
    for (Index row = 0; row < rows; ++row) {
      LaneStates<Reducer> partial;
      LaneStates<Reducer> earlier;
      partial.fill(identity);
      if (is_long) earlier.fill(identity);
      for (int pass = ragged != 0 ? 0 : 1; pass < 2; ++pass) {
        Cursor cursor{inputs, row, pass == 0 ? 0 : ragged, fold_lanes, 0};
        auto reader = reader_of<Mask>(tree, cursor);
        Prefetcher<Mask != 0> prefetcher(cursor);
        auto next_beside = beside.from(row, pass == 0 ? columns - fold_lanes : 0);
        for (Index blocks = pass == 0 ? 1 : columns / fold_lanes; blocks > 0; --blocks) {
          if (is_long && blocks % short_sum == 0) {
            earlier.merge(partial);
            partial.fill(identity);
          }
          prefetcher.template advance<fold_lanes>();
          if (MayBeLong && fetches_ahead) reader.template prefetch<fold_lanes>();
          add_block<Reducer>(partial, reader);
          next_beside();
        }
        if (pass == 0) partial.keep_first(ragged);
      }
      if (is_long) partial.merge(earlier);
      SINTER_SIMD_LOOP
      SINTER_UNROLL_VECTORS(2)
      for (int lane = 0; lane < row_lanes; ++lane) {
        const auto pair = [&](int first) __attribute__((always_inline)) {
          return Reducer::merge(partial.get(first), partial.get(first + row_lanes));
        };
        static_cast<RowStates<Reducer>*>(states)->set(row * row_lanes + lane,
                                                      Reducer::merge(pair(lane), pair(lane + 2 * row_lanes)));
      }
    }
  }
};

/// Adds one or more rows to one LaneStates for each strip of columns. A ragged last strip overlaps the one before.
template <class Reducer, class Tree>
struct FoldDownLoop {
  SINTER_HOST_FN static void run(const void* erased, const Stream* inputs, void* states, Index rows, Index columns,
                                 bool /*fetches_ahead*/) {
    const Tree tree = *static_cast<const Tree*>(erased);
    const Index last_strip = larger(columns - fold_lanes, 0);
    const auto identity = LaneStates<Reducer>::opaque_identity();
    auto* results = static_cast<LaneStates<Reducer>*>(states);
    for (Index column = 0; column < columns; column += fold_lanes) {
      LaneStates<Reducer> partial;
      partial.fill(identity);
      Cursor cursor{inputs, 0, smaller(column, last_strip), 0, 1};
      auto reader = reader_of<0>(tree, cursor);
      Index left = rows;
      do {
        add_block<Reducer>(partial, reader);
      } while (--left > 0);
      results++->merge(partial);
    }
  }
};

/// Work on whole LaneStates, for at least their first `lanes` lanes.
template <class Reducer>
struct StateLoops {
  using States = LaneStates<FoldsAs<Reducer>>;
  /// Lanes are taken in groups of this many, so that a few results cost a few vectors and not all.
  static constexpr int group = 8;

  [[gnu::noinline]] static void along(FoldFunction* function, const void* tree, const Stream* inputs, Index rows,
                                      Index columns, Totals totals, bool fetches_ahead) {
    RowStates<Reducer> all;
    function(tree, inputs, &all, rows, columns, fetches_ahead);
    clones_of<TotalsLoop<Reducer>>.best()(&all, rows, columns, totals);
  }

  [[gnu::noinline]] static void clear(void* states) { static_cast<States*>(states)->fill(States::opaque_identity()); }

  [[gnu::noinline]] static void merge(void* into, const void* from, int lanes) {
    States& a = *static_cast<States*>(into);
    const States& b = *static_cast<const States*>(from);
    for (int first = 0; first < lanes; first += group) {
      SINTER_SIMD_LOOP
      for (int i = 0; i < group; ++i) a.set(first + i, Reducer::merge(a.get(first + i), b.get(first + i)));
    }
  }

  /// `from` holds `count` lanes, in strips as FoldDownLoop leaves them. Merges the `last` of those into `width` lanes,
  /// which they take in turns.
  [[gnu::noinline]] static void merge_columns(void* into, const void* from, Index count, Index last, Index width) {
    States& totals = *static_cast<States*>(into);
    const auto* strips = static_cast<const States*>(from);
    const Index whole = count / fold_lanes * fold_lanes;
    for (Index i = count - last, column = 0; i < count; ++i, column = column + 1 == width ? 0 : column + 1) {
      const Index lane = i < whole ? i % fold_lanes : i - (count - fold_lanes);
      totals.set(column, Reducer::merge(totals.get(column), strips[i / fold_lanes].get(lane)));
    }
  }

  [[gnu::noinline]] static void finish(const void* from, int lanes, Index count, void* to) {
    const States& states = *static_cast<const States*>(from);
    auto* results = static_cast<Raw<typename Reducer::type>*>(to);
    for (int first = 0; first < lanes; first += group) {
      SINTER_SIMD_LOOP
      for (int i = 0; i < group; ++i) results[first + i] = Reducer::finish(states.get(first + i), count);
    }
  }
};

}  // namespace SINTER_HOST_LOOPS

/// Its `loop` goes along the rows.
struct FoldKernel : Kernel<FoldFunction> {
  void go_along(const Stream* streams, Index rows, Index columns, Totals totals, bool fetches_ahead = false) const {
    with_totals(loop.best(), tree, streams, rows, columns, totals, fetches_ahead);
  }
  /// Whether `go_along` should prefetch, for so many elements of each input. Within the second cache, prefetches
  /// only compete with the loads.
  bool gains_by_prefetching(Index elements) const {
    return elements * input_count * Index{sizeof(float)} > caches().second;
  }

  /// Adds to one LaneStates for each strip of columns.
  void go_down(const Stream* streams, void* states, Index rows, Index columns) const {
    down.best()(tree, streams, states, rows, columns, false);
  }
  bool can_go_down() const { return down.for_isa[0] != nullptr; }

  FoldKernel on(const void* lanes) const {
    FoldKernel bound = *this;
    bound.tree = lanes;
    return bound;
  }

  /// Absent where there is only one result.
  Clones<FoldFunction> down;
  void (*with_totals)(FoldFunction*, const void*, const Stream*, Index, Index, Totals, bool);
  Index states_bytes;
  int result_size;
  void (*clear)(void* states);
  void (*merge)(void* into, const void* from, int lanes);
  void (*merge_columns)(void* into, const void* from, Index count, Index last, Index width);
  void (*finish)(const void* states, int lanes, Index count, void* results);
};

inline namespace SINTER_HOST_LOOPS {

template <class Reducer, class Lanes, bool MayGoDown>
inline constexpr Clones<FoldFunction> down_clones = {};
template <class Reducer, class Lanes>
inline constexpr Clones<FoldFunction> down_clones<Reducer, Lanes, true> = clones_of<FoldDownLoop<Reducer, Lanes>>;

/// The kernel that folds a tree, without the tree's values.
template <class Reducer, class Tree, bool MayGoDown, bool MayBeLong, Scalars Mask = 0>
inline constexpr FoldKernel fold_kernel{{clones_of<FoldAlongLoop<FoldsAs<Reducer>, LanesOf<Tree>, Mask, MayBeLong>>,
                                         inputs_of<Tree>.slots, inputs_of<Tree>.count, sizeof(LanesOf<Tree>)},
                                        down_clones<FoldsAs<Reducer>, LanesOf<Tree>, MayGoDown>,
                                        &StateLoops<Reducer>::along,
                                        sizeof(LaneStates<FoldsAs<Reducer>>),
                                        sizeof(typename Reducer::type),
                                        &StateLoops<FoldsAs<Reducer>>::clear,
                                        &StateLoops<FoldsAs<Reducer>>::merge,
                                        &StateLoops<FoldsAs<Reducer>>::merge_columns,
                                        &StateLoops<Reducer>::finish};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
