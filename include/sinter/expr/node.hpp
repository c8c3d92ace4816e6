#pragma once

#include <cstdint>
#include <type_traits>

#include "sinter/core/pack.hpp"
#include "sinter/core/tensor.hpp"

// Nodes describe work and do none. They are plain data that borrows its tensors, so the library copies and rearranges
// them with no reference counts or destructors to compile. What users hold is an Expression, which owns those tensors.

namespace sinter::detail {

/// How a node takes part in stages. An operation states its kind; one that does not is elementwise.
enum class Kind {
  leaf,
  constant,
  /// Computed from its position, as random words are.
  generated,
  map,
  view,
  gather,
  reduce,
  row,
  product,
  /// An operation that brings its own lowering.
  staged,
};

template <class Op>
inline constexpr Kind kind_of = Kind::map;
template <class Op>
  requires std::same_as<decltype(Op::kind), const Kind>
inline constexpr Kind kind_of<Op> = Op::kind;

/// How many counted objects an operation points to itself. One that has any lists them in `references`.
template <class Op>
inline constexpr int references_of = 0;
template <class Op>
  requires(Op::reference_count > 0)
inline constexpr int references_of<Op> = Op::reference_count;

inline constexpr int max_nodes = 256;

/// An operation that the library puts where a tensor would be, and which counts as one node with all that is under it.
template <class Op>
concept StandsForLeaf = Op::stands_for_leaf;

/// A gather that computes with what it reads, and so brings its own Binding.
template <class N>
concept BindsItself = N::op_type::binds_itself;

/// What every node says of its value.
template <class T, int Rank, class Device>
struct Shaped {
  using value_type = T;
  using device_type = Device;
  static constexpr int rank = Rank;
  static constexpr bool is_tensor_like = true;
  static constexpr bool has_16_bit_values = Half<T>;
  static constexpr bool has_tangents = false;

  Shaped(const Shape<Rank>& sizes, Device device) : extents(sizes), place(device) {}

  const Shape<Rank>& shape() const { return extents; }
  Index numel() const { return element_count(extents.dims()); }
  Device device() const { return place; }

  Shape<Rank> extents;
  [[no_unique_address]] Device place;
};

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_as_unbound() {
  fail<ValueError>({"this tensor is not bound to any storage; give it a value first"});
}

inline std::uint64_t writes_of(const Storage* storage) {
  if (storage == nullptr) fail_as_unbound();
  return storage->write_count();
}

/// A tensor in an expression, with the number of writes that its storage had seen when it was taken.
template <class T, int Rank, class Device>
struct Leaf : Shaped<T, Rank, Device> {
  using node_type = Leaf;
  static constexpr Kind kind = Kind::leaf;
  static constexpr int node_count = 1;
  static constexpr int reference_count = 1;
  static constexpr bool tracked = false;

  Leaf(Storage* its_storage, T* its_data, const Shape<Rank>& sizes, const Shape<Rank>& steps, Device device,
       std::uint64_t writes)
      : Shaped<T, Rank, Device>(sizes, device),
        strides(steps),
        data(its_data),
        storage(its_storage),
        write_count(writes) {}
  Leaf(const Tensor<T, Rank, Device>& x)  // NOLINT(google-explicit-constructor)
      : Leaf(x.storage().get(), x.address(), x.shape(), x.strides(), x.device(), writes_of(x.storage().get())) {}

  Tensor<T, Rank, Device> tensor() const { return {StorageRef(storage), data, this->extents, strides, this->place}; }

  Shape<Rank> strides;
  T* data;
  Storage* storage;
  std::uint64_t write_count;
};

template <class X>
using LeafOf = Leaf<ValueOf<X>, rank_of<X>, DeviceOf<X>>;

/// The device of a number, which goes with any other.
struct AnyDevice {};

/// A C++ number in an expression of element type T.
template <class T>
struct Constant {
  using node_type = Constant;
  using value_type = T;
  using device_type = AnyDevice;
  static constexpr int rank = 0;
  static constexpr Kind kind = Kind::constant;
  static constexpr int node_count = 1;
  static constexpr int reference_count = 0;
  static constexpr bool tracked = false;
  static constexpr bool has_tangents = false;
  static constexpr bool has_16_bit_values = false;
  static constexpr Shape<0> no_axes{};

  static const Shape<0>& shape() { return no_axes; }
  static AnyDevice device() { return {}; }

  Computed<T> value;
};

/// Every inner node: an operation and its operands.
template <class Op, class T, int Rank, class Device, class... Children>
struct Node : Shaped<T, Rank, Device> {
  using node_type = Node;
  using op_type = Op;
  static constexpr Kind kind = kind_of<Op>;
  static constexpr int arity = sizeof...(Children);
  static constexpr int node_count = StandsForLeaf<Op> ? 1 : (1 + ... + Children::node_count);
  static constexpr int reference_count = (references_of<Op> + ... + Children::reference_count);
  /// Whether it holds a Variable.
  static constexpr bool tracked = (Children::tracked || ...);
  static constexpr bool has_tangents = Real<T> && (Children::has_tangents || ...);
  static constexpr bool has_16_bit_values = (Half<T> || ... || Children::has_16_bit_values);
  static_assert(node_count <= max_nodes,
                "sinter: this expression has more than 256 nodes (a value used twice is held twice); cut it with eval");

  // As an aggregate, g++ would first clear it with a slow `rep stos`.
  Node(const Op& operation, const Shape<Rank>& sizes, Device device, const Children&... nodes)
      : Shaped<T, Rank, Device>(sizes, device), children{{{nodes}...}}, op(operation) {}

  Pack<Children...> children;
  Op op;
};

/// A node or an expression: a value that may not be in memory yet.
template <class X>
concept Lazy = requires { std::remove_cvref_t<X>::node_count; };

template <class X>
struct NodeFor {
  using type = typename X::node_type;
};
template <class T, int Rank, class Device>
struct NodeFor<Tensor<T, Rank, Device>> {
  using type = Leaf<T, Rank, Device>;
};
/// What stands for X in an expression. An X converts to it.
template <class X>
using NodeOf = typename NodeFor<std::remove_cvref_t<X>>::type;

template <int I, class N>
using ChildOf = TypeAt<I, decltype(N::children)>;

template <class N, class Op>
concept NodeWith = std::same_as<typename N::op_type, Op>;

/// A Variable, or an expression that holds one.
template <class X>
concept Tracked = TensorLike<X> && NodeOf<X>::tracked;

/// A tracked value that moves with the argument of a `jvp` or a `grad`.
template <class X>
concept Perturbed = TensorLike<X> && NodeOf<X>::has_tangents;

/// Stands for the device in the type of such a Variable; derivatives/ has the rest.
template <class Device, class... Directions>
struct Along {};

template <bool HasTangents, class Device, class... Nodes>
struct PlaceFor {
  using type = Device;
};
/// The last template argument of a Variable that is computed from these values.
template <class X, class Y = X>
using PlaceOf = typename PlaceFor<Perturbed<X> || Perturbed<Y>, DeviceOf<X>, NodeOf<X>, NodeOf<Y>>::type;

/// The same operation on other operands of the same shapes.
template <class N, class... Children>
Node<typename N::op_type, ValueOf<N>, N::rank, DeviceOf<N>, Children...> with_children(const N& node,
                                                                                       const Children&... children) {
  return {node.op, node.extents, node.place, children...};
}

/// The sum of Measure<Child, Context>::value over the operands of a node.
template <template <class, class> class Measure, class Context, class N>
inline constexpr int over_children = 0;
template <template <class, class> class Measure, class Context, class Op, class T, int Rank, class D, class... Children>
inline constexpr int over_children<Measure, Context, Node<Op, T, Rank, D, Children...>> =
    (0 + ... + Measure<Children, Context>::value);

/// Calls `visit` on each operand of a node.
template <class N, class Visit>
void for_each_child(const N& node, Visit visit) {
  if constexpr (N::kind != Kind::leaf && N::kind != Kind::constant) {
    [&]<int... I>(Ints<I...>) { (visit(at<I>(node.children)), ...); }(CountTo<N::arity>{});
  }
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_as_stale(Dims shape) {
  fail<StaleError>({"an operand of shape ", shape,
                    " was written after this expression was built. Build the expression "
                    "after the write, or run it first with eval"});
}

template <class T, int Rank, class Device>
void require_fresh(const Leaf<T, Rank, Device>& leaf) {
  if (leaf.storage->write_count() != leaf.write_count) fail_as_stale(leaf.extents.dims());
}

}  // namespace sinter::detail
