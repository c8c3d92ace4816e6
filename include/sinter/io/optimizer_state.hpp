#pragma once

// An optimizer as entries of a file: `state.NAME.exp_avg` and the like for each parameter, `lr`, and `generator`.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "sinter/io/safetensors_writer.hpp"
#include "sinter/io/state_entry.hpp"
#include "sinter/optim/optimizer.hpp"

namespace sinter::detail {

inline constexpr const char* lr_entry = "lr";
inline constexpr const char* generator_entry = "generator";

inline constexpr Index generator_word_count = 4;

/// The state of this thread's random numbers, in the order of the file.
inline std::array<std::atomic<std::uint64_t>*, generator_word_count> generator_words() {
  Generator& generator = current_generator();
  return {&generator.seed, &generator.next_counter, &generator.own_epochs, &generator.shared_epochs};
}

/// Calls `f(name, shape, offset, element)` for each part of a group's state. The last argument only gives the type.
template <class F>
void for_each_part(const OptimizerSettings& settings, const ParameterGroup& group, F f) {
  for (int i = 0; i < group.members.size(); ++i) {
    const ParameterGroup::Member& member = *group.members[i];
    const std::vector<Index> shape(member.shape().values, member.shape().values + member.rank);
    if (settings.counts_steps) f(text({"state.", member.name, ".step"}), {}, ParameterGroup::steps_at(i), Index{});
    for (std::size_t k = 0; k < settings.arrays.size(); ++k) {
      const std::string name = text({"state.", member.name, ".", settings.arrays[k]});
      const std::size_t at = member.arrays_at + k * group.array_bytes(member);
      if (group.computed_size == sizeof(double)) f(name, shape, at, double{});
      if (group.computed_size == sizeof(float)) f(name, shape, at, float{});
    }
  }
}

inline std::vector<NamedTensor> tensors_of_optimizer(const Optimizer& optimizer) {
  std::vector<NamedTensor> tensors;
  for (ParameterGroup* group : *optimizer.state().groups) {
    const StorageRef state = group->on_host(group->state);
    for_each_part(
        optimizer.state(), *group,
        [&]<class T>(const std::string& name, const std::vector<Index>& shape, std::size_t at, T /*element*/) {
          T* first = reinterpret_cast<T*>(static_cast<char*>(state->data) + at);
          tensors.emplace_back(name, Tensor<T, 1>(state, first, {{element_count(dims_of(shape))}}, {{1}}, {}));
          tensors.back().tensor.save_as(shape);
        });
  }
  const double lr = optimizer.lr();
  tensors.emplace_back(lr_entry, upload(&lr, 1, Shape<0>{}, Host{}));
  std::vector<Index> words;
  for (const auto* word : generator_words()) words.push_back(static_cast<Index>(word->load()));
  tensors.emplace_back(generator_entry, from_vector<Index>(words, {words.size()}));
  return tensors;
}

inline double stored_lr(const std::string& subject, const StoredArray& array) {
  double lr = 0;
  decode(subject, array, 0, 1, &lr);
  if (!math::isfinite(lr) || lr < 0) {
    fail<FormatError>({subject, " is ", lr, ", which is no learning rate. Correct the file"});
  }
  return lr;
}

inline void check_stored_step(const std::string& subject, const StoredArray& array) {
  Index step = 0;
  decode(subject, array, 0, 1, &step);
  constexpr Index max_step = INT64_MAX / 2;  // Training on from here cannot overflow the count.
  if (step < 0 || step > max_step) {
    fail<FormatError>({subject, " is ", step, ", which is no count of steps. Correct the file"});
  }
}

inline void load_generator(const std::string& subject, const StoredArray& array) {
  Index words[generator_word_count];
  decode(subject, array, 0, generator_word_count, words);
  for (Index i = 0; i < generator_word_count; ++i) *generator_words()[i] = static_cast<std::uint64_t>(words[i]);
}

/// Lists the entries that an optimizer loads. A file from PyTorch counts steps in a float, has no generator and may
/// have no learning rate, so all of that is accepted.
inline std::vector<StateEntry> entries_for_optimizer(const Optimizer& optimizer) {
  std::vector<StateEntry> entries;
  for (ParameterGroup* group : *optimizer.state().groups) {
    for_each_part(
        optimizer.state(), *group,
        [&]<class T>(const std::string& name, const std::vector<Index>& shape, std::size_t at, T /*element*/) {
          const auto load = [group = Ref(group), at](const std::string& subject, const StoredArray& array) {
            decode_in_pieces<T>(subject, array, [&](std::size_t done, const void* from, std::size_t bytes) {
              group->upload(*group->state.get(), at + done, from, bytes);
            });
          };
          constexpr bool is_step = std::same_as<T, Index>;
          entries.push_back({.name = name,
                             .dtype = dtype_of<T>,
                             .shape = shape,
                             .check = is_step ? &check_stored_step : &check_convertible<T>,
                             .load = load,
                             .always_converts = is_step});
        });
  }
  entries.push_back({.name = lr_entry,
                     .dtype = Dtype::f64,
                     .shape = {},
                     .check = [](const std::string& subject, const StoredArray& array) { stored_lr(subject, array); },
                     .load = [optimizer](const std::string& subject,
                                         const StoredArray& array) { optimizer.set_lr(stored_lr(subject, array)); },
                     .is_optional = true,
                     .always_converts = true});
  entries.push_back({.name = generator_entry,
                     .dtype = Dtype::i64,
                     .shape = {generator_word_count},
                     .check = &check_convertible<Index>,
                     .load = &load_generator,
                     .is_optional = true});
  return entries;
}

}  // namespace sinter::detail
