#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "sinter/autograd/variable.hpp"

// A value that moves along n directions is a jet of 2^n components. Bit i of a component's index says whether it has
// been differentiated along direction i, so the first is the value itself. Each is an ordinary Variable.

namespace sinter::detail {

/// A Variable with its element type and rank erased.
template <class Device>
struct Component {
  Component() = default;
  [[gnu::noinline]] Component(const Operand& its_elements, History<Device>* its_history)
      : elements(its_elements), storage(its_elements.storage), history(its_history) {}
  template <class T, int Rank>
  explicit Component(const Variable<T, Rank, Device>& x) : Component(operand_of(x.tensor()), x.history().get()) {}

  template <class T, int Rank>
  [[gnu::noinline]] TrackedLeaf<T, Rank, Device> leaf(Device device) const {
    return {leaf_of<T, Rank>(elements, device), history.get()};
  }
  template <class T, int Rank>
  [[gnu::noinline]] Variable<T, Rank, Device> variable(Device device) const {
    return {leaf_of<T, Rank>(elements, device).tensor(), history.get()};
  }

  Component detached() const { return {elements, nullptr}; }
  /// Whether it has no elements yet: see derivatives/linear_program.hpp.
  bool is_pending() const { return history && history->is_pending; }

  Operand elements;
  StorageRef storage;
  Ref<History<Device>> history;
};

template <class Device>
using Components = std::vector<Component<Device>>;

template <class Device>
struct Jet : Counted {
  explicit Jet(Components<Device> all) : components(std::move(all)) {}

  const Component<Device>& operator[](unsigned index) const { return components[index]; }

  Components<Device> components;
};

/// One element, repeated to this shape.
inline Operand repeated_element(Operand element, int element_size, const FullShape& shape) {
  element.shape = shape;
  element.element_size = element_size;
  return element;
}

/// Zeros of any floating type, which take the memory of one.
template <class Device>
[[gnu::noinline]] Component<Device> zero_component(Device device, int element_size, const FullShape& shape) {
  const Tensor<float, 1, Device> words = allocate<float>("jvp", Shape<1>{{2}}, device);
  fill(words, 0);
  const Operand zero = dense_operand(words.storage().get(), words.address(), single_element, element_size);
  return {repeated_element(zero, element_size, shape), nullptr};
}

/// A row-major copy of elements of type From, as To.
template <class To, class From, class Device>
[[gnu::noinline]] Component<Device> converted_component(Device device, const Operand& elements) {
  Evaluation<Device> evaluation(device);
  Operand target = evaluation.temporary(elements.shape, sizeof(To));
  const Component<Device> result(target, nullptr);
  run(evaluation, {&target, 1}, map_nodes<To>(Identity{}, evaluation.template wide<From>(elements)));
  return result;
}

}  // namespace sinter::detail
