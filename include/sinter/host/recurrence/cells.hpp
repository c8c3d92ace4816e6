#pragma once

#include <cstring>
#include <utility>

#include "sinter/host/isa.hpp"
#include "sinter/host/vectors.hpp"
#include "sinter/stages/recurrence.hpp"

// A cell's formula over the units of some sequences. Planning a map would take as long as a small step's product, so
// this loop needs no plan.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::recurring {

/// The units in one turn of the loop: a cache line of floats.
inline constexpr Index block_units = 16;
/// The values and the results of the largest formula.
inline constexpr int most_lines = 19;

/// The lines of units that an operand has in one direction.
template <class T>
struct Lines {
  static Lines of(const Operand& x, Index direction, Index steps) {
    const Index time_stride = x.strides[time_axis];
    T* first = reinterpret_cast<T*>(x.address()) + direction * x.strides[direction_axis];
    if (direction == 0) return {first, time_stride, x.strides[row_axis]};
    return {first + (steps - 1) * time_stride, -time_stride, x.strides[row_axis]};
  }

  T* at(Index step, Index row) const { return first + step * step_stride + row * row_stride; }

  T* first;
  Index step_stride;
  Index row_stride;
};

/// A formula's loop. Its lines are the values and then the results, and `units` is a multiple of `block_units`. It
/// prefetches those of the `next` sequence, which lie too far away for the hardware to guess.
template <class T>
struct CellKernel {
  void (*run)(T* const* lines, T* const* next, Index units, bool is_real);
  int inputs;
};

inline namespace SINTER_HOST_LOOPS {

template <class Formula, class T, class Inputs, class Results>
struct CellLoop;
template <class Formula, class T, int... I, int... R>
struct CellLoop<Formula, T, Ints<I...>, Ints<R...>> {
  static_assert(sizeof...(I) + sizeof...(R) <= most_lines);

  SINTER_HOST_FN static void run(T* const* lines, T* const* next, Index units, bool is_real) {
    const T* const inputs[] = {lines[I]...};
    T* const targets[] = {lines[sizeof...(I) + R]...};
    for (Index first = 0; first < units; first += block_units) {
      (prefetch(address_of(next[I], first)), ...);
      (prefetch(address_of(next[sizeof...(I) + R], first)), ...);
      SINTER_SIMD_LOOP
      for (Index i = 0; i < block_units; ++i) {
        const auto results = Formula{}(is_real, inputs[I][first + i]...);
        ((targets[R][first + i] = at<R>(results)), ...);
      }
    }
  }
};

template <class Formula, class T, int Inputs, int Results>
CellKernel<T> cell_kernel() {
  return {clones_of<CellLoop<Formula, T, CountTo<Inputs>, CountTo<Results>>>.best(), Inputs};
}

/// The cells of one direction.
template <class T>
class Cells {
 public:
  Cells(const CellKernel<T>& kernel, const Recurrence& recurrence, Index direction)
      : kernel_(kernel),
        direction_(direction),
        steps_(recurrence.steps),
        hidden_(recurrence.hidden()),
        is_real_(Lines<const bool>::of(recurrence.is_real, direction, steps_)) {}

  void add(const Lines<T>& lines) { lines_[count_++] = lines; }
  void add(const Operand* operands, int count) {
    for (int i = 0; i < count; ++i) add(Lines<T>::of(operands[i], direction_, steps_));
  }

  void run(Index step, Index first_row, Index rows) const {
    const Index whole = hidden_ / block_units * block_units;
    T* buffers[2][most_lines] = {};
    T** lines = buffers[0];
    T** next = buffers[1];
    for (int i = 0; i < count_; ++i) lines[i] = lines_[i].at(step, first_row);
    for (Index row = first_row; row < first_row + rows; ++row, std::swap(lines, next)) {
      const bool is_last = row + 1 == first_row + rows;
      for (int i = 0; i < count_; ++i) next[i] = is_last ? lines[i] : lines[i] + lines_[i].row_stride;
      const bool is_real = *is_real_.at(step, row);
      kernel_.run(lines, next, whole, is_real);
      if (whole < hidden_) run_ragged_end(lines, whole, is_real);
    }
  }

 private:
  /// Results replace values, so a last block that overlaps the one before would be wrong.
  void run_ragged_end(T* const* lines, Index first, bool is_real) const {
    const std::size_t bytes = static_cast<std::size_t>(hidden_ - first) * sizeof(T);
    T blocks[most_lines][block_units] = {};
    T* staged[most_lines];
    for (int i = 0; i < most_lines; ++i) staged[i] = blocks[i];
    for (int i = 0; i < kernel_.inputs; ++i) std::memcpy(blocks[i], lines[i] + first, bytes);
    kernel_.run(staged, staged, block_units, is_real);
    for (int i = kernel_.inputs; i < count_; ++i) std::memcpy(lines[i] + first, blocks[i], bytes);
  }

  CellKernel<T> kernel_;
  Index direction_;
  Index steps_;
  Index hidden_;
  Lines<const bool> is_real_;
  Lines<T> lines_[most_lines] = {};
  int count_ = 0;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::recurring
SINTER_STRICT_FLOAT_END
