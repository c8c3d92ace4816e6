#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "sinter/nn/parameter.hpp"

namespace sinter {
namespace detail {

struct TrainingMode : Counted {
  bool is_training = true;
};

/// What all modules share, whatever their type. A name in it would hide the user's own in every module.
struct ModuleBase {
  [[gnu::noinline]] ModuleBase() : shared_mode(new TrainingMode) {}
  // No moves, which would leave a module without a mode.
  [[gnu::noinline]] ModuleBase(const ModuleBase&) = default;
  [[gnu::noinline]] ModuleBase& operator=(const ModuleBase&) = default;
  [[gnu::noinline]] ~ModuleBase() = default;

  /// Copies share it, as they do their weights and running statistics.
  Ref<TrainingMode> shared_mode;
};

template <class M>
concept IsModule = std::derived_from<std::remove_cvref_t<M>, ModuleBase>;

/// A parameter, or a buffer: a plain tensor that a module visits.
template <class X>
concept IsState = is_parameter<std::remove_cvref_t<X>> || is_tensor<std::remove_cvref_t<X>>;

template <class X>
concept IsList = !IsModule<X> && requires(X& list) { list.begin() != list.end(); };

/// Calls `visitor(name, member)` for what a module visits, or for each element of a list under its position.
template <class Whole, class Visitor>
void visit_members(Whole& whole, Visitor visitor) {
  // Users write `visit` once, without const, and it only hands out handles.
  auto& owner = const_cast<std::remove_const_t<Whole>&>(whole);
  if constexpr (IsList<Whole>) {
    Index position = 0;
    for (auto& element : owner) visitor(text({position++}), element);
  } else {
    static_assert(IsModule<Whole>,
                  "sinter: visit takes modules, nn::Parameter, tensors and vectors of them; derive a module from "
                  "nn::Module<Itself>");
    if constexpr (requires { owner.visit(visitor); }) owner.visit(visitor);
  }
}

/// The dotted name of the member that a walk has reached.
class StatePath {
 public:
  [[gnu::noinline]] explicit StatePath(std::string_view prefix) : path_(prefix) {}
  [[gnu::noinline]] ~StatePath() = default;

  /// Returns what `leave` takes to undo it.
  [[gnu::noinline]] std::size_t enter(std::string_view name, const char* separator) {
    const std::size_t length = path_.size();
    path_.append(name).append(separator);
    return length;
  }
  [[gnu::noinline]] void leave(std::size_t length) { path_.resize(length); }
  const std::string& name() const { return path_; }

 private:
  std::string path_;
};

/// A module's members are visited once for each of these, in this order.
enum class Turn { parameters, buffers, submodules };

template <class F>
struct StateVisitor {
  template <class Member>
  [[gnu::noinline]] void operator()(std::string_view name, Member& member) const {
    constexpr Turn own_turn = !IsState<Member>                         ? Turn::submodules
                              : is_tensor<std::remove_const_t<Member>> ? Turn::buffers
                                                                       : Turn::parameters;
    if (turn != own_turn) return;
    const std::size_t length = path.enter(name, IsState<Member> ? "" : ".");
    if constexpr (IsState<Member>) {
      f(path.name(), member);
    } else {
      walk(member);
    }
    path.leave(length);
  }

  template <class Whole>
  void walk(Whole& whole) const {
    for (const Turn next : {Turn::parameters, Turn::buffers, Turn::submodules}) {
      visit_members(whole, StateVisitor{f, path, next});
    }
  }

  F& f;
  StatePath& path;
  Turn turn;
};

/// Calls `f(name, entry)` for each nn::Parameter and each buffer, under the names and in the order of PyTorch's
/// state_dict: a module's parameters, then its buffers, then its submodules. A shared entry comes under each name.
template <class Model, class F>
void visit_state(Model& model, F&& f, std::string_view prefix = {}) {
  StatePath path(prefix);
  StateVisitor<std::remove_reference_t<F>>{f, path, {}}.walk(model);
}

/// The elements of a parameter or a buffer.
template <IsState X>
TensorOf<X> tensor_in(const X& entry) {
  if constexpr (is_tensor<X>) {
    return entry;
  } else {
    return entry.value();
  }
}

struct SetTraining {
  bool mode;

  template <class Member>
  [[gnu::noinline]] void operator()(std::string_view /*name*/, Member& member) const {
    if constexpr (IsModule<Member>) member.shared_mode->is_training = mode;
    if constexpr (!IsState<Member>) visit_members(member, *this);
  }
};

struct ClearGradient {
  template <class State>
  void operator()(const std::string& /*name*/, const State& state) const {
    if constexpr (is_parameter<State>) trainable_of(state, "zero_grad")->clear_gradient();
  }
};

/// A module that says so takes its input as it comes, and extends the stage that computes it.
template <class M>
concept TakesExpressions = M::takes_expressions;

template <class M, class X>
decltype(auto) module_input(X&& x) {
  if constexpr (Lazy<X> && !TakesExpressions<M>) {
    return sinter::eval(x);
  } else {
    return std::forward<X>(x);
  }
}

}  // namespace detail

namespace nn {

/// The base of a module, which gives `forward(...)` and, if it holds anything, `visit(visitor)`.
template <class Derived>
class Module : public detail::ModuleBase {
 public:
  /// Evaluates the arguments that are expressions, and calls `forward`.
  template <class... Xs>
  auto operator()(Xs&&... xs) {
    return static_cast<Derived&>(*this).forward(detail::module_input<Derived>(std::forward<Xs>(xs))...);
  }
  template <class... Xs>
  auto operator()(Xs&&... xs) const {
    return static_cast<const Derived&>(*this).forward(detail::module_input<Derived>(std::forward<Xs>(xs))...);
  }

  /// Sets the mode of this module and of all that it visits. A new module is in training.
  void train(bool mode = true) { detail::SetTraining{mode}("", static_cast<Derived&>(*this)); }
  void eval() { train(false); }
  bool is_training() const { return shared_mode->is_training; }

  /// The next backward pass starts the gradients of all its parameters afresh.
  void zero_grad() const { detail::visit_state(static_cast<const Derived&>(*this), detail::ClearGradient{}); }

 protected:
  /// Within a module, the member above would hide sinter::eval.
  template <class X, class... Xs>
  static auto eval(const X& x, const Xs&... xs) {
    return sinter::eval(x, xs...);
  }
};

}  // namespace nn
}  // namespace sinter
