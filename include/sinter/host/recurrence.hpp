#pragma once

#include "sinter/host/backend.hpp"
#include "sinter/host/recurrence/cells.hpp"
#include "sinter/host/recurrence/weight.hpp"
#include "sinter/host/runtime.hpp"

// Sequences do not depend on each other. So a task takes some of them through all steps of one direction, and threads
// meet only at the end. An element is computed alike in any task, so results do not depend on the number of threads.

namespace sinter::detail {
namespace host::recurring {

/// A task has no more sequences than this, so that what one step writes is still in L2 for the next.
inline constexpr Index most_task_rows = 48;
/// Tasks have a multiple of this many, which fills whole tiles.
inline constexpr Index task_row_granule = dense::short_tile_rows;
/// A thread must get this many multiply-adds to repay waking it.
inline constexpr double work_worth_a_thread = 1e5;

inline namespace SINTER_HOST_LOOPS {

/// Calls `body(direction, first row, rows)` for each task.
template <class F>
void for_each_task(const Recurrence& recurrence, const F& body) {
  const Index batch = recurrence.batch();
  const Index shares = larger(divide_up(thread_count(), recurrence.directions()), divide_up(batch, most_task_rows));
  const Index rows = smaller(batch, dense::round_up(divide_up(batch, shares), task_row_granule));
  const Index groups = divide_up(batch, rows);
  const auto run = [&](Index task) {
    const Index first = task % groups * rows;
    body(task / groups, first, smaller(rows, batch - first));
  };
  const Index tasks = recurrence.directions() * groups;
  const double work =
      static_cast<double>(recurrence.weight.shape.count()) * static_cast<double>(recurrence.steps * batch);
  if (work >= 2 * work_worth_a_thread) return parallel_for(tasks, run);
  for (Index task = 0; task < tasks; ++task) run(task);
}

template <class T>
[[gnu::noinline]] void run_forward(const Recurrence& recurrence, const Operand& bias, const CellKernel<T>& kernel) {
  const FlushToZero flushing;
  Operand transposed = recurrence.weight;
  swap_last_axes(transposed);
  const RecurrentWeight<T> weight(transposed, recurrence.batch());
  const Index hidden = recurrence.hidden();
  const auto gates = static_cast<int>(transposed.shape[last_axis] / hidden);
  CellOperands results;
  recurrence.list_forward_results(results);

  const Scratch all_terms(static_cast<std::size_t>(recurrence.directions() * recurrence.batch() * weight.pitch()) *
                          sizeof(T));
  for_each_task(recurrence, [&](Index direction, Index first, Index rows) {
    T* const terms = static_cast<T*>(all_terms.data()) + direction * recurrence.batch() * weight.pitch();
    Cells<T> cells(kernel, recurrence, direction);
    for (int gate = 0; gate < gates; ++gate) cells.add({terms + gate * hidden, 0, weight.pitch()});
    cells.add(results.begin(), kernel.inputs - gates);
    cells.add(results.begin(), results.size());

    const auto h = Lines<T>::of(recurrence.state[0], direction, 1);
    const dense::Output<T> out{terms + first * weight.pitch(), weight.pitch(), nullptr, 0,
                               Lines<T>::of(bias, direction, 1).first};
    for (Index step = 0; step < recurrence.steps; ++step) {
      weight.multiply(direction, {h.at(0, first), h.row_stride, 1}, rows, out);
      cells.run(step, first, rows);
    }
  });
}

template <class T>
[[gnu::noinline]] void run_backward(const Recurrence& recurrence, const TermGradients& gradients,
                                    const CellKernel<T>& kernel) {
  const RecurrentWeight<T> weight(recurrence.weight, recurrence.batch());
  CellOperands inputs;
  CellOperands results;
  recurrence.list_forward_results(inputs);
  gradients.list_results(results, recurrence);

  for_each_task(recurrence, [&](Index direction, Index first, Index rows) {
    Cells<T> cells(kernel, recurrence, direction);
    cells.add(inputs.begin(), inputs.size());
    cells.add(results.begin(), results.size());

    const auto of_terms = Lines<T>::of(gradients.of_hidden, direction, recurrence.steps);
    const auto of_h = Lines<T>::of(recurrence.state[0], direction, 1);
    const dense::Output<T> out{of_h.at(0, first), of_h.row_stride, of_h.at(0, first), of_h.row_stride, nullptr, 1, 1};
    for (Index step = recurrence.steps - 1; step >= 0; --step) {
      cells.run(step, first, rows);
      if (step > 0) weight.multiply(direction, {of_terms.at(step, first), of_terms.row_stride, 1}, rows, out);
    }
  });
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace host::recurring

template <>
struct RecurrenceKernels<Host> {
  template <class Cell, class T>
  static void forward(Evaluation<Host>& evaluation, const Recurrence& recurrence, const Operand& bias,
                      const Operand* initial_state) {
    using Counts = CellCounts<Cell>;
    for (int i = 0; i < Cell::states; ++i)
      evaluation.copy(recurrence.state[i], initial_state[i], "copy of the initial state");
    const auto kernel =
        host::recurring::cell_kernel<typename Cell::Forward, T, Counts::forward_inputs, Counts::forward_results>();
    Operand biases = bias;
    evaluation.touch({&biases, 1}, Access::read);
    prepare(evaluation, recurrence, Access::write);
    host::submit([recurrence, bias, kernel] { host::recurring::run_forward(recurrence, bias, kernel); });
  }

  template <class Cell, class T>
  static void backward(Evaluation<Host>& evaluation, const Recurrence& recurrence, const TermGradients& gradients) {
    using Counts = CellCounts<Cell>;
    const auto kernel =
        host::recurring::cell_kernel<typename Cell::Backward, T, Counts::backward_inputs, Counts::backward_results>();
    CellOperands results;
    gradients.list_results(results, recurrence);
    evaluation.touch({results.begin(), results.size()}, Access::write);
    prepare(evaluation, recurrence, Access::read);
    host::submit([recurrence, gradients, kernel] { host::recurring::run_backward(recurrence, gradients, kernel); });
  }

  template <class Lengths>
  static void check_lengths(const char* module, const Lengths& lengths, Index steps) {
    if (lengths.numel() > 0) Runtime<Host>::touch({}, *lengths.storage(), Access::read);
    host::submit([module, steps, first = lengths.address(), count = lengths.numel()] {
      for (Index i = 0; i < count; ++i) {
        if (first[i] < 0 || first[i] > steps) fail_on_length(module, first[i], steps);
      }
    });
  }

 private:
  /// Tells a capture what a pass uses, which has this access to the results of the forward one.
  [[gnu::noinline]] static void prepare(Evaluation<Host>& evaluation, const Recurrence& recurrence, Access access) {
    if (!host::is_recording()) return;
    Operand read[] = {recurrence.weight, recurrence.is_real};
    CellOperands results;
    recurrence.list_forward_results(results);
    evaluation.touch({read, 2}, Access::read);
    evaluation.touch({results.begin(), results.size()}, access);
    // The packed weight, and the terms of one step.
    const Index columns = recurrence.directions() * (recurrence.weight.shape[row_axis] + host::map_lanes);
    host::expect_scratch(columns * (recurrence.hidden() + host::map_lanes + recurrence.batch()) *
                         Index{sizeof(double)});
  }
};

}  // namespace sinter::detail
