#pragma once

#include "sinter/core/bad_elements.hpp"
#include "sinter/core/small_vector.hpp"
#include "sinter/lower/evaluation.hpp"
#include "sinter/ops/recurrent_cells.hpp"

// The steps of one recurrent layer, in both its directions at once. Each step is a product with the recurrent weight,
// and a cell's formula. The input's terms for all steps come from one product before them.

namespace sinter::detail {

// The operands of a recurrence are [time, direction, batch, units].
inline constexpr int time_axis = last_axis - 3;
inline constexpr int direction_axis = last_axis - 2;

/// A value of [batch, time, directions * units] in those axes.
[[gnu::noinline]] inline Operand by_time_and_direction(Operand x, Index directions) {
  const Index units = x.shape[last_axis] / directions;
  const Index sizes[] = {x.shape[row_axis], directions, x.shape[row_axis - 1], units};
  const Index strides[] = {x.strides[row_axis], units * x.strides[last_axis], x.strides[row_axis - 1],
                           x.strides[last_axis]};
  set_layout(x, {sizes, 4}, strides);
  return x;
}

/// The values of a cell's formula, or its results, in the formula's order.
using CellOperands = SmallVector<Operand, 10>;

/// One pass over the steps. A step reads the state and writes it again, so that the last leaves the final one.
struct Recurrence {
  Index directions() const { return weight.shape[direction_axis]; }
  Index batch() const { return state[0].shape[row_axis]; }
  Index hidden() const { return weight.shape[last_axis]; }

  /// What an operand has for one step, as [direction, batch, units]. The second direction starts at the end.
  [[gnu::noinline]] Operand at_step(const Operand& x, Index step) const {
    if (x.strides[time_axis] == 0) return narrowed(x, time_axis, 0, 1);
    Operand part = narrowed(x, time_axis, step, 1);
    part.shape[direction_axis] = directions();
    if (directions() > 1) part.strides[direction_axis] += (steps - 1 - 2 * step) * x.strides[time_axis];
    return part;
  }

  /// Lists the units of each gate.
  [[gnu::noinline]] void add_gates(CellOperands& list, const Operand& all) const {
    for (Index first = 0; first < all.shape[last_axis]; first += hidden())
      list.push_back(narrowed(all, last_axis, first, hidden()));
  }

  /// The results of a cell's Forward, and so the values of its Backward. Forward reads the first ones too.
  [[gnu::noinline]] void list_forward_results(CellOperands& list) const {
    for (int i = 0; i < state_count; ++i) list.push_back(state[i]);
    add_gates(list, gates);
    for (const Operand* operand : {&outputs, &hidden_before, &kept}) list.push_back(*operand);
  }

  Index steps;
  int state_count;
  /// [direction, gates * hidden, hidden], row-major.
  Operand weight;
  /// [time, 1, batch, 1], or one element for all.
  Operand is_real;

  // The units of all the rest are packed.
  /// Without the axis of time. In the backward pass, its gradient.
  Operand state[2];
  /// The input's terms, which the forward pass replaces by the gates.
  Operand gates;
  /// In the backward pass, their gradient.
  Operand outputs;
  /// For the backward pass. Without one, all steps write the same elements.
  Operand hidden_before;
  Operand kept;
};

/// Where the backward pass writes the gradients of the gates' terms. The two are one if a cell's terms share it.
struct TermGradients {
  /// The results of a cell's Backward.
  [[gnu::noinline]] void list_results(CellOperands& list, const Recurrence& recurrence) const {
    for (int i = 0; i < recurrence.state_count; ++i) list.push_back(recurrence.state[i]);
    recurrence.add_gates(list, of_input);
    if (of_hidden != of_input) recurrence.add_gates(list, of_hidden);
  }

  Operand of_input;
  Operand of_hidden;
};

/// Each back end specialises it, with these static functions. The first two get at least one step and one sequence.
///
///   forward<Cell, T>(Evaluation&, const Recurrence&, const Operand& bias, const Operand* initial_state)
///   backward<Cell, T>(Evaluation&, const Recurrence&, const TermGradients&)
///   check_lengths(const char* module, const Tensor<Index, 1, Device>& packed_lengths, Index steps)
///
/// The bias is [direction, 1, gates * hidden]. `backward` leaves out the first step's product, which only the gradient
/// of the initial state needs.
template <class Device>
struct RecurrenceKernels;

}  // namespace sinter::detail
