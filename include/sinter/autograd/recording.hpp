#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "sinter/autograd/accumulate.hpp"

// Recording an expression gives its history, and its value as an expression without histories. Only what the backward
// pass reads is run on the way, so the rest of the value stays lazy and fuses as it would without a tape.

namespace sinter::detail {

/// Whether a gradient can flow from a node to a Variable in it.
template <class N>
inline constexpr bool passes_gradient = N::tracked && Real<ValueOf<N>>;
template <class Op, class T, int Rank, class Device, class... Children>
inline constexpr bool passes_gradient<Expression<Op, T, Rank, Device, Children...>> =
    Real<T> && (passes_gradient<Children> || ...);

template <class Value, class Device>
struct Recorded {
  Value value;
  HistoryRef<ValueOf<Value>, Device> history;
};

template <class Value, class Device>
Recorded<Value, Device> recorded(Value value, HistoryRef<ValueOf<Value>, Device> history) {
  return {std::move(value), std::move(history)};
}

/// How the nodes of one kind are recorded: `static Recorded<...> record(Recording&, node)`.
template <Kind K>
struct Derivative;

/// An elementwise operation may bring its own `record`, and is then no part of a run.
template <class N>
concept HasOwnEntry = N::op_type::has_own_entry;

/// An entry for a value, or null if none of its inputs wants a gradient.
template <class T, class Device, class... Inputs>
[[gnu::noinline]] HistoryRef<T, Device> new_entry(Dims shape, Device device, const Inputs&... inputs) {
  if (sizeof...(Inputs) > 0 && !(inputs || ...)) return nullptr;
  auto entry = std::make_shared<History<T, Device>>(shape, device);
  (entry->add_input(inputs), ...);
  return entry;
}

template <class T, class Device, class Function>
class RuleOf final : public Rule {
 public:
  RuleOf(History<T, Device>& entry, Function function) : entry_(entry), function_(std::move(function)) {}

  void pass_back() override {
    const Gradient<T, Device> gradient = std::move(entry_.gradient);
    // A view has none of its own where its users wrote to its source.
    if (gradient.exists()) function_(gradient);
  }

 private:
  History<T, Device>& entry_;
  Function function_;
};

/// `function(gradient)` holds the saved values, and plain pointers to the entry's inputs.
template <class T, class Device, class Function>
void set_rule(History<T, Device>& entry, Function function) {
  entry.set_rule(new RuleOf<T, Device, Function>(entry, std::move(function)));
}

/// A tensor for a rule to hold. Writing it before the backward pass is then an error.
template <class T, int Rank, class Device>
[[gnu::noinline]] Wide<T, Device> save(Entry& entry, const char* operation, const Tensor<T, Rank, Device>& x) {
  entry.watch(operation, x.storage().get(), x.storage()->write_count(), x.shape().dims());
  return widened(x);
}

/// The value of a node without histories, in memory.
template <class N>
[[gnu::noinline]] TensorOf<N> value_of(const N& node) {
  if constexpr (N::kind == Kind::leaf) {
    if (node.tensor.storage()->write_count() != node.write_count) fail_as_stale(node.shape().dims());
    return node.tensor;
  } else {
    return Engine<DeviceOf<N>>::evaluate(node);
  }
}

/// Of two nodes with the same value.
template <class N>
bool same_histories(const N& a, const N& b) {
  if constexpr (!N::tracked) {
    return true;
  } else if constexpr (N::kind == Kind::leaf) {
    return a.history == b.history;
  } else {
    return [&]<int... I>(Ints<I...>) {
      return (same_histories(at<I>(a.children), at<I>(b.children)) && ...);
    }(CountTo<N::arity>{});
  }
}

/// The recording of one expression, in which equal stages get one entry and run once.
template <class Device>
class Recording {
 public:
  explicit Recording(bool has_several_stages) : looks_for_repeats_(has_several_stages) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  [[gnu::noinline]] ~Recording() = default;

  /// WillBeStored: the caller runs the value at once, so a derivative may as well use it.
  template <bool WillBeStored = false, class N>
  auto record(const N& node) {
    if constexpr (N::kind == Kind::leaf && N::tracked) {
      return recorded(untracked(node), node.history);
    } else if constexpr (N::kind == Kind::view && !passes_gradient<N>) {
      return Derivative<N::kind>::record(*this, node);
    } else if constexpr (!passes_gradient<N>) {
      return Recorded<decltype(untracked(node)), Device>{untracked(node), nullptr};
    } else if constexpr (HasOwnEntry<N>) {
      return node.op.record(*this, node);
    } else if constexpr (N::kind == Kind::map) {
      return Derivative<N::kind>::template record<WillBeStored>(*this, node);
    } else if constexpr (IsStage<N, void>::value) {
      return once(node, [&] { return Derivative<N::kind>::record(*this, node); });
    } else {
      return Derivative<N::kind>::record(*this, node);
    }
  }

  /// Records a node and runs it.
  template <class N>
  VariableOf<N> store(const N& node) {
    const auto run = [&]() -> VariableOf<N> {
      auto [value, history] = record<true>(node);
      return {value_of(value), std::move(history)};
    };
    if constexpr (count_storing<N>() == 0) {
      return run();
    } else {
      return once(node, run);
    }
  }

 private:
  struct Memo {
    const void* type;
    const void* node;
    StorageRef result;
  };

  template <class N, class Work>
  auto once(const N& node, Work work) {
    using Result = decltype(work());
    if (!looks_for_repeats_) return work();
    for (const Memo& memo : memos_) {
      if (memo.type != &type_tag<Work>) continue;
      const N& earlier = *static_cast<const N*>(memo.node);
      if (same_value(node, earlier) && same_histories(node, earlier))
        return static_cast<OwnerStorage<Result>*>(memo.result.get())->owner;
    }
    Result result = work();
    memos_.push_back({&type_tag<Work>, &node, StorageRef(new OwnerStorage<Result>(result))});
    return result;
  }

  bool looks_for_repeats_;
  std::vector<Memo> memos_;
};

}  // namespace sinter::detail
