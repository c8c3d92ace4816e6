#pragma once

#include "sinter/autograd/tape.hpp"
#include "sinter/lower/evaluation.hpp"

// What the tape knows of one value. The backward pass sees every tensor as an Operand, with all eight axes, so that a
// derivative is compiled once for all ranks.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// `factor * tensor`, so that scaling, viewing and broadcasting a gradient cost no kernel. It borrows its storage. The
/// gradient of a 16-bit value is float.
struct Gradient {
  const FullShape& shape() const { return tensor.shape; }

  Operand tensor;
  double factor = 1;
  /// Every element is `factor`. The tensor gives the shape, and an address that a kernel may read and ignore.
  bool is_uniform = false;
};

/// Turns an element of a Gradient's tensor into an element of the gradient.
template <class T>
struct Weighted {
  static constexpr const char* name = "gradient";
  static constexpr bool ends_in_product = false;  // It is part of the derivative that reads it.

  static Weighted of(const Gradient& gradient) { return {static_cast<T>(gradient.factor), gradient.is_uniform}; }
  SINTER_FN T operator()(T x) const { return math::select(is_uniform != 0, factor, factor * x); }

  T factor;
  math::Bits<T> is_uniform;  // as wide as T: no padding
};

/// How a view's elements lie in its source.
struct Viewing {
  AxisMap map;
  Cover cover = Cover::all_once;
  bool is_reshape = false;
  /// A view's users write straight into its source's gradient. This many views lead to the value that keeps it, or 0
  /// where that is this one.
  int depth = 0;
  /// The strides of this view within that gradient.
  FullShape strides = {};
};

template <class Device>
struct History : Entry {
  using Rule = void (*)(const void* rule, Evaluation<Device>& evaluation, const Gradient& gradient);

  History(Dims extents, Device place) : shape(full_shape(extents)), device(place) {}

  bool has_collected() const { return static_cast<bool>(gradient_storage); }
  /// Whether the user that asks has all of its gradient, and so may run its rule at once, in one of the forms below.
  bool has_no_other_gradient() const { return has_one_user_left() && !has_collected(); }

  /// `rule(evaluation, gradient)` passes the gradient of this value on to its inputs.
  template <class Callable>
  void set_rule(const Callable& rule) {
    static_assert(std::is_trivially_destructible_v<Callable>);
    const auto call = [](const void* erased, Evaluation<Device>& evaluation, const Gradient& collected) {
      (*static_cast<const Callable*>(erased))(evaluation, collected);
    };
    set_rule(call, &rule, sizeof rule, alignof(Callable));
  }
  [[gnu::noinline]] void set_rule(Rule call, const void* rule, std::size_t size, std::size_t alignment) {
    call_rule = call;
    Entry::set_rule(&pass_back, rule, size, alignment);
  }

  FullShape shape;
  Device device;
  /// What the users of a computed value have passed to it so far, if there is a storage.
  Gradient gradient;
  StorageRef gradient_storage;
  /// Of a view: its source, which is among the inputs.
  History* source = nullptr;
  Viewing viewing;
  bool is_parameter = false;
  /// Of a tangent that `grad` has put off; see derivatives/linear_program.hpp.
  bool is_pending = false;
  /// Of a parameter whose gradient is added up in the very buffer that users see.
  bool has_own_buffer = false;

  // On a device that fuses products, a rule may have a form that saves launches.
  /// Of a product: it also adds `bias_factor` times the sum of the rows of the gradient's tensor to a bias.
  void (*rule_with_bias)(const void* rule, Evaluation<Device>&, const Gradient&, History* bias,
                         double bias_factor) = nullptr;
  /// Of elementwise work: its gradient is the PendingGradient of its element type, a product that has yet to run.
  void (*rule_after_product)(const void* rule, const void* pending) = nullptr;

 private:
  static void pass_back(Entry& entry) {
    auto& self = static_cast<History&>(entry);
    // A view has collected nothing where its users wrote to its source.
    if (!self.has_collected()) return;
    Evaluation<Device> evaluation(self.device);
    evaluation.hold(std::move(self.gradient_storage));
    self.call_rule(self.rule(), evaluation, self.gradient);
  }

  Rule call_rule = nullptr;
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
