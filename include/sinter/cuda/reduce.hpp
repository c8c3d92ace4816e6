#pragma once

#include "sinter/cuda/collective.hpp"
#include "sinter/cuda/lanes.hpp"
#include "sinter/cuda/reduce_plan.hpp"

// One launch for any axes. The columns are the axis that is nearest in memory, whether it is reduced or kept. A block's
// threads go along those, then along the other reduced axes, then along the other kept ones. Where that gives too few
// blocks, several share each result, and the last to finish merges their states in a fixed order.

namespace sinter::detail::cuda {

template <class Tree, int Count>
struct ReduceParameters {
  Table<Count> table;
  ReducePlan plan;
  Tree tree;
};

/// For a place at which every input is a whole, aligned vector.
template <int Width, int Count>
struct VectorLoader : Loader<Width, Count> {
  template <int First, class Leaf>
  SINTER_DEVICE_FN auto leaf() const {
    if constexpr (std::same_as<Leaf, Positions>) {
      return Loader<Width, Count>::template leaf<First, Leaf>();
    } else {
      using T = typename Leaf::stored;
      const T* data = reinterpret_cast<const T*>(this->table.slots[First].data);
      return load_vector<T, Width>(data + this->offsets.of[First] + this->place.column);
    }
  }
};

/// The bytes that the states of a thread's lanes take.
template <class Fold>
inline constexpr int state_bytes_of = sizeof(typename Fold::reducer::State) * width_of<Fold>;
/// States of up to four registers leave room for the most blocks on a multiprocessor.
inline constexpr int light_state_bytes = 16;

/// How many vectors of each input a thread loads before it adds any. One is too few to keep memory busy, and more
/// than four in all take too many registers. Gathers and random numbers are not batched.
template <class Fold>
inline constexpr int batch_of = []<int... I>(Ints<I...>) {
  constexpr int inputs = (0 + ... + std::same_as<NodeAt<I, Fold>, Input<typename NodeAt<I, Fold>::stored>>);
  constexpr int positions = (0 + ... + std::same_as<NodeAt<I, Fold>, Positions>);
  if (inputs + positions < sizeof...(I) || inputs == 0 || inputs > 3) return 1;
  return inputs == 1 && state_bytes_of<Fold> <= 2 * light_state_bytes ? 4 : 2;
}(CountTo<Fold::slots - 1>{});

/// Adds this thread's vectors from `column` of `turn` on, as long as a whole batch is left, and moves past them.
template <int First, class Fold, int Count, class State, int Width, int... I>
SINTER_DEVICE_FN void add_batches(State (&states)[Width], const Fold& fold, const Table<Count>& table,
                                  const ReducePlan& plan, Offsets<Count>& offsets, Index& turn, Index& column, int x,
                                  Ints<I...> /*batch*/) {
  constexpr int last = sizeof...(I) - 1;
  const auto next = [&](int /*vector*/) {
    const auto reader =
        fetch<First>(fold.tree, VectorLoader<Width, Count>{{table, offsets, {column + x * Width, 1, Width}}});
    column += plan.batch_columns;
    turn += plan.batch_turns;
    offsets.step(table, plan.kept_loops, plan.batch_turns);
    return reader;
  };
#pragma unroll 1
  while (column + last * plan.batch_columns + (x + 1) * Width <= table.columns &&
         turn + last * plan.batch_turns < plan.reduced_turns) {
    const decltype(next(0)) readers[] = {next(I)...};
#pragma unroll
    for (const auto& reader : readers) {
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) states[lane] = Fold::reducer::add(states[lane], reader[lane]);
    }
  }
}

/// Leaves the block's states in its first threads along the reduced axes; without kept columns, in their first lane.
template <class Reducer, int Width, class State>
SINTER_DEVICE_FN void merge_block(State (&states)[Width], const ReducePlan& plan) {
  const int low = plan.keeps_columns ? plan.column_bits : 0;
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) {
    if (lane > 0 && !plan.keeps_columns) break;
    states[lane] = merge_warps<Reducer, false>(merge_in_warp<Reducer>(states[lane], low, plan.group_bits),
                                               static_cast<int>(threadIdx.x), low, plan.group_bits);
  }
}

/// Writes this block's states. True in the last block of a tile, whose threads then hold those of all its blocks.
template <class Reducer, int Width, class State>
SINTER_DEVICE_FN bool gather_blocks(State (&states)[Width], const ReducePlan& plan) {
  const int thread = static_cast<int>(threadIdx.x);
  const int low = plan.keeps_columns ? plan.column_bits : 0;
  const int members = 1 << (plan.group_bits - low);
  const int member = (thread >> low) & (members - 1);
  const int owners = block_threads / members;
  const int lanes = plan.keeps_columns ? Width : 1;
  const int blocks = static_cast<int>(gridDim.y * gridDim.z);
  const int owner = (thread >> plan.group_bits << low) + (thread & ((1 << low) - 1));
  State* partials = static_cast<State*>(plan.partials) + Index{blockIdx.x} * blocks * lanes * owners + owner;
  const int own = static_cast<int>(blockIdx.z * gridDim.y + blockIdx.y);
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) {
    if (member == 0 && lane < lanes) partials[(own * lanes + lane) * owners] = states[lane];
    states[lane] = Reducer::identity();
  }
  if (!is_last_block(plan.tickets + blockIdx.x, static_cast<unsigned>(blocks))) return false;
#pragma unroll 1
  for (int block = member; block < blocks; block += members) {
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) {
      if (lane < lanes)
        states[lane] =
            Reducer::merge(states[lane], load_fresh(partials[(block * lanes + lane) * owners], CountTo<State::size>{}));
    }
  }
  return true;
}

/// How many blocks must fit a multiprocessor. Left to guess, ptxas spills registers to fit one more.
template <class Tree, int Count>
__host__ __device__ constexpr int resident_blocks() {
  using Fold = NodeAt<fold_slot<Tree>, Tree>;
  // Each slot keeps its offset in registers: this many fit in the 64 that four blocks leave a thread, or the 128 of
  // two.
  constexpr int slots_in_64_registers = 4;
  constexpr int slots_in_128_registers = 12;
  if (Count <= slots_in_64_registers && state_bytes_of<Fold> <= light_state_bytes) return 4;
  return Count <= slots_in_128_registers ? 2 : 1;
}

template <class Tree, class Outputs, int Count = Tree::slots + Outputs::size>
__global__ void __launch_bounds__(block_threads, (resident_blocks<Tree, Count>()))
    reduce_kernel(const __grid_constant__ ReduceParameters<Tree, Count> parameters) {
  constexpr int slot = fold_slot<Tree>;
  using Reducer = typename NodeAt<slot, Tree>::reducer;
  constexpr int width = width_of<NodeAt<slot, Tree>>;
  const Table<Count>& table = parameters.table;
  const ReducePlan& plan = parameters.plan;
  const int thread = static_cast<int>(threadIdx.x);
  const int x = thread & ((1 << plan.column_bits) - 1);
  const int y = (thread & ((1 << plan.group_bits) - 1)) >> plan.column_bits;
  const int row_bits = plan.group_bits - plan.column_bits;

  Index kept = blockIdx.x;
  const Index column_tile = plan.keeps_columns ? plan.column_tiles.split(kept) : blockIdx.y;
  kept = kept * (block_threads >> plan.group_bits) + (thread >> plan.group_bits);
  const Index first_column = (column_tile * width) << plan.column_bits;
  const Index column_step = plan.keeps_columns ? table.columns : (Index{gridDim.y} * width) << plan.column_bits;
  Offsets<Count> base;
  base.advance(table, 0, plan.kept_loops, kept);

  typename Reducer::State states[width];
#pragma unroll
  for (auto& state : states) state = Reducer::identity();
  const Index turns = kept < plan.kept_turns ? plan.reduced_turns : 0;
#pragma unroll 1
  for (Index turn = (Index{blockIdx.z} << row_bits) + y; turn < turns; turn += Index{gridDim.z} << row_bits) {
    Offsets<Count> offsets = base;
    offsets.advance(table, plan.kept_loops, table.loop_count, turn);
    Index column = first_column + offsets.first_column(table);
    if constexpr (constexpr int batch = batch_of<NodeAt<slot, Tree>>; batch > 1) {
      if ((plan.batch_columns | plan.batch_turns) != 0) {
        add_batches<first_slot_of_step<slot, Tree>>(states, node_at<slot>(parameters.tree), table, plan, offsets, turn,
                                                    column, x, CountTo<batch>{});
        if (turn >= turns) break;
      }
    }
#pragma unroll 1
    for (; column < table.columns; column += column_step) {
      const Place place = place_in<width>(column, x, plan.column_bits, table.columns, table.is_wide);
      if (place.count <= 0) break;
      const auto reader = fetch<first_slot_of_step<slot, Tree>>(node_at<slot>(parameters.tree).tree,
                                                                Loader<width, Count>{table, offsets, place});
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        if (lane < place.count) states[lane] = Reducer::add(states[lane], reader[lane]);
      }
    }
  }
#pragma unroll
  for (int lane = 1; lane < width; ++lane) {
    if (!plan.keeps_columns) states[0] = Reducer::merge(states[0], states[lane]);
  }
#pragma unroll 1
  for (bool is_whole = gridDim.y * gridDim.z == 1;; is_whole = true) {
    merge_block<Reducer>(states, plan);
    if (is_whole) break;
    if (!gather_blocks<Reducer>(states, plan)) return;
  }

  const Place place = plan.keeps_columns
                          ? place_in<width>(first_column, x, plan.column_bits, table.columns, table.is_wide)
                          : Place{0, 1, x == 0 ? 1 : 0};
  if (y != 0 || place.count <= 0 || kept >= plan.kept_turns) return;
  FoldedLoader<typename Reducer::type, width, Count> loader{{table, base, place}, {}};
#pragma unroll
  for (int lane = 0; lane < width; ++lane)
    loader.results.values[lane] = Reducer::finish(lane < place.count ? states[lane] : states[0], plan.count);
  store_results<Outputs>(parameters.tree, loader);
}

}  // namespace sinter::detail::cuda
