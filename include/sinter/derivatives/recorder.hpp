#pragma once

#include <bit>
#include <cstddef>
#include <initializer_list>
#include <utility>
#include <vector>

#include "sinter/autograd/recorder.hpp"
#include "sinter/derivatives/perturbed.hpp"
#include "sinter/derivatives/tangents/attention.hpp"
#include "sinter/derivatives/tangents/elementwise.hpp"
#include "sinter/derivatives/tangents/linear.hpp"
#include "sinter/derivatives/tangents/norms.hpp"
#include "sinter/derivatives/tangents/reductions.hpp"

namespace sinter::detail {

/// The components of a jet whose directions have these bits, in the order of the bits.
template <class Device>
[[gnu::noinline]] const Component<Device>* in_order_of_bits(ComponentStore<Device>& store, const Jet<Device>& jet,
                                                            std::initializer_list<unsigned> bits) {
  unsigned mask = 0;
  for (const unsigned bit : bits) mask |= bit;
  Components<Device> ordered;
  for (unsigned subset = 0; subset <= mask; ++subset) {
    if ((subset & ~mask) != 0) continue;
    unsigned index = 0;
    for (std::size_t i = 0; i < bits.size(); ++i) index |= (subset & bits.begin()[i]) != 0 ? 1U << i : 0U;
    ordered.push_back(jet[index]);
  }
  return store.hold(std::move(ordered));
}

/// Where Variable, eval and the other public functions run what has tangents.
template <class Device, class... Directions>
struct Recorder<Along<Device, Directions...>> {
  using Place = Along<Device, Directions...>;
  static constexpr unsigned count = 1U << sizeof...(Directions);
  static constexpr bool is_first_order = sizeof...(Directions) == 1 && !(Directions::is_tracked || ...);

  template <class X>
  using Result = Variable<ValueOf<X>, rank_of<X>, Place>;

  template <class N>
  static Result<N> evaluate(const N& node) {
    ComponentStore<Device> store(node.place);
    Components<Device> components;
    Splitter<Device, is_first_order>{store}.template append<count - 1>(components, numbered(store, node));
    return {std::move(components), node.place};
  }

  template <class Op, class X, class I, class V>
  static Result<X> index_add(const X& target, const I& indices, const V& values) {
    if constexpr (Number<V>) {
      return index_add<Op>(target, indices, sinter::scalar<ValueOf<X>>(values, target.device()));
    } else {
      require_same_element<X, V>();
      const Result<X> before = target;
      const Result<V> addends = values;
      const auto picked = sinter::eval(sinter::detach(indices));
      return each_component<X>(target.device(), {before.history().get(), addends.history().get()},
                               AddAt<Op, TensorOf<X>, decltype(sinter::clone(picked)), V::rank>{sinter::clone(picked)});
    }
  }

  template <int Axis, class X>
  static Result<X> concat(const std::vector<X>& list) {
    check_any_parts("concat", list.size());
    const std::vector<Result<X>> parts(list.begin(), list.end());
    std::vector<const Jet<Device>*> jets;
    jets.reserve(parts.size());
    for (const Result<X>& part : parts) {
      common_device("concat", parts[0].device(), part.device());
      jets.push_back(part.history().get());
    }
    return each_component<X>(parts[0].device(), jets, Join<Axis, ValueOf<X>, X::rank>{parts[0].device()});
  }

 private:
  template <class D>
  static constexpr unsigned bit_of() {
    unsigned bit = 1;
    (void)((std::same_as<D, Directions> || (bit <<= 1U, false)) || ...);
    return bit;
  }

  /// The same node with a bit for each direction, so that its rules are compiled once for all calls.
  template <class T, int Rank, class... Own>
  static auto numbered(ComponentStore<Device>& store, const PerturbedLeaf<T, Rank, Device, Own...>& leaf) {
    require_fresh(leaf);
    return JetLeaf<T, Rank, Device, (bit_of<Own>() | ...)>(in_order_of_bits(store, *leaf.history, {bit_of<Own>()...}),
                                                           leaf.place);
  }
  template <class N>
  static auto numbered([[maybe_unused]] ComponentStore<Device>& store, const N& node) {
    if constexpr (!N::tracked || N::kind == Kind::leaf) {
      return node;
    } else if constexpr (!Real<ValueOf<N>>) {
      return untracked(node);
    } else {
      return [&]<int... I>(Ints<I...>) {
        return with_children(node, numbered(store, at<I>(node.children))...);
      }(CountTo<N::arity>{});
    }
  }

  /// Applies a function that is linear in all its operands together.
  template <class X, class Function>
  static Result<X> each_component(Device device, const std::vector<const Jet<Device>*>& operands,
                                  const Function& function) {
    Components<Device> results;
    for (unsigned index = 0; index < count; ++index) {
      Components<Device> inputs;
      for (const Jet<Device>* operand : operands) inputs.push_back((*operand)[index]);
      // The value is never pending, and gives the others their shape.
      const FullShape shape = index == 0 ? single_element : results[0].elements.shape;
      results.push_back(call_when_known<ValueOf<X>>(device, shape, std::move(inputs), function));
    }
    return {std::move(results), device};
  }

  template <class Op, class Target, class Indices, int ValueRank>
  struct AddAt {
    Component<Device> operator()(const Components<Device>& operands, RunPurpose /*purpose*/) const {
      using T = ValueOf<Target>;
      return Component<Device>(Recorder<Device>::template index_add<Op>(
          operands[0].template variable<T, Target::rank>(indices.device()), indices,
          operands[1].template variable<T, ValueRank>(indices.device())));
    }
    Indices indices;
  };

  template <int Axis, class T, int Rank>
  struct Join {
    Component<Device> operator()(const Components<Device>& operands, RunPurpose /*purpose*/) const {
      std::vector<Variable<T, Rank, Device>> parts;
      parts.reserve(operands.size());
      for (const Component<Device>& operand : operands) parts.push_back(operand.template variable<T, Rank>(device));
      return Component<Device>(Recorder<Device>::template concat<Axis>(parts));
    }
    Device device;
  };
};

}  // namespace sinter::detail
