#pragma once

// An optimizer's type says nothing of elements or devices, since a module's type does not. They are hidden in here.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "sinter/autograd/trainable.hpp"
#include "sinter/host/list.hpp"
#include "sinter/optim/rules.hpp"
#include "sinter/sinter.hpp"

#ifdef __CUDACC__
#include "sinter/cuda/list.hpp"
#endif

namespace sinter::detail {

inline int ordinal_of(Host /*device*/) { return -1; }
inline int ordinal_of(Cuda device) { return device.ordinal; }

/// The start of a bucket's state. Of an optimizer's buckets, only the first has a use for more than the rule.
struct StateHeader {
  Hyperparameters rule;
  Index steps;
  /// GradScaler writes it: zero where all the gradients are finite, and otherwise NaN.
  ListNorm overflow;
};

/// Parameters of one element type on one device, which one launch can update, with an optimizer's state for them.
///
/// That state is one block on the device: a StateHeader, a count of steps for each member, and each member's arrays.
class ParameterBucket : public Counted {
 public:
  struct Member : Counted {
    Dims shape() const { return sizes.dims(rank); }

    std::string name;
    FullShape sizes;
    int rank;
    Index count;
    /// The Trainable, which keeps the storage and its values alive.
    Ref<Entry> trainable;
    Storage* storage;
    void* values;
    std::size_t value_bytes;
    /// In bytes from the start of the state.
    std::size_t arrays_at = 0;
  };

  struct Step {
    /// Whether this bucket counts the optimizer's steps.
    bool is_leader;
    /// Where not null, an overflow in the header of that bucket cancels the step.
    ParameterBucket* guard;
  };

  /// Updates the members that have a gradient.
  using Update = void (*)(ParameterBucket& bucket, Step step);

  static constexpr std::size_t steps_at(int member) {
    return sizeof(StateHeader) + static_cast<std::size_t>(member) * sizeof(Index);
  }

  ParameterBucket(std::string_view its_element, int its_ordinal, std::size_t its_computed_size)
      : element(its_element), ordinal(its_ordinal), computed_size(its_computed_size) {}

  /// Zeros, with that many arrays for each member.
  void make_state(std::size_t arrays) {
    constexpr std::size_t alignment = 64;
    std::size_t bytes = (steps_at(members.size()) + alignment - 1) / alignment * alignment;
    for (Member* member : members) {
      member->arrays_at = bytes;
      bytes += arrays * array_bytes(*member);
    }
    state = allocate_zeros(bytes);
    array_count = arrays;
  }
  /// From one of a member's arrays to the next.
  std::size_t array_bytes(const Member& member) const { return state_stride(member.count) * computed_size; }

  /// Null where all have one, or are frozen.
  virtual const Member* first_without_gradient() const = 0;
  virtual void clear_gradients() = 0;

  virtual bool is_frozen(const Member& member) const = 0;
  virtual void set_frozen(const Member& member, bool is_frozen) = 0;

  // These two pass over members without a gradient.
  /// Writes a ListNorm `at` bytes into `result`. False, with nothing written, where no member has a gradient.
  virtual bool measure_gradients(Storage& result, std::size_t at, bool adds, Measure measure) = 0;
  /// `divisor` starts with a double.
  virtual void shrink_gradients(Storage& divisor, ShrinkRule rule) = 0;

  // The memory of the bucket's device.
  virtual StorageRef allocate(std::size_t bytes) const = 0;
  virtual StorageRef allocate_zeros(std::size_t bytes) const = 0;
  virtual void upload(Storage& target, std::size_t at, const void* from, std::size_t bytes) const = 0;
  // These two wait for the device.
  virtual void download(Storage& source, std::size_t at, void* to, std::size_t bytes) const = 0;
  /// A copy, or on Host the storage itself.
  virtual StorageRef on_host(const StorageRef& storage) const = 0;

  const std::string_view element;
  /// Of the GPU, or -1.
  const int ordinal;
  /// That of the elements of the arrays.
  const std::size_t computed_size;
  RefList<Member> members;
  StorageRef state;
  std::size_t array_count = 0;
  Update update = nullptr;
};

template <class T, class Device>
class TypedBucket final : public ParameterBucket {
 public:
  explicit TypedBucket(Device device)
      : ParameterBucket(element_name<T>(), ordinal_of(device), sizeof(Computed<T>)), device_(device) {}

  const Member* first_without_gradient() const override {
    for (const Member* member : members) {
      if (!trainable(*member).has_gradient() && !trainable(*member).is_frozen()) return member;
    }
    return nullptr;
  }

  void clear_gradients() override {
    for (const Member* member : members) trainable(*member).clear_gradient();
  }

  bool is_frozen(const Member& member) const override { return trainable(member).is_frozen(); }
  void set_frozen(const Member& member, bool is_frozen) override { trainable(member).set_frozen(is_frozen); }

  /// A rule of ListStages also says whether it `counts_steps`.
  template <class Rule>
  void update_by(const Rule& rule, Step step) {
    const double* veto = step.guard != nullptr ? &header(*step.guard, Access::read)->overflow.norm : nullptr;
    const Hyperparameters* given = &header(*this, Access::write)->rule;
    ListStages<Device>::template update<T>(device_, list_updates(Rule::counts_steps, step.is_leader), rule, given,
                                           veto);
  }

  bool measure_gradients(Storage& result, std::size_t at, bool adds, Measure measure) override {
    const List list = list_gradients(Access::read);
    if (list.empty()) return false;
    auto* norm = reinterpret_cast<ListNorm*>(static_cast<char*>(use(result, Access::write).data) + at);
    ListStages<Device>::template norm<T>(device_, list, norm, adds, measure);
    return true;
  }

  void shrink_gradients(Storage& divisor, ShrinkRule rule) override {
    const List list = list_gradients(Access::write);
    ListStages<Device>::template update<T>(device_, list, rule,
                                           static_cast<const double*>(use(divisor, Access::read).data));
  }

  StorageRef allocate(std::size_t bytes) const override { return Runtime<Device>::allocate(device_, bytes); }

  StorageRef allocate_zeros(std::size_t bytes) const override {
    return filled<T>("optimizer", Shape<1>{{static_cast<Index>(bytes / sizeof(T))}}, 0, device_).storage();
  }

  void upload(Storage& target, std::size_t at, const void* from, std::size_t bytes) const override {
    Runtime<Device>::upload(device_, target, static_cast<char*>(target.data) + at, nullptr, from, bytes);
  }

  void download(Storage& source, std::size_t at, void* to, std::size_t bytes) const override {
    Runtime<Device>::download(device_, source, static_cast<char*>(source.data) + at, to, bytes);
  }

  StorageRef on_host(const StorageRef& storage) const override {
    if (Abilities<Device>::has_host_memory) return Runtime<Device>::synchronize(device_), storage;
    StorageRef copy = Runtime<Host>::allocate({}, storage->bytes);
    download(*storage, 0, copy->data, storage->bytes);
    return copy;
  }

 private:
  static Trainable<T, Device>& trainable(const Member& member) {
    return static_cast<Trainable<T, Device>&>(*member.trainable);
  }

  Storage& use(Storage& storage, Access access) const {
    Runtime<Device>::touch(device_, storage, access);
    if (access == Access::write) storage.count_write();
    return storage;
  }

  StateHeader* header(ParameterBucket& bucket, Access access) const {
    return static_cast<StateHeader*>(use(*bucket.state, access).data);
  }

  /// An entry for each member with a gradient, whose values are that gradient too.
  [[gnu::noinline]] List list_gradients(Access access) {
    entries_.clear();
    for (const Member* member : members) {
      if (!trainable(*member).has_gradient()) continue;
      void* gradient = use(*trainable(*member).flat_gradient().storage(), access).data;
      entries_.push_back({gradient, gradient, member->count, nullptr, nullptr});
    }
    return {entries_.begin(), entries_.end()};
  }

  /// The same entries, with the members' values and state.
  [[gnu::noinline]] List list_updates(bool counts_steps, bool is_leader) {
    list_gradients(Access::read);
    char* block = static_cast<char*>(state->data);
    ListEntry* entry = entries_.begin();
    for (int i = 0; i < members.size(); ++i) {
      const Member& member = *members[i];
      if (!trainable(member).has_gradient()) continue;
      use(*member.storage, Access::write);
      entry->values = member.values;
      entry->state = block + member.arrays_at;
      if (counts_steps) entry->steps = reinterpret_cast<Index*>(block + steps_at(i));
      ++entry;
    }
    // An entry without elements counts the optimizer's steps, so that takes no launch of its own.
    if (is_leader) entries_.push_back({nullptr, nullptr, 0, nullptr, &static_cast<StateHeader*>(state->data)->steps});
    return {entries_.begin(), entries_.end()};
  }

  Device device_;
  SmallVector<ListEntry> entries_;
};

/// A bucket for parameters like this Trainable.
template <class T, class Device>
[[gnu::noinline]] ParameterBucket* new_bucket(const Entry& trainable) {
  return new TypedBucket<T, Device>(static_cast<const Trainable<T, Device>&>(trainable).device);
}

/// A Method is an optimizer's options. Its `with_rule(arrays, f)` calls f with the rule that has so many arrays.
template <class T, class Device, class Method>
void update_bucket(ParameterBucket& bucket, [[maybe_unused]] ParameterBucket::Step step) {
  Method::with_rule(bucket.array_count,
                    [&](const auto& rule) { static_cast<TypedBucket<T, Device>&>(bucket).update_by(rule, step); });
}

}  // namespace sinter::detail
