#pragma once

#include <type_traits>
#include <utility>
#include <vector>

#include "sinter/autograd/outlets.hpp"
#include "sinter/autograd/recording.hpp"

// A run of elementwise operations is one entry. A run of sums and scale factors hands its gradient on without a kernel;
// any other has one kernel, a Pullback.

namespace sinter::detail {

template <class... Nodes>
struct FirstPassing;
template <class N, class... Rest>
struct FirstPassing<N, Rest...>
    : std::conditional_t<passes_gradient<N>, std::type_identity<ValueOf<N>>, FirstPassing<Rest...>> {};
template <class N>
struct GradientElement;
template <class Op, class T, int Rank, class Device, class... Children>
struct GradientElement<Expression<Op, T, Rank, Device, Children...>> : FirstPassing<Children...> {};
/// The element type of the gradients that an operation passes on. Only the root of a run may have another itself.
template <class N>
using PassedBy = typename GradientElement<N>::type;

/// Whether a node belongs to the run above it. A product with its bias does not, so that it can be stored by one GEMM.
template <class N>
constexpr bool joins_run() {
  if constexpr (N::kind == Kind::map && passes_gradient<N> && !HasOwnEntry<N>) {
    const bool is_product = is_gemm_pattern<N>() && folded_activation<N>() == Activation::none;
    return std::same_as<PassedBy<N>, ValueOf<N>> && !is_product;
  } else {
    return false;
  }
}

template <class N>
constexpr bool is_linear_run() {
  if constexpr (passes_gradient<N> && (IsSum<N> || scaled_operand<N>() >= 0 || NodeWith<N, Identity>)) {
    return total_over_children<N>(
               []<class C>(std::type_identity<C>) { return joins_run<C>() && !is_linear_run<C>() ? 1 : 0; }) == 0;
  } else {
    return false;
  }
}

/// The operands of a linear run that want a gradient, with their factors.
template <class T, class Device>
class LinearRun {
 public:
  /// Returns the node's value.
  template <class N>
  auto add(Recording<Device>& recording, const N& node, double factor) {
    if constexpr (!passes_gradient<N>) {
      return untracked(node);
    } else if constexpr (!is_linear_run<N>()) {
      auto [value, history] = recording.record(node);
      add_term(std::move(history), factor);
      return std::move(value);
    } else {
      if constexpr (scaled_operand<N>() >= 0) factor = scaled(node, factor);
      return [&]<int... I>(Ints<I...>) {
        InOrder values{add(recording, at<I>(node.children), NodeWith<N, Subtract> && I == 1 ? -factor : factor)...};
        return with_children(node, std::move(at<I>(values.all))...);
      }(CountTo<N::arity>{});
    }
  }

  [[gnu::noinline]] HistoryRef<T, Device> finish(Dims shape, Device device) {
    if (terms_.empty()) return nullptr;
    HistoryRef<T, Device> entry = new_entry<T>(shape, device);
    for (HistoryRef<T, Device>& input : inputs_) entry->add_input(std::move(input));
    set_rule(*entry, [terms = std::move(terms_)](const Gradient<T, Device>& gradient) {
      for (const auto& [input, factor] : terms)
        give(input, {gradient.tensor, gradient.factor * factor, gradient.is_uniform});
    });
    return entry;
  }

 private:
  struct Share {
    History<T, Device>* input;
    double factor;
  };

  template <class N>
  static double scaled(const N& node, double factor) {
    if constexpr (NodeWith<N, Negate>) {
      return -factor;
    } else {
      const double number = at<1 - scaled_operand<N>()>(node.children).value;
      return NodeWith<N, Divide> ? factor / number : factor * number;
    }
  }

  [[gnu::noinline]] void add_term(HistoryRef<T, Device> input, double factor) {
    if (!input) return;
    terms_.push_back({input.get(), factor});
    inputs_.push_back(std::move(input));
  }

  std::vector<Share> terms_;
  std::vector<HistoryRef<T, Device>> inputs_;
};

/// What the derivatives of a node read: a bit for each operand, and the_result.
template <class N>
constexpr unsigned read_by_derivatives() {
  using Op = typename N::op_type;
  if constexpr (requires { Op::reads; }) {
    return []<int... I>(Ints<I...>) {
      return ((passes_gradient<ChildOf<I, N>> ? Op::reads[I] : 0U) | ...);
    }(CountTo<N::arity>{});
  } else {
    return ~the_result;
  }
}

template <class... Xs>
Pack<Xs...> joined(Pack<Xs...> only) {
  return only;
}
template <class... As, class... Bs, class... Rest>
auto joined(Pack<As...> a, Pack<Bs...> b, Rest... rest) {
  return [&]<int... I, int... J>(Ints<I...>, Ints<J...>) {
    return joined(Pack<As..., Bs...>{{{std::move(at<I>(a))}..., {std::move(at<J>(b))}...}}, std::move(rest)...);
  }(CountTo<sizeof...(As)>{}, CountTo<sizeof...(Bs)>{});
}

/// A part of a run: its value, its operations, and its operands as the backward pass gets them.
template <class Value, class Run, class Saved>
struct Traced {
  Value value;
  Run run;
  Saved saved;
};

template <class Value, class Run, class Saved>
Traced<Value, Run, Saved> traced(Value value, Run run, Saved saved) {
  return {std::move(value), run, std::move(saved)};
}

template <bool IsRead, class Device, class N, class Inputs>
auto trace(Recording<Device>& recording, const N& node, Inputs*& next);

/// Read: the operands whose values the backward pass needs.
template <unsigned Read, class Device, class N, class Inputs>
auto trace_operation(Recording<Device>& recording, const N& node, Inputs*& next) {
  return [&]<int... I>(Ints<I...>) {
    InOrder parts{trace < (Read & (1U << I | the_result)) != 0 > (recording, at<I>(node.children), next)...};
    using Run = Link<Computed<ValueOf<N>>, typename N::op_type, decltype(at<I>(parts.all).run)...>;
    return traced(with_children(node, std::move(at<I>(parts.all).value)...),
                  Run{node.op, pack(at<I>(parts.all).run...)}, joined(std::move(at<I>(parts.all).saved)...));
  }(CountTo<N::arity>{});
}

/// An operand that is read is stored if a stage computes it, and otherwise computed again. One that is not becomes 0.
template <bool IsRead, class Device, class N, class Inputs>
auto trace(Recording<Device>& recording, const N& node, Inputs*& next) {
  if constexpr (joins_run<N>()) {
    return trace_operation < read_by_derivatives<N>() | (IsRead ? the_result : 0) > (recording, node, next);
  } else {
    auto operand = [&] {
      if constexpr (IsRead && count_cuts<N>() > 0) {
        const VariableOf<N> stored = recording.store(node);
        return recorded(leaf(stored.value()), stored.history());
      } else {
        return recording.record(node);
      }
    }();
    if constexpr (passes_gradient<N>) *next++ = std::move(operand.history);
    if constexpr (IsRead) {
      return traced(operand.value, Terminal<passes_gradient<N>>{}, into(operand.value));
    } else {
      return traced(std::move(operand.value), Terminal<passes_gradient<N>>{}, into(Constant<ValueOf<N>>{}));
    }
  }
}

template <class N>
void watch_leaves(Entry& entry, const char* operation, const N& node) {
  if constexpr (N::kind == Kind::leaf)
    entry.watch(operation, node.tensor.storage().get(), node.write_count, node.shape().dims());
  for_each_child(node, [&](const auto& child) { watch_leaves(entry, operation, child); });
}

/// The rule of a run with elements of type T, which passes on gradients of type Passed.
template <class T, class Passed, class Device, class Run, class Result, class Saved>
struct RunRule {
  void operator()(const Gradient<T, Device>& gradient) const {
    launch(gradient, CountTo<Run::operands>{}, CountTo<Run::gradients>{});
  }

  template <int... I, int... J>
  void launch(const Gradient<T, Device>& gradient, Ints<I...> /*operands*/, Ints<J...> /*gradients*/) const {
    Pullback<Computed<Passed>, Run, Result::kind == Kind::leaf> pullback{run, {}};
    const Device device = gradient.tensor.device();
    const Outlets<Passed, Device> outlets(inputs, Run::gradients, gradient.shape(), device, pullback.outlets);
    Operand targets[] = {operand_of(outlets[J].target)...};
    Evaluation<Device> evaluation(device);
    run_map(evaluation, {targets, Run::gradients},
            make_node<Pack<RepeatFor<Passed, J>...>>("backward", pullback, gradient.shape(), elements(gradient), result,
                                                     at<I>(saved)..., leaf(outlets[J].previous.tensor)...));
    outlets.finish();
  }

  Run run;
  Result result;
  Saved saved;
  History<Passed, Device>* inputs[Run::gradients];
};

template <>
struct Derivative<Kind::map> {
  template <bool WillBeStored, class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    if constexpr (is_linear_run<N>()) {
      LinearRun<ValueOf<N>, Device> run;
      auto value = run.add(recording, node, 1);
      return recorded(std::move(value), run.finish(node.shape().dims(), node.device()));
    } else {
      // Keeping the result spares the operands: relu(matmul(x, w)) needs no product, and stays one GEMM.
      constexpr unsigned read = read_by_derivatives<N>();
      constexpr bool keeps_result = (read & the_result) != 0 && (WillBeStored || count_cuts<N>() > 0);
      HistoryRef<PassedBy<N>, Device> inputs[gradient_count<N>()];
      auto* next = inputs;
      auto run = trace_operation<(keeps_result ? read & ~the_result : read)>(recording, node, next);
      if constexpr (keeps_result) {
        const auto result = leaf(value_of(run.value));
        return recorded(result, enter(node, run, result, inputs));
      } else {
        auto entry = enter(node, run, Constant<ValueOf<N>>{}, inputs);
        return recorded(std::move(run.value), std::move(entry));
      }
    }
  }

 private:
  template <class N>
  static constexpr int gradient_count() {
    return total_over_children<N>([]<class C>(std::type_identity<C>) {
      if constexpr (joins_run<C>()) {
        return gradient_count<C>();
      } else {
        return passes_gradient<C> ? 1 : 0;
      }
    });
  }

  template <class N, class Value, class Run, class Saved, class Result, class Passed, class Device, std::size_t Count>
  static HistoryRef<ValueOf<N>, Device> enter(const N& node, Traced<Value, Run, Saved>& run, const Result& result,
                                              const HistoryRef<Passed, Device> (&inputs)[Count]) {
    return [&]<int... I, int... J>(Ints<I...>, Ints<J...>) {
      auto entry = new_entry<ValueOf<N>>(node.shape().dims(), node.device(), inputs[J]...);
      if (!entry) return entry;
      const char* operation = "an elementwise operation";
      watch_leaves(*entry, operation, result);
      (watch_leaves(*entry, operation, at<I>(run.saved)), ...);
      set_rule(*entry, RunRule<ValueOf<N>, Passed, Device, Run, Result, Saved>{
                           run.run, result, std::move(run.saved), {inputs[J].get()...}});
      return entry;
    }(CountTo<Run::operands>{}, CountTo<Run::gradients>{});
  }
};

}  // namespace sinter::detail
