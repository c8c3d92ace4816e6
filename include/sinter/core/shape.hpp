#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <iosfwd>

#include "sinter/core/errors.hpp"

namespace sinter {
namespace detail {

inline constexpr int max_rank = 8;

/// An unsigned number that is too large stays large, instead of turning into one that counts from the end.
template <class N>
constexpr Index to_index(const N& number) {
  if constexpr (std::unsigned_integral<N> && sizeof(N) >= sizeof(Index)) {
    return number > N{INT64_MAX} ? INT64_MAX : static_cast<Index>(number);
  } else {
    return static_cast<Index>(number);
  }
}

/// An index or a bound as an argument, from whatever converts to Index.
struct IndexArgument {
  Index value;

  template <std::convertible_to<Index> N>
  constexpr IndexArgument(N number) : value(to_index(number)) {}  // NOLINT(google-explicit-constructor)
};

/// One entry of a braced shape. It converts from any integer, so that `{v.size(), 3}` does not narrow.
struct Extent {
  Index value;
  template <std::integral I>
  constexpr Extent(I size) : value(to_index(size)) {}  // NOLINT(google-explicit-constructor)
};

/// The braced shape `{}`, which no array can take.
struct NoAxes {};

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_on_axis(Index axis, Dims shape) {
  fail<IndexError>({"shape: axis ", axis, " is not in ", shape});
}

}  // namespace detail

/// The sizes, or the strides, of a tensor's axes.
template <int Rank>
struct Shape {
  static_assert(Rank >= 0 && Rank <= detail::max_rank, "sinter: a tensor has at most 8 axes; merge some with reshape");

  Index values[Rank > 0 ? Rank : 1] = {};

  /// A negative axis counts from the end.
  constexpr Index operator[](Index axis) const {
    if (axis < -Rank || axis >= Rank) detail::fail_on_axis(axis, dims());
    return values[axis < 0 ? axis + Rank : axis];
  }
  static constexpr std::size_t size() { return Rank; }
  constexpr const Index* begin() const { return values; }
  constexpr const Index* end() const { return values + Rank; }
  constexpr detail::Dims dims() const { return {values, Rank}; }

  friend constexpr bool operator==(const Shape&, const Shape&) = default;
};

// Not a friend: nvcc would then overlook the operator<< that prints tensors.
template <class Traits, int Rank>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const Shape<Rank>& shape) {
  return out << detail::text({shape.dims()});
}

namespace detail {

template <std::size_t Rank>
constexpr Shape<static_cast<int>(Rank)> to_shape(const Extent (&extents)[Rank]) {
  Shape<static_cast<int>(Rank)> shape;
  for (std::size_t axis = 0; axis < Rank; ++axis) shape.values[axis] = extents[axis].value;
  return shape;
}

constexpr Index element_count(Dims shape) {
  Index count = 1;
  for (int axis = 0; axis < shape.rank; ++axis) count *= shape.values[axis];
  return count;
}

/// The bytes that a new tensor of this shape takes. Throws for a negative size and for overflow.
[[gnu::noinline]] inline std::size_t checked_bytes(const char* operation, Dims shape, std::size_t element_size) {
  auto bytes = static_cast<Index>(element_size);
  bool empty = false;
  for (int axis = 0; axis < shape.rank; ++axis) {
    const Index size = shape.values[axis];
    if (size < 0) fail<ShapeError>({operation, ": a size cannot be negative: ", shape});
    empty = empty || size == 0;
    if (size == 0) continue;
    const bool may_overflow = (bytes | size) >> 31 != 0;  // spares the division
    if (may_overflow && bytes > INT64_MAX / size) fail<ShapeError>({operation, ": too many elements: ", shape});
    bytes *= size;
  }
  return empty ? 0 : static_cast<std::size_t>(bytes);
}

template <int Rank>
constexpr Shape<Rank> row_major_strides(const Shape<Rank>& shape) {
  Shape<Rank> strides;
  Index stride = 1;
  for (int axis = Rank - 1; axis >= 0; --axis) {
    strides.values[axis] = stride;
    stride *= shape.values[axis] > 0 ? shape.values[axis] : 1;
  }
  return strides;
}

[[gnu::noinline]] inline bool is_row_major(Dims shape, Dims strides) {
  if (element_count(shape) == 0) return true;
  Index expected = 1;
  for (int axis = shape.rank - 1; axis >= 0; --axis) {
    if (shape.values[axis] != 1 && strides.values[axis] != expected) return false;
    expected *= shape.values[axis];
  }
  return true;
}

/// Widens `result` so that `shape` broadcasts to it, by NumPy's rule. False where the two disagree.
[[gnu::noinline]] inline bool broadcast_into(Index* result, int rank, Dims shape) {
  for (int axis = 0; axis < shape.rank; ++axis) {
    Index& size = result[rank - shape.rank + axis];
    if (size == 1) size = shape.values[axis];
    if (shape.values[axis] != size && shape.values[axis] != 1) return false;
  }
  return true;
}

/// True where `from` can be stretched to exactly `to`.
[[gnu::noinline]] inline bool broadcasts_to(Dims from, Dims to) {
  for (int axis = 0; axis < from.rank; ++axis) {
    const int to_axis = to.rank - from.rank + axis;
    if (from.values[axis] != 1 && (to_axis < 0 || from.values[axis] != to.values[to_axis])) return false;
  }
  return true;
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_to_broadcast(const char* operation,
                                                                     std::initializer_list<Dims> shapes) {
  std::string list;
  for (const Dims& shape : shapes) list += text({list.empty() ? "" : " and ", shape});
  fail<ShapeError>({operation, ": shapes do not broadcast: ", list, ". From the right, sizes must be equal or 1"});
}

/// Writes the shape that all of `shapes` broadcast to, or throws.
[[gnu::noinline]] inline void broadcast_shapes(const char* operation, Index* result, int rank,
                                               std::initializer_list<Dims> shapes) {
  for (int axis = 0; axis < rank; ++axis) result[axis] = 1;
  for (const Dims& shape : shapes) {
    if (!broadcast_into(result, rank, shape)) fail_to_broadcast(operation, shapes);
  }
}

/// Axis counted from the front, for a template argument that may count from the end.
template <int Axis, int Rank>
constexpr int checked_axis() {
  static_assert(Axis >= -Rank && Axis < Rank,
                "sinter: this axis is out of range; a tensor of rank R has the axes 0 to R - 1, or -R to -1");
  return Axis < -Rank || Axis >= Rank ? 0 : Axis < 0 ? Axis + Rank : Axis;
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_on_index(const char* operation, Index index, Index size) {
  fail<IndexError>({operation, ": index ", index, " is out of range for an axis of size ", size});
}

/// An index counted from the front. Throws unless it is within [-size, size).
inline Index checked_index(const char* operation, Index index, Index size) {
  if (index < -size || index >= size) fail_on_index(operation, index, size);
  return index < 0 ? index + size : index;
}

}  // namespace detail
}  // namespace sinter
