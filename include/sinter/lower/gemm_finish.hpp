#pragma once

#include "sinter/lower/evaluation.hpp"
#include "sinter/ops/activations.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// What a GEMM could not do by itself. One kernel serves every such case, so it is told which terms there are.
template <class T, bool MayBeGelu>
struct FinishProduct {
  static constexpr const char* name = "finish_gemm";
  T factors[3];
  bool present[3];
  Activation activation;

  SINTER_FN T operator()(T product, T addend, T bias) const {
    // Each factor is an operation of the user's, so it rounds by itself.
    const T sum = math::product(factors[0], math::select(present[0], product, T(0))) +
                  math::select(present[1], math::product(factors[1], addend), T(0)) +
                  math::select(present[2], math::product(factors[2], bias), T(0));
    if constexpr (MayBeGelu) {
      if (activation == Activation::gelu_tanh) return GeluTanh{}(sum);
    }
    return math::select(activation == Activation::relu, Relu{}(sum), sum);
  }
};

/// A value in memory with its factor. An absent one has neither.
struct Term {
  bool present = false;
  double factor = 1;
  Operand operand;
};

/// Runs FinishProduct on the product, which is not rounded, and on the addend and the bias, which are of type T.
template <class T, bool MayBeGelu, class Device>
[[gnu::cold]] void finish_product(Evaluation<Device>& evaluation, Operand& target, const Term* const (&terms)[3],
                                  Activation activation) {
  FinishProduct<Computed<T>, MayBeGelu> op{{}, {}, activation};
  Operand operands[3];
  for (int i = 0; i < 3; ++i) {
    op.present[i] = terms[i] != nullptr && terms[i]->present;
    op.factors[i] = static_cast<Computed<T>>(terms[i] != nullptr ? terms[i]->factor : 0);
    operands[i] = terms[op.present[i] ? i : 0]->operand;
    // The kernel reads an absent term too, and ignores it.
    const int size = i == 0 ? sizeof(Computed<T>) : sizeof(T);
    if (Half<T> && operands[i].element_size != size) operands[i] = evaluation.temporary(single_element, size);
  }
  auto tree = applied<Computed<T>>(op, ProductInput<Computed<T>>{}, Input<T>{}, Input<T>{});
  using Tree = decltype(tree);
  Stage<Device> stage({"map", &Tree::formula}, &Stages<Device>::template map<Tree, Pack<T>>, &tree, {operands, 3},
                      {&target, 1});
  evaluation.run(stage);
}

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
