#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "sinter/lower/operand.hpp"

// The tape is a graph in which each result owns the entries that it was computed from. This file knows its order and
// its lifetime, and nothing of elements or devices.

namespace sinter::detail {

/// Takes the gradient that an entry has collected and passes it to the entry's inputs. It owns what it saved for that.
struct Rule {
  Rule() = default;
  Rule(const Rule&) = delete;
  Rule& operator=(const Rule&) = delete;
  virtual ~Rule() = default;
  virtual void pass_back() = 0;
};

/// A value that a rule saved, and how often its storage had been written by then.
struct Watch {
  const char* operation;
  const Storage* storage;
  std::uint64_t write_count;
  FullShape shape;
  int rank;
};

class Entry {
 public:
  Entry() = default;
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;

  /// A loop instead of a recursion, which a long tape would take beyond the stack.
  [[gnu::noinline]] ~Entry() {
    while (!inputs_.empty()) {
      const std::shared_ptr<Entry> input = std::move(inputs_.back());
      inputs_.pop_back();
      if (input.use_count() > 1) continue;
      for (std::shared_ptr<Entry>& further : input->inputs_) inputs_.push_back(std::move(further));
      input->inputs_.clear();
    }
  }

  /// Null stands for an input that wants no gradient.
  [[gnu::noinline]] void add_input(std::shared_ptr<Entry> input) {
    if (input) inputs_.push_back(std::move(input));
  }
  bool has_inputs() const { return !inputs_.empty(); }
  /// Takes ownership.
  void set_rule(Rule* rule) { rule_.reset(rule); }

  /// The rule keeps the storage alive.
  [[gnu::noinline]] void watch(const char* operation, const Storage* storage, std::uint64_t write_count, Dims shape) {
    watches_.push_back({operation, storage, write_count, full_shape(shape), shape.rank});
  }

  /// Runs `seed`, and then each rule below `root` once all its users have run, freeing them on the way.
  /// A tape that cannot be run is refused before any gradient changes.
  template <class Seed>
  static void run_backward(const std::shared_ptr<Entry>& root, Seed seed) {
    Pass pass(root);
    seed();
    pass.run();
  }

 private:
  class Pass {
   public:
    [[gnu::noinline]] explicit Pass(const std::shared_ptr<Entry>& root) : entries_{root} {
      try {
        for (std::size_t next = 0; next < entries_.size(); ++next) count_uses_by(*entries_[next]);
      } catch (...) {
        for (const auto& entry : entries_) entry->users_ = 0;
        throw;
      }
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;

    /// After a failure, entries hold parts of gradients, so none may run again.
    [[gnu::noinline]] ~Pass() {
      for (const auto& entry : entries_) entry->retire();
    }

    [[gnu::noinline]] void run() const {
      std::vector<Entry*> ready{entries_[0].get()};
      while (!ready.empty()) {
        Entry& entry = *ready.back();
        ready.pop_back();
        if (entry.rule_) entry.rule_->pass_back();
        for (const auto& input : entry.inputs_) {
          if (--input->users_ == 0) ready.push_back(input.get());
        }
        entry.retire();
      }
    }

   private:
    void count_uses_by(const Entry& entry) {
      entry.check();
      for (const auto& input : entry.inputs_) {
        if (input->users_ == 0) entries_.push_back(input);
        ++input->users_;
      }
    }

    std::vector<std::shared_ptr<Entry>> entries_;
  };

  void check() const {
    if (is_retired_) {
      fail<ValueError>(
          {"backward: part of this history was freed by an earlier backward(). Add the losses and call backward() "
           "once, compute the value again, or cut off its past with track(detach(v))"});
    }
    for (const Watch& saved : watches_) {
      if (saved.storage->write_count() == saved.write_count) continue;
      fail<StaleError>({"backward: a value of shape ", saved.shape.dims(saved.rank), " that ", saved.operation,
                        " saved has been written since. Write it after backward(), or compute from a clone"});
    }
  }

  void retire() noexcept {
    users_ = 0;
    if (!rule_) return;
    is_retired_ = true;
    watches_.clear();
    rule_.reset();
    inputs_.clear();
  }

  std::vector<std::shared_ptr<Entry>> inputs_;
  std::vector<Watch> watches_;
  std::unique_ptr<Rule> rule_;
  /// During a backward pass: the uses whose rules have yet to run.
  std::size_t users_ = 0;
  bool is_retired_ = false;
};

}  // namespace sinter::detail
