#pragma once

#include <optional>

#include "sinter/autograd/backward.hpp"

// The gradients of a product's operands and of its bias are themselves products, none of which needs another. On a
// device that fuses products they share one launch, where the device so chooses.

namespace sinter::detail {

/// target = alpha * a @ b + addend, where there is one. The batches of a and b broadcast to the target's.
template <class T, class Device>
[[gnu::noinline]] void multiply_into(Evaluation<Device>& evaluation, const Operand& target, const Operand& a,
                                     const Operand& b, double alpha, const Gradient* addend = nullptr,
                                     bool may_round_operands = false) {
  GemmStage<Device> stage = gemm_stage<T>(evaluation, target.shape.dims(), 0, a.shape[last_axis]);
  stage.a = a;
  stage.b = b;
  stage.alpha = alpha;
  stage.may_round_operands = may_round_operands;
  if (addend != nullptr) stage.addend = {true, addend->factor, addend->tensor};
  stage.run(target);
}

/// `alpha * a @ b`, as a contribution to a gradient. Where `a` is not in memory it is a row of ones.
struct GradientProduct {
  Operand a;
  Operand b;
  double alpha;

  FullShape shape_for(FullShape input) const {
    broadcast_into(input.values, row_axis, {a.shape.values, row_axis});
    broadcast_into(input.values, row_axis, {b.shape.values, row_axis});
    return input;
  }
};

/// Runs such products for one rule. Those that could share a launch wait until `run`.
template <class T, class Device>
class ProductGradients {
 public:
  [[gnu::noinline]] ProductGradients(Backward<T, Device> its_pass, bool may_round_operands)
      : pass(its_pass), may_round_operands_(may_round_operands) {}

  [[gnu::noinline]] void add(History<Device>& input, const GradientProduct& product) {
    run_before_adding_to(&input);
    if (const FullShape shape = product.shape_for(input.shape); shape != input.shape) {
      const Accumulation terms = pass.accumulate_in_temporary(shape);
      run_alone(terms, product);
      return pass.give(&input, {terms.target});
    }
    Accumulation sum = pass.accumulate_in(input);
    if (sum.previous.is_uniform && sum.previous.factor != 0) pass.move_previous_to_target(sum);
    add(sum, product, keeper_of(&input));
  }

  /// Runs a product into new memory, and with it all that wait.
  [[gnu::noinline]] Gradient evaluated(const GradientProduct& product, const FullShape& shape) {
    const Accumulation sum = pass.accumulate_in_temporary(shape);
    add(sum, product, nullptr);
    run();
    return {sum.target};
  }

  /// Two additions to one gradient must not overtake each other. Null stands for an input that wants none.
  void run_before_adding_to(const History<Device>* input) {
    for (int i = 0; i < count_ && input != nullptr; ++i) {
      if (waiting_[i]->keeper == keeper_of(input)) run();
    }
  }

  /// Those that wait, from `first` on, for another stage to take along. If it does, call `forget`.
  RiderList<Device> riders(int first = 0) {
    RiderList<Device> list;
    for (int i = first; i < count_; ++i) list.stages[list.count++] = &waiting_[i]->gemm.stage();
    return list;
  }
  void forget() { count_ = 0; }

  [[gnu::noinline]] void run() {
    if constexpr (Abilities<Device>::fuses_products) {
      if (count_ > 1) {
        auto& leader = waiting_[0]->gemm;
        leader.take_along(riders(1));
        if (leader.choose(pass.evaluation.device(), 0)) {
          pass.evaluation.run(leader.stage());
          forget();
        }
      }
      for (int i = 0; i < count_; ++i) run_alone(waiting_[i]->sum, waiting_[i]->product);
      forget();
    }
  }

  Backward<T, Device> pass;

 private:
  struct Waiting {
    Waiting(const Accumulation& its_sum, const GradientProduct& its_product, const History<Device>* its_keeper)
        : sum(its_sum),
          product(its_product),
          keeper(its_keeper),
          gemm({product.a,
                product.b,
                product.b.shape[row_axis],
                product.alpha,
                sum.target,
                {!sum.previous.is_uniform, sum.previous.factor, sum.previous.tensor}}) {}

    Accumulation sum;
    GradientProduct product;
    const History<Device>* keeper;
    FusedGemm<T, T, Device> gemm;
  };
  /// Stands in for it on a device where nothing waits.
  struct Absent {
    const History<Device>* keeper;
  };

  [[gnu::noinline]] void add(const Accumulation& sum, const GradientProduct& product,
                             [[maybe_unused]] const History<Device>* keeper) {
    if constexpr (Abilities<Device>::fuses_products) {
      if (!overlap(product.a, sum.target) && !overlap(product.b, sum.target) &&
          waiting_[count_].emplace(sum, product, keeper).gemm.choose_to_ride(pass.evaluation.device())) {
        ++count_;
        return;
      }
    }
    run_alone(sum, product);
  }

  [[gnu::noinline]] void run_alone(const Accumulation& sum, const GradientProduct& product) const {
    if (!product.a.in_memory()) return pass.add_summed(sum, {product.b, product.alpha});
    multiply_into<T>(pass.evaluation, sum.target, product.a, product.b, product.alpha,
                     sum.previous.is_uniform ? nullptr : &sum.previous, may_round_operands_);
  }

  bool may_round_operands_;
  int count_ = 0;
  std::optional<std::conditional_t<Abilities<Device>::fuses_products, Waiting, Absent>> waiting_[1 + most_riders];
};

/// A gradient that has yet to be computed, and the products that could share the launch that does so.
template <class T, class Device>
struct PendingGradient {
  GradientProduct product;
  FullShape shape;
  ProductGradients<T, Device>& beside;
};

}  // namespace sinter::detail
