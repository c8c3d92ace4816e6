#pragma once

#include "sinter/cuda/lanes.hpp"
#include "sinter/cuda/row_sharing.hpp"

// A row stage is one launch of one of two kernels. The first keeps the row in registers, and so reads it once; it needs
// aligned rows of one length, and takes steps of one type for equal. The second takes anything, in one pass over the
// row for each distinct fold, and computes kept values again where they are used. It can share a row between blocks.

namespace sinter::detail::cuda {

struct RowPlan {
  Index rows;
  /// `1 << shift` threads of a block share a row.
  int shift;
  /// The columns that all threads of a row take in one turn.
  int column_step;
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

/// A thread holds this many 16-byte vectors of a row, and a warp neighbouring ones.
inline constexpr int held_vectors = 8;
template <int Width>
inline constexpr int held_chunks = Width > 4 ? held_vectors / 2 : held_vectors;

/// The registers that hold the result of a step: one value, or for a kept row this thread's elements.
template <class Node, int Elements>
struct StepResult {};
template <Role R, class Tree, class Reducer, int Elements>
struct StepResult<Step<R, Tree, Reducer>, Elements> {
  typename Step<R, Tree, Reducer>::type values[R == Role::keep ? Elements : 1];
};

template <class Tree, int Elements, class Slots = CountTo<Tree::slots>>
struct StepResults;
template <class Tree, int Elements, int... Slot>
struct StepResults<Tree, Elements, Ints<Slot...>> : Pack<StepResult<NodeAt<Slot, Tree>, Elements>...> {};

/// The step whose result the one in a slot shares, when steps of one type are equal.
template <int Slot, class Tree>
constexpr int merged_slot() {
  if constexpr (IsStep<NodeAt<Slot, Tree>>) {
    return is_closed<NodeAt<Slot, Tree>> ? twin_of<Slot, Tree> : Slot;
  } else {
    return Slot;
  }
}
template <int Slot, class Tree>
inline constexpr int merged = merged_slot<Slot, Tree>();

/// Both kernels' work on one row, around the way that each walks it.
template <class Tree, class Outputs, bool InRegisters>
class Row {
 public:
  static constexpr int count = Tree::slots + Outputs::size;
  static constexpr int width = width_of<Tree, Outputs>;
  static constexpr int chunks = held_chunks<width>;

  SINTER_DEVICE_FN Row(const RowParameters<Tree, count>& parameters, Index row, int thread, bool is_real)
      : parameters_(parameters),
        table_(parameters.table),
        plan_(parameters.plan),
        row_(row),
        thread_(thread),
        is_real_(is_real) {
    offsets_.advance(table_, 0, table_.loop_count, row);
    if constexpr (InRegisters) {
      first_ = ((thread & -warp_size) * chunks + (thread & (warp_size - 1))) * width;
      left_ = static_cast<int>(table_.columns) - first_;
#pragma unroll
      for (int slot = 0; slot < count; ++slot) {
        starts_[slot] = table_.slots[slot].data + (offsets_.of[slot] + first_) * table_.slots[slot].element_size;
        asm("" : "+l"(starts_[slot]));  // or nvcc works the address out again for every vector
        __builtin_assume(__isGlobal(starts_[slot]));
      }
    } else {
      first_ = offsets_.first_column(table_) + ((job().piece * width) << plan_.shift);
    }
  }

  template <bool Ends, int... Slot>
  SINTER_DEVICE_FN void run(Ints<Slot...> /*steps*/) {
    if (!(run_step<Slot>() && ...)) return;
    find_row_again();
    if constexpr (Ends) {
      if (x() == 0 && is_real_ && job().piece == 0) store_results<Outputs>(parameters_.tree, once());
    } else {
      for_each_place(table_.columns, [&](const auto& source) { store_results<Outputs>(parameters_.tree, source); });
    }
  }

 private:
  /// A place in the row, with the results of the steps so far.
  template <int Width, bool IsPacked>
  struct Source : Loader<Width, count> {
    template <int First, class Leaf>
    SINTER_DEVICE_FN auto leaf() const {
      if constexpr (IsPacked && std::same_as<Leaf, Input<typename Leaf::stored>>) {
        return load_vector<typename Leaf::stored, Width>(packed<typename Leaf::stored>(First));
      } else {
        return Loader<Width, count>::template leaf<First, Leaf>();
      }
    }

    template <int Target, class T>
    SINTER_DEVICE_FN void store(const Vector<T, Width>& vector) const {
      if constexpr (IsPacked) {
        *reinterpret_cast<Vector<T, Width>*>(packed<T>(Target)) = vector;
      } else {
        Loader<Width, count>::template store<Target>(vector);
      }
    }

    template <int Slot>
    SINTER_DEVICE_FN auto result() const {
      using Node = NodeAt<Slot, Tree>;
      const auto& held = at<(InRegisters ? merged<Slot, Tree> : Slot)>(row.results_);
      if constexpr (Node::role != Role::keep) {
        return Uniform<typename Node::type>{held.values[0]};
      } else if constexpr (InRegisters) {
        Lanes<typename Node::type, Width> lanes;
#pragma unroll
        for (int lane = 0; lane < Width; ++lane) lanes.values[lane] = held.values[chunk * Width + lane];
        return lanes;
      } else {
        return row.template fetch_step<Slot>(*this);
      }
    }

    template <class T>
    SINTER_DEVICE_FN T* packed(int slot) const {
      return reinterpret_cast<T*>(row.starts_[slot]) + chunk * warp_size * Width;
    }

    const Row& row;
    int chunk;
  };

  SINTER_DEVICE_FN int x() const { return InRegisters ? thread_ : thread_ & ((1 << plan_.shift) - 1); }
  SINTER_DEVICE_FN RowJob job() const { return !InRegisters && plan_.sharing.is_on() ? job_of_block() : RowJob{}; }
  SINTER_DEVICE_FN Source<1, false> once() const { return {{table_, offsets_, {0, 1, 1}}, *this, 0}; }

  /// Each pass works out the offsets that it uses, so that those of the others take no registers meanwhile.
  SINTER_DEVICE_FN void find_row_again() {
    if constexpr (!InRegisters) {
      asm volatile("" : "+l"(row_));
#pragma unroll
      for (int slot = 0; slot < count; ++slot) offsets_.of[slot] = 0;
      offsets_.advance(table_, 0, table_.loop_count, row_);
    }
  }

  template <class Visit>
  SINTER_DEVICE_FN void for_each_place(Index length, const Visit& visit) const {
    if constexpr (InRegisters) {
#pragma unroll
      for (int chunk = 0; chunk < chunks; ++chunk) {
        if (chunk * warp_size * width >= left_) break;
        visit(Source<width, true>{{table_, offsets_, {first_ + chunk * warp_size * width, 1, width}}, *this, chunk});
      }
    } else {
#pragma unroll 1
      for (Index column = first_; is_real_ && column < length; column += plan_.column_step) {
        const Place place = place_in<width>(column, x(), plan_.shift, length, table_.is_wide);
        if (place.count > 0) visit(Source<width, false>{{table_, offsets_, place}, *this, 0});
      }
    }
  }

  template <int Slot, class From>
  SINTER_DEVICE_FN auto fetch_step(const From& source) const {
    return fetch<first_slot_of_step<Slot, Tree>>(node_at<Slot>(parameters_.tree).tree, source);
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
      if constexpr (Node::role != Role::keep) find_row_again();
      if constexpr (Node::role == Role::per_row) {
        values[0] = fetch_step<Slot>(once())[0];
      } else if constexpr (Node::role == Role::fold) {
        if (InRegisters || !reuse<Slot>()) return fold_step<Slot, typename Node::reducer>(values[0]);
      } else if constexpr (InRegisters) {
        for_each_place(0, [&](const auto& source) {
          const auto reader = fetch_step<Slot>(source);
#pragma unroll
          for (int lane = 0; lane < width; ++lane) values[source.chunk * width + lane] = reader[lane];
        });
      }
    }
    return true;
  }

  template <int Slot, class Reducer>
  SINTER_DEVICE_FN bool fold_step(typename Reducer::type& result) const {
    const Index length = InRegisters ? table_.columns : table_.slots[Slot].length;
    auto state = Reducer::identity();
    if constexpr (InRegisters) {
      state = merge_threads<Reducer, true>(fold_own<Slot, Reducer>(length), thread_, 0, warp_bits);
      if (blockDim.x > warp_size) state = merge_threads<Reducer, true>(state, thread_, warp_bits, plan_.shift);
    } else {
      const int pass = table_.slots[Slot].pass;
      if (pass < job().pass) {
        state = take_over<Reducer>(plan_.sharing, job().row, pass);
      } else {
        state = fold_own<Slot, Reducer>(length);
      }
      state = merge_threads<Reducer, true>(state, thread_, 0, plan_.shift);
      if (plan_.sharing.is_on() && pass == job().pass) {
        hand_on(state, plan_.sharing, job());
        return false;
      }
    }
    result = Reducer::finish(state, length);
    return true;
  }

  /// The state of this thread's elements.
  template <int Slot, class Reducer>
  SINTER_DEVICE_FN auto fold_own(Index length) const {
    auto state = Reducer::identity();
    auto earlier = Reducer::identity();
    int turns = 0;
    for_each_place(length, [&](const auto& source) {
      const auto reader = fetch_step<Slot>(source);
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        if (lane < source.place.count) state = Reducer::add(state, reader[lane]);
      }
      if (!InRegisters && ++turns % short_row_sum == 0) {
        earlier = Reducer::merge(earlier, state);
        state = Reducer::identity();
      }
    });
    if constexpr (!InRegisters) state = Reducer::merge(earlier, state);
    return state;
  }

  const RowParameters<Tree, count>& parameters_;
  const Table<count>& table_;
  const RowPlan& plan_;
  Index row_;
  int thread_;
  bool is_real_;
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
  const Index row = Index{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row >= parameters.plan.rows) return;
  Row<Tree, Outputs, true>(parameters, row, static_cast<int>(threadIdx.x), true).template run<Ends>(StepSlots<Tree>{});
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
  // Threads past the last row still take part in their warp's shuffles.
  const bool is_real = row < plan.rows;
  Row<Tree, Outputs, false>(parameters, is_real ? row : 0, static_cast<int>(threadIdx.x), is_real)
      .template run<Ends>(StepSlots<Tree>{});
}

}  // namespace sinter::detail::cuda
