#pragma once

#include <initializer_list>

#include "sinter/autograd/backward.hpp"
#include "sinter/autograd/variable.hpp"

// Recording an expression gives its history, and its value as a node without histories. Only what the backward pass
// reads is run on the way, so the rest of the value stays lazy and fuses as it would without a tape.

namespace sinter::detail {

/// Whether a gradient can flow from a node to a Variable in it.
template <class N>
inline constexpr bool passes_gradient = N::tracked && Real<ValueOf<N>>;
template <class Op, class T, int Rank, class Device, class... Children>
inline constexpr bool passes_gradient<Node<Op, T, Rank, Device, Children...>> =
    Real<T> && (passes_gradient<Children> || ...);

/// Both parts borrow from the Recording. The history is null where the value wants no gradient.
template <class Value, class Device>
struct Recorded {
  Value value;
  History<Device>* history;
};

template <class Value, class Device>
Recorded<Value, Device> recorded(const Value& value, History<Device>* history) {
  return {value, history};
}

/// The gradient of an operation, where that is more than a formula in its `pullback`. A specialisation has
///
///   static Recorded<...> record(Recording<Device>&, const N& node)
///
/// One that `chooses_layout` runs its operation itself, and its `record<IsRowMajor>` is told whether users may see the
/// value as it lies. autograd/formula_rule.hpp has the primary template.
template <class Op>
struct Derivative;

template <class N>
concept ChoosesLayout = Derivative<typename N::op_type>::chooses_layout;

/// A value in memory with its history, as the rules see it.
template <class Device>
struct TrackedOperand {
  template <class T, int Rank>
  // NOLINTNEXTLINE(google-explicit-constructor)
  [[gnu::noinline]] TrackedOperand(const Recorded<Leaf<T, Rank, Device>, Device>& stored)
      : operand(operand_of(stored.value)), rank(Rank), history(stored.history) {}
  TrackedOperand(const Operand& elements, int its_rank, History<Device>* its_history)
      : operand(elements), rank(its_rank), history(its_history) {}

  Dims shape() const { return operand.shape.dims(rank); }

  /// For a rule to hold. Writing the value before the backward pass is then an error.
  const Operand& saved_in(Entry& entry, const char* operation) const {
    entry.save(operand.storage, operation, shape());
    return operand;
  }

  Operand operand;
  int rank;
  History<Device>* history;
};

/// Whether a node is elementwise and has no Derivative of its own, so that it is recorded together with its neighbours.
template <class N>
concept IsRecordedInRuns = Derivative<typename N::op_type>::records_runs;

/// The recording of one expression. It holds all that is computed meanwhile, and gives equal stages one entry.
template <class Device>
class Recording {
 public:
  [[gnu::noinline]] explicit Recording(Device device) : device_(device) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  [[gnu::noinline]] ~Recording() = default;

  Device device() const { return device_; }

  /// WillBeStored: the caller runs the value at once, so a derivative may as well use it.
  template <bool WillBeStored = false, class N>
  auto record(const N& node) {
    if constexpr (N::kind == Kind::leaf && N::tracked) {
      return Recorded<LeafOf<N>, Device>{node, node.history};
    } else if constexpr (!passes_gradient<N> && N::kind != Kind::view) {
      return Recorded<decltype(untracked(node)), Device>{untracked(node), nullptr};
    } else if constexpr (IsRecordedInRuns<N>) {
      return Derivative<typename N::op_type>::template record<WillBeStored>(*this, node);
    } else if constexpr (IsStage<N>::value) {
      using Result = decltype(record_stage<WillBeStored>(node));
      if (const void* earlier = recall(&node, Use::recorded)) return *static_cast<const Result*>(earlier);
      const Result result = record_stage<WillBeStored>(node);
      remember(&node, Use::recorded, &result, sizeof result, alignof(Result));
      return result;
    } else {
      return Derivative<typename N::op_type>::record(*this, node);
    }
  }

  /// Records a node and runs it.
  template <class N>
  Recorded<LeafOf<N>, Device> store(const N& node) {
    using Result = Recorded<LeafOf<N>, Device>;
    constexpr bool runs_a_stage = StoringCount<N>::value != 0;
    if (const void* earlier = runs_a_stage ? recall(&node, Use::stored) : nullptr) {
      return *static_cast<const Result*>(earlier);
    }
    const Result result = record_and_run<ValueOf<N>>(unrounded(node));
    if (runs_a_stage) remember(&node, Use::stored, &result, sizeof result, alignof(Result));
    return result;
  }

  /// Records a node whose values are not rounded, and stores them as T.
  template <class T, class N>
  Recorded<Leaf<T, N::rank, Device>, Device> record_and_run(const N& node) {
    const auto lazy = record<true>(node);
    return {value_of(with_element<T>(lazy.value)), lazy.history};
  }

  /// The value of a node without histories, in memory.
  template <class N>
  LeafOf<N> value_of(const N& node) {
    if constexpr (N::kind == Kind::leaf) {
      require_fresh(node);
      return node;
    } else {
      return compute(JobFor<N>(node), node.extents);
    }
  }

  /// New row-major memory.
  template <class T, int Rank>
  [[gnu::noinline]] Leaf<T, Rank, Device> allocate(const char* operation, const Shape<Rank>& shape) {
    Storage* storage = hold(Runtime<Device>::allocate(device_, checked_bytes(operation, shape.dims(), sizeof(T))));
    return {storage, static_cast<T*>(storage->data), shape, row_major_strides(shape), device_, storage->write_count()};
  }

  Storage* hold(StorageRef&& storage) { return held_.adopt(std::move(storage)); }

  /// An entry for a value, or null if none of its inputs wants a gradient.
  [[gnu::noinline]] History<Device>* new_entry(Dims shape, Entry* const* inputs, int count);
  History<Device>* new_entry(Dims shape, std::initializer_list<Entry*> inputs) {
    return new_entry(shape, inputs.begin(), static_cast<int>(inputs.size()));
  }

  /// Lists the nodes of Root that may equal others.
  template <class Root, class N>
  void find_repeats(const N& node) {
    if constexpr (holds_repeats<N, Root>) {
      if constexpr (occurs_twice<N, Root> && StoringCount<N>::value != 0) repeats_.add<true>(node);
      [&]<int... I>(Ints<I...>) { (find_repeats<Root>(at<I>(node.children)), ...); }(CountTo<N::arity>{});
    }
  }

 private:
  enum class Use { recorded, stored };

  /// What recording or storing gave for some equal nodes.
  struct Memo : Counted {
    const Repeated* nodes;
    Use use;
    PlainCopy result;
  };

  template <bool WillBeStored, class N>
  auto record_stage(const N& node) {
    using Rule = Derivative<typename N::op_type>;
    if constexpr (ChoosesLayout<N>) {
      return Rule::template record<WillBeStored>(*this, node);
    } else {
      return Rule::record(*this, node);
    }
  }

  template <class T, int Rank>
  [[gnu::noinline]] Leaf<T, Rank, Device> compute(const Job<T, Rank, Device>& job, const Shape<Rank>& shape) {
    const Leaf<T, Rank, Device> result = allocate<T>("eval", shape);
    // A product that stands twice may be stored for one user, and computed again for the other.
    job.write_new(result, Abilities<Device>::fuses_products && repeats_.has_any());
    return result;
  }

  [[gnu::noinline]] const void* recall(const void* node, Use use) const;
  [[gnu::noinline]] void remember(const void* node, Use use, const void* result, std::size_t size,
                                  std::size_t alignment);

  Device device_;
  References held_;
  Repeats repeats_;
  SmallVector<const Memo*> memos_;
};

/// Records an operand, and runs it too if the backward pass is to read it.
template <bool IsRead, class Device, class N>
auto record_operand(Recording<Device>& recording, const N& node) {
  if constexpr (IsRead) {
    return recording.store(node);
  } else {
    return recording.record(node);
  }
}

template <class Device>
History<Device>* Recording<Device>::new_entry(Dims shape, Entry* const* inputs, int count) {
  bool wants_gradient = false;
  for (int i = 0; i < count; ++i) wants_gradient |= inputs[i] != nullptr;
  if (!wants_gradient) return nullptr;
  History<Device>* entry = held_.adopt(Ref(new History<Device>(shape, device_)));
  for (int i = 0; i < count; ++i) entry->add_input(inputs[i]);
  return entry;
}

template <class Device>
const void* Recording<Device>::recall(const void* node, Use use) const {
  for (const Memo* memo : memos_) {
    if (memo->use == use && memo->nodes == repeats_.shared(node)) return memo->result.get();
  }
  return nullptr;
}

template <class Device>
void Recording<Device>::remember(const void* node, Use use, const void* result, std::size_t size,
                                 std::size_t alignment) {
  const Repeated* nodes = repeats_.shared(node);
  if (nodes == nullptr) return;
  Memo* memo = held_.adopt(Ref(new Memo));
  memo->nodes = nodes;
  memo->use = use;
  memo->result.set(result, size, alignment);
  memos_.push_back(memo);
}

}  // namespace sinter::detail
