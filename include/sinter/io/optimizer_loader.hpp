#pragma once

// Loads what optimizer_state.hpp writes. A file from PyTorch counts steps in a float, has no generator and may have no
// learning rate, so all of that is accepted.

#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "sinter/io/number_target.hpp"
#include "sinter/io/optimizer_state.hpp"
#include "sinter/io/state_loader.hpp"

namespace sinter::detail {

/// Training on from here cannot overflow the count.
inline constexpr Index most_steps = INT64_MAX / 2;

/// One array of a parameter's state, or its count of steps where T is Index, which then raises `largest_count`.
template <class T>
class BucketStateTarget final : public TargetOf<T> {
 public:
  BucketStateTarget(ParameterBucket* bucket, std::size_t at, std::optional<Index>& largest_count)
      : bucket_(bucket), at_(at), largest_count_(&largest_count) {}

  void check([[maybe_unused]] const std::string& subject, [[maybe_unused]] const StoredArray& array) const override {
    if constexpr (std::same_as<T, Index>) {
      Index step = 0;
      decode(subject, array, 0, 1, &step);
      if (step < 0 || step > most_steps) {
        fail<FormatError>({subject, " is ", step, ", which is no count of steps. Correct the file"});
      }
      *largest_count_ = larger(largest_count_->value_or(0), step);
    }
  }

  void load(const std::string& subject, const StoredArray& array) const override {
    decode_in_pieces<T>(subject, array, 0, array.count(), [&](std::size_t done, const void* from, std::size_t bytes) {
      bucket_->upload(*bucket_->state.get(), at_ + done, from, bytes);
    });
  }

 private:
  Ref<ParameterBucket> bucket_;
  std::size_t at_;
  std::optional<Index>* largest_count_;
};

class GeneratorTarget final : public TargetOf<Index> {
 public:
  void load(const std::string& subject, const StoredArray& array) const override {
    Index words[generator_word_count];
    decode(subject, array, 0, generator_word_count, words);
    for (Index i = 0; i < generator_word_count; ++i) *generator_words()[i] = static_cast<std::uint64_t>(words[i]);
  }
};

/// The part of loading an optimizer that does not depend on its options.
class OptimizerLoader {
 public:
  explicit OptimizerLoader(StateLoader& loader) : loader_(loader), steps_(stored_steps(loader.file())) {
    loader.add(generator_entry, {&generator_word_count, 1}, std::make_unique<GeneratorTarget>(),
               {.may_be_absent = true});
  }

  /// Whether an absent entry means "not frozen", or "the option that the group was made with". Files of the first
  /// release and of PyTorch, which have no count of steps, say nothing of either.
  bool is_complete() const { return steps_.has_value() && !loader_.options().allow_missing; }

  void add(const std::string& prefix, const Group& group) {
    for (ParameterBucket* bucket : *group.buckets) {
      for_each_part(
          prefix, group.settings(), *bucket,
          [&]<class T>(const std::string& name, const std::vector<Index>& shape, std::size_t at, T /*element*/) {
            loader_.add(name, dims_of(shape), std::make_unique<BucketStateTarget<T>>(bucket, at, largest_count_),
                        {.always_converts = std::same_as<T, Index>});
          });
      for (const ParameterBucket::Member* member : bucket->members) {
        freezings_.push_back({bucket, member, !is_complete() && bucket->is_frozen(*member)});
        add_number_target(loader_, member_entry(prefix, *member, "frozen"), freezings_.back().is_frozen, "flag",
                          Presence::optional);
      }
    }
  }

  /// Loads a file that has passed its checks.
  void write(const ParameterBucket& leader) const {
    loader_.write();
    for (const Freezing& freezing : freezings_) freezing.bucket->set_frozen(*freezing.member, freezing.is_frozen);
    if (const std::optional<Index> steps = steps_ ? steps_ : largest_count_) {
      leader.upload(*leader.state, offsetof(StateHeader, steps), &*steps, sizeof(Index));
    }
  }

 private:
  struct Freezing {
    ParameterBucket* bucket;
    const ParameterBucket::Member* member;
    bool is_frozen;
  };

  static std::optional<Index> stored_steps(const Checkpoint& file) {
    const auto found = file.metadata().find(steps_key);
    if (found == file.metadata().end()) return std::nullopt;
    const std::string& digits = found->second;
    Index steps = 0;
    const std::from_chars_result read = std::from_chars(digits.data(), digits.data() + digits.size(), steps);
    if (read.ec != std::errc{} || read.ptr != digits.data() + digits.size() || steps < 0 || steps > most_steps) {
      fail<FormatError>({file.subject(), " has '", excerpt(digits), "' as its ", steps_key,
                         ", which is no count of steps. Correct the file"});
    }
    return steps;
  }

  StateLoader& loader_;
  std::optional<Index> steps_;
  /// Of the parameters' own counts of steps. It stands in for `steps_` in a file without that.
  std::optional<Index> largest_count_;
  std::deque<Freezing> freezings_;
};

template <class Method>
void load_optimizer(StateLoader& loader, const OptimizerWith<Method>& optimizer) {
  struct StoredGroup {
    OptimizerGroup<Method> group;
    Method options;
    double initial_lr;
  };
  OptimizerLoader parts(loader);
  std::deque<StoredGroup> groups;
  for (Index position = 0; position < optimizer.group_count(); ++position) {
    const OptimizerGroup<Method> group = optimizer.group(position);
    const GroupWith<Method>& now = group.state();
    groups.push_back({group, parts.is_complete() ? now.made_with : now.current, now.initial_lr});
    StoredGroup& stored = groups.back();
    stored.options.lr = group.lr();
    const std::string prefix = group_prefix(position);
    parts.add(prefix, now);
    // A group may have no state, so only its rate shows that the file has it.
    add_number_target(loader, prefix + lr_entry, stored.options.lr, "learning rate",
                      position == 0 ? Presence::optional : Presence::required);
    add_number_target(loader, prefix + initial_lr_entry, stored.initial_lr, "learning rate", Presence::optional);
    stored.options.visit([&](const char* name, auto& option) {
      add_number_target(loader, prefix + name, option, name, Presence::optional);
    });
  }
  loader.check();
  check_stored_numbers(loader, [&] {
    for (const StoredGroup& stored : groups) stored.group.state().check_fits(stored.options.checked_settings());
  });
  parts.write(optimizer.state().leader());
  for (const StoredGroup& stored : groups) {
    stored.group.set_options(stored.options);
    stored.group.state().initial_lr = stored.initial_lr;
  }
}

}  // namespace sinter::detail
