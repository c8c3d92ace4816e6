#pragma once

#include "sinter/cuda/backend.hpp"
#include "sinter/lower/run.hpp"
#include "sinter/ops/linear.hpp"
#include "sinter/stages/recurrence.hpp"

// A step is one fused stage: its products, and the cell's formula as the map after them. Where the rule for products
// prefers cuBLAS, it is one GEMM and then that map.

namespace sinter::detail {
namespace cuda {

/// A bad length harms no later kernel, which only compares it with positions.
template <class Device>
__global__ void __launch_bounds__(block_threads)
    check_lengths_kernel(const Index* lengths, Index count, Index steps, IndexFault* fault) {
  const Index i = Index{blockIdx.x} * block_threads + threadIdx.x;
  if (i < count && (lengths[i] < 0 || lengths[i] > steps))
    report_bad_index(fault, lengths[i], steps, BadElement::length);
}

template <class Device>
void launch_length_check(const Stage<Device>& stage) {
  const Index count = stage.shape.count();
  const unsigned blocks = checked_blocks(divide_up(count, block_threads));
  if (stage.reporting.note != nullptr && stage.reporting.say({counted(blocks, "block")})) return;
  Launch launch(stage.device, stage.label);
  check_lengths_kernel<Device><<<blocks, block_threads, 0, launch.stream()>>>(
      reinterpret_cast<const Index*>(stage.operands[0].address()), count, *static_cast<const Index*>(stage.tree),
      launch.index_fault());
  launch.check();
}

/// The launches of one pass.
template <class Cell, class T, class Device>
class RecurrentSteps {
 public:
  RecurrentSteps(Evaluation<Device>& evaluation, const Recurrence& recurrence)
      : evaluation_(evaluation), recurrence_(recurrence) {}

  void forward(const Operand& bias, const Operand* initial_state) {
    Operand weight = recurrence_.weight;
    swap_last_axes(weight);
    CellOperands weights;
    CellOperands biases;
    CellOperands results;
    recurrence_.add_gates(weights, weight);
    recurrence_.add_gates(biases, bias);
    recurrence_.list_forward_results(results);
    // Each block reads whole rows of the hidden state while others write theirs, so steps write two in turn.
    const Operand hidden[] = {results[0], evaluation_.temporary(results[0].shape, sizeof(T))};
    FullShape shape_of_terms = results[0].shape;
    shape_of_terms[last_axis] = weight.shape[last_axis];
    CellOperands terms;
    Operand all_terms{};

    for (Index step = 0; step < recurrence_.steps; ++step) {
      const Index later_steps = recurrence_.steps - 1 - step;
      Operand targets[Counts::forward_results];
      Operand values[Cell::states + Cell::gates];
      take_step(targets, results, step);
      take_step(values, results, step);
      targets[0] = hidden[later_steps % 2];
      values[0] = hidden[1 - later_steps % 2];
      for (int i = 0; step == 0 && i < Cell::states; ++i) values[i] = initial_state[i];
      const Operand is_real = recurrence_.at_step(recurrence_.is_real, step);

      if (terms.empty()) {
        if (run_fused(targets, fused_forward(is_real, weights, biases, values, Gates{}))) continue;
        all_terms = evaluation_.temporary(shape_of_terms, sizeof(T));
        recurrence_.add_gates(terms, all_terms);
      }
      multiply(all_terms, values[0], weight, {});
      run_map(targets, forward_after_product(is_real, terms, biases, values, Gates{}));
    }
  }

  void backward(const TermGradients& gradients) {
    CellOperands inputs;
    CellOperands results;
    recurrence_.list_forward_results(inputs);
    gradients.list_results(results, recurrence_);
    using Others = CountTo<Counts::backward_inputs - 1>;

    for (Index step = recurrence_.steps - 1; step >= 0; --step) {
      Operand targets[Counts::backward_results];
      Operand values[Counts::backward_inputs];
      take_step(targets, results, step);
      take_step(values, inputs, step);
      const Operand is_real = recurrence_.at_step(recurrence_.is_real, step);
      const Operand& of_h = values[0];

      if (step + 1 < recurrence_.steps) {
        const Operand of_terms = recurrence_.at_step(gradients.of_hidden, step + 1);
        const auto whole = plus(sinter::matmul(leaf(of_terms), leaf(recurrence_.weight)), of_h);
        if (run_fused(targets, backward_cell(is_real, whole, values + 1, Others{}))) continue;
        multiply(of_h, of_terms, recurrence_.weight, {true, 1, of_h});
      }
      run_map(targets, backward_cell(is_real, leaf(of_h), values + 1, Others{}));
    }
  }

 private:
  using Counts = CellCounts<Cell>;
  using Gates = CountTo<Cell::gates>;
  using ForwardValues = CountTo<Cell::states + Cell::gates>;

  template <class U = T>
  Leaf<U, 3, Device> leaf(const Operand& operand) const {
    return leaf_of<U, 3>(operand, evaluation_.device());
  }

  template <class N>
  auto plus(const N& node, const Operand& addend) const {
    return map_nodes<T>(Add{}, node, leaf(addend));
  }

  template <class Formula, class... Values>
  auto cell(const Operand& is_real, const Values&... values) const {
    using Results = decltype(Formula{}(true, ValueOf<Values>{}...));
    return map_nodes<Results>(Formula{}, leaf<bool>(is_real), values...);
  }

  template <int... I, class... Terms>
  auto forward_cell(const Operand& is_real, const Operand* values, Ints<I...> /*values*/, const Terms&... terms) const {
    return cell<typename Cell::Forward>(is_real, terms..., leaf(values[I])...);
  }

  /// A product for each gate, so that one block has all gates of its units.
  template <int... G>
  auto fused_forward(const Operand& is_real, const CellOperands& weights, const CellOperands& biases,
                     const Operand* values, Ints<G...> /*gates*/) const {
    return forward_cell(is_real, values, ForwardValues{},
                        plus(sinter::matmul(leaf(values[0]), leaf(weights[G])), biases[G])...);
  }

  template <int... G>
  auto forward_after_product(const Operand& is_real, const CellOperands& terms, const CellOperands& biases,
                             const Operand* values, Ints<G...> /*gates*/) const {
    return forward_cell(is_real, values, ForwardValues{}, plus(leaf(terms[G]), biases[G])...);
  }

  template <class N, int... I>
  auto backward_cell(const Operand& is_real, const N& of_h, const Operand* others, Ints<I...> /*others*/) const {
    return cell<typename Cell::Backward>(is_real, of_h, leaf(others[I])...);
  }

  template <int Count>
  void take_step(Operand (&parts)[Count], const CellOperands& all, Index step) const {
    for (int i = 0; i < Count; ++i) parts[i] = recurrence_.at_step(all[i], step);
  }

  template <int Count, class N>
  bool run_fused(Operand (&targets)[Count], const N& node) const {
    return try_fused<FusedMap<N>>(evaluation_, {targets, Count}, node);
  }

  template <int Count, class N>
  void run_map(Operand (&targets)[Count], const N& node) const {
    Lowering<AsMap>::run(evaluation_, {targets, Count}, node);
  }

  void multiply(const Operand& target, const Operand& a, const Operand& b, const Term& addend) const {
    GemmStage<Device> stage = gemm_stage<T>(evaluation_, target.shape.dims(), 0, a.shape[last_axis]);
    stage.a = a;
    stage.b = b;
    stage.addend = addend;
    stage.run(target);
  }

  Evaluation<Device>& evaluation_;
  const Recurrence& recurrence_;
};

}  // namespace cuda

template <>
struct RecurrenceKernels<Cuda> {
  template <class Cell, class T, class Device>
  static void forward(Evaluation<Device>& evaluation, const Recurrence& recurrence, const Operand& bias,
                      const Operand* initial_state) {
    cuda::RecurrentSteps<Cell, T, Device>(evaluation, recurrence).forward(bias, initial_state);
  }

  template <class Cell, class T, class Device>
  static void backward(Evaluation<Device>& evaluation, const Recurrence& recurrence, const TermGradients& gradients) {
    cuda::RecurrentSteps<Cell, T, Device>(evaluation, recurrence).backward(gradients);
  }

  /// The next wait throws.
  template <class Device>
  static void check_lengths(const char* /*module*/, const Tensor<Index, 1, Device>& lengths, Index steps) {
    Operand operand = operand_of(lengths);
    Stage<Device> stage({"check the lengths of sequences"}, &cuda::launch_length_check<Device>, &steps, {&operand, 1},
                        {&operand, 1});
    Evaluation<Device>(lengths.device()).run(stage);
  }
};

}  // namespace sinter::detail
