#pragma once

#include "sinter/autograd/recurrence_rule.hpp"
#include "sinter/autograd/variable.hpp"
#include "sinter/host/recurrence.hpp"

#ifdef __CUDACC__
#include "sinter/cuda/recurrence.hpp"
#endif

// Runs the steps of one recurrent layer in its device's kernels, and records them if its values are Variables.

namespace sinter::detail {

/// Values of [batch, time, directions * units], and a state of [directions, batch, hidden].
template <class Cell, class V>
struct Sequences {
  V values;
  V state[Cell::states];
};

/// The input's terms must be new and row-major, since the gates take their place. The weight and the bias are row-major
/// too, with the second direction's rows after the first's. `is_real` broadcasts to [batch, time, 1].
template <class Cell, class V, class Weight, class Bias>
Sequences<Cell, V> run_recurrent_layer(const Sequences<Cell, V>& terms, const Weight& weight, const Bias& bias,
                                       const Tensor<bool, 3, DeviceOf<V>>& is_real) {
  using T = ValueOf<V>;
  using Device = DeviceOf<V>;
  const Device device = terms.values.device();
  const Shape<3>& shape_of_state = terms.state[0].shape();
  const Index directions = shape_of_state[0];
  const Index hidden = shape_of_state[2];
  const Shape<3> shape{{shape_of_state[1], terms.values.shape()[1], directions * hidden}};

  RecurrenceInputs<Device> inputs{};
  if constexpr (Tracked<V>) {
    inputs = {terms.values.history().get(), weight.history().get(), bias.history().get(), {}};
    for (int i = 0; i < Cell::states; ++i) inputs.state[i] = terms.state[i].history().get();
  }
  const bool is_recorded = inputs.want_gradient();

  Evaluation<Device> evaluation(device);
  const auto by_direction = [&](const auto& parameter, Index rows, Index columns) {
    Operand operand = operand_of(plain_value(parameter));
    const Index sizes[] = {directions, rows, columns};
    evaluation.reshape(operand, parameter.shape().dims(), {sizes, 3});
    return operand;
  };
  const auto for_backward_pass = [&] {
    const Shape<3> saved{{shape[0], is_recorded ? shape[1] : 1, shape[2]}};
    return by_time_and_direction(evaluation.temporary(full_shape(saved.dims()), sizeof(T)), directions);
  };
  Sequences<Cell, TensorOf<V>> result{allocate<T>(Cell::name, shape, device), {}};
  Recurrence recurrence{.steps = shape[1],
                        .state_count = Cell::states,
                        .weight = by_direction(weight, Cell::gates * hidden, hidden),
                        .is_real = by_time_and_direction(operand_of(is_real), 1),
                        .state = {},
                        .gates = by_time_and_direction(operand_of(plain_value(terms.values)), directions),
                        .outputs = by_time_and_direction(operand_of(result.values), directions),
                        .hidden_before = for_backward_pass(),
                        .kept = for_backward_pass()};
  Operand initial_state[Cell::states];
  for (int i = 0; i < Cell::states; ++i) {
    result.state[i] = allocate<T>(Cell::name, shape_of_state, device);
    recurrence.state[i] = operand_of(result.state[i]);
    initial_state[i] = operand_of(plain_value(terms.state[i]));
    if (recurrence.steps == 0) evaluation.copy(recurrence.state[i], initial_state[i], "copy of the initial state");
  }
  if (result.values.numel() > 0) {
    RecurrenceKernels<Device>::template forward<Cell, T>(evaluation, recurrence,
                                                         by_direction(bias, 1, Cell::gates * hidden), initial_state);
  }

  if constexpr (Tracked<V>) {
    using Shared = RecurrenceEntry<Cell, T, Device>;
    const Ref<Shared> entry = is_recorded ? Ref(new Shared(recurrence, inputs, device)) : Ref<Shared>();
    const auto variable = [&](const TensorOf<V>& value, int number) {
      return V(value, is_recorded ? entry->history_of(number, value.shape().dims()).get() : nullptr);
    };
    Sequences<Cell, V> recorded{variable(result.values, Shared::outputs), {}};
    for (int i = 0; i < Cell::states; ++i) recorded.state[i] = variable(result.state[i], i);
    return recorded;
  } else {
    return result;
  }
}

}  // namespace sinter::detail
