#pragma once

#include "sinter/cuda/row_loads.hpp"
#include "sinter/cuda/row_sharing.hpp"
#include "sinter/cuda/row_steps.hpp"

// A row stage is one launch of one of two kernels. The first keeps the row in registers, and so reads it once; it needs
// aligned rows of one length, and takes steps of one type for equal. The second takes anything, in one pass over the
// row for each distinct fold, and computes kept values again where they are used. There the two folds of a softmax
// share a pass, and blocks can share a row.

namespace sinter::detail::cuda {

struct RowPlan {
  Index rows;
  /// `1 << shift` threads of a block share a row.
  int shift;
  /// The columns from one of a thread's vectors to its next; in registers, from its first to its second.
  int column_step;
  /// The slot whose sectors skew the rows.
  int guide;
  /// Whether threads take vectors in the passes of the folds, and in that of the results. Skewed rows allow that where
  /// all that a pass moves is skewed alike.
  bool folds_are_wide;
  bool results_are_wide;
  RowSharing sharing;
};

template <class Tree, int Count>
struct RowParameters {
  Table<Count> table;
  RowPlan plan;
  Tree tree;
};

/// A thread starts a new partial sum after this many vectors, which keeps a long float sum accurate.
inline constexpr int short_row_sum = 64;

/// Both kernels' work on one row, around the way that each walks it.
template <class Tree, class Outputs, bool InRegisters>
class Row {
 public:
  static constexpr int count = Tree::slots + Outputs::size;
  static constexpr int width = width_of<Tree, Outputs>;
  static constexpr int chunks = held_chunks<width>;

  /// Threads past the last row load and store nothing along it, but take part in their warp's shuffles.
  SINTER_DEVICE_FN Row(const RowParameters<Tree, count>& parameters, Index row)
      : parameters_(parameters),
        table_(parameters.table),
        plan_(parameters.plan),
        is_real_(row < plan_.rows),
        row_(is_real_ ? row : 0) {
    if constexpr (InRegisters) {
      offsets_.advance(table_, 0, table_.loop_count, row_);
      first_ = ((x() & -warp_size) * chunks + (x() & (warp_size - 1))) * width;
      left_ = is_real_ ? static_cast<int>(table_.columns) - first_ : 0;
      asm("" : "+r"(left_));  // or nvcc works it out again for every vector
      find_starts(CountTo<count>{});
    } else {
      first_ = (job().piece * width) << plan_.shift;
      if (table_.is_skewed) {
        const Slot& guide = table_.slots[plan_.guide];
        first_ -= static_cast<int>((offset_of_row(table_, guide, row_) + guide.phase) & guide.skew_mask);
      }
    }
  }

  template <bool Ends, int... Slot>
  SINTER_DEVICE_FN void run(Ints<Slot...> /*steps*/) {
    if (!(run_step<Slot>() && ...)) return;
    find_row_again();
    if constexpr (Ends) {
      if (x() == 0 && is_real_ && job().piece == 0) store_results<Outputs>(parameters_.tree, once());
    } else {
      for_each_place<0, Tree>(table_.columns, plan_.results_are_wide,
                              [&](const auto& source) { store_results<Outputs>(parameters_.tree, source); });
    }
  }

 private:
  using NothingAhead = ReadAhead<Tree, width, 1, Ints<>>;

  /// One of the vectors that a thread holds.
  template <class Ahead>
  struct HeldSource : Loader<width, count> {
    template <int First, class Leaf>
    SINTER_DEVICE_FN auto leaf() const {
      if constexpr (IsInput<Leaf>) {
        return at<First>(ahead).vectors[chunk];
      } else {
        return Loader<width, count>::template leaf<First, Leaf>();
      }
    }

    template <int Target, class T>
    SINTER_DEVICE_FN void store(const Vector<T, width>& vector) const {
      T* first = reinterpret_cast<T*>(row.starts_[Target]) + row.column_of(chunk);
      *reinterpret_cast<Vector<T, width>*>(first) = vector;
    }

    template <int Slot>
    SINTER_DEVICE_FN auto result() const {
      using Node = NodeAt<Slot, Tree>;
      const auto& held = at<merged<Slot, Tree>>(row.results_);
      if constexpr (IsKept<Node>) {
        return held.values + chunk * width;
      } else {
        return Uniform<typename Node::type>{held.values[0]};
      }
    }

    const Row& row;
    int chunk;
    const Ahead& ahead;
  };

  /// A place in a pass, or the one value of a row. Inputs that are not read ahead are loaded here.
  template <int Width, class Ahead = NothingAhead, bool IsInFold = false>
  struct PassSource : Loader<Width, count> {
    template <int First, class Leaf>
    SINTER_DEVICE_FN auto leaf() const {
      if constexpr (IsInput<Leaf> && !std::same_as<Ahead, NothingAhead>) {
        using T = typename Leaf::stored;
        const Slot& slot = this->table.slots[First];
        if (is_one_vector<Width>(slot, this->place)) return lanes_of<Computed<T>, Width>(at<First>(*ahead).vectors[0]);
        Strided<T> from = scalars_of<T, Width>(slot, this->offsets.of[First], this->place);
        // What a fold reads nearly always lies as the guide does, so rotating would only lengthen the code.
        from.rotates = from.rotates && !IsInFold;
        return lanes_of<Computed<T>, Width>(load_strided<T, Width>(from));
      } else {
        return Loader<Width, count>::template leaf<First, Leaf>();
      }
    }

    template <int Slot>
    SINTER_DEVICE_FN auto result() const {
      using Node = NodeAt<Slot, Tree>;
      if constexpr (IsKept<Node>) {
        return row.template fetch_step<Slot>(*this);
      } else {
        return Uniform<typename Node::type>{at<(InRegisters ? merged<Slot, Tree> : Slot)>(row.results_).values[0]};
      }
    }

    const Row& row;
    const Ahead* ahead;
  };

  SINTER_DEVICE_FN int x() const { return InRegisters ? thread_ : thread_ & ((1 << plan_.shift) - 1); }
  SINTER_DEVICE_FN RowJob job() const { return !InRegisters && plan_.sharing.is_on() ? job_of_block() : RowJob{}; }
  SINTER_DEVICE_FN PassSource<1> once() const { return {{table_, offsets_, {0, 1, 1}}, *this, nullptr}; }

  template <int Slot, class From>
  SINTER_DEVICE_FN auto fetch_step(const From& source) const {
    return fetch<first_slot_of_step<Slot, Tree>>(node_at<Slot>(parameters_.tree).tree, source);
  }

  template <int... Slot>
  SINTER_DEVICE_FN void find_starts(Ints<Slot...> /*slots*/) {
    ((walked_size<Slot, Tree, Outputs> > 0 ? find_start(Slot, walked_size<Slot, Tree, Outputs>) : void()), ...);
  }

  SINTER_DEVICE_FN void find_start(int slot, int element_size) {
    starts_[slot] = table_.slots[slot].data + (offsets_.of[slot] + first_) * element_size;
    asm("" : "+l"(starts_[slot]));  // or nvcc works the address out again for every vector
    __builtin_assume(__isGlobal(starts_[slot]));
  }

  SINTER_DEVICE_FN int column_of(int chunk) const { return column_of_chunk<width>(chunk, plan_.column_step); }
  SINTER_DEVICE_FN bool has(int chunk) const { return column_of(chunk) < left_; }

  /// Each pass works out the offsets that it uses, so that those of the others take no registers meanwhile.
  SINTER_DEVICE_FN void find_row_again() {
    if constexpr (!InRegisters) {
      asm volatile("" : "+l"(row_));
#pragma unroll
      for (int slot = 0; slot < count; ++slot) offsets_.of[slot] = 0;
      offsets_.advance(table_, 0, table_.loop_count, row_);
    }
  }

  /// Calls `visit(source)` at each of this thread's places, for a part of the tree that starts at slot First.
  template <int First, class Part, class Visit>
  SINTER_DEVICE_FN void for_each_place(Index length, bool is_wide, const Visit& visit) const {
    using Inputs = InputsOfPart<First, Part, Tree, !InRegisters>;
    if constexpr (InRegisters) {
      // A held row leaves no registers to load ahead into, and what follows it mostly reads parameters from the cache.
      constexpr bool holds_row = keeps_before<First + Part::slots, Tree>(StepSlots<Tree>{});
      constexpr int loads = Inputs::count > 1 ? loads_of_several_inputs : loads_of_one_input;
      constexpr int lead = holds_row || Inputs::count == 0 ? 0 : places_in_flight(Inputs::count, loads, chunks);
      walk_chunks<typename Inputs::Slots, lead>(visit);
    } else {
      constexpr int turns = places_in_flight(Inputs::count, loads_of_a_pass, loads_of_a_pass);
      walk_turns<typename Inputs::Slots, turns, !std::same_as<Part, Tree>>(length, is_wide, visit);
    }
  }

  /// Loads each chunk Lead chunks before it is visited, so that the arithmetic of one does not delay the next load.
  template <class Inputs, int Lead, class Visit>
  SINTER_DEVICE_FN void walk_chunks(const Visit& visit) const {
    using Ahead = ReadAhead<Tree, width, chunks, Inputs>;
    Ahead ahead;
    if constexpr (Lead > 0) {
#pragma unroll
      for (int chunk = 0; chunk < Lead; ++chunk) {
        // With a `break`, ptxas would convert the first chunk before it loads the second.
        if (has(chunk)) ahead.load(chunk, starts_, column_of(chunk));
      }
    }
#pragma unroll
    for (int chunk = 0; chunk < chunks; ++chunk) {
      if (!has(chunk)) break;
      if constexpr (Lead == 0) ahead.load(chunk, starts_, column_of(chunk));
      visit(HeldSource<Ahead>{{table_, offsets_, {first_ + column_of(chunk), 1, width}}, *this, chunk, ahead});
      if constexpr (Lead > 0 && Lead < chunks) {
        if (const int next = chunk + Lead; next < chunks && has(next)) ahead.load(next, starts_, column_of(next));
      }
    }
  }

  /// Walks the row in a loop, which loads the vectors of Turns turns at once.
  template <class Inputs, int Turns, bool IsInFold, class Visit>
  SINTER_DEVICE_FN void walk_turns(Index length, bool is_wide, const Visit& visit) const {
    using Ahead = std::conditional_t<Turns == 1, NothingAhead, ReadAhead<Tree, width, Turns, Inputs>>;
    Ahead ahead{};
    unsigned turn = 0;
#pragma unroll 1
    for (Index column = first_; is_real_ && column < length; column += plan_.column_step, ahead.move_up()) {
      Place place{column + x() * width, 1, width};
      if (is_wide && turn++ % Turns == 0)
        ahead.fill(table_.slots, offsets_.of, place.column, plan_.column_step, length);
      if (!is_wide) {
        place = place_in<width>(column, x(), plan_.shift, length, false);
      } else if (place.column < 0) {  // A skewed row may begin inside a vector.
        place = {0, 1, at_most(length, static_cast<int>(place.column) + width)};
      } else {
        place.count = at_most(length - place.column, width);
      }
      if (place.count <= 0) continue;
      visit(PassSource<width, Ahead, IsInFold>{{table_, offsets_, place}, *this, &ahead});
    }
  }

  /// Takes the result of an equal earlier step, if there is one.
  template <int Slot, int From = 0>
  SINTER_DEVICE_FN bool reuse() {
    if constexpr (constexpr int twin = twin_of<Slot, Tree, From>; twin != Slot) {
      if (table_.slots[Slot].same_as != twin) return reuse<Slot, twin + 1>();
      at<Slot>(results_) = at<twin>(results_);
      return true;
    } else {
      return false;
    }
  }

  /// False where the block's job ends with this step.
  template <int Slot>
  SINTER_DEVICE_FN bool run_step() {
    using Node = NodeAt<Slot, Tree>;
    if constexpr (!InRegisters || merged<Slot, Tree> == Slot) {
      auto& values = at<Slot>(results_).values;
      if constexpr (Node::role == Role::per_row) {
        if constexpr (Node::slots > 1) find_row_again();
        values[0] = fetch_step<Slot>(once())[0];
      } else if constexpr (Node::role == Role::fold) {
        if (InRegisters || !reuse<Slot>()) return fold_step<Slot, typename Node::reducer>(values[0]);
      } else if constexpr (InRegisters) {
        for_each_place<first_slot_of_step<Slot, Tree>, typename Node::tree_type>(0, true, [&](const auto& source) {
          const auto reader = fetch_step<Slot>(source);
#pragma unroll
          for (int lane = 0; lane < width; ++lane) values[source.chunk * width + lane] = reader[lane];
        });
      }
    }
    return true;
  }

  /// Where each pass reads memory, a sum of powers shares the pass of the largest number before it.
  template <int Slot, class Reducer, class T>
  SINTER_DEVICE_FN bool fold_step(T& result) {
    const Index length = InRegisters ? table_.columns : table_.slots[Slot].length;
    if constexpr (constexpr int sum = sum_of_powers_after<Slot, Tree>; !InRegisters && sum >= 0) {
      using Both = LargestAndPowers<T>;
      typename Both::State state;
      if (!fold_row<Slot, Both>(state, length)) return false;
      result = Both::largest_of(state);
      at<sum>(results_).values[0] = NodeAt<sum, Tree>::reducer::finish(pack(Both::total_of(state)), length);
    } else if constexpr (InRegisters || !FollowsLargest<NodeAt<Slot, Tree>>) {
      typename Reducer::State state;
      if (!fold_row<Slot, Reducer>(state, length)) return false;
      result = Reducer::finish(state, length);
    }
    return true;
  }

  /// Finds the state of the whole row. False where the block has handed on that of its piece instead.
  template <int Slot, class Reducer, class State>
  SINTER_DEVICE_FN bool fold_row(State& state, Index length) {
    const int pass = table_.slots[Slot].pass;
    if (const RowJob own = job(); !InRegisters && pass < own.pass) {
      state = take_over<Reducer>(plan_.sharing, own.row, pass);
    } else {
      find_row_again();
      state = fold_own<Slot, Reducer>(length);
    }
    state = merge_row<Reducer, InRegisters>(state, thread_, plan_.shift);
    if (InRegisters || !plan_.sharing.is_on() || pass != job_of_block().pass) return true;
    hand_on(state, plan_.sharing, job_of_block());
    return false;
  }

  /// Adds the first `count` lanes of a reader. In a lambda, CUDA 12.6 would compile both branches.
  template <class Reducer, class T, class State, class Reader>
  SINTER_DEVICE_FN static State add_place(State state, const Reader& reader, int count) {
    if constexpr (std::same_as<Reducer, LargestAndPowers<T>>) {
      return Reducer::add_lanes(state, lanes_of<T, width>(reader), count);
    } else {
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        if (lane < count) state = Reducer::add(state, reader[lane]);
      }
      return state;
    }
  }

  /// The state of this thread's elements.
  template <int Slot, class Reducer>
  SINTER_DEVICE_FN auto fold_own(Index length) const {
    auto state = Reducer::identity();
    auto earlier = Reducer::identity();
    int turns = 0;
    const auto add = [&](const auto& source) {
      state =
          add_place<Reducer, typename NodeAt<Slot, Tree>::type>(state, fetch_step<Slot>(source), source.place.count);
      if (!InRegisters && ++turns % short_row_sum == 0) {
        earlier = Reducer::merge(earlier, state);
        state = Reducer::identity();
      }
    };
    for_each_place<first_slot_of_step<Slot, Tree>, typename NodeAt<Slot, Tree>::tree_type>(length, plan_.folds_are_wide,
                                                                                           add);
    if constexpr (!InRegisters) state = Reducer::merge(earlier, state);
    return state;
  }

  const RowParameters<Tree, count>& parameters_;
  const Table<count>& table_;
  const RowPlan& plan_;
  bool is_real_;
  Index row_;
  int thread_ = static_cast<int>(threadIdx.x);
  /// In registers: this thread's first column, and how many there are from there on. Otherwise the block's first.
  int first_ = 0;
  int left_ = 0;
  char* starts_[count];
  Offsets<count> offsets_;
  StepResults<Tree, InRegisters ? chunks * width : 1> results_;
};

template <class Tree, class Outputs, bool Ends, int Count = Tree::slots + Outputs::size>
__global__ void __launch_bounds__(block_threads)
    row_in_registers_kernel(const __grid_constant__ RowParameters<Tree, Count> parameters) {
  Row<Tree, Outputs, true>(parameters, Index{blockIdx.x} * blockDim.y + threadIdx.y)
      .template run<Ends>(StepSlots<Tree>{});
}

template <class Tree, class Outputs, bool Ends, int Count = Tree::slots + Outputs::size>
__global__ void __launch_bounds__(most_row_threads)
    row_in_passes_kernel(const __grid_constant__ RowParameters<Tree, Count> parameters) {
  const RowPlan& plan = parameters.plan;
  Index row = Index{blockIdx.x} * (blockDim.x >> plan.shift) + (threadIdx.x >> plan.shift);
  if (plan.sharing.is_on()) {
    draw_job(plan.sharing);
    row = job_of_block().row;
  }
  Row<Tree, Outputs, false>(parameters, row).template run<Ends>(StepSlots<Tree>{});
}

}  // namespace sinter::detail::cuda
