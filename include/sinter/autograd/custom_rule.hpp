#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "sinter/autograd/backward.hpp"
#include "sinter/autograd/variable.hpp"

// The tape's entry for a function whose derivative the user wrote.

namespace sinter::detail {

/// The same elements, as a user's kernel expects them. They are copied only if they lie otherwise.
template <class T, int Rank, class Device>
[[gnu::noinline]] Tensor<T, Rank, Device> row_major(const Tensor<T, Rank, Device>& x) {
  if (!is_row_major(x.shape().dims(), x.strides().dims())) return sinter::clone(x);
  return {x.storage(), x.address(), x.shape(), row_major_strides(x.shape()), x.device()};
}

template <class Tuple>
inline constexpr int tuple_length = -1;
template <class... Xs>
inline constexpr int tuple_length<std::tuple<Xs...>> = sizeof...(Xs);

/// One call of a custom function. Result and Xs are tensors.
template <class Rule, class Result, class... Xs>
struct CustomCall {
  using Device = DeviceOf<Result>;
  using T = ValueOf<Result>;
  static constexpr int arity = sizeof...(Xs);

  /// The place of the gradient of input I in the tuple that the rule returns.
  static constexpr int floating_before(int input) {
    constexpr bool is_floating[] = {Real<ValueOf<Xs>>...};
    int count = 0;
    for (int i = 0; i < input; ++i) count += is_floating[i] ? 1 : 0;
    return count;
  }

  /// Passes a gradient of the result on to the histories of the inputs, of which any may be null.
  template <int... I>
  void pass_back(Backward<Computed<T>, Device> pass, const Gradient& gradient, History<Device>* const* histories,
                 Ints<I...> /*inputs*/) {
    static_assert(std::is_invocable_v<Rule&, const Result&, const Result&, const Xs&...>,
                  "sinter: the backward of custom_function takes tensors: the gradient, the result, and each input");
    const auto elements = leaf_of<Computed<T>, Result::rank>(pass.in_memory(gradient), result.device()).tensor();
    Result incoming;
    if constexpr (Half<T>) {
      incoming = sinter::cast<T>(elements);
    } else {
      incoming = row_major(elements);
    }
    const auto gradients = rule(std::as_const(incoming), std::as_const(result), std::as_const(at<I>(inputs))...);
    static_assert(tuple_length<std::remove_const_t<decltype(gradients)>> == floating_before(arity),
                  "sinter: the backward of custom_function returns a std::tuple with one gradient for each "
                  "floating-point input, as in `return std::tuple{dx};`");
    (check<I>(gradients), ...);
    (add<I>(pass.evaluation, gradients, histories[I]), ...);
  }

  /// Makes it an error to write the result or an input before this entry has run.
  template <int... I>
  void save_in(Entry& entry, Ints<I...> /*inputs*/) const {
    entry.save(result.storage().get(), "custom_function", result.shape().dims());
    (entry.save(at<I>(inputs).storage().get(), "custom_function", at<I>(inputs).shape().dims()), ...);
  }

  Rule rule;
  Result result;
  Pack<Xs...> inputs;

 private:
  template <int I, class Gradients>
  void check([[maybe_unused]] const Gradients& gradients) const {
    using X = TypeAt<I, Pack<Xs...>>;
    if constexpr (Real<ValueOf<X>>) {
      const auto& gradient = std::get<floating_before(I)>(gradients);
      require_type<ValueOf<X>, X::rank, Device, std::remove_cvref_t<decltype(gradient)>>();
      common_device("custom_function", result.device(), gradient.device());
      if (gradient.shape() == at<I>(inputs).shape()) return;
      fail<ShapeError>({"custom_function: the gradient of input ", I, " must have its shape, ",
                        at<I>(inputs).shape().dims(), ", not ", gradient.shape().dims()});
    }
  }

  /// An expression is computed straight into the input's gradient.
  template <int I, class Gradients>
  static void add([[maybe_unused]] Evaluation<Device>& evaluation, [[maybe_unused]] const Gradients& gradients,
                  [[maybe_unused]] History<Device>* input) {
    using X = TypeAt<I, Pack<Xs...>>;
    if constexpr (Real<ValueOf<X>>) {
      if (input == nullptr) return;
      using C = Computed<ValueOf<X>>;
      const auto& gradient = std::get<floating_before(I)>(gradients);
      require_untracked<NodeOf<decltype(gradient)>>();
      const Backward<C, Device> pass(evaluation);
      pass.add(pass.accumulate_in(*input), with_element<C>(as_node(gradient)));
    }
  }
};

template <class Call>
class CustomEntry final : public History<typename Call::Device> {
  using Device = typename Call::Device;

 public:
  /// Null if no input wants a gradient.
  static Ref<History<Device>> of(const Call& call, History<Device>* const* inputs) {
    for (int i = 0; i < Call::arity; ++i) {
      if (inputs[i] != nullptr) return Ref<History<Device>>(new CustomEntry(call, inputs, CountTo<Call::arity>{}));
    }
    return {};
  }

 private:
  struct Held : Counted {
    explicit Held(const Call& its_call) : call(its_call) {}
    Call call;
  };

  template <int... I>
  CustomEntry(const Call& call, History<Device>* const* inputs, Ints<I...> all)
      : History<Device>(call.result.shape().dims(), call.result.device()),
        held_(new Held(call)),
        inputs_{inputs[I]...} {
    (this->add_input(inputs[I]), ...);
    call.save_in(*this, all);
    this->set_rule([this, all](Backward<Computed<typename Call::T>, Device> pass, const Gradient& incoming) {
      held_->call.pass_back(pass, incoming, inputs_, all);
    });
  }

  void retire() noexcept override {
    held_ = {};
    History<Device>::retire();
  }

  Ref<Held> held_;
  History<Device>* inputs_[Call::arity];
};

}  // namespace sinter::detail
