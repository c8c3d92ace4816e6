#pragma once

#include <type_traits>

#include "sinter/autograd/formula_rule.hpp"
#include "sinter/autograd/linear_rule.hpp"
#include "sinter/autograd/product_gradients.hpp"
#include "sinter/autograd/pullback_outputs.hpp"
#include "sinter/lower/cast_operand.hpp"
#include "sinter/ops/linear.hpp"

// A run of elementwise operations is one entry. A run of sums and scale factors hands its gradient on without a kernel;
// any other has one kernel, a Pullback.

namespace sinter::detail {

template <class... Nodes>
struct FirstPassing;
template <class N, class... Rest>
struct FirstPassing<N, Rest...>
    : std::conditional_t<passes_gradient<N>, std::type_identity<Computed<ValueOf<N>>>, FirstPassing<Rest...>> {};
template <class N>
struct GradientElement;
template <class Op, class T, int Rank, class Device, class... Children>
struct GradientElement<Node<Op, T, Rank, Device, Children...>> : FirstPassing<Children...> {};
/// The element type of the gradients that an operation passes on. Only the root of a run may have another itself.
template <class N>
using PassedBy = typename GradientElement<N>::type;

/// Whether a node belongs to the run above it. One with a Derivative of its own does not. Nor does a product with its
/// bias, so that it can be stored by one GEMM.
template <class N>
constexpr bool joins_run() {
  if constexpr (N::kind == Kind::map && passes_gradient<N>) {
    const bool is_product = is_gemm_pattern<N>() && folded_activation<N>() == Activation::none;
    return IsRecordedInRuns<N> && std::same_as<PassedBy<N>, Computed<ValueOf<N>>> && !is_product;
  } else {
    return false;
  }
}

template <class N>
constexpr bool is_linear_run();
template <class N, class>
struct BreaksLinearRun : std::bool_constant<joins_run<N>() && !is_linear_run<N>()> {};

template <class N>
constexpr bool is_linear_run() {
  constexpr bool only_hands_on = algebra_of<N> == Algebra::identity || RoundsFloat<N>;
  if constexpr (passes_gradient<N> && (IsSum<N> || scaled_operand<N>() >= 0 || only_hands_on)) {
    return over_children<BreaksLinearRun, void, N> == 0;
  } else {
    return false;
  }
}

/// Records a part of a linear run, whose gradient is `factor` times the run's, and returns its value.
template <class Device, class N>
auto record_linear(Recording<Device>& recording, LinearTerms<Device>& terms, const N& node, double factor) {
  if constexpr (!passes_gradient<N>) {
    return untracked(node);
  } else if constexpr (!is_linear_run<N>()) {
    const auto term = recording.record(node);
    terms.add(term.history, factor);
    return term.value;
  } else {
    if constexpr (scaled_operand<N>() >= 0) factor = scaled(node, factor);
    const double factors[] = {factor, algebra_of<N> == Algebra::difference ? -factor : factor};
    return [&]<int... I>(Ints<I...>) {
      using Result = Node<typename N::op_type, ValueOf<N>, N::rank, Device,
                          decltype(record_linear(recording, terms, at<I>(node.children), 1))...>;
      return Result{node.op, node.extents, node.place,
                    record_linear(recording, terms, at<I>(node.children), factors[I])...};
    }(CountTo<N::arity>{});
  }
}

template <class... Xs>
Pack<Xs...> joined(const Pack<Xs...>& only) {
  return only;
}
template <class... As, class... Bs, class... Rest>
auto joined(const Pack<As...>& a, const Pack<Bs...>& b, const Rest&... rest) {
  return [&]<int... I, int... J>(Ints<I...>, Ints<J...>) {
    return joined(Pack<As..., Bs...>{{{at<I>(a)}..., {at<J>(b)}...}}, rest...);
  }(CountTo<sizeof...(As)>{}, CountTo<sizeof...(Bs)>{});
}

/// A part of a run: its value, its operations, and its operands as the backward pass gets them.
template <class Value, class Run, class Saved>
struct Traced {
  Value value;
  Run run;
  Saved saved;
};

template <bool IsRead, class Device, class N>
auto trace(Recording<Device>& recording, const N& node, History<Device>**& next_input);

/// Whether the backward pass needs operand I of a node, where it reads these of the node's values.
constexpr bool needs_operand(unsigned read, int operand) { return (read & (1U << operand | the_result)) != 0; }

template <unsigned Read, class Device, class N, int... I>
auto trace_operation(Recording<Device>& recording, const N& node, History<Device>**& next_input, Ints<I...> /*all*/) {
  const Pack<decltype(trace<needs_operand(Read, I)>(recording, at<I>(node.children), next_input))...> parts{
      {{trace<needs_operand(Read, I)>(recording, at<I>(node.children), next_input)}...}};
  using Run = RunOperation<Computed<ValueOf<N>>, typename N::op_type, decltype(at<I>(parts).run)...>;
  using Value = decltype(with_children(node, at<I>(parts).value...));
  return Traced<Value, Run, decltype(joined(at<I>(parts).saved...))>{
      with_children(node, at<I>(parts).value...), {node.op, {{{at<I>(parts).run}...}}}, joined(at<I>(parts).saved...)};
}

/// An operand that is read is stored if a stage computes it, and otherwise computed again. One that is not becomes 0.
template <bool IsRead, class Device, class N>
auto trace(Recording<Device>& recording, const N& node, [[maybe_unused]] History<Device>**& next_input) {
  if constexpr (joins_run<N>()) {
    constexpr unsigned read = read_by_derivatives<N>() | (IsRead ? the_result : 0);
    return trace_operation<read>(recording, node, next_input, CountTo<N::arity>{});
  } else {
    constexpr bool is_stored_now = IsRead && CutCount<N>::value != 0;
    const auto operand = record_operand<is_stored_now>(recording, node);
    using Value = decltype(operand.value);
    if constexpr (passes_gradient<N>) *next_input++ = operand.history;
    if constexpr (IsRead) {
      return Traced<Value, RunOperand<passes_gradient<N>>, Pack<Value>>{operand.value, {}, {{{operand.value}}}};
    } else {
      return Traced<Value, RunOperand<passes_gradient<N>>, Pack<Constant<ValueOf<N>>>>{operand.value, {}, {}};
    }
  }
}

/// Has an entry keep all that a node reads.
template <class N>
void save_all([[maybe_unused]] Entry& entry, [[maybe_unused]] const N& node,
              [[maybe_unused]] const char* operation = "an elementwise operation") {
  if constexpr (N::kind == Kind::leaf) {
    require_fresh(node);
    entry.save(node.storage, operation, node.extents.dims());
  } else if constexpr (N::reference_count != 0) {
    if constexpr (references_of<typename N::op_type> > 0) {
      for (Counted* storage : node.op.references) entry.save(static_cast<Storage*>(storage));
    }
    for_each_child(node, [&](const auto& child) { save_all(entry, child, operation); });
  }
}

/// The rule of a run with elements of type T, which passes on gradients of type Passed.
template <class T, class Passed, class Device, class Run, class Result, class Saved>
struct RunRule {
  using Functor = Pullback<Passed, Run, Result::kind == Kind::leaf>;
  using Outputs = PullbackOutputs<Passed, Device>;

  void operator()(Evaluation<Device>& evaluation, const Gradient& gradient) const {
    Functor pullback{run, {}};
    Operand targets[Run::gradients];
    const Outputs outputs(evaluation, inputs, Run::gradients, gradient.shape(), pullback.outputs, targets);
    Lowering<AsMap>::run(evaluation, {targets, Run::gradients},
                         kernel(pullback, Backward<T, Device>(evaluation).elements(gradient), outputs));
    outputs.finish();
  }

  /// The derivative is then the map after that product.
  static void after_product(const void* erased, const void* pending) {
    const auto& rule = *static_cast<const RunRule*>(erased);
    const auto& [product, shape, beside] = *static_cast<const PendingGradient<T, Device>*>(pending);
    const Backward<T, Device> pass = beside.pass;
    for (const History<Device>* input : rule.inputs) beside.run_before_adding_to(input);
    Functor pullback{rule.run, {}};
    Operand targets[Run::gradients];
    const Outputs outputs(pass.evaluation, rule.inputs, Run::gradients, shape, pullback.outputs, targets);
    const auto a = pass.wide(product.a);
    const auto extents = __builtin_bit_cast(Shape<max_rank>, shape);
    using Product = Node<Matmul, T, max_rank, Device, Wide<T, Device>, Wide<T, Device>>;
    const Node<Weighted<T>, T, max_rank, Device, Product> gradient(
        {static_cast<T>(product.alpha), 0}, extents, a.place, Product({}, extents, a.place, a, pass.wide(product.b)));
    const auto fused = rule.kernel(pullback, gradient, outputs);
    if (try_fused<FusedMap<std::remove_const_t<decltype(fused)>>, T>(pass.evaluation, {targets, Run::gradients}, fused,
                                                                     beside.riders())) {
      beside.forget();
    } else {
      const Gradient stored = beside.evaluated(product, shape);
      Lowering<AsMap>::run(pass.evaluation, {targets, Run::gradients},
                           rule.kernel(pullback, pass.elements(stored), outputs));
    }
    outputs.finish();
  }

  template <class G>
  auto kernel(const Functor& pullback, const G& gradient, const Outputs& outputs) const {
    return kernel(pullback, gradient, outputs, CountTo<Run::operands>{}, CountTo<Run::gradients>{});
  }

  template <class G, int... I, int... J>
  auto kernel(const Functor& pullback, const G& gradient, const Outputs& outputs, Ints<I...> /*operands*/,
              Ints<J...> /*gradients*/) const {
    using Kernel = Node<Functor, Pack<RepeatFor<Passed, J>...>, max_rank, Device, G, Result, TypeAt<I, Saved>...,
                        RepeatFor<Wide<Passed, Device>, J>...>;
    return Kernel(pullback, gradient.extents, gradient.place, gradient, result, at<I>(saved)...,
                  outputs.previous(J)...);
  }

  Run run;
  Result result;
  Saved saved;
  History<Device>* inputs[Run::gradients];
};

/// How many operands of the run under a node want a gradient.
template <class N, class = void>
struct GradientCount : std::integral_constant<int, passes_gradient<N> ? 1 : 0> {};
template <class N, class Unused>
  requires(joins_run<N>())
struct GradientCount<N, Unused> : std::integral_constant<int, over_children<GradientCount, void, N>> {};

template <class Op>
  requires(kind_of<Op> == Kind::map)
struct Derivative<Op> {
  static constexpr bool records_runs = true;

  template <bool WillBeStored, class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    if constexpr (is_linear_run<N>()) {
      LinearTerms<Device> terms;
      const auto value = record_linear(recording, terms, node, 1);
      return recorded(value, linear_entry<Computed<ValueOf<N>>>(recording, terms, node.extents.dims()));
    } else {
      // Keeping the result spares the operands: relu(matmul(x, w)) needs no product, and stays one GEMM.
      constexpr unsigned read = read_by_derivatives<N>();
      constexpr bool keeps_result = (read & the_result) != 0 && (WillBeStored || CutCount<N>::value != 0);
      History<Device>* inputs[over_children<GradientCount, void, N>];
      History<Device>** next_input = inputs;
      const auto traced =
          trace_operation<(keeps_result ? read & ~the_result : read)>(recording, node, next_input, CountTo<N::arity>{});
      using Run = decltype(traced.run);
      constexpr CountTo<Run::operands> operands;
      constexpr CountTo<Run::gradients> gradients;
      if constexpr (keeps_result) {
        const auto result = recording.value_of(traced.value);
        return recorded(result, enter<WillBeStored>(recording, node, traced, result, inputs, operands, gradients));
      } else {
        return recorded(traced.value, enter<WillBeStored>(recording, node, traced, Constant<ValueOf<N>>{}, inputs,
                                                          operands, gradients));
      }
    }
  }

 private:
  template <bool WillBeStored, class Device, class N, class Value, class Run, class Saved, class Result, int... I,
            int... J>
  static History<Device>* enter(Recording<Device>& recording, const N& node, const Traced<Value, Run, Saved>& traced,
                                const Result& result, History<Device>* const* inputs, Ints<I...> /*operands*/,
                                Ints<J...> /*gradients*/) {
    History<Device>* entry = recording.new_entry(node.extents.dims(), {inputs[J]...});
    if (entry == nullptr) return nullptr;
    save_all(*entry, result);
    (save_all(*entry, at<I>(traced.saved)), ...);
    using Rule = RunRule<Computed<ValueOf<N>>, PassedBy<N>, Device, Run, Result, Saved>;
    entry->set_rule(Rule{traced.run, result, traced.saved, {inputs[J]...}});
    // The second form costs a kernel, so only what may be an activation or a gate before a product has it.
    if constexpr (Abilities<Device>::fuses_products && WillBeStored && N::rank >= 2 && Run::gradients <= 2) {
      entry->rule_after_product = &Rule::after_product;
    }
    return entry;
  }
};

}  // namespace sinter::detail
