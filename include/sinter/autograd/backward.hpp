#pragma once

#include "sinter/autograd/trainable.hpp"
#include "sinter/lower/run.hpp"
#include "sinter/ops/reducers.hpp"

// How a contribution reaches a gradient. One that is in memory already is given, and kept as it is if it is the first.
// One that a kernel is about to compute gets an Accumulation, and that kernel adds what was there before.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// An addition to a gradient. The rule that begins it must write `contribution + previous` to all of `target`.
struct Accumulation {
  Operand target;
  Gradient previous;
};

/// What a rule does with gradients of element type T, which is float or double. Its memory lasts until the rule ends,
/// unless an input keeps it.
template <class T, class Device>
class Backward {
 public:
  static_assert(std::floating_point<T>);
  using Elements = Node<Weighted<T>, T, max_rank, Device, Wide<T, Device>>;

  Backward(Evaluation<Device>& rules_own) : evaluation(rules_own) {}  // NOLINT(google-explicit-constructor)

  Wide<T, Device> wide(const Operand& operand) const { return {operand, evaluation.device()}; }
  /// A saved value whose elements are of type U.
  template <class U>
  Wide<U, Device> saved(const Operand& operand) const {
    return {operand, evaluation.device()};
  }

  /// A gradient as an expression.
  [[gnu::noinline]] Elements elements(const Gradient& gradient) const {
    const Wide<T, Device> tensor = wide(gradient.tensor);
    return {Weighted<T>::of(gradient), tensor.extents, tensor.place, tensor};
  }
  Operand temporary(const FullShape& shape) const { return evaluation.temporary(shape, sizeof(T)); }

  [[gnu::noinline]] Gradient uniform(double value, const FullShape& shape) const;
  /// A gradient's elements in new row-major memory.
  [[gnu::noinline]] Operand evaluated(const Gradient& gradient) const;
  /// A gradient's elements in any memory, for work that cannot apply a factor.
  Operand in_memory(const Gradient& gradient) const {
    return gradient.is_uniform || gradient.factor != 1 ? evaluated(gradient) : gradient.tensor;
  }

  /// Begins adding to the gradient of an input. The next one for the same input must wait until this has been written.
  [[gnu::noinline]] Accumulation accumulate_in(History<Device>& input) const;
  /// The same for the elements of its source that a view covers.
  [[gnu::noinline]] Accumulation accumulate_in_source(History<Device>& view) const;
  /// Begins a gradient in new memory, with nothing to add to.
  [[gnu::noinline]] Accumulation accumulate_in_temporary(const FullShape& shape) const;
  /// Brings `previous` into the target, for work that adds to it in place or writes only a part of it.
  [[gnu::noinline]] void move_previous_to_target(Accumulation& accumulation) const;

  template <class N>
  void add(const Accumulation& accumulation, const N& contribution) const {
    const auto sum = map_nodes<T>(Add{}, contribution, elements(accumulation.previous));
    Operand target = accumulation.target;
    run_whole<Device, NodeOf<decltype(sum)>>(evaluation, {&target, 1}, &sum);
  }
  [[gnu::noinline]] void add(const Accumulation& accumulation, const Gradient& gradient) const;

  /// The same, summing over the axes where the target has size 1.
  [[gnu::noinline]] void add_summed(const Accumulation& accumulation, const Gradient& gradient) const;

  /// Adds a gradient to an input, if that wants one, summing over the axes along which the input was broadcast.
  [[gnu::noinline]] void give(History<Device>* input, const Gradient& gradient) const;

  /// Applies a view, whose result has this shape, to a gradient's tensor.
  [[gnu::noinline]] void apply_view(Operand& tensor, const Viewing& viewing, const FullShape& shape) const {
    if (viewing.is_reshape) return evaluation.reshape(tensor, tensor.shape.dims(), shape.dims());
    remap(tensor, viewing.map, max_rank, shape.dims());
  }

  Evaluation<Device>& evaluation;

 private:
  void write(Operand target, const Gradient& gradient) const { run(evaluation, {&target, 1}, elements(gradient)); }
};

template <class T, class Device>
Gradient Backward<T, Device>::uniform(double value, const FullShape& shape) const {
  Gradient gradient{temporary(single_element), value, true};
  gradient.tensor.shape = shape;
  return gradient;
}

template <class T, class Device>
Operand Backward<T, Device>::evaluated(const Gradient& gradient) const {
  const Operand result = temporary(gradient.shape());
  write(result, gradient);
  return result;
}

template <class T, class Device>
Accumulation Backward<T, Device>::accumulate_in(History<Device>& input) const {
  if (input.viewing.depth > 0) return accumulate_in_source(input);
  if (input.has_own_buffer) {
    auto& trainable = static_cast<Trainable<T, Device>&>(input);
    const Tensor<T, 1, Device>& flat = trainable.flat_gradient();
    const Operand buffer = dense_operand(flat.storage().get(), flat.address(), input.shape, sizeof(T));
    const Gradient previous = trainable.has_gradient() ? Gradient{buffer} : uniform(0, input.shape);
    trainable.mark_gradient();
    return {buffer, previous};
  }
  const Gradient previous = input.has_collected() ? input.gradient : uniform(0, input.shape);
  const bool is_reusable = !previous.is_uniform && !has_other_user(*input.gradient_storage) &&
                           is_row_major(input.shape.dims(), previous.tensor.strides.dims());
  if (!is_reusable) {
    evaluation.hold(std::move(input.gradient_storage));
    input.gradient_storage =
        Runtime<Device>::allocate(input.device, checked_bytes("backward", input.shape.dims(), sizeof(T)));
    input.gradient.tensor =
        dense_operand(input.gradient_storage.get(), input.gradient_storage->data, input.shape, sizeof(T));
  }
  input.gradient.factor = 1;
  input.gradient.is_uniform = false;
  return {input.gradient.tensor, previous};
}

template <class T, class Device>
Accumulation Backward<T, Device>::accumulate_in_source(History<Device>& view) const {
  Accumulation whole = accumulate_in(*view.source);
  if (view.viewing.cover == Cover::part) move_previous_to_target(whole);
  apply_view(whole.target, view.viewing, view.shape);
  apply_view(whole.previous.tensor, view.viewing, view.shape);
  return whole;
}

template <class T, class Device>
Accumulation Backward<T, Device>::accumulate_in_temporary(const FullShape& shape) const {
  return {temporary(shape), uniform(0, shape)};
}

template <class T, class Device>
void Backward<T, Device>::move_previous_to_target(Accumulation& accumulation) const {
  Gradient& previous = accumulation.previous;
  if (!previous.is_uniform && previous.factor == 1 && previous.tensor.address() == accumulation.target.address())
    return;
  write(accumulation.target, previous);
  previous = {accumulation.target};
}

template <class T, class Device>
void Backward<T, Device>::add(const Accumulation& accumulation, const Gradient& gradient) const {
  add(accumulation, elements(gradient));
}

template <class T, class Device>
void Backward<T, Device>::add_summed(const Accumulation& accumulation, const Gradient& gradient) const {
  reduce_to<Sum<T>, T>(evaluation, {accumulation.target}, elements(gradient), Add{}, elements(accumulation.previous));
}

template <class T, class Device>
void Backward<T, Device>::give(History<Device>* input, const Gradient& gradient) const {
  if (input == nullptr) return;
  if (gradient.shape() != input->shape) {
    add_summed(accumulate_in(*input), gradient);
  } else if (input->has_own_buffer || input->has_collected()) {
    add(accumulate_in(*input), gradient);
  } else {
    input->gradient = gradient;
    input->gradient_storage = StorageRef(gradient.tensor.storage);
  }
}

/// The value whose memory an Accumulation for this one writes.
template <class Device>
const History<Device>* keeper_of(const History<Device>* history) {
  while (history->viewing.depth > 0) history = history->source;
  return history;
}

/// Two sums from one pass.
template <class T>
struct SumOfPairs {
  static constexpr const char* name = "sums";
  using type = Pack<T, T>;
  using State = Pack<T, T>;
  SINTER_FN static State identity() { return pack(T(0), T(0)); }
  SINTER_FN static State add(State state, State x) { return merge(state, x); }
  SINTER_FN static State merge(State a, State b) { return pack(at<0>(a) + at<0>(b), at<1>(a) + at<1>(b)); }
  SINTER_FN static type finish(State state, Index /*count*/) { return state; }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
