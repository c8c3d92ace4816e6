#pragma once

#include "sinter/lower/run.hpp"

// Running an expression into a new tensor or into the user's.

namespace sinter::detail {

template <class N>
constexpr void require_untracked() {
  static_assert(!N::tracked,
                "sinter: this holds a Variable, and a Tensor would lose its history; write `Variable v = ...`, or cut "
                "it loose with detach");
}

template <class T, int Rank, class Device, class X>
constexpr void require_type() {
  static_assert(std::same_as<DeviceOf<X>, Device>,
                "sinter: this value lives on another device; copy it with .to(device)");
  static_assert(std::same_as<ValueOf<X>, T>, "sinter: this value has another element type; convert it with cast<T>(x)");
  static_assert(X::rank == Rank, "sinter: this value has another rank; change it with reshape, squeeze or unsqueeze");
}

[[gnu::noinline]] inline void check_target(const char* operation, const Operand& target, int rank, Dims value) {
  const Dims shape = target.shape.dims(rank);
  if (target.storage == nullptr) fail<ValueError>({operation, ": the target is not bound to any storage; use ="});
  if (target.storage->read_only)
    fail<ValueError>({operation, ": the target is read-only, as it wraps const memory. Write to a clone"});
  if (!broadcasts_to(value, shape))
    fail<ShapeError>({operation, ": ", value, " does not broadcast to the target's ", shape});
  if (!is_row_major(shape, target.strides.dims(rank)) && overlaps_itself(target)) {
    fail<ValueError>({operation, ": elements of the target share memory, as after broadcast_to. Write to a clone"});
  }
}

/// A number or a tensor-like value, as a bare node that can be written to a tensor of this type.
template <class T, int Rank, class Device, class X>
decltype(auto) assignable(const char* operation, [[maybe_unused]] const Tensor<T, Rank, Device>& target,
                          const X& value) {
  static_assert(TensorOrNumber<X>,
                "sinter: this takes a tensor, an expression or a number; use from_vector for a list");
  if constexpr (Number<X>) {
    return constant<T>(operation, value);
  } else {
    require_same_element<Tensor<T, Rank, Device>, X>();
    require_untracked<NodeOf<X>>();
    common_device(operation, target.device(), value.device());
    return as_node(value);
  }
}

template <int TargetRank, class N>
constexpr void require_assignable_rank() {
  static_assert(N::rank <= TargetRank, "sinter: the right side has more axes than the target; reduce or squeeze it");
}

/// The target of an assignment, checked against the value that it is to take.
template <class T, int Rank, class Device, class N>
Operand checked_target(const Tensor<T, Rank, Device>& target, const N& value) {
  require_assignable_rank<Rank, N>();
  const Operand operand = operand_of(target);
  check_target("assign", operand, Rank, value.shape().dims());
  return operand;
}

/// A whole expression without its type, so that what is done around its stages is compiled once for each type of
/// target.
template <class T, int Rank, class Device>
struct Job {
  using Target = Leaf<T, Rank, Device>;

  template <class N>
  explicit Job(const N& root) : node(&root), run(run_whole<Device, N>) {
    if constexpr (Abilities<Device>::skips_plans) try_without_plan = Stages<Device>::template shortcut<Target, N>();
  }

  /// Writes a new row-major tensor.
  [[gnu::noinline]] void write_new(const Target& target, bool keeps_products_apart = false) const {
    if (try_without_plan != nullptr && try_without_plan(target, node)) return;
    Operand operand = operand_of(target);
    Evaluation<Device> evaluation(target.place);
    if (keeps_products_apart) evaluation.keep_products_apart();
    run(evaluation, {&operand, 1}, node);
  }

  [[gnu::noinline]] Tensor<T, Rank, Device> evaluate(const Shape<Rank>& shape, Device device) const {
    Tensor result = allocate<T>("eval", shape, device);
    write_new(result);
    return result;
  }

  /// Writes the user's tensor, to which a value of this shape must broadcast.
  [[gnu::noinline]] void assign(const Tensor<T, Rank, Device>& x, Dims shape) const {
    const Target target(x.storage().get(), x.address(), x.shape(), x.strides(), x.device(), 0);
    if (try_without_plan == nullptr || !try_without_plan(target, node)) {
      Operand operand = operand_of(target);
      check_target("assign", operand, Rank, shape);
      Evaluation<Device> evaluation(x.device());
      evaluation.protect(operand.storage);
      run(evaluation, {&operand, 1}, node);
    }
    target.storage->count_write();
  }

  const void* node;
  RunNode<Device> run;
  /// Writes the target if the device can do so without a plan, and otherwise does nothing and returns false.
  bool (*try_without_plan)(const Target& target, const void* node) = nullptr;
};

template <class N>
using JobFor = Job<ValueOf<N>, N::rank, DeviceOf<N>>;

template <class Device>
struct Evaluator {
  /// The value of a bare node, tracked or not, in a new row-major tensor.
  template <class N>
  static TensorOf<N> evaluate(const N& node) {
    return JobFor<N>(node).evaluate(node.extents, node.place);
  }

  template <class T, int Rank, class X>
  static Tensor<T, Rank, Device> convert(const X& x) {
    require_type<T, Rank, Device, X>();
    require_untracked<NodeOf<X>>();
    return evaluate(as_node(x));
  }

  template <class T, int Rank, class X>
  static void assign(const Tensor<T, Rank, Device>& target, const X& value) {
    const auto& node = assignable("assign", target, value);
    require_assignable_rank<Rank, std::remove_cvref_t<decltype(node)>>();
    Job<T, Rank, Device>(node).assign(target, node.shape().dims());
  }

  template <Update How, class T, int Rank, class X>
  static void update(const Tensor<T, Rank, Device>& target, const X& value) {
    if constexpr (Owning<X>) {
      update<How>(target, as_node(value));
    } else {
      const Leaf<T, Rank, Device> before = target;
      if constexpr (How == Update::add) assign(target, before + value);
      if constexpr (How == Update::subtract) assign(target, before - value);
      if constexpr (How == Update::multiply) assign(target, before * value);
      if constexpr (How == Update::divide) assign(target, before / value);
    }
  }
};

}  // namespace sinter::detail
