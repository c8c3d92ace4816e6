#pragma once

// An optimizer as entries of a file: `state.NAME.exp_avg` and the like for each parameter, `lr`, and `generator`. Every
// group but the first has `groups.I.` in front of its names. The first release refuses an entry that it does not know,
// so newer ones are written only where they are needed, and the count of steps is metadata.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "sinter/io/safetensors_writer.hpp"
#include "sinter/optim/optimizer.hpp"

namespace sinter::detail {

inline constexpr const char* steps_key = "sinter_steps";
inline constexpr const char* lr_entry = "lr";
inline constexpr const char* initial_lr_entry = "initial_lr";
inline constexpr const char* generator_entry = "generator";

inline constexpr Index generator_word_count = 4;

/// The state of this thread's random numbers, in the order of the file.
inline std::array<std::atomic<std::uint64_t>*, generator_word_count> generator_words() {
  Generator& generator = current_generator();
  return {&generator.seed, &generator.next_counter, &generator.own_epochs, &generator.shared_epochs};
}

inline std::string group_prefix(Index position) { return position == 0 ? "" : text({"groups.", position, "."}); }

inline std::string member_entry(const std::string& prefix, const ParameterBucket::Member& member, const char* part) {
  return text({prefix, "state.", member.name, ".", part});
}

/// Calls `f(name, shape, offset, element)` for each part of a bucket's state. The last argument only gives the type.
template <class F>
void for_each_part(const std::string& prefix, const GroupSettings& settings, const ParameterBucket& bucket, F f) {
  for (int i = 0; i < bucket.members.size(); ++i) {
    const ParameterBucket::Member& member = *bucket.members[i];
    const std::vector<Index> shape(member.shape().values, member.shape().values + member.rank);
    if (settings.counts_steps) f(member_entry(prefix, member, "step"), {}, ParameterBucket::steps_at(i), Index{});
    for (std::size_t k = 0; k < settings.arrays.size(); ++k) {
      const std::string name = member_entry(prefix, member, settings.arrays[k]);
      const std::size_t at = member.arrays_at + k * bucket.array_bytes(member);
      if (bucket.computed_size == sizeof(double)) f(name, shape, at, double{});
      if (bucket.computed_size == sizeof(float)) f(name, shape, at, float{});
    }
  }
}

template <class T>
void add_number(std::vector<NamedTensor>& tensors, const std::string& name, T number) {
  tensors.emplace_back(name, upload(&number, 1, Shape<0>{}, Host{}));
}

inline void add_group_state(std::vector<NamedTensor>& tensors, const std::string& prefix, const Group& group) {
  for (const ParameterBucket* bucket : *group.buckets) {
    const StorageRef state = bucket->on_host(bucket->state);
    for_each_part(
        prefix, group.settings(), *bucket,
        [&]<class T>(const std::string& name, const std::vector<Index>& shape, std::size_t at, T /*element*/) {
          T* first = reinterpret_cast<T*>(static_cast<char*>(state->data) + at);
          tensors.emplace_back(name, Tensor<T, 1>(state, first, {{element_count(dims_of(shape))}}, {{1}}, {}));
          tensors.back().tensor.save_as(shape);
        });
    for (const ParameterBucket::Member* member : bucket->members) {
      if (bucket->is_frozen(*member)) add_number(tensors, member_entry(prefix, *member, "frozen"), true);
    }
  }
  add_number(tensors, prefix + lr_entry, group.settings().rule.lr);
}

template <class Method>
std::vector<NamedTensor> tensors_of_optimizer(const OptimizerWith<Method>& optimizer) {
  std::vector<NamedTensor> tensors;
  for (Index position = 0; position < optimizer.group_count(); ++position) {
    const GroupWith<Method>& group = optimizer.group(position).state();
    const std::string prefix = group_prefix(position);
    add_group_state(tensors, prefix, group);
    Method options = group.current;
    options.lr = group.made_with.lr;
    if (optimizer.group_count() == 1 && options == group.made_with) break;
    add_number(tensors, prefix + initial_lr_entry, group.initial_lr);
    options.visit([&](const char* name, auto option) { add_number(tensors, prefix + name, option); });
  }
  std::vector<Index> words;
  for (const auto* word : generator_words()) words.push_back(static_cast<Index>(word->load()));
  tensors.emplace_back(generator_entry, from_vector<Index>(words, {words.size()}));
  return tensors;
}

}  // namespace sinter::detail
