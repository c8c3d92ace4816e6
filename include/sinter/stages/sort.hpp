#pragma once

#include <cstdint>
#include <type_traits>

#include "sinter/lower/eval.hpp"
#include "sinter/ops/sort.hpp"

// Both back ends sort unsigned keys, each with the position that it came from, and then fetch the values from those
// positions. So a value keeps its very bits, and elements of every type share two sorts.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// Positions have 32 bits, with room to spare for the padding of a row.
inline constexpr Index longest_sorted_axis = INT32_MAX;

template <class T>
using SortKey = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

/// Keys rise where elements come later. They are computed on bits, so no floating-point mode changes them.
template <class T>
SINTER_FN SortKey<T> sort_key(T element, bool is_descending) {
  using Key = SortKey<T>;
  const Key inversion = 0 - static_cast<Key>(is_descending);
  if constexpr (Real<T>) {
    using Float = Computed<T>;
    constexpr Key zero = math::sign_bit<Float>;
    const Key bits = math::to_bits(static_cast<Float>(element));
    const Key size = bits & ~zero;
    const Key of_number = math::select(bits == size, zero + size, zero - size);
    const bool is_nan = size > math::to_bits(math::infinity<Float>());
    return math::select(is_nan, zero | math::to_bits(math::quiet_nan<Float>()), of_number) ^ inversion;
  } else {
    return (static_cast<Key>(element) - static_cast<Key>(math::Limits<T>::lowest)) ^ inversion;
  }
}

template <class Key>
struct alignas(2 * sizeof(Key)) SortEntry {
  Key key;
  std::uint32_t position;
};

/// One sort, with its rank erased. It has at least one result.
struct SortProblem {
  const char* name;
  /// One of the eight.
  int axis;
  /// How many results each row has.
  Index kept;
  bool is_descending;
  Operand source;
  /// The indices, and then the values if they are wanted.
  OperandList results;

  Index length() const { return source.shape[axis]; }

  /// The loops over the rows.
  Loops rows() const {
    Loops loops(source.shape, all_axes & ~(1U << axis));
    Operand input = source;
    loops.merge({&input, 1}, results);
    return loops;
  }
};

/// Each back end specialises it, with `static void run<T>(Evaluation<Device>&, const SortProblem&)`.
template <class Device>
struct SortKernels;

template <class Device>
struct Sorter {
  /// The first k elements along an axis, with their indices.
  template <int Axis, class X>
  static auto first(const char* name, const X& x, Index k, bool is_descending) {
    using Indices = Tensor<Index, X::rank, Device>;
    const auto shape = result_shape(name, x.shape(), Axis, k);
    const auto source = sinter::eval(x);
    if constexpr (Tracked<X>) {
      const Indices indices = order<Axis>(name, source, k, is_descending);
      auto values = sinter::eval(sinter::take_along<Axis>(source, indices));
      return Sorted<decltype(values), Indices>{std::move(values), indices};
    } else {
      Sorted<TensorOf<X>, Indices> sorted{allocate<ValueOf<X>>(name, shape, x.device()),
                                          allocate<Index>(name, shape, x.device())};
      Operand results[] = {operand_of(sorted.indices), operand_of(sorted.values)};
      run(name, source, Axis, is_descending, {results, 2});
      return sorted;
    }
  }

  /// Only their indices.
  template <int Axis, class X>
  static Tensor<Index, X::rank, Device> order(const char* name, const X& x, Index k, bool is_descending) {
    Tensor indices = allocate<Index>(name, result_shape(name, x.shape(), Axis, k), x.device());
    Operand result = operand_of(indices);
    run(name, plain_value(x), Axis, is_descending, {&result, 1});
    return indices;
  }

 private:
  template <int Rank>
  static Shape<Rank> result_shape(const char* name, Shape<Rank> shape, int axis, Index k) {
    const Index length = shape.values[axis];
    if (k < 0 || k > length) {
      fail<ValueError>({name, ": k must be from 0 to the size of axis ", axis, " of ", shape.dims(), ", not ", k});
    }
    if (length > longest_sorted_axis) {
      fail<ShapeError>({name, ": the axis may have up to ", longest_sorted_axis, " elements, not ", length});
    }
    shape.values[axis] = k;
    return shape;
  }

  template <class T, int Rank>
  static void run(const char* name, const Tensor<T, Rank, Device>& x, int axis, bool is_descending,
                  OperandList results) {
    const Operand source = operand_of(as_node(x));
    if (results[0].shape.count() == 0) return;
    const int full_axis = max_rank - Rank + axis;
    Evaluation<Device> evaluation(x.device());
    SortKernels<Device>::template run<T>(
        evaluation, {name, full_axis, results[0].shape[full_axis], is_descending, source, results});
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
