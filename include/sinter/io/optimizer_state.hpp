#pragma once

// An optimizer as entries of a file: `state.NAME.exp_avg` and the like for each parameter, `lr`, and `generator`.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "sinter/io/number_class.hpp"
#include "sinter/io/safetensors_writer.hpp"
#include "sinter/io/state_loader.hpp"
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

/// One array of a parameter's state, or its count of steps where T is Index.
template <class T>
class GroupStateTarget final : public TargetOf<T> {
 public:
  GroupStateTarget(ParameterGroup* group, std::size_t at) : group_(group), at_(at) {}

  void check([[maybe_unused]] const std::string& subject, [[maybe_unused]] const StoredArray& array) const override {
    if constexpr (std::same_as<T, Index>) {
      Index step = 0;
      decode(subject, array, 0, 1, &step);
      constexpr Index max_step = INT64_MAX / 2;  // Training on from here cannot overflow the count.
      if (step < 0 || step > max_step) {
        fail<FormatError>({subject, " is ", step, ", which is no count of steps. Correct the file"});
      }
    }
  }

  void load(const std::string& subject, const StoredArray& array) const override {
    decode_in_pieces<T>(subject, array, 0, array.count(), [&](std::size_t done, const void* from, std::size_t bytes) {
      group_->upload(*group_->state.get(), at_ + done, from, bytes);
    });
  }

 private:
  Ref<ParameterGroup> group_;
  std::size_t at_;
};

class LearningRateTarget final : public TargetOf<double> {
 public:
  explicit LearningRateTarget(const Optimizer& optimizer) : optimizer_(optimizer) {}

  void check(const std::string& subject, const StoredArray& array) const override { stored_lr(subject, array); }
  void load(const std::string& subject, const StoredArray& array) const override {
    optimizer_.set_lr(stored_lr(subject, array));
  }

 private:
  static double stored_lr(const std::string& subject, const StoredArray& array) {
    double lr = 0;
    decode(subject, array, 0, 1, &lr);
    if (!NumberClass(lr).is_finite() || lr < 0) {
      fail<FormatError>({subject, " is ", lr, ", which is no learning rate. Correct the file"});
    }
    return lr;
  }

  Optimizer optimizer_;
};

class GeneratorTarget final : public TargetOf<Index> {
 public:
  void load(const std::string& subject, const StoredArray& array) const override {
    Index words[generator_word_count];
    decode(subject, array, 0, generator_word_count, words);
    for (Index i = 0; i < generator_word_count; ++i) *generator_words()[i] = static_cast<std::uint64_t>(words[i]);
  }
};

/// Lists what an optimizer loads. A file from PyTorch counts steps in a float, has no generator and may have no
/// learning rate, so all of that is accepted.
inline void add_optimizer_targets(StateLoader& loader, const Optimizer& optimizer) {
  for (ParameterGroup* group : *optimizer.state().groups) {
    for_each_part(
        optimizer.state(), *group,
        [&]<class T>(const std::string& name, const std::vector<Index>& shape, std::size_t at, T /*element*/) {
          loader.add(name, dims_of(shape), std::make_unique<GroupStateTarget<T>>(group, at),
                     {.always_converts = std::same_as<T, Index>});
        });
  }
  loader.add(lr_entry, {nullptr, 0}, std::make_unique<LearningRateTarget>(optimizer),
             {.may_be_absent = true, .always_converts = true});
  loader.add(generator_entry, {&generator_word_count, 1}, std::make_unique<GeneratorTarget>(), {.may_be_absent = true});
}

}  // namespace sinter::detail
