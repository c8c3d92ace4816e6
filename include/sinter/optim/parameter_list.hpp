#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "sinter/nn/module.hpp"
#include "sinter/optim/parameter_group.hpp"

namespace sinter::detail {

struct ParameterGroups : Counted, RefList<ParameterGroup> {
  /// The members of all groups, so that a model of many parameters is not searched once for each.
  SmallVector<const ParameterGroup::Member*> by_address;
};

/// Gathers parameters into groups, each of them once.
class ParameterCollector {
 public:
  /// Throws where there are none.
  [[gnu::noinline]] const Ref<ParameterGroups>& groups(const char* operation) const {
    if (groups_->empty()) {
      fail<ValueError>({operation, ": there are no parameters. Pass a module whose visit names them, or a list of ",
                        "variables made with parameter(tensor)"});
    }
    return groups_;
  }

 protected:
  /// What depends on a parameter's element type and device.
  struct Typed {
    const char* element;
    std::size_t element_size;
    ParameterGroup* (*new_group)(const Entry& trainable);
    ParameterGroup::Update update;
  };

  /// A parameter that is there already is left out.
  [[gnu::noinline]] void collect(const std::string& name, Dims shape, const Typed& typed, int ordinal, Entry& trainable,
                                 Storage& storage, void* values) {
    const std::size_t bytes = static_cast<std::size_t>(element_count(shape)) * typed.element_size;
    const int place = place_for(values, trainable);
    if (place < groups_->by_address.size() && groups_->by_address[place]->trainable.get() == &trainable) return;
    if (bytes != 0) {
      refuse_overlap(place, 1, name, values, bytes);
      refuse_overlap(place - 1, -1, name, values, bytes);
    }
    ParameterGroup* home = nullptr;
    for (ParameterGroup* group : *groups_) {
      if (group->element == typed.element && group->ordinal == ordinal) home = group;
    }
    if (storage.read_only) {
      fail<ValueError>({"optimizer: the parameter '", name, "' wraps const memory. Make it from a clone"});
    }
    if (home == nullptr) home = &groups_->add(typed.new_group(trainable));
    home->update = typed.update;
    ParameterGroup::Member& member = home->members.add(new ParameterGroup::Member);
    member.name = name;
    member.sizes = full_shape(shape);
    member.rank = shape.rank;
    member.count = element_count(shape);
    member.trainable = Ref(&trainable);
    member.storage = &storage;
    member.values = values;
    member.value_bytes = bytes;
    groups_->by_address.push_back(&member);
    const ParameterGroup::Member** from = groups_->by_address.begin() + place;
    std::memmove(from + 1, from, static_cast<std::size_t>(groups_->by_address.size() - 1 - place) * sizeof(void*));
    *from = &member;
  }

 private:
  static std::uintptr_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

  /// Where a parameter stands in `by_address`, or would.
  int place_for(const void* values, const Entry& trainable) const {
    int low = 0;
    for (int high = groups_->by_address.size(); low < high;) {
      const int middle = (low + high) / 2;
      const ParameterGroup::Member& other = *groups_->by_address[middle];
      const bool is_before = other.values != values ? number_of(other.values) < number_of(values)
                                                    : number_of(other.trainable.get()) < number_of(&trainable);
      (is_before ? low : high) = is_before ? middle + 1 : middle;
    }
    return low;
  }

  /// Those that are there do not overlap, so only the nearest one with elements, in either direction, can overlap a new
  /// one.
  void refuse_overlap(int place, int direction, const std::string& name, const void* values, std::size_t bytes) const {
    for (; place >= 0 && place < groups_->by_address.size(); place += direction) {
      const ParameterGroup::Member& other = *groups_->by_address[place];
      if (other.value_bytes == 0) continue;
      if (number_of(values) >= number_of(other.values) + other.value_bytes ||
          number_of(other.values) >= number_of(values) + bytes)
        return;
      fail<ValueError>({"optimizer: the parameters '", other.name, "' and '", name, "' share memory, but each ",
                        "has its own gradient. To tie weights, copy the parameter itself: b.weight = a.weight"});
    }
  }

  Ref<ParameterGroups> groups_{new ParameterGroups};
};

template <class X>
concept MayHoldParameters = IsModule<X> || IsList<X> || is_parameter<X> || TensorLike<X>;

/// What an optimizer is made from: a module, a variable, or a vector or braced list of those. Those in a list are named
/// by their position.
template <class Method>
class ParameterList : public ParameterCollector {
 public:
  template <MayHoldParameters X, MayHoldParameters... Xs>
  [[gnu::noinline]] ParameterList(const X& first, const Xs&... rest) {  // NOLINT(google-explicit-constructor)
    if constexpr (sizeof...(Xs) == 0 && (IsModule<X> || IsList<X>)) {
      add_members("", first);
    } else {
      Index position = 0;
      add("0", first);
      (add(text({++position}), rest), ...);
    }
  }

 private:
  template <class X>
  void add(const std::string& name, const X& x) {
    if constexpr (is_variable<X> || is_parameter<X>) {
      add_trainable(name, x.shape().dims(), trainable_of(x));
    } else if constexpr (IsModule<X> || IsList<X>) {
      add_members(name + ".", x);
    } else {
      static_assert(never<X>, "sinter: only a parameter has a gradient to follow; make it with parameter(tensor)");
    }
  }

  template <class X>
  void add_members(const std::string& prefix, const X& whole) {
    if constexpr (IsModule<X>) {
      const auto add_parameter = [&]<class State>(const std::string& name, const State& state) {
        if constexpr (is_parameter<State>) add(name, state);
      };
      visit_state(whole, add_parameter, prefix);
    } else {
      Index position = 0;
      for (const auto& element : whole) add(text({prefix, position++}), element);
    }
  }

  template <class T, class Device>
  [[gnu::noinline]] void add_trainable(const std::string& name, Dims shape, const TrainableRef<T, Device>& trainable) {
    static constexpr Typed typed{element_name<T>(), sizeof(T), &new_group<T, Device>, &update_group<T, Device, Method>};
    const Tensor<T, 1, Device>& value = trainable->flat_value();
    collect(name, shape, typed, ordinal_of(value.device()), *trainable, *value.storage(), value.data());
  }
};

}  // namespace sinter::detail
