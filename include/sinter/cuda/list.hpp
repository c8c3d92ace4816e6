#pragma once

#include <cstddef>
#include <cstdint>

#include "sinter/core/math.hpp"
#include "sinter/cuda/collective.hpp"
#include "sinter/cuda/lanes.hpp"
#include "sinter/lower/list_stage.hpp"

namespace sinter::detail {
namespace cuda {

/// The tensors of one launch. They travel as its arguments, so nothing is uploaded when a gradient's address changes.
struct ListTable {
  static constexpr int capacity = 88;  // keeps the arguments within 4 KiB

  /// Takes tensors from the front of the list, and gives each at least one block, which counts its step.
  ListTable(List& list, Index block_elements) {
    for (; count < capacity && !list.empty(); ++count, list = list.subspan(1)) {
      entries[count] = list.front();
      first_block[count + 1] = checked_blocks(blocks() + larger(divide_up(list.front().count, block_elements), 1));
    }
  }

  unsigned blocks() const { return first_block[count]; }

  /// The tensor that a block works on.
  SINTER_DEVICE_FN int position(unsigned block) const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (first_block[middle] <= block ? low : high) = middle;
    }
    return low;
  }

  ListEntry entries[capacity] = {};
  unsigned first_block[capacity + 1] = {};
  int count = 0;
};

/// A thread takes `turns` runs of neighbouring elements. A run of T is 16 bytes.
template <class T>
struct ListTile {
  static constexpr int width = 16 / sizeof(T);
  static constexpr int turns = Half<T> ? 1 : 2;
  static constexpr Index block_elements = Index{block_threads} * width * turns;

  SINTER_DEVICE_FN ListTile(const ListTable& table, int position)
      : first_((blockIdx.x - table.first_block[position]) * block_elements + threadIdx.x * width),
        count_(table.entries[position].count) {}

  /// Zeros beyond the tensor's end.
  template <class U>
  SINTER_DEVICE_FN Vector<U, width> load(const U* array, int turn) const {
    using Element = typename Vector<U, width>::Element;
    if (is_whole(array, turn)) return *reinterpret_cast<const Vector<U, width>*>(array + start(turn));
    Vector<U, width> run{};
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      if (start(turn) + lane < count_) run.elements[lane] = reinterpret_cast<const Element*>(array)[start(turn) + lane];
    }
    return run;
  }

  template <class U>
  SINTER_DEVICE_FN void store(U* array, int turn, const Vector<U, width>& run) const {
    using Element = typename Vector<U, width>::Element;
    if (is_whole(array, turn)) {
      // The intrinsic, since nvcc splits some plain stores of a vector into their elements.
      uint4 parts[sizeof run / sizeof(uint4)];
      memcpy(parts, &run, sizeof run);
      auto* next = reinterpret_cast<uint4*>(array + start(turn));
      for (const uint4 part : parts) __stwb(next++, part);
      return;
    }
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      if (start(turn) + lane < count_) reinterpret_cast<Element*>(array)[start(turn) + lane] = run.elements[lane];
    }
  }

 private:
  SINTER_DEVICE_FN Index start(int turn) const { return first_ + turn * block_threads * width; }
  SINTER_DEVICE_FN bool is_whole(const void* array, int turn) const {
    return start(turn) + width <= count_ && reinterpret_cast<std::uintptr_t>(array) % 16 == 0;
  }

  Index first_;
  Index count_;
};

template <class Rule, class Given>
struct UpdateParameters {
  ListTable table;
  Rule rule;
  const Given* numbers;
  const double* veto;
  unsigned* tickets;
};

/// The last of a tensor's blocks to have read its count of steps writes the new one, so counting takes no launch.
SINTER_DEVICE_FN void count_step(const ListTable& table, int position, unsigned* tickets, Index step) {
  const unsigned others = table.first_block[position + 1] - table.first_block[position] - 1;
  __threadfence();
  if (atomicInc(tickets + position, others) == others) *table.entries[position].steps = step;
}

template <class T, class Rule, class Given>
__global__ void __launch_bounds__(block_threads)
    update_kernel(const __grid_constant__ UpdateParameters<Rule, Given> given) {
  using C = Computed<T>;
  using Tile = ListTile<T>;
  constexpr int most_states = Rule::states > 0 ? Rule::states : 1;
  if (given.veto != nullptr && math::isnan(*given.veto)) return;
  const int position = given.table.position(blockIdx.x);
  const ListEntry& entry = given.table.entries[position];
  const Tile tile(given.table, position);
  const auto state_array = [&](int k) { return static_cast<C*>(entry.state) + k * state_stride(entry.count); };

  // The loads are under way while one thread works out the coefficients, in double.
  Vector<T, Tile::width> values[Tile::turns], gradients[Tile::turns];
  Vector<C, Tile::width> states[Tile::turns][most_states];
#pragma unroll
  for (int turn = 0; turn < Tile::turns; ++turn) {
    values[turn] = tile.load(static_cast<const T*>(entry.values), turn);
    gradients[turn] = tile.load(static_cast<const T*>(entry.gradients), turn);
#pragma unroll
    for (int k = 0; k < Rule::states; ++k) states[turn][k] = tile.load(state_array(k), turn);
  }
  __shared__ decltype(given.rule.template at<C>(*given.numbers, 0)) shared;
  const bool counts = threadIdx.x == 0 && entry.steps != nullptr;
  const Index step = counts ? *entry.steps + 1 : 0;
  if (threadIdx.x == 0) shared = given.rule.template at<C>(*given.numbers, step);
  __syncthreads();
  if (counts) count_step(given.table, position, given.tickets, step);

  const auto update = shared;
#pragma unroll
  for (int turn = 0; turn < Tile::turns; ++turn) {
#pragma unroll
    for (int lane = 0; lane < Tile::width; ++lane) {
      C value = values[turn].get(lane);
      C state[most_states];
#pragma unroll
      for (int k = 0; k < Rule::states; ++k) state[k] = states[turn][k].get(lane);
      update(value, gradients[turn].get(lane), state);
      values[turn].set(lane, value);
#pragma unroll
      for (int k = 0; k < Rule::states; ++k) states[turn][k].set(lane, state[k]);
    }
    tile.store(static_cast<T*>(entry.values), turn, values[turn]);
#pragma unroll
    for (int k = 0; k < Rule::states; ++k) tile.store(state_array(k), turn, states[turn][k]);
  }
}

struct NormParameters {
  ListTable table;
  ListNorm* result;
  bool adds;
  Measure measure;
  /// One for each block.
  double* sums;
  unsigned* ticket;
};

struct AddDoubles {
  SINTER_DEVICE_FN static Pack<double> merge(Pack<double> a, Pack<double> b) { return pack(at<0>(a) + at<0>(b)); }
};

SINTER_DEVICE_FN double sum_over_block(double value) {
  return at<0>(merge_threads<AddDoubles, false>(pack(value), static_cast<int>(threadIdx.x), 0, block_bits));
}

/// A thread of the norm has this many vectors in flight, which keeps memory busy with one wave of blocks.
inline constexpr int norm_vectors = 4;
template <class T>
inline constexpr int norm_tile_elements = block_threads * norm_vectors * ListTile<T>::width;

/// This thread's share of the squares in a tile, which starts at `first` with `left` elements of its tensor to go.
template <class T>
SINTER_DEVICE_FN Computed<T> squares_in_tile(const T* first, Index left, Computed<T> weight) {
  constexpr int width = ListTile<T>::width;
  Computed<T> squares = 0;
  if (left >= norm_tile_elements<T> && reinterpret_cast<std::uintptr_t>(first) % vector_bytes == 0) {
    PackedVector<T, width> vectors[norm_vectors];
#pragma unroll
    for (int turn = 0; turn < norm_vectors; ++turn)
      vectors[turn] = PackedVector<T, width>::from(first + threadIdx.x * width + turn * block_threads * width);
#pragma unroll
    for (const auto& vector : vectors) {
#pragma unroll
      for (int lane = 0; lane < width; ++lane) squares += weight * vector[lane] * vector[lane];
    }
    return squares;
  }
  const int count = at_most(left, norm_tile_elements<T>);
#pragma unroll 1
  for (auto begin = static_cast<int>(threadIdx.x); begin < count; begin += norm_vectors * block_threads) {
    PackedVector<T, 1> scalars[norm_vectors] = {};
#pragma unroll
    for (int turn = 0; turn < norm_vectors; ++turn) {
      if (begin + turn * block_threads < count)
        scalars[turn] = PackedVector<T, 1>::from(first + begin + turn * block_threads);
    }
#pragma unroll
    for (const auto& scalar : scalars) squares += weight * scalar[0] * scalar[0];
  }
  return squares;
}

/// The table counts tiles here, and at most one wave of blocks shares them out. Each block ends in a fence and an
/// atomic on the one ticket, so a block for each tile would queue on that address.
template <class T>
__global__ void __launch_bounds__(block_threads) norm_kernel(const __grid_constant__ NormParameters given) {
  const ListTable& table = given.table;
  const auto weight = static_cast<Computed<T>>(weight_of(given.measure));
  double sum = 0;
#pragma unroll 1
  for (unsigned tile = blockIdx.x; tile < table.first_block[table.count]; tile += gridDim.x) {
    const int position = table.position(tile);
    const ListEntry& entry = table.entries[position];
    const Index begin = Index{tile - table.first_block[position]} * norm_tile_elements<T>;
    sum += squares_in_tile(static_cast<const T*>(entry.gradients) + begin, entry.count - begin, weight);
  }
  sum = sum_over_block(sum);
  if (threadIdx.x == 0) given.sums[blockIdx.x] = sum;
  if (!is_last_block(given.ticket, gridDim.x)) return;

  const volatile double* sums = given.sums;
  sum = 0;
  for (unsigned block = threadIdx.x; block < gridDim.x; block += block_threads) sum += sums[block];
  sum = sum_over_block(sum);
  if (threadIdx.x != 0) return;
  if (given.adds) sum += given.result->sum_of_squares;
  *given.result = {math::sqrt(sum), sum};
}

}  // namespace cuda

template <>
struct ListStages<Cuda> {
  template <class T, class Rule, class Given>
  static void update(Cuda device, List list, const Rule& rule, const Given* numbers, const double* veto = nullptr) {
    static_assert(sizeof(cuda::UpdateParameters<Rule, Given>) <= 4096);
    while (!list.empty()) {
      cuda::Launch launch(device, {Rule::name});
      cuda::UpdateParameters<Rule, Given> given{
          {list, cuda::ListTile<T>::block_elements}, rule, numbers, veto, launch.tickets()};
      cuda::launch_kernel(launch, reinterpret_cast<const void*>(&cuda::update_kernel<T, Rule, Given>),
                          given.table.blocks(), cuda::block_threads, &given);
    }
  }

  /// The list is not empty.
  template <class T>
  static void norm(Cuda device, List list, ListNorm* result, bool adds, Measure measure = Measure::squares) {
    for (; !list.empty(); adds = true) {
      cuda::NormParameters given{{list, cuda::norm_tile_elements<T>}, result, adds, measure, nullptr, nullptr};
      const auto blocks = static_cast<unsigned>(smaller(given.table.blocks(), cuda::plenty_of_blocks));
      const StorageRef sums =
          cuda::allocate(cuda::current_queue(device), blocks * sizeof(double), cuda::Purpose::tensor);
      cuda::Launch launch(device, {"norm of the gradients"});
      given.sums = static_cast<double*>(sums->data);
      given.ticket = launch.tickets();
      cuda::launch_kernel(launch, reinterpret_cast<const void*>(&cuda::norm_kernel<T>), blocks, cuda::block_threads,
                          &given);
    }
  }
};

}  // namespace sinter::detail
