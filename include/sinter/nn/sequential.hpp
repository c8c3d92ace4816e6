#pragma once

#include <utility>

#include "sinter/nn/layers.hpp"
#include "sinter/nn/module.hpp"

namespace sinter::detail {

/// The layers that a product's kernel can take in, together with the stages before them.
template <class M>
inline constexpr bool extends_chain = false;
template <class T, class Device>
inline constexpr bool extends_chain<nn::Linear<T, Device>> = Abilities<Device>::fuses_products;

/// A longer chain would take long to compile. Each layer holds three storages.
inline constexpr int longest_chain = 8;

/// Whether a module may take in the layer before it, so that narrow layers run as one launch.
template <class M, class X>
concept ChainsWith = extends_chain<std::remove_cvref_t<M>> && Lazy<X> && !Tracked<X> &&
                     (NodeOf<X>::reference_count < 3 * longest_chain) && IsMapOfProducts<NodeOf<X>>;

/// Calls such a module. It evaluates its input first, as any call does, unless its own stage will take that in.
template <class M, class X>
auto call_in_chain(const M& module, const X& x) {
  auto chained = module.forward(deferred(x, nullptr));
  if (runs_as_one_fused_stage(with_element<ValueOf<X>>(as_node(chained)))) return chained;
  return module.forward(deferred(x, sinter::eval(x).storage().get()));
}

}  // namespace sinter::detail

namespace sinter::nn {

/// Passes its input through its modules in turn. Their state is named by position: "0.weight".
template <class... Modules>
class Sequential : public Module<Sequential<Modules...>> {
  static_assert((detail::IsModule<Modules> && ...),
                "sinter: Sequential takes modules; derive yours from nn::Module<Itself>");

 public:
  static constexpr bool takes_expressions = true;

  Sequential(Modules... modules) : modules_{{{std::move(modules)}...}} {}  // NOLINT(google-explicit-constructor)

  template <class X>
  auto forward(X&& x) {
    return pass<0>(modules_, std::forward<X>(x));
  }
  template <class X>
  auto forward(X&& x) const {
    return pass<0>(modules_, std::forward<X>(x));
  }

  /// PyTorch's `model[I]`.
  template <int I>
  auto& get() {
    return detail::at<I>(modules_);
  }
  template <int I>
  const auto& get() const {
    return detail::at<I>(modules_);
  }

  void visit(auto& visitor) {
    [&]<int... I>(detail::Ints<I...>) {
      (visitor(detail::text({I}), detail::at<I>(modules_)), ...);
    }(detail::CountTo<sizeof...(Modules)>{});
  }

 private:
  template <int I, class All, class X>
  static auto pass(All& modules, X&& x) {
    if constexpr (I == sizeof...(Modules)) {
      return std::forward<X>(x);
    } else if constexpr (detail::ChainsWith<decltype(detail::at<I>(modules)), X>) {
      return pass<I + 1>(modules, detail::call_in_chain(detail::at<I>(modules), x));
    } else {
      return pass<I + 1>(modules, detail::at<I>(modules)(std::forward<X>(x)));
    }
  }

  detail::Pack<Modules...> modules_;
};

}  // namespace sinter::nn
