#pragma once

#include <type_traits>
#include <vector>

#include "sinter/expr/node.hpp"

namespace sinter {
template <class T, int Rank, class Device>
class Variable;
}  // namespace sinter

namespace sinter::detail {

/// Runs and records what holds a Variable; autograd/ defines it.
template <class Device>
struct Recorder;

template <class X>
inline constexpr bool is_variable = false;

/// Calls `visit` on each counted object that a node borrows. Some may be null.
template <class N, class Visit>
void for_each_reference(const N& node, Visit visit) {
  if constexpr (N::kind == Kind::leaf) {
    visit(node.storage);
    if constexpr (N::tracked) visit(node.history);
  } else if constexpr (N::reference_count > 0) {
    if constexpr (references_of<typename N::op_type> > 0) {
      for (Counted* object : node.op.references) visit(object);
    }
    for_each_child(node, [&](const auto& child) { for_each_reference(child, visit); });
  }
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_as_moved() {
  fail<ValueError>({"this expression, or a part of it, was used after std::move. Pass it without std::move"});
}

/// The references that an expression holds. A temporary operand hands its own on, so building `a * b + c` counts each
/// tensor once.
template <int Count>
class Owner {
 public:
  Owner() {}  // NOLINT(modernize-use-equals-default): that would clear the array
  Owner(const Owner& other) noexcept { add(other); }
  Owner(Owner&& other) noexcept { add(static_cast<Owner&&>(other)); }
  Owner& operator=(Owner other) noexcept {
    release_all(objects_, held_);
    held_ = 0;
    add(static_cast<Owner&&>(other));
    return *this;
  }
  ~Owner() {
    if (held_ != 0) release_all(objects_, held_);
  }

  /// For the library. Throws if some of what the node borrows may be gone.
  void require_all_held() const {
    if (held_ != Count) fail_as_moved();
  }

 protected:
  void add(Counted* object) noexcept { objects_[held_++] = retained(object); }
  template <class T, int Rank, class Device>
  void add(const Tensor<T, Rank, Device>& x) noexcept {
    (objects_[held_++] = x.storage().get())->retain();
  }
  template <class T, int Rank, class Device>
  void add(const Variable<T, Rank, Device>& variable) noexcept {
    add(variable.tensor());
    add(variable.history().get());
  }
  template <int Part>
  [[gnu::noinline]] void add(const Owner<Part>& other) noexcept {
    for (int i = 0; i < other.held_; ++i) add(other.objects_[i]);
  }
  template <int Part>
  void add(Owner<Part>&& other) noexcept {
    __builtin_memcpy(objects_ + held_, other.objects_, Part * sizeof(Counted*));
    held_ += other.held_;
    other.held_ = 0;
  }
  /// A bare node among the operands of an expression borrows nothing.
  template <class N>
    requires std::same_as<N, typename N::node_type>
  void add(const N& /*node*/) noexcept {
    static_assert(N::reference_count == 0);
  }

 private:
  template <int>
  friend class Owner;

  Counted* objects_[Count];
  /// Count, but 0 once the references have been handed on, and too few if an operand's had been.
  int held_ = 0;
};

/// A node that owns its tensors: what users get from an operation.
template <class N>
class Expression : public N, public Owner<N::reference_count>, public misspelt::Operators {
  using T = ValueOf<N>;
  using Device = DeviceOf<N>;

 public:
  template <class... Xs>
  Expression(const typename N::op_type& operation, const Shape<N::rank>& sizes, Device device, Xs&&... operands)
      : N(operation, sizes, device, operands...) {
    (this->add(static_cast<Xs&&>(operands)), ...);
  }
  /// Takes a reference to all that the node borrows.
  explicit Expression(const N& node) : N(node) {
    for_each_reference(node, [this](Counted* object) { this->add(object); });
  }

  auto t() const {
    static_assert(N::rank >= 2, "sinter: t() swaps the last two axes, so it needs two; add one with unsqueeze");
    return with_last_axes_swapped(*this);
  }
  T item() const {
    if (this->numel() != 1) Mover<Device>::fail_as_no_item(this->extents.dims());
    return value().item();
  }
  std::vector<T> to_vector() const { return value().to_vector(); }
  template <DeviceTag Other>
  auto to(Other other) const {
    if constexpr (N::tracked) {
      this->require_all_held();
      return Recorder<PlaceOf<N>>::template evaluate<N>(*this).to(other);
    } else {
      return value().to(other);
    }
  }

  /// For the library.
  template <class X>
  void assign(const X& /*value*/) const {
    static_assert(never<X>,
                  "sinter: an expression is a value, and cannot be written; write to a tensor or to a select or slice "
                  "of it, or at indices with index_copy<Axis>(target, indices, values) or index_add");
  }
  template <class X>
  void operator+=(const X& x) const {
    assign(x);
  }
  template <class X>
  void operator-=(const X& x) const {
    assign(x);
  }
  template <class X>
  void operator*=(const X& x) const {
    assign(x);
  }
  template <class X>
  void operator/=(const X& x) const {
    assign(x);
  }
  template <class X>
    requires(Number<X> || (TensorLike<X> && !std::derived_from<X, Expression>))
  void operator=(const X& /*value*/) const {  // NOLINT(misc-unconventional-assign-operator)
    static_assert(never<X>,
                  "sinter: an expression cannot take another value, as its type is its formula; declare it as "
                  "`Tensor h = ...` or `Variable h = ...`, not with auto");
  }

  template <class... Gradient>
  void backward(const Gradient&... /*gradient*/) const {
    static_assert(never<N>, "sinter: backward() needs a Variable; write `Variable loss = ...;` from tracked inputs");
  }

 private:
  TensorOf<N> value() const {
    this->require_all_held();
    return Evaluator<Device>::template evaluate<N>(*this);
  }
};

/// A tensor, a Variable or an expression, as opposed to a bare node or a number.
template <class X>
concept Owning = TensorLike<X> && !std::same_as<std::remove_cvref_t<X>, NodeOf<X>>;

/// The bare node that stands for x. It borrows from x, which must outlive it.
template <class X>
std::conditional_t<Lazy<X>, const NodeOf<X>&, NodeOf<X>> as_node(const X& x) {
  if constexpr (Lazy<X> && Owning<X>) x.require_all_held();
  return x;
}

template <class Device>
[[noreturn, gnu::cold, gnu::noinline]] void fail_on_two_devices(const char* operation, Device a, Device b) {
  fail<DeviceError>({operation, ": the operands are on different GPUs: ", device_name(a), " and ", device_name(b),
                     ". Copy one across with .to(device)"});
}

/// The one device among these.
template <class First, class... Rest>
auto common_device([[maybe_unused]] const char* operation, [[maybe_unused]] First first, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return first;
  } else {
    const auto other = common_device(operation, rest...);
    using Other = std::remove_const_t<decltype(other)>;
    if constexpr (std::same_as<First, AnyDevice>) {
      return other;
    } else {
      static_assert(std::same_as<Other, First> || std::same_as<Other, AnyDevice>,
                    "sinter: these operands live on different devices; copy one across with .to(device)");
      if constexpr (std::same_as<Other, First> && !std::is_empty_v<First>) {
        if (first != other) fail_on_two_devices(operation, first, other);
      }
      return first;
    }
  }
}

template <class X, class... Xs>
constexpr void require_same_element() {
  static_assert((std::same_as<ValueOf<X>, ValueOf<Xs>> && ...),
                "sinter: these operands have different element types; convert one with cast<T>(x)");
}

template <class T>
constexpr void require_real() {
  static_assert(Real<T>, "sinter: this operation needs floating-point elements; convert with cast<float>(x)");
}

/// An operation with elements of type T on some operands: an Expression, or a bare node if the operands are bare.
template <class T, class Op, int Rank, class... Xs>
auto make_node(const char* operation, const Op& op, const Shape<Rank>& shape, Xs&&... operands) {
  const auto device = common_device(operation, operands.device()...);
  // nvcc remembers how a type was spelled, and walks all of that. An alias such as ValueOf<X>, or conditional_t around
  // the result, would hold the operands once more, and double its work with each level of a tree.
  using N = Node<typename std::type_identity<Op>::type, typename std::type_identity<T>::type, Rank,
                 typename std::remove_const<decltype(device)>::type, NodeOf<Xs>...>;  // NOLINT(modernize-type-traits)
  if constexpr ((Owning<Xs> || ...)) {
    return Expression<N>(op, shape, device, static_cast<Xs&&>(operands)...);
  } else {
    return N(op, shape, device, static_cast<Xs&&>(operands)...);
  }
}

}  // namespace sinter::detail
