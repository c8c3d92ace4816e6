#pragma once

#include <utility>

#include "sinter/autograd/reduce_to.hpp"
#include "sinter/autograd/variable.hpp"

// How a contribution reaches a gradient. One that is in memory already is given, and kept as it is if it is the first.
// For one that a kernel is about to compute, the gradient is opened, and that kernel adds what was there before.

namespace sinter::detail {

/// Turns an element of a Gradient's tensor into an element of the gradient.
template <class T>
struct Weighted {
  static constexpr const char* name = "gradient";
  T factor;
  math::Bits<T> is_uniform;  // as wide as T: no padding

  SINTER_FN T operator()(T x) const { return math::select(is_uniform != 0, factor, factor * x); }
};

template <class T, class Device>
Weighted<Computed<T>> weight_of(const Gradient<T, Device>& gradient) {
  return {static_cast<Computed<T>>(gradient.factor), gradient.is_uniform};
}

/// A gradient as an expression.
template <class T, class Device>
[[gnu::noinline]] auto elements(const Gradient<T, Device>& gradient) {
  return map_nodes<T>(weight_of(gradient), leaf(gradient.tensor));
}

template <class T, class Device>
[[gnu::noinline]] Wide<T, Device> room_for(const WideShape& shape, Device device) {
  return allocate<T>("backward", shape, device);
}

template <class T, class Device>
[[gnu::noinline]] Gradient<T, Device> uniform_gradient(double value, const WideShape& shape, Device device) {
  const Wide<T, Device> ignored = room_for<T>(widened({nullptr, 0}), device);
  return {{ignored.storage(), ignored.data(), shape, {}, device}, value, true};
}

/// A gradient's elements in row-major memory.
template <class T, class Device>
[[gnu::noinline]] Wide<T, Device> evaluated(const Gradient<T, Device>& gradient) {
  Wide<T, Device> result = room_for<T>(gradient.shape(), gradient.tensor.device());
  result.assign(elements(gradient));
  return result;
}

/// A gradient's elements in any memory, for work that cannot apply a factor.
template <class T, class Device>
Wide<T, Device> in_memory(const Gradient<T, Device>& gradient) {
  return gradient.is_uniform || gradient.factor != 1 ? evaluated(gradient) : gradient.tensor;
}

/// Whoever opened a gradient must write `contribution + previous` to all of `target`.
template <class T, class Device>
struct Opened {
  Wide<T, Device> target;
  Gradient<T, Device> previous;

  /// Brings `previous` into the target, for work that adds to it or to a part of it.
  [[gnu::noinline]] void settle() {
    if (previous.is_uniform || previous.factor != 1 || previous.tensor.data() != target.data()) {
      target.assign(elements(previous));
      previous = {target};
    }
  }
};

/// New memory, with nothing before it.
template <class T, class Device>
[[gnu::noinline]] Opened<T, Device> open_temporary(const WideShape& shape, Device device) {
  return {room_for<T>(shape, device), uniform_gradient<T>(0, shape, device)};
}

template <class T, class Device>
[[gnu::noinline]] Wide<T, Device> viewed(const Wide<T, Device>& x, const Viewing& viewing, const WideShape& shape) {
  return viewing.is_reshape ? view(x, Reshape{}, shape) : view(x, Remap<Cover::part>{viewing.map}, shape);
}

template <class T, class Device>
[[gnu::noinline]] Opened<T, Device> open(History<T, Device>& history);

/// Opens the elements of its source that a view covers.
template <class T, class Device>
Opened<T, Device> open_in_source(History<T, Device>& history) {
  Opened<T, Device> whole = detail::open(*history.source);
  if (history.viewing.cover == Cover::part) whole.settle();
  return {viewed(whole.target, history.viewing, history.shape),
          whole.previous.with(viewed(whole.previous.tensor, history.viewing, history.shape))};
}

template <class T, class Device>
Opened<T, Device> open(History<T, Device>& history) {
  if (history.viewing.depth > 0) return open_in_source(history);
  if (history.is_parameter) {
    auto& trainable = static_cast<Trainable<T, Device>&>(history);
    Gradient<T, Device> nothing = uniform_gradient<T>(0, history.shape, history.device);
    const Wide<T, Device>& buffer = trainable.buffer();
    return {buffer, trainable.mark_gradient() ? Gradient<T, Device>{buffer} : std::move(nothing)};
  }
  Gradient<T, Device> previous = std::exchange(history.gradient, {});
  if (!previous.exists()) previous = uniform_gradient<T>(0, history.shape, history.device);
  const bool is_reusable = !previous.is_uniform && !previous.tensor.storage()->is_shared() &&
                           is_row_major(history.shape.dims(), previous.tensor.strides().dims());
  history.gradient = {is_reusable ? previous.tensor : room_for<T>(history.shape, history.device)};
  return {history.gradient.tensor, std::move(previous)};
}

/// Whose memory `open` hands out. It must not be opened again before it has been written.
template <class T, class Device>
const History<T, Device>* keeper_of(const History<T, Device>* history) {
  while (history->viewing.depth > 0) history = history->source;
  return history;
}

template <class T, class Device, class E>
void add_to(const Opened<T, Device>& opened, E contribution) {
  opened.target.assign(map_nodes<T>(Add{}, std::move(contribution), elements(opened.previous)));
}

/// Adds a gradient to an input, if that wants one, summing over the axes along which the input was broadcast.
template <class T, class Device>
[[gnu::noinline]] void give(History<T, Device>* input, const Gradient<T, Device>& gradient) {
  if (input == nullptr) return;
  if (gradient.shape() != input->shape) {
    const Opened<T, Device> opened = detail::open(*input);
    reduce_to<Sum<Computed<T>>>(into(opened.target), elements(gradient), Add{}, elements(opened.previous));
  } else if (input->is_parameter || input->gradient.exists()) {
    add_to(detail::open(*input), elements(gradient));
  } else {
    input->gradient = gradient;
  }
}

}  // namespace sinter::detail
