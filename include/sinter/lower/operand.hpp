#pragma once

#include <cstddef>
#include <cstdint>

#include "sinter/core/shape.hpp"
#include "sinter/expr/view.hpp"

namespace sinter::detail {

inline constexpr int last_axis = max_rank - 1;
/// The axis that counts the rows of a matrix.
inline constexpr int row_axis = last_axis - 1;

/// Sizes or strides of all eight axes, aligned to the right, so that broadcasting needs no work.
struct FullShape {
  Index values[max_rank];

  Index& operator[](int axis) { return values[axis]; }
  Index operator[](int axis) const { return values[axis]; }
  Dims dims(int rank = max_rank) const { return {values + max_rank - rank, rank}; }
  [[gnu::noinline]] Index count() const {
    return ((values[0] * values[1]) * (values[2] * values[3])) * ((values[4] * values[5]) * (values[6] * values[7]));
  }
  [[gnu::noinline]] bool operator==(const FullShape& other) const {
    Index differences = 0;
    for (int axis = 0; axis < max_rank; ++axis) differences |= values[axis] ^ other.values[axis];
    return differences == 0;
  }
};

inline constexpr FullShape single_element{{1, 1, 1, 1, 1, 1, 1, 1}};

[[gnu::noinline]] inline FullShape full_shape(Dims shape) {
  FullShape full = single_element;
  for (int axis = 0; axis < shape.rank; ++axis) full[max_rank - shape.rank + axis] = shape.values[axis];
  return full;
}

enum class Source { memory, gathered, positions, random, step };

/// One slot of a kernel tree, with types and rank erased: all that run-time planning needs.
struct Operand {
  /// Its own sizes, which broadcast to the stage's.
  FullShape shape;
  /// In elements, and 0 wherever the size is 1.
  FullShape strides;
  Source source;
  int element_size;
  /// The first element is `base` advanced by `origin` elements, or is at position `origin`.
  char* base;
  Index origin;
  Storage* storage;
  /// Gathered: the size of the indexed axis. Step: the length of the rows that it runs along. Positions that a
  /// gather turns into partners: the distance between those.
  Index length;
  /// Gathered: the stride of the indexed axis. The slot before holds the indices.
  Index gather_stride;
  /// Random: see RandomStream; `base` is its replay state.
  std::uint64_t seed;
  std::uint64_t counter;
  /// Step: the slot of an earlier step with the same result, or -1.
  int same_as;
  /// Gathered: whether a negative index counts from the end, or is refused.
  bool counts_from_end;
  /// Its elements go into other results than their own, as those of a product's operand do.
  bool is_reread;
  /// Gathered: of a Shifted leaf, how many slots of indices come before it. Each of those has the `length` and the
  /// `gather_stride` of its axis, and wraps if it `counts_from_end`. Its own two then bound how far wrapping moves an
  /// element, in either direction.
  std::uint8_t shift_count;

  char* address() const { return base + origin * element_size; }
  bool in_memory() const { return source == Source::memory || source == Source::gathered; }
  [[gnu::noinline]] bool operator==(const Operand&) const = default;
};

inline void set_layout(Operand& operand, Dims shape, const Index* strides) {
  operand.shape = single_element;
  operand.strides = {};
  for (int axis = 0, full = max_rank - shape.rank; axis < shape.rank; ++axis, ++full) {
    operand.shape[full] = shape.values[axis];
    operand.strides[full] = shape.values[axis] == 1 ? 0 : strides[axis];
  }
}

// Fills in place and field by field: a stage's operands are set up at every evaluation.
[[gnu::noinline]] inline void set_operand(Operand& operand, Source source, int element_size, Storage* storage,
                                          void* data, Dims shape, const Index* strides) {
  set_layout(operand, shape, strides);
  operand.source = source;
  operand.element_size = element_size;
  operand.base = static_cast<char*>(data);
  operand.origin = 0;
  operand.storage = storage;
  operand.length = 0;
  operand.gather_stride = 0;
  operand.seed = 0;
  operand.counter = 0;
  operand.same_as = -1;
  operand.counts_from_end = false;
  operand.is_reread = false;
  operand.shift_count = 0;
}

template <class T, int Rank, class Device>
Operand operand_of(const Tensor<T, Rank, Device>& x) {
  Operand operand;
  set_operand(operand, Source::memory, sizeof(T), x.storage().get(), x.address(), x.shape().dims(), x.strides().values);
  return operand;
}

template <class T, int Rank, class Device>
Operand operand_of(const Leaf<T, Rank, Device>& x) {
  Operand operand;
  set_operand(operand, Source::memory, sizeof(T), x.storage, x.data, x.extents.dims(), x.strides.values);
  return operand;
}

/// Row-major, over all of a storage.
[[gnu::noinline]] inline Operand dense_operand(Storage* storage, void* data, const FullShape& shape, int element_size) {
  FullShape strides;
  Index stride = 1;
  for (int axis = last_axis; axis >= 0; --axis) strides[axis] = std::exchange(stride, stride * shape[axis]);
  Operand operand;
  set_operand(operand, Source::memory, element_size, storage, data, shape.dims(), strides.values);
  return operand;
}

[[gnu::noinline]] inline void set_step(Operand& operand, Index length) {
  set_operand(operand, Source::step, 0, nullptr, nullptr, {nullptr, 0}, nullptr);
  operand.length = length;
}

/// Applies a view of a value of rank `source_rank` to one of that value's operands.
[[gnu::noinline]] inline void remap(Operand& operand, const AxisMap& map, int source_rank, Dims shape) {
  Index sizes[max_rank];
  Index strides[max_rank];
  const Index offset = remap_strides(map, operand.strides.dims(source_rank).values, shape.rank, strides);
  for (int axis = 0; axis < shape.rank; ++axis) {
    const Index source = map.source[axis];  // NOLINT(bugprone-signed-char-misuse)
    const bool repeats = source == AxisMap::new_axis || operand.shape.dims(source_rank).values[source] == 1;
    sizes[axis] = repeats && shape.values[axis] != 0 ? 1 : shape.values[axis];
  }
  if (element_count(shape) != 0) operand.origin += offset;
  set_layout(operand, {sizes, shape.rank}, strides);
}

/// Reshapes an operand of a value of shape `from`. False, with nothing changed, where no strides can express it.
[[gnu::noinline]] inline bool try_reshape(Operand& operand, Dims from, Dims to) {
  Index strides[max_rank];
  if (!reshape_strides(from, operand.strides.dims(from.rank).values, to, strides)) return false;
  set_layout(operand, to, strides);
  return true;
}

/// Inserts an axis of size 1 at each position whose bit is set; the other axes move left to make room.
[[gnu::noinline]] inline void insert_axes(FullShape& values, unsigned inserted, Index filler) {
  const FullShape from = values;
  for (int axis = last_axis, source = last_axis; axis >= 0; --axis) {
    values[axis] = (inserted >> axis & 1U) != 0 ? filler : from[source--];
  }
}
inline void insert_axes(Operand& operand, unsigned inserted) {
  if (inserted == 0) return;
  insert_axes(operand.shape, inserted, 1);
  insert_axes(operand.strides, inserted, 0);
}

[[gnu::noinline]] inline void swap_last_axes(Operand& operand) {
  std::swap(operand.shape[row_axis], operand.shape[last_axis]);
  std::swap(operand.strides[row_axis], operand.strides[last_axis]);
}

/// The part of an operand from `begin` along one of its eight axes.
[[gnu::noinline]] inline Operand narrowed(Operand operand, int axis, Index begin, Index size) {
  if (size > 0) operand.origin += begin * operand.strides[axis];
  operand.shape[axis] = size;
  if (size == 1) operand.strides[axis] = 0;
  return operand;
}

/// Brings the indices and the source of a gather along `axis` into the axes of its result.
[[gnu::noinline]] inline void align_gather(Operand& indices, int index_rank, Operand& source, int source_rank, int axis,
                                           bool along) {
  const int full_axis = max_rank - source_rank + axis;
  source.source = Source::gathered;
  source.length = std::exchange(source.shape[full_axis], 1);
  source.gather_stride = std::exchange(source.strides[full_axis], 0);
  if (along) return;
  insert_axes(indices, ~0U << (full_axis + 1));
  const Operand whole = source;
  for (int to = full_axis; to >= 0; --to) {
    const int from = to + index_rank - 1;
    const bool is_leading = from >= 0 && from < full_axis;
    source.shape[to] = is_leading ? whole.shape[from] : 1;
    source.strides[to] = is_leading ? whole.strides[from] : 0;
  }
}

/// How many elements an operand has that are not repeats of others.
[[gnu::noinline]] inline Index distinct_count(const Operand& operand) {
  Index count = 1;
  for (int axis = 0; axis < max_rank; ++axis) {
    if (operand.strides[axis] != 0 || operand.shape[axis] == 0) count *= operand.shape[axis];
  }
  return count;
}

constexpr Index magnitude(Index value) { return value < 0 ? -value : value; }
constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }
constexpr Index larger(Index a, Index b) { return a < b ? b : a; }
constexpr Index common_divisor(Index a, Index b) { return b == 0 ? a : common_divisor(b, a % b); }
constexpr Index divide_up(Index count, Index size) { return (count + size - 1) / size; }

}  // namespace sinter::detail
