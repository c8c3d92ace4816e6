#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "sinter/nn/module.hpp"
#include "sinter/optim/parameter_bucket.hpp"

namespace sinter::detail {

class ParameterBuckets : public Counted, public RefList<ParameterBucket> {
 public:
  using Member = ParameterBucket::Member;

  /// The member that is the same parameter, or null. Throws where another one shares its memory.
  [[gnu::noinline]] const Member* find(const Member& sought) const {
    const int place = place_for(sought);
    if (place < by_address.size() && by_address[place]->trainable == sought.trainable) return by_address[place];
    if (sought.value_bytes != 0) refuse_overlap(place, 1, sought), refuse_overlap(place - 1, -1, sought);
    return nullptr;
  }

  /// Adds a parameter that is not there yet to one of the buckets.
  void insert(ParameterBucket& bucket, Member* member) {
    const int place = place_for(*member);
    by_address.push_back(&bucket.members.add(member));
    const Member** from = by_address.begin() + place;
    std::memmove(from + 1, from, static_cast<std::size_t>(by_address.size() - 1 - place) * sizeof(void*));
    *from = member;
  }

  /// The members of all buckets, so that a model of many parameters is not searched once for each.
  SmallVector<const Member*> by_address;

 private:
  static std::uintptr_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

  /// Where a parameter stands in `by_address`, or would.
  int place_for(const Member& sought) const {
    int low = 0;
    for (int high = by_address.size(); low < high;) {
      const int middle = (low + high) / 2;
      const Member& other = *by_address[middle];
      const bool is_before = other.values != sought.values
                                 ? number_of(other.values) < number_of(sought.values)
                                 : number_of(other.trainable.get()) < number_of(sought.trainable.get());
      (is_before ? low : high) = is_before ? middle + 1 : middle;
    }
    return low;
  }

  /// Those that are there do not overlap, so only the nearest one with elements, in either direction, can overlap a new
  /// one.
  void refuse_overlap(int place, int direction, const Member& added) const {
    for (; place >= 0 && place < by_address.size(); place += direction) {
      const Member& other = *by_address[place];
      if (other.value_bytes == 0) continue;
      if (number_of(added.values) >= number_of(other.values) + other.value_bytes ||
          number_of(other.values) >= number_of(added.values) + added.value_bytes)
        return;
      fail<ValueError>({"optimizer: the parameters '", other.name, "' and '", added.name, "' share memory, but each ",
                        "has its own gradient. To tie weights, copy the parameter itself: b.weight = a.weight"});
    }
  }
};

/// Gathers parameters into buckets, each of them once.
class ParameterCollector {
 public:
  /// Throws where there are none.
  [[gnu::noinline]] const Ref<ParameterBuckets>& buckets(const char* operation) const {
    if (buckets_->empty()) {
      fail<ValueError>({operation, ": there are no parameters. Pass a module whose visit names them, or a list of ",
                        "variables made with parameter(tensor)"});
    }
    return buckets_;
  }

 protected:
  /// What depends on a parameter's element type and device.
  struct Typed {
    const char* element;
    std::size_t element_size;
    ParameterBucket* (*new_bucket)(const Entry& trainable);
    ParameterBucket::Update update;
  };

  /// A parameter that is there already is left out.
  [[gnu::noinline]] void collect(const std::string& name, Dims shape, const Typed& typed, int ordinal, Entry& trainable,
                                 Storage& storage, void* values) {
    const Ref member(new ParameterBucket::Member);
    member->name = name;
    member->sizes = full_shape(shape);
    member->rank = shape.rank;
    member->count = element_count(shape);
    member->trainable = Ref(&trainable);
    member->storage = &storage;
    member->values = values;
    member->value_bytes = static_cast<std::size_t>(member->count) * typed.element_size;
    if (buckets_->find(*member) != nullptr) return;
    if (storage.read_only) {
      fail<ValueError>({"optimizer: the parameter '", name, "' wraps const memory. Make it from a clone"});
    }
    ParameterBucket* home = nullptr;
    for (ParameterBucket* bucket : *buckets_) {
      if (bucket->element == typed.element && bucket->ordinal == ordinal) home = bucket;
    }
    if (home == nullptr) home = &buckets_->add(typed.new_bucket(trainable));
    home->update = typed.update;
    buckets_->insert(*home, member.get());
  }

 private:
  Ref<ParameterBuckets> buckets_{new ParameterBuckets};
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
    static constexpr Typed typed{element_name<T>(), sizeof(T), &new_bucket<T, Device>,
                                 &update_bucket<T, Device, Method>};
    const Tensor<T, 1, Device>& value = trainable->flat_value();
    collect(name, shape, typed, ordinal_of(value.device()), *trainable, *value.storage(), value.address());
  }
};

}  // namespace sinter::detail
