#pragma once

#include <type_traits>
#include <utility>

#include "sinter/autograd/custom_rule.hpp"
#include "sinter/derivatives/recorder.hpp"

namespace sinter {
namespace detail {

/// The tangent of a custom function, for a `grad`. Its elements are not known, but its backward pass is.
template <class Call>
struct CustomTangent {
  using Device = typename Call::Device;

  Component<Device> operator()(const Components<Device>& tangents, RunPurpose purpose) const {
    if (purpose.needs_values) fail_on_second_derivative("a custom_function");
    History<Device>* inputs[Call::arity];
    for (int i = 0; i < Call::arity; ++i) inputs[i] = tangents[static_cast<std::size_t>(i)].history.get();
    const Component<Device> zeros = zero_component(call.result.device(), sizeof(typename Call::T), shape());
    return {zeros.elements, CustomEntry<Call>::of(call, inputs).get()};
  }

  FullShape shape() const { return full_shape(call.result.shape().dims()); }

  Call call;
};

template <class Place>
inline constexpr bool is_plain_grad = false;
template <class Device, class D>
inline constexpr bool is_plain_grad<Along<Device, D>> = D::is_of_grad && !D::is_tracked;

/// The value of what `eval` gave, and its tangent if it has one.
template <unsigned Which, class X>
Component<DeviceOf<X>> component_of([[maybe_unused]] const X& x) {
  if constexpr (Perturbed<X>) {
    return (*x.history())[Which];
  } else if constexpr (Tracked<X> && Which == 0) {
    return Component<DeviceOf<X>>(x);
  } else {
    return {};
  }
}

template <class Forward, class Rule, class... Xs>
auto call_custom(Forward& forward, Rule&& rule, const Xs&... xs) {
  static_assert(std::is_invocable_v<Forward&, const TensorOf<Xs>&...>,
                "sinter: the forward of custom_function takes one tensor for each input");
  return [&]<int... I>(Ints<I...>) {
    const Pack<TensorOf<Xs>...> inputs{{{row_major(plain_value(xs))}...}};
    const auto returned = forward(at<I>(inputs)...);
    using Y = std::remove_const_t<decltype(returned)>;
    static_assert(TensorLike<Y>, "sinter: the forward of custom_function returns one tensor; join several with concat");
    TensorOf<Y> result = returned;
    const auto device = common_device("custom_function", result.device(), xs.device()...);
    if constexpr (!(Tracked<Xs> || ...)) {
      return result;
    } else {
      require_real<ValueOf<Y>>();
      using Device = DeviceOf<Y>;
      using Call = CustomCall<std::decay_t<Rule>, TensorOf<Y>, TensorOf<Xs>...>;
      const Call call{std::forward<Rule>(rule), row_major(result), inputs};
      History<Device>* const histories[] = {component_of<0>(xs).history.get()...};
      VariableOf<TensorOf<Y>> value(call.result, CustomEntry<Call>::of(call, histories).get());
      if constexpr ((Perturbed<Xs> || ...)) {
        using Place = typename Joined<Along<Device>, PlaceOf<Xs>...>::type;
        static_assert(is_plain_grad<Place>,
                      "sinter: a custom_function has only a first gradient, so only a grad of an untracked x can pass "
                      "it; write it with Sinter's operations, or pass detach(x)");
        const CustomTangent<Call> rule_of_tangent{call};
        const Components<Device> moved{component_of<1>(xs)...};
        const Component<Device> tangent =
            any_pending(moved) ? call_when_known<ValueOf<Y>>(device, rule_of_tangent.shape(), moved, rule_of_tangent)
                               : zero_component(device, sizeof(ValueOf<Y>), rule_of_tangent.shape());
        if (tangent.is_pending()) call.save_in(*tangent.history, CountTo<Call::arity>{});
        return Variable<ValueOf<Y>, Y::rank, Place>({Component<Device>(value), tangent}, device);
      } else {
        return value;
      }
    }
  }(CountTo<sizeof...(Xs)>{});
}

}  // namespace detail

/// Runs `forward(xs...)` now, on row-major tensors. If any input is tracked the result is a Variable, and its backward
/// pass calls a copy of `backward(gradient, result, xs...)`, which returns a std::tuple with a gradient for each
/// floating-point input.
template <class Forward, class Backward, detail::TensorLike X, detail::TensorLike... Xs>
auto custom_function(Forward&& forward, Backward&& backward, const X& x, const Xs&... xs) {
  return detail::call_custom(forward, std::forward<Backward>(backward), sinter::eval(x), sinter::eval(xs)...);
}

}  // namespace sinter
