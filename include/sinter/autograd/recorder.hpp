#pragma once

#include <utility>

#include "sinter/autograd/elementwise_rules.hpp"
#include "sinter/autograd/product_rules.hpp"
#include "sinter/autograd/reduction_rules.hpp"

namespace sinter::detail {

/// What Variables and the functions of the surface call.
template <class Device>
struct Recorder {
  template <class N>
  static VariableOf<N> evaluate(const N& node) {
    Recording<Device> recording(count_stages<N>() > 1);
    auto [value, history] = recording.template record<true>(node);
    return {value_of(value), std::move(history)};
  }

  template <class T, int Rank>
  static void backward(const Variable<T, Rank, Device>& loss) {
    if (loss.numel() != 1) {
      fail<ShapeError>({"backward: needs exactly one element, not ", loss.shape().dims(), ". Take its sum or mean"});
    }
    start_from(loss.history());
  }

  /// Leaves the target as it is, and gives the sum as a new Variable.
  template <class Op, class X, class I, class V>
  static VariableOf<X> index_add(Op op, const X& target, const I& indices, const V& values) {
    using T = ValueOf<X>;
    const auto before = sinter::track(target);
    const auto positions = sinter::track(indices).value();
    const TensorOf<X> sums = sinter::clone(before.value());
    HistoryRef<T, Device> addends;
    if constexpr (Number<V>) {
      Engine<Device>::index_add(op, sums, positions, values);
    } else {
      require_same_element<X, V>();
      const auto stored = sinter::track(values);
      Engine<Device>::index_add(op, sums, positions, stored.value());
      addends = stored.history();
    }
    if constexpr (Real<T>) {
      auto entry = new_entry<T>(sums.shape().dims(), sums.device(), before.history(), addends);
      if (entry && addends) save(*entry, "index_add", positions);
      if (entry) {
        set_rule(*entry, [op, positions, kept = before.history().get(),
                          added = addends.get()](const Gradient<T, Device>& gradient) {
          give(kept, gradient);
          if (added == nullptr) return;
          const auto picked = value_of(gather(op, with_rank<rank_of<X>>(gradient.tensor), positions));
          give(added, gradient.with(widened(picked)));
        });
      }
      return {sums, std::move(entry)};
    } else {
      return {sums, nullptr};
    }
  }

  template <class T, int Rank, class Other>
  static Variable<T, Rank, Other> move_to(const Variable<T, Rank, Device>& x, Other device) {
    if constexpr (std::same_as<Other, Device>) {
      if (device == x.device()) return x;
    }
    const Tensor<T, Rank, Other> value = x.value().to(device);
    if constexpr (Real<T>) {
      HistoryRef<T, Other> entry = new_entry<T>(x.shape().dims(), device, x.history());
      if (entry) {
        set_rule(*entry, [input = x.history().get()](const Gradient<T, Other>& gradient) {
          give(input, {in_memory(gradient).to(input->device)});
        });
      }
      return {value, std::move(entry)};
    } else {
      return {value, nullptr};
    }
  }

 private:
  template <class T>
  [[gnu::noinline]] static void start_from(const HistoryRef<T, Device>& loss) {
    if (!loss) {
      fail<ValueError>(
          {"backward: no parameter went into this value, so there is no gradient to compute. Make one with "
           "parameter(tensor), or call the model on track(x)"});
    }
    Entry::run_backward(loss, [&] { give(loss.get(), uniform_gradient<T>(1, loss->shape, loss->device)); });
  }
};

}  // namespace sinter::detail
