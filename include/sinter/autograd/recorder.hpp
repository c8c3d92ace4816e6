#pragma once

#include <vector>

#include "sinter/autograd/attention_rule.hpp"
#include "sinter/autograd/convolution_rule.hpp"
#include "sinter/autograd/elementwise_rules.hpp"
#include "sinter/autograd/norm_rules.hpp"
#include "sinter/autograd/product_rules.hpp"
#include "sinter/autograd/reduction_rules.hpp"
#include "sinter/core/float_mode.hpp"
#include "sinter/stages/lists.hpp"

namespace sinter::detail {

/// Passes a gradient back from a value, whose history may be null. Without one, the value is one number and gets 1.
template <class T, class Device>
[[gnu::noinline]] void run_backward(History<Device>* loss, Dims shape, const Operand* gradient = nullptr) {
  if (gradient == nullptr && element_count(shape) != 1) {
    fail<ShapeError>({"backward: needs exactly one element, not ", shape, ". Take its sum or mean"});
  }
  if (loss == nullptr) {
    fail<ValueError>(
        {"backward: no parameter went into this value, so there is no gradient to compute. Make one with "
         "parameter(tensor), call the model on track(x), or unfreeze a part of it"});
  }
  // Behind a saturated function, gradients are tiny all the way back.
  const FlushToZero flushing(Abilities<Device>::has_host_memory);
  const BackwardPass tape(*loss);
  {
    Evaluation<Device> evaluation(loss->device);
    const Backward<T, Device> pass(evaluation);
    pass.give(loss, gradient != nullptr ? Gradient{*gradient} : pass.uniform(1, loss->shape));
  }
  tape.run();
}

/// Where Variable, eval and the other public functions enter autograd.
template <class Device>
struct Recorder {
  /// Runs and records a bare node.
  template <class N>
  static VariableOf<N> evaluate(const N& node) {
    if constexpr (N::kind == Kind::leaf) {
      return variable_of<ValueOf<N>, N::rank>({node, node.history});
    } else {
      return evaluate_erased(node.place, &node, &store_root<N>);
    }
  }

  template <class T, int Rank>
  static void backward(const Variable<T, Rank, Device>& loss) {
    run_backward<Computed<T>>(loss.history().get(), loss.shape().dims());
  }

  template <class T, int Rank>
  static void backward(const Variable<T, Rank, Device>& value, const Tensor<T, Rank, Device>& gradient) {
    common_device("backward", value.device(), gradient.device());
    if (gradient.shape() != value.shape()) {
      fail<ShapeError>({"backward: the gradient must have the value's shape, ", value.shape().dims(), ", not ",
                        gradient.shape().dims()});
    }
    // A copy, since it may be a parameter's gradient, which the pass writes.
    const Tensor<Computed<T>, Rank, Device> copy = map_nodes<Computed<T>>(Identity{}, gradient);
    const Operand elements = operand_of(copy);
    run_backward<Computed<T>>(value.history().get(), value.shape().dims(), &elements);
  }

  /// Leaves the target as it is, and gives the sum as a new Variable.
  template <class Op, class X, class I, class V>
  static VariableOf<X> index_add(const X& target, const I& indices, const V& values) {
    using T = ValueOf<X>;
    const auto before = sinter::track(target);
    const auto positions = sinter::track(indices).value();
    const TensorOf<X> sums = sinter::clone(before.value());
    Ref<History<Device>> addends;
    if constexpr (Number<V>) {
      Scatter<Device>::template index_add<Op>(sums, positions, values);
    } else {
      require_same_element<X, V>();
      const auto stored = sinter::track(eval_unrounded(values));
      Scatter<Device>::template add<Op>(sums, positions, as_node(stored.value()));
      addends = stored.history();
    }
    Recording<Device> recording(sums.device());
    History<Device>* entry = recording.new_entry(sums.shape().dims(), {before.history().get(), addends.get()});
    if constexpr (Real<T>) {
      if (entry != nullptr) {
        if (addends) entry->save(positions.storage().get(), "index_add", positions.shape().dims());
        entry->set_rule(IndexAddRule<Op, LeafOf<X>, LeafOf<I>>{before.history().get(), addends.get(), positions});
      }
    }
    return {sums, entry};
  }

  template <int Axis, class X>
  static VariableOf<X> concat(const std::vector<X>& list) {
    using Part = JoinedPart<Device>;
    const std::vector<VariableOf<X>> variables(list.begin(), list.end());
    std::vector<TensorOf<X>> values;
    SmallVector<Entry*> inputs;
    SmallVector<Part> parts;
    for (const auto& variable : variables) {
      values.push_back(variable.value());
      inputs.push_back(variable.history().get());
      parts.push_back({variable.history().get(), max_rank - X::rank + Axis, variable.shape().values[Axis]});
    }
    parts.push_back({nullptr, 0, -1});
    const TensorOf<X> whole = sinter::concat<Axis>(values);
    Recording<Device> recording(whole.device());
    History<Device>* entry = recording.new_entry(whole.shape().dims(), inputs.begin(), inputs.size());
    if constexpr (Real<ValueOf<X>>) {
      if (entry != nullptr) {
        entry->set_rule(&Part::template pass_back<Computed<ValueOf<X>>>, parts.begin(),
                        (list.size() + 1) * sizeof(Part), alignof(Part));
      }
    }
    return {whole, entry};
  }

  template <class T, int Rank, class Other>
  static Variable<T, Rank, Other> move_to(const Variable<T, Rank, Device>& x, Other device) {
    if constexpr (std::same_as<Other, Device>) {
      if (device == x.device()) return x;
    }
    const Tensor<T, Rank, Other> value = x.tensor().to(device);
    Recording<Other> recording(device);
    History<Other>* entry = recording.new_entry(x.shape().dims(), {x.history().get()});
    if constexpr (Real<T>) {
      if (entry != nullptr) entry->set_rule(MoveRule<Computed<T>, Other>{x.history().get()});
    }
    return {value, entry};
  }

 private:
  template <class T, int Rank>
  using Stored = Recorded<Leaf<T, Rank, Device>, Device>;

  template <class T, int Rank>
  [[gnu::noinline]] static Variable<T, Rank, Device> variable_of(const Stored<T, Rank>& stored) {
    return {stored.value.tensor(), stored.history};
  }

  template <class N>
  static Stored<ValueOf<N>, N::rank> store_root(Recording<Device>& recording, const void* erased) {
    const auto& node = unrounded(*static_cast<const N*>(erased));
    using Root = NodeOf<decltype(node)>;
    if constexpr (holds_repeats<Root, Root> && StageCount<Root>::value != 1)
      recording.template find_repeats<Root>(node);
    auto stored = recording.template record_and_run<ValueOf<N>>(node);
    // The value under the view may have been laid out for another reader, and a result is row-major.
    if constexpr (Root::kind == Kind::view && ChoosesLayout<Unviewed<Root>>) {
      if (!is_row_major(stored.value.extents.dims(), stored.value.strides.dims()))
        stored.value = recording.value_of(retyped<ValueOf<N>>(stored.value));
    }
    return stored;
  }

  template <class T, int Rank>
  [[gnu::noinline]] static Variable<T, Rank, Device> evaluate_erased(Device device, const void* node,
                                                                     Stored<T, Rank> (*store)(Recording<Device>&,
                                                                                              const void*)) {
    Recording<Device> recording(device);
    return variable_of(store(recording, node));
  }

  /// The target passes its gradient on as it is, and each value gets that of the element that it was added to.
  template <class Op, class Target, class Indices>
  struct IndexAddRule {
    using T = Computed<ValueOf<Target>>;

    void operator()(Backward<T, Device> pass, const Gradient& gradient) const {
      pass.give(kept, gradient);
      if (added == nullptr) return;
      const auto picked = gather(Op{}, leaf_of<T, Target::rank>(gradient.tensor, indices.place), indices);
      const Gradient result{pass.temporary(full_shape(picked.extents.dims())), gradient.factor, gradient.is_uniform};
      Operand target = result.tensor;
      run(pass.evaluation, {&target, 1}, picked);
      pass.give(added, result);
    }

    History<Device>* kept;
    History<Device>* added;
    Indices indices;
  };

  /// The gradient travels back from the Other device.
  template <class T, class Other>
  struct MoveRule {
    void operator()(Backward<T, Other> pass, const Gradient& gradient) const {
      const auto moved =
          leaf_of<T, max_rank>(pass.in_memory(gradient), pass.evaluation.device()).tensor().to(input->device);
      Evaluation<Device> evaluation(input->device);
      Backward<T, Device>(evaluation).give(input, {operand_of(moved)});
    }

    History<Device>* input;
  };
};

}  // namespace sinter::detail
