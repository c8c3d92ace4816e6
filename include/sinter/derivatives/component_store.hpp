#pragma once

#include <cstddef>
#include <utility>

#include "sinter/autograd/elementwise_rules.hpp"
#include "sinter/derivatives/linear_program.hpp"

// The components that one expression needs, each computed by an ordinary tracked expression.

namespace sinter::detail {

/// Calls `visit` on each Variable of a node, which it may change.
template <class N, class Visit>
void for_each_variable([[maybe_unused]] N& node, [[maybe_unused]] const Visit& visit) {
  if constexpr (N::tracked && N::kind == Kind::leaf) {
    visit(node);
  } else if constexpr (N::tracked) {
    [&]<int... I>(Ints<I...>) { (for_each_variable(at<I>(node.children), visit), ...); }(CountTo<N::arity>{});
  }
}

/// A node whose type is known only to the functions that come with it.
template <class Device>
struct ErasedNode {
  template <class N>
  explicit ErasedNode(const N& its_node)
      : node(&its_node),
        size(sizeof(N)),
        alignment(alignof(N)),
        shape(full_shape(its_node.extents.dims())),
        element_size(sizeof(ValueOf<N>)),
        type(&type_tag<N>),
        is_same(&same_erased<true, N>),
        list(&list_variables<N>),
        save(&save_operands<N>),
        evaluate(&evaluate_with<N>) {}

  const void* node;
  std::size_t size;
  std::size_t alignment;
  FullShape shape;
  int element_size;
  const void* type;
  SameNodes is_same;
  void (*list)(const void* node, Components<Device>& variables);
  /// Has an entry keep all that the node reads.
  void (*save)(const void* node, Entry& entry);
  /// Runs and records the node, with others in place of its Variables unless those are null.
  Component<Device> (*evaluate)(const void* node, const Component<Device>* variables);

 private:
  struct Lister {
    template <class T, int Rank>
    [[gnu::noinline]] void operator()(const TrackedLeaf<T, Rank, Device>& leaf) const {
      require_fresh(leaf);
      variables.emplace_back(operand_of(leaf), leaf.history);
    }
    Components<Device>& variables;
  };
  struct Replacer {
    template <class T, int Rank>
    void operator()(TrackedLeaf<T, Rank, Device>& leaf) const {
      leaf = (next++)->template leaf<T, Rank>(leaf.place);
    }
    const Component<Device>*& next;
  };

  template <class N>
  static void list_variables(const void* erased, Components<Device>& variables) {
    N node = *static_cast<const N*>(erased);
    for_each_variable(node, Lister{variables});
  }

  template <class N>
  static void save_operands(const void* erased, Entry& entry) {
    save_all(entry, untracked(*static_cast<const N*>(erased)), "grad");
  }

  template <class N>
  static Component<Device> evaluate_with(const void* erased, const Component<Device>* variables) {
    N node = *static_cast<const N*>(erased);
    if (variables != nullptr) for_each_variable(node, Replacer{variables});
    return Component<Device>(sinter::track(node));
  }
};

/// A node with pending Variables.
template <class Device>
class PendingNode final : public Pending<Device> {
 public:
  PendingNode(const ErasedNode<Device>& erased, Device place, Components<Device> variables)
      : Pending<Device>(erased.shape, place, std::move(variables)),

        evaluate_(erased.evaluate) {
    node_.set(erased.node, erased.size, erased.alignment);
    erased.save(erased.node, *this);
  }

  Component<Device> compute(const Components<Device>& values, RunPurpose /*purpose*/) const override {
    return evaluate_(node_.get(), values.data());
  }

 private:
  PlainCopy node_;

  decltype(ErasedNode<Device>::evaluate) evaluate_;
};

/// Holds all that is computed for one expression. Equal nodes run once: so does a value that the user named twice,
/// and the first derivative of a `jvp` of a `jvp` along the same direction.
template <class Device>
class ComponentStore {
 public:
  [[gnu::noinline]] explicit ComponentStore(Device device) : device_(device) {}
  ComponentStore(const ComponentStore&) = delete;
  ComponentStore& operator=(const ComponentStore&) = delete;
  [[gnu::noinline]] ~ComponentStore() = default;

  Device device() const { return device_; }

  /// Runs and records a node without tangents, or puts that off if it is pending.
  template <class N>
  Component<Device> component(const N& node) {
    if constexpr (N::kind != Kind::leaf) {
      return component_of(ErasedNode<Device>(node));
    } else if constexpr (N::tracked) {
      return {operand_of(node), node.history};
    } else {
      require_fresh(node);
      return {operand_of(node), nullptr};
    }
  }

  [[gnu::noinline]] Component<Device> zeros(int element_size, Dims shape) {
    if (!zero_.storage) zero_ = zero_component(device_, element_size, single_element);
    return {repeated_element(zero_.elements, element_size, full_shape(shape)), nullptr};
  }

  /// Keeps components for as long as it lives.
  [[gnu::noinline]] const Component<Device>* hold(Components<Device>&& components) {
    return held_.adopt(Ref(new Jet<Device>(std::move(components))))->components.data();
  }

 private:
  struct Memo : Counted {
    const void* type = nullptr;
    PlainCopy node;
    Component<Device> result;
  };

  [[gnu::noinline]] Component<Device> component_of(const ErasedNode<Device>& erased);

  Device device_;
  References held_;
  RefList<Memo> memos_;
  Component<Device> zero_;
};

template <class Device>
Component<Device> ComponentStore<Device>::component_of(const ErasedNode<Device>& erased) {
  for (const Memo* memo : memos_) {
    if (memo->type == erased.type && erased.is_same(memo->node.get(), erased.node)) return memo->result;
  }
  Components<Device> variables;

  erased.list(erased.node, variables);
  Memo& memo = memos_.add(new Memo);
  if (any_pending(variables)) {
    memo.result = (new PendingNode<Device>(erased, device_, std::move(variables)))->placeholder(erased.element_size);
  } else {
    memo.result = erased.evaluate(erased.node, nullptr);
  }
  memo.node.set(erased.node, erased.size, erased.alignment);
  memo.type = erased.type;
  return memo.result;
}

}  // namespace sinter::detail
