#pragma once

// An optimizer's type says nothing of elements or devices, since a module's type does not. They are hidden in here.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sinter/autograd/history.hpp"
#include "sinter/host/list.hpp"
#include "sinter/optim/rules.hpp"
#include "sinter/sinter.hpp"

#ifdef __CUDACC__
#include "sinter/cuda/list.hpp"
#endif

namespace sinter::detail {

inline int ordinal_of(Host /*device*/) { return -1; }
inline int ordinal_of(Cuda device) { return device.ordinal; }

/// Parameters of one element type on one device, which one launch can update, with an optimizer's state for them.
///
/// That state is one block on the device: the learning rate, a count of steps for each member, and each member's
/// arrays.
class ParameterGroup {
 public:
  struct Member {
    std::string name;
    std::vector<Index> shape;
    Index count;
    StorageRef storage;
    void* values;
    /// In bytes from the start of the state.
    std::size_t arrays_at = 0;
  };

  static constexpr std::size_t lr_at = 0;
  static constexpr std::size_t steps_at(std::size_t member) { return sizeof(double) + member * sizeof(Index); }

  ParameterGroup(std::string_view its_element, int its_ordinal, std::size_t its_computed_size)
      : element(its_element), ordinal(its_ordinal), computed_size(its_computed_size) {}
  ParameterGroup(const ParameterGroup&) = delete;
  ParameterGroup& operator=(const ParameterGroup&) = delete;
  virtual ~ParameterGroup() = default;

  /// Zeros, with that many arrays for each member.
  void make_state(std::size_t arrays) {
    std::size_t bytes = (steps_at(members.size()) + 63) / 64 * 64;
    for (Member& member : members) {
      member.arrays_at = bytes;
      bytes += arrays * array_bytes(member);
    }
    state = allocate_zeros(bytes);
  }
  /// From one of a member's arrays to the next.
  std::size_t array_bytes(const Member& member) const { return state_stride(member.count) * computed_size; }

  /// Null where all have one.
  virtual const Member* first_without_gradient() const = 0;
  virtual void clear_gradients() = 0;

  // These three pass over members without a gradient.
  virtual void update(const void* method) = 0;
  /// `norm` holds a ListNorm. False, with nothing written, where no member has a gradient.
  virtual bool measure_gradients(Storage& norm, bool adds) = 0;
  virtual void clip_gradients(Storage& norm, ClipRule rule) = 0;

  // The memory of the group's device.
  virtual StorageRef allocate(std::size_t bytes) const = 0;
  virtual StorageRef allocate_zeros(std::size_t bytes) const = 0;
  virtual void upload(Storage& target, std::size_t at, const void* from, std::size_t bytes) const = 0;
  /// A copy, or on Host the storage itself. Waits for the device.
  virtual StorageRef on_host(const StorageRef& storage) const = 0;

  const std::string_view element;
  /// Of the GPU, or -1.
  const int ordinal;
  /// That of the elements of the arrays.
  const std::size_t computed_size;
  std::vector<Member> members;
  StorageRef state;
};

/// A Method has `with_rule(f)`, which calls f with the rule for ListStages. A rule says whether it `counts_steps`.
template <class T, class Device, class Method>
class GroupOf final : public ParameterGroup {
 public:
  explicit GroupOf(Device device)
      : ParameterGroup(element_name<T>(), ordinal_of(device), sizeof(Computed<T>)), device_(device) {}

  void add(Member member, TrainableRef<T, Device> trainable) {
    members.push_back(std::move(member));
    trainables_.push_back(std::move(trainable));
    entries_.emplace_back();
  }

  const Member* first_without_gradient() const override {
    for (std::size_t i = 0; i < members.size(); ++i) {
      if (!trainables_[i]->has_gradient()) return &members[i];
    }
    return nullptr;
  }

  void clear_gradients() override {
    for (const auto& trainable : trainables_) trainable->clear_gradient();
  }

  void update(const void* method) override {
    static_cast<const Method*>(method)->with_rule([&]<class Chosen>(const Chosen& rule) {
      char* block = static_cast<char*>(use(*state.get(), Access::write).data);
      const List list = list_gradients(Access::read, [&](std::size_t i, ListEntry& entry) {
        use(*members[i].storage.get(), Access::write);
        entry.values = members[i].values;
        entry.state = block + members[i].arrays_at;
        if (Chosen::counts_steps) entry.steps = reinterpret_cast<Index*>(block + steps_at(i));
      });
      ListStages<Device>::template update<T>(device_, list, rule, reinterpret_cast<const double*>(block + lr_at));
    });
  }

  bool measure_gradients(Storage& norm, bool adds) override {
    const List list = list_gradients(Access::read, [](std::size_t /*i*/, ListEntry& /*entry*/) {});
    if (list.empty()) return false;
    ListStages<Device>::template norm<T>(device_, list, static_cast<ListNorm*>(use(norm, Access::write).data), adds);
    return true;
  }

  void clip_gradients(Storage& norm, ClipRule rule) override {
    const List list = list_gradients(Access::write, [](std::size_t /*i*/, ListEntry& /*entry*/) {});
    ListStages<Device>::template update<T>(device_, list, rule, static_cast<double*>(use(norm, Access::read).data));
  }

  StorageRef allocate(std::size_t bytes) const override { return Runtime<Device>::allocate(device_, bytes); }

  StorageRef allocate_zeros(std::size_t bytes) const override {
    // Clearing a gradient has compiled this already.
    const Shape<1> elements{{static_cast<Index>(bytes / sizeof(T))}};
    return widened(detail::allocate<T>("optimizer", elements, device_)).assign(0).storage();
  }

  void upload(Storage& target, std::size_t at, const void* from, std::size_t bytes) const override {
    Runtime<Device>::upload(device_, target, static_cast<char*>(target.data) + at, nullptr, from, bytes);
  }

  StorageRef on_host(const StorageRef& storage) const override {
    if (std::same_as<Device, Host>) return storage;
    StorageRef copy = Runtime<Host>::allocate({}, storage->bytes);
    Runtime<Device>::download(device_, *storage.get(), storage->data, copy->data, storage->bytes);
    return copy;
  }

 private:
  Storage& use(Storage& storage, Access access) const {
    Runtime<Device>::touch(device_, storage, access);
    if (access == Access::write) storage.count_write();
    return storage;
  }

  /// An entry for each member with a gradient. Its values are that gradient too, until `complete` says otherwise.
  template <class Complete>
  List list_gradients(Access access, Complete complete) {
    std::size_t listed = 0;
    for (std::size_t i = 0; i < members.size(); ++i) {
      if (!trainables_[i]->has_gradient()) continue;
      const Wide<T, Device>& gradient = trainables_[i]->buffer();
      use(*gradient.storage().get(), access);
      entries_[listed] = {gradient.data(), gradient.data(), members[i].count, nullptr, nullptr};
      complete(i, entries_[listed++]);
    }
    return {entries_.data(), listed};
  }

  Device device_;
  std::vector<TrainableRef<T, Device>> trainables_;
  std::vector<ListEntry> entries_;
};

}  // namespace sinter::detail
