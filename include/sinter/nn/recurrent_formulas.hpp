#pragma once

#include <cstddef>
#include <vector>

#include "sinter/autograd/recorder.hpp"
#include "sinter/nn/recurrent_layer.hpp"
#include "sinter/ops/activations.hpp"
#include "sinter/ops/linear.hpp"
#include "sinter/stages/lists.hpp"

// A recurrent layer as public operations, one step after another. Its kernels have only a first derivative, so this is
// what `jvp` and `grad` pass through. All values of a step are [batch, 1, units]. The expressions are short, since each
// is compiled again for each tangent.

namespace sinter::detail {

/// One of the parts of this width that lie side by side.
template <class V>
V columns_of(const V& x, Index part, Index width) {
  return sinter::slice<2>(x, part * width, (part + 1) * width);
}

template <class V>
void advance(LstmCell /*cell*/, const V& of_input, const V& of_hidden, V (&state)[2]) {
  const V terms = of_input + of_hidden;
  const auto term = [&](Index gate) { return columns_of(terms, gate, state[0].shape()[2]); };
  const V input = sinter::sigmoid(term(0));
  const V forget = sinter::sigmoid(term(1));
  const V candidate = sinter::tanh(term(2));
  const V output = sinter::sigmoid(term(3));
  state[1] = forget * state[1] + input * candidate;
  const V squashed = sinter::tanh(state[1]);
  state[0] = output * squashed;
}

template <class V>
void advance(GruCell /*cell*/, const V& of_input, const V& of_hidden, V (&state)[1]) {
  const Index hidden = state[0].shape()[2];
  const V terms = of_input + of_hidden;
  const V reset = sinter::sigmoid(columns_of(terms, 0, hidden));
  const V update = sinter::sigmoid(columns_of(terms, 1, hidden));
  const V term = columns_of(of_input, 2, hidden) + reset * columns_of(of_hidden, 2, hidden);
  const V candidate = sinter::tanh(term);
  const V gap = state[0] - candidate;
  state[0] = candidate + update * gap;
}

/// One direction, with its own part of each operand.
template <class Cell, class V, class Weight, class Bias, class Mask>
Sequences<Cell, V> compose_direction(Sequences<Cell, V> sequences, const Weight& weight, const Bias& bias,
                                     const Mask& is_real, bool is_reverse) {
  const Index steps = sequences.values.shape()[1];
  std::vector<V> outputs(static_cast<std::size_t>(steps));
  for (Index step = 0; step < steps; ++step) {
    const Index time = is_reverse ? steps - 1 - step : step;
    const Mask is_in_sequence = sinter::slice<1>(is_real, time, time + 1);
    Sequences<Cell, V> next = sequences;
    advance(Cell{}, V(sinter::slice<1>(sequences.values, time, time + 1)),
            V(sinter::linear(sequences.state[0], weight, bias)), next.state);
    for (int i = 0; i < Cell::states; ++i)
      sequences.state[i] = sinter::where(is_in_sequence, next.state[i], sequences.state[i]);
    outputs[static_cast<std::size_t>(time)] = sinter::where(is_in_sequence, next.state[0], 0);
  }
  sequences.values = steps > 0 ? sinter::concat<1>(outputs) : columns_of(sequences.values, 0, weight.shape()[1]);
  return sequences;
}

/// It takes and gives what `run_recurrent_layer` does.
template <class Cell, class V, class Weight, class Bias, class Mask>
Sequences<Cell, V> compose_recurrent_layer(const Sequences<Cell, V>& terms, const Weight& weight, const Bias& bias,
                                           const Mask& is_real) {
  const Index rows = Cell::gates * weight.shape()[1];
  const Mask at_each_step = sinter::broadcast_to(is_real, {terms.values.shape()[0], terms.values.shape()[1], 1});
  std::vector<V> outputs;
  std::vector<V> states[Cell::states];
  for (Index direction = 0; direction < terms.state[0].shape()[0]; ++direction) {
    Sequences<Cell, V> own{columns_of(terms.values, direction, rows), {}};
    for (int i = 0; i < Cell::states; ++i)
      own.state[i] = sinter::transpose<0, 1>(V(sinter::slice<0>(terms.state[i], direction, direction + 1)));
    own = compose_direction(own, Weight(sinter::slice<0>(weight, direction * rows, (direction + 1) * rows)),
                            Bias(sinter::slice<0>(bias, direction * rows, (direction + 1) * rows)), at_each_step,
                            direction == 1);
    outputs.push_back(own.values);
    for (int i = 0; i < Cell::states; ++i) states[i].push_back(sinter::transpose<0, 1>(own.state[i]));
  }
  Sequences<Cell, V> result{sinter::concat<2>(outputs), {}};
  for (int i = 0; i < Cell::states; ++i) result.state[i] = sinter::concat<0>(states[i]);
  return result;
}

}  // namespace sinter::detail
