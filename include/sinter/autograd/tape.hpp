#pragma once

#include <cstdint>

#include "sinter/core/plain_copy.hpp"
#include "sinter/lower/operand.hpp"

// The tape is a graph in which each result owns the entries that it was computed from. This file knows its order and
// its lifetime, and nothing of elements or devices.

namespace sinter::detail {

class Entry : public Counted {
 public:
  /// Takes the gradient that an entry has collected, and passes it to the entry's inputs by its rule.
  using PassBack = void (*)(Entry& entry);

  [[gnu::noinline]] Entry() {}  // NOLINT(modernize-use-equals-default): that would clear the lists' memory

  /// A loop instead of a recursion, which a long tape would take beyond the stack.
  [[gnu::noinline]] ~Entry() override {
    forget_saved();
    while (!inputs_.empty()) {
      Entry* input = inputs_.pop_back();
      while (!input->is_shared() && !input->inputs_.empty()) inputs_.push_back(input->inputs_.pop_back());
      input->release();
    }
  }

  /// Null stands for an input that wants no gradient.
  void add_input(Entry* input) {
    if (input == nullptr) return;
    inputs_.push_back(input);
    input->retain();
  }

  /// Keeps a storage, or nothing for null, until the rule has run. With an `operation`, writing it before then is an
  /// error.
  [[gnu::noinline]] void save(Storage* storage, const char* operation = nullptr, Dims shape = {nullptr, 0}) {
    if (storage == nullptr) return;
    saved_.push_back({storage, operation, storage->write_count(), full_shape(shape), shape.rank});
    storage->retain();
  }

  /// A rule is plain data. It borrows the entry's inputs and what the entry has saved.
  void set_rule(PassBack pass_back, const void* rule, std::size_t size, std::size_t alignment) {
    rule_.set(rule, size, alignment);
    pass_back_ = pass_back;
  }
  const void* rule() const { return rule_.get(); }

  /// Throws if its rule can no longer run.
  void check() const {
    if (is_retired_) {
      fail<ValueError>(
          {"backward: part of this history was freed by an earlier backward(). Add the losses and call backward() "
           "once, compute the value again, or cut off its past with track(detach(v))"});
    }
    for (const Saved& value : saved_) {
      if (value.operation == nullptr || value.storage->write_count() == value.write_count) continue;
      fail<StaleError>({"backward: a value of shape ", value.shape.dims(value.rank), " that ", value.operation,
                        " saved has been written since. Write it after backward(), or compute from a clone"});
    }
  }

  /// During a backward pass: whether all its users have run but the one that asks.
  bool has_one_user_left() const { return users_ == 1; }

 protected:
  /// For an entry that outlasts passes, and so overrides `retire`.
  void set_lasting_rule(PassBack pass_back) { pass_back_ = pass_back; }

  /// Frees what only one pass needs, once the rule has run or the pass has failed.
  [[gnu::noinline]] virtual void retire() noexcept {
    if (pass_back_ == nullptr) return;
    is_retired_ = true;
    pass_back_ = nullptr;
    rule_.reset();
    forget_saved();
    while (!inputs_.empty()) inputs_.pop_back()->release();
  }

 private:
  friend class BackwardPass;

  struct Saved {
    Storage* storage;
    const char* operation;
    std::uint64_t write_count;
    FullShape shape;
    int rank;
  };

  [[gnu::noinline]] void forget_saved() noexcept {
    for (const Saved& value : saved_) value.storage->release();
    saved_.clear();
  }

  SmallVector<Entry*> inputs_;
  SmallVector<Saved, 2> saved_;
  PassBack pass_back_ = nullptr;
  PlainCopy rule_;
  /// During a backward pass: the uses whose rules have yet to run.
  std::size_t users_ = 0;
  bool is_retired_ = false;
};

/// Runs each rule below a root once all its users have run, and frees them on the way.
class BackwardPass {
 public:
  /// A tape that cannot be run is refused here, before any gradient changes.
  [[gnu::noinline]] explicit BackwardPass(Entry& root) {
    try {
      add(root);
      for (int next = 0; next < entries_.size(); ++next) count_uses_by(*entries_[next]);
    } catch (...) {
      for (Entry* entry : entries_) entry->users_ = 0;
      throw;
    }
  }
  BackwardPass(const BackwardPass&) = delete;
  BackwardPass& operator=(const BackwardPass&) = delete;

  /// After a failure, entries hold parts of gradients, so none may run again.
  [[gnu::noinline]] ~BackwardPass() {
    for (Entry* entry : entries_) {
      entry->users_ = 0;
      entry->retire();
    }
  }

  [[gnu::noinline]] void run() const {
    Entries ready;
    ready.push_back(entries_[0]);
    while (!ready.empty()) {
      Entry& entry = *ready.pop_back();
      if (entry.pass_back_ != nullptr) entry.pass_back_(entry);
      for (Entry* input : entry.inputs_) {
        if (--input->users_ == 0) ready.push_back(input);
      }
      entry.retire();
    }
  }

 private:
  using Entries = SmallVector<Entry*, 64>;

  void add(Entry& entry) {
    held_.add(&entry);
    entries_.push_back(&entry);
  }

  void count_uses_by(const Entry& entry) {
    entry.check();
    for (Entry* input : entry.inputs_) {
      if (input->users_ == 0) add(*input);
      ++input->users_;
    }
  }

  References held_;
  Entries entries_;
};

}  // namespace sinter::detail
