#pragma once

#include <utility>

#include "sinter/nn/module.hpp"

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
    } else {
      return pass<I + 1>(modules, detail::at<I>(modules)(std::forward<X>(x)));
    }
  }

  detail::Pack<Modules...> modules_;
};

}  // namespace sinter::nn
