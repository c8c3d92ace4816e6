#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "sinter/core/small_vector.hpp"
#include "sinter/nn/module.hpp"

namespace sinter {
namespace detail {

/// The addresses are kept in order, so that a model of many parameters is not searched once for each.
class AddressSet {
 public:
  /// Returns whether it is new.
  [[gnu::noinline]] bool insert(const void* object) {
    const auto address = reinterpret_cast<std::uintptr_t>(object);
    int place = 0;
    for (int end = addresses_.size(); place < end;) {
      const int middle = (place + end) / 2;
      if (addresses_[middle] == address) return false;
      if (addresses_[middle] < address) {
        place = middle + 1;
      } else {
        end = middle;
      }
    }
    const auto later = static_cast<std::size_t>(addresses_.size() - place);
    addresses_.push_back(address);
    std::memmove(addresses_.begin() + place + 1, addresses_.begin() + place, later * sizeof address);
    addresses_[place] = address;
    return true;
  }

 private:
  SmallVector<std::uintptr_t> addresses_;
};

template <class F, class Parameter>
void call_with_parameter(F& f, [[maybe_unused]] const std::string& name, const Parameter& parameter) {
  if constexpr (requires { f(name, parameter); }) {
    f(name, parameter);
  } else {
    static_assert(
        requires { f(parameter); },
        "sinter: for_each_parameter calls f for parameters of every rank; write [&](const std::string& name, const "
        "auto& parameter), with or without the name");
    f(parameter);
  }
}

}  // namespace detail

namespace nn {

/// Calls `f(name, parameter)`, or `f(parameter)`, for each parameter of a module or of a vector of modules, in the
/// order of PyTorch's named_parameters. A tied one comes once, under its first name.
template <class Model, class F>
void for_each_parameter(const Model& model, F&& f) {
  static_assert(
      detail::IsModule<Model> || detail::IsList<Model>,
      "sinter: for_each_parameter takes a module or a vector of modules; derive yours from nn::Module<Itself>");
  detail::AddressSet seen;
  detail::visit_state(model, [&]<class State>(const std::string& name, const State& state) {
    if constexpr (detail::is_parameter<State>) {
      if (seen.insert(detail::trainable_of(state, "for_each_parameter").get()))
        detail::call_with_parameter(f, name, state);
    }
  });
}

}  // namespace nn
}  // namespace sinter
