#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sinter/nn/module.hpp"
#include "sinter/optim/parameter_group.hpp"

namespace sinter::detail {

using ParameterGroups = std::vector<std::shared_ptr<ParameterGroup>>;

/// Gathers parameters into groups, each of them once.
class ParameterCollector {
 public:
  /// Throws where there are none.
  ParameterGroups take_groups(const char* operation) {
    if (groups_.empty()) {
      fail<ValueError>({operation, ": there are no parameters. Pass a module whose visit names them, or a list of ",
                        "variables made with parameter(tensor)"});
    }
    return std::move(groups_);
  }

 protected:
  /// False for a parameter that is there already.
  bool admit(const void* identity, const ParameterGroup::Member& member, std::size_t element_size) {
    const auto begin = reinterpret_cast<std::uintptr_t>(member.values);
    const Seen added{identity, begin, begin + member.count * element_size, member.name};
    for (const Seen& other : seen_) {
      if (other.identity == identity) return false;
      if (other.end <= added.begin || added.end <= other.begin || other.begin == other.end || member.count == 0)
        continue;
      fail<ValueError>({"optimizer: the parameters '", other.name, "' and '", member.name, "' share memory, but each ",
                        "has its own gradient. To tie weights, copy the parameter itself: b.weight = a.weight"});
    }
    if (member.storage->read_only) {
      fail<ValueError>({"optimizer: the parameter '", member.name, "' wraps const memory. Make it from a clone"});
    }
    seen_.push_back(added);
    return true;
  }

  template <class Group, class Device>
  Group& group_for(std::string_view element, Device device) {
    for (const auto& group : groups_) {
      if (group->element == element && group->ordinal == ordinal_of(device)) return static_cast<Group&>(*group);
    }
    return static_cast<Group&>(*groups_.emplace_back(std::make_shared<Group>(device)));
  }

 private:
  struct Seen {
    const void* identity;
    std::uintptr_t begin, end;
    std::string name;
  };

  ParameterGroups groups_;
  std::vector<Seen> seen_;
};

template <class X>
concept MayHoldParameters = IsModule<X> || IsList<X> || is_parameter<X> || TensorLike<X>;

/// What an optimizer is made from: a module, a variable, or a vector or braced list of those. Those in a list are named
/// by their position.
template <class Method>
class ParameterList : public ParameterCollector {
 public:
  template <MayHoldParameters X, MayHoldParameters... Xs>
  ParameterList(const X& first, const Xs&... rest) {  // NOLINT(google-explicit-constructor)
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
  void add_trainable(const std::string& name, Dims shape, TrainableRef<T, Device> trainable) {
    const Tensor value = trainable->flat_value();
    ParameterGroup::Member member{
        name, {shape.values, shape.values + shape.rank}, value.numel(), value.storage(), value.data()};
    if (!admit(trainable.get(), member, sizeof(T))) return;
    group_for<GroupOf<T, Device, Method>>(element_name<T>(), value.device())
        .add(std::move(member), std::move(trainable));
  }
};

}  // namespace sinter::detail
