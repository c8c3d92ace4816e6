#pragma once

#include "sinter/autograd/product_gradients.hpp"
#include "sinter/stages/recurrence.hpp"

// A recurrent layer has several results, and one backward pass for all of them. So each result has a History that only
// hands its gradient to an entry that they share. That runs after them all, as any entry does after its users.

namespace sinter::detail {

/// Each is null where it wants no gradient.
template <class Device>
struct RecurrenceInputs {
  bool want_gradient() const {
    return input_terms != nullptr || weight != nullptr || bias != nullptr || state[0] != nullptr || state[1] != nullptr;
  }

  History<Device>* input_terms;
  History<Device>* weight;
  History<Device>* bias;
  History<Device>* state[2];
};

template <class Cell, class T, class Device>
class RecurrenceEntry : public Entry {
 public:
  /// The results are numbered with the parts of the state first.
  static constexpr int outputs = Cell::states;

  RecurrenceEntry(const Recurrence& recurrence, const RecurrenceInputs<Device>& inputs, Device device)
      : inputs_(inputs), device_(device) {
    Entry* const all[] = {inputs.input_terms, inputs.weight, inputs.bias, inputs.state[0], inputs.state[1]};
    for (Entry* input : all) add_input(input);
    const Index shape_of_weight[] = {recurrence.weight.shape[row_axis], recurrence.hidden()};
    save(recurrence.weight.storage, Cell::name, {shape_of_weight, 2});
    const Operand* const own[] = {&recurrence.is_real, &recurrence.gates, &recurrence.hidden_before, &recurrence.kept};
    for (const Operand* operand : own) save(operand->storage);
    set_rule(&pass_back, &recurrence, sizeof recurrence, alignof(Recurrence));
  }

  Ref<History<Device>> history_of(int result, Dims shape) {
    Ref history(new History<Device>(shape, device_));
    history->add_input(this);
    history->set_rule(HandOver{this, result});
    return history;
  }

 private:
  struct HandOver {
    void operator()(Evaluation<Device>& /*evaluation*/, const Gradient& gradient) const {
      entry->arrived_[result] = {gradient, StorageRef(gradient.tensor.storage)};
    }

    RecurrenceEntry* entry;
    int result;
  };

  /// It has no storage where the result was not used.
  struct Arrival {
    Gradient gradient;
    StorageRef storage;
  };

  void retire() noexcept override {
    for (Arrival& arrival : arrived_) arrival.storage = {};
    Entry::retire();
  }

  static void pass_back(Entry& entry) {
    const auto& self = static_cast<const RecurrenceEntry&>(entry);
    Evaluation<Device> evaluation(self.device_);
    self.run(evaluation, *static_cast<const Recurrence*>(self.rule()));
  }

  void run(Backward<T, Device> pass, Recurrence recurrence) const {
    const Index directions = recurrence.directions();
    for (int i = 0; i < Cell::states; ++i) {
      const Arrival& arrival = arrived_[i];
      recurrence.state[i] =
          pass.evaluated(arrival.storage ? arrival.gradient : pass.uniform(0, recurrence.state[i].shape));
    }
    recurrence.outputs = by_time_and_direction(of_outputs(pass, directions * recurrence.hidden()), directions);

    const Index sizes[] = {recurrence.batch(), recurrence.steps, directions * Cell::gates * recurrence.hidden()};
    const Operand of_input = pass.temporary(full_shape({sizes, 3}));
    const Operand of_hidden = Cell::terms_share_gradient ? of_input : pass.temporary(of_input.shape);
    const TermGradients gradients{by_time_and_direction(of_input, directions),
                                  by_time_and_direction(of_hidden, directions)};
    if (of_input.shape.count() > 0) {
      RecurrenceKernels<Device>::template backward<Cell, T>(pass.evaluation, recurrence, gradients);
      if (inputs_.state[0] != nullptr) {
        const Gradient direct{recurrence.state[0]};
        multiply_into<T>(pass.evaluation, direct.tensor, recurrence.at_step(gradients.of_hidden, 0), recurrence.weight,
                         1, &direct);
      }
    }
    if (inputs_.weight != nullptr) add_to_weight(pass, recurrence, gradients.of_hidden);
    pass.give(inputs_.bias, {of_hidden});
    pass.give(inputs_.input_terms, {of_input});
    for (int i = 0; i < Cell::states; ++i) pass.give(inputs_.state[i], {recurrence.state[i]});
  }

  /// The gradient of the outputs with packed units. One that is the same everywhere needs a single row.
  Operand of_outputs(Backward<T, Device> pass, Index width) const {
    const auto& [gradient, storage] = arrived_[outputs];
    if (!storage || gradient.is_uniform)
      return pass.evaluated(pass.uniform(storage ? gradient.factor : 0, full_shape({&width, 1})));
    return width == 1 || gradient.tensor.strides[last_axis] == 1 ? pass.in_memory(gradient) : pass.evaluated(gradient);
  }

  /// One product for each direction, over all steps of all sequences.
  void add_to_weight(Backward<T, Device> pass, const Recurrence& recurrence, const Operand& of_terms) const {
    Accumulation sum = pass.accumulate_in(*inputs_.weight);
    const bool is_first = sum.previous.is_uniform && sum.previous.factor == 0;
    if (!is_first) pass.move_previous_to_target(sum);
    const Index rows = recurrence.weight.shape[row_axis];
    for (Index direction = 0; direction < recurrence.directions(); ++direction) {
      Operand terms = as_matrix(recurrence, of_terms, direction);
      swap_last_axes(terms);
      const Gradient target{narrowed(sum.target, row_axis, direction * rows, rows)};
      multiply_into<T>(pass.evaluation, target.tensor, terms,
                       as_matrix(recurrence, recurrence.hidden_before, direction), 1, is_first ? nullptr : &target);
    }
  }

  /// One direction of a value that is stored as [batch, time, directions * units], with a row for each step.
  static Operand as_matrix(const Recurrence& recurrence, const Operand& x, Index direction) {
    Operand matrix = narrowed(x, direction_axis, direction, 1);
    const Index sizes[] = {recurrence.batch() * recurrence.steps, x.shape[last_axis]};
    const Index strides[] = {recurrence.directions() * sizes[1], 1};
    set_layout(matrix, {sizes, 2}, strides);
    return matrix;
  }

  RecurrenceInputs<Device> inputs_;
  Device device_;
  Arrival arrived_[Cell::states + 1] = {};
};

}  // namespace sinter::detail
