#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "sinter/lower/overlap.hpp"
#include "sinter/lower/stage.hpp"

namespace sinter::detail {

/// Whether SINTER_TRACE asks for each stage to be printed as it runs.
inline bool is_tracing() {
  static const bool tracing = [] {
    const char* value = std::getenv("SINTER_TRACE");  // NOLINT(concurrency-mt-unsafe)
    return value != nullptr && value[0] != '\0' && value[0] != '0';
  }();
  return tracing;
}

/// The bytes that a stage has to move for these operands, each distinct one once.
[[gnu::cold]] inline Index bytes_moved(OperandList operands) {
  Index bytes = 0;
  for (const Operand& operand : operands) {
    bool counted = !operand.in_memory();
    for (const Operand* earlier = operands.first; earlier != &operand; ++earlier) counted |= *earlier == operand;
    if (counted) continue;
    const Index picks = operand.source == Source::gathered ? distinct_count((&operand)[-1]) : 1;
    bytes += distinct_count(operand) * smaller(picks, larger(operand.length, 1)) * operand.element_size;
  }
  return bytes;
}

template <class Device>
[[gnu::cold]] std::string describe(const Stage<Device>& stage) {
  std::vector<int> first_equal(static_cast<std::size_t>(stage.operands.count));
  int* next = first_equal.data();
  for (const Operand& operand : stage.operands) {
    while (stage.operands[*next] != operand) ++*next;
    ++next;
  }
  return describe(stage.label, Lettering(std::move(first_equal)));
}

/// A node that equals others in one expression. The first of them to run leaves its result for the rest.
struct Repeated {
  const void* node;
  const void* type;
  /// The position of the first equal node in the list; the other fields count only there.
  std::size_t first;
  bool is_shared = false;
  bool is_done = false;
  Operand result = {};
};

/// One evaluation of an expression: its temporaries, and the running or describing of its stages.
template <class Device>
class Evaluation {
 public:
  /// With a plan, nothing is allocated or run, and each stage adds a line to it.
  explicit Evaluation(Device device, std::string* plan = nullptr) : device_(device), plan_(plan) {}
  Evaluation(const Evaluation&) = delete;
  Evaluation& operator=(const Evaluation&) = delete;
  [[gnu::noinline]] ~Evaluation() = default;

  Device device() const { return device_; }
  bool is_dry_run() const { return plan_ != nullptr; }
  std::vector<Repeated>& repeats() { return repeats_; }

  /// Names the user's memory that this evaluation writes: it holds values, which a refusal must leave as they are.
  void protect(const Storage* storage) { protected_ = storage; }
  bool must_protect(const Operand& target) const { return target.storage == protected_; }

  /// The entry that all nodes equal to this one share, or null if there are no others.
  [[gnu::noinline]] Repeated* shared(const void* node) {
    for (const Repeated& entry : repeats_) {
      if (entry.node == node) return repeats_[entry.first].is_shared ? &repeats_[entry.first] : nullptr;
    }
    return nullptr;
  }

  /// Row-major memory that lasts as long as the evaluation.
  [[gnu::noinline]] Operand temporary(const FullShape& shape, int element_size) {
    const std::size_t bytes = checked_bytes("a temporary", shape.dims(), static_cast<std::size_t>(element_size));
    hold(is_dry_run() ? pretend_storage() : Runtime<Device>::allocate(device_, bytes));
    return dense_operand(temporaries_.back().get(), temporaries_.back()->data, shape, element_size);
  }
  [[gnu::noinline]] void hold(StorageRef storage) { temporaries_.push_back(std::move(storage)); }

  /// `from` broadcasts to `to`, and does not overlap it.
  [[gnu::cold, gnu::noinline]] void copy(Operand to, Operand from, const char* why) {
    if (to.shape.count() == 0) return;
    Stage<Device> stage{{why}, &Stages<Device>::copy, nullptr, {&from, 1}, {&to, 1}, to.shape};
    launch(stage);
  }

  /// A row-major copy, broadcast to `shape`.
  Operand compacted(const Operand& from, const FullShape& shape, const char* why) {
    const Operand result = temporary(shape, from.element_size);
    copy(result, from, why);
    return result;
  }

  /// Runs a stage, through temporaries where a target overlaps an operand.
  [[gnu::noinline]] void run(Stage<Device>& stage) {
    if (stage.targets[0].shape.count() == 0) return;
    for (const Operand& target : stage.targets) {
      if (needs_detour(stage, target)) return run_with_detours(stage);
    }
    launch(stage);
  }

  /// Tells the device what the next work uses.
  void touch(OperandList operands, Access access) {
    if (is_dry_run()) return;
    for (const Operand& operand : operands) {
      if (operand.storage != nullptr) Runtime<Device>::touch(device_, *operand.storage, access);
    }
  }

  /// Runs a stage as it stands.
  [[gnu::noinline]] void launch(Stage<Device>& stage) {
    stage.device = device_;
    touch(stage.operands, Access::read);
    touch(stage.targets, Access::write);
    if (is_reporting()) return launch_and_report(stage);
    stage.launch(stage);
  }

  bool is_reporting() const { return is_dry_run() || is_tracing(); }
  Reporting reporting(std::string& note) const { return {is_reporting() ? &note : nullptr, is_dry_run()}; }

  [[gnu::cold, gnu::noinline]] void report(const std::string& work, const std::string& note, Index read,
                                           Index written) {
    const std::string line = text({work, "\n   ", note, "; reads ", read, " bytes, writes ", written, "\n"});
    if (is_dry_run()) {
      *plan_ += text({++lines_, ". ", line});
    } else {
      std::fputs(text({"sinter: ", device_name(device_), " ", line}).c_str(), stderr);
    }
  }

 private:
  static bool needs_detour(const Stage<Device>& stage, const Operand& target) {
    bool detour = false;
    for (const Operand& operand : stage.operands) detour = detour || overlap_out_of_step(operand, target);
    return detour;
  }

  [[gnu::cold, gnu::noinline]] void run_with_detours(Stage<Device>& stage) {
    const OperandList targets = stage.targets;
    std::vector<Operand> written(targets.begin(), targets.end());
    for (Operand& target : written) {
      if (needs_detour(stage, target)) target = temporary(target.shape, target.element_size);
    }
    stage.targets.first = written.data();
    launch(stage);
    for (int i = 0; i < targets.count; ++i) {
      if (stage.targets[i] != targets[i]) copy(targets[i], stage.targets[i], "copy, as the target overlaps an operand");
    }
    stage.targets = targets;
  }

  [[gnu::cold, gnu::noinline]] void launch_and_report(Stage<Device>& stage) {
    std::string note;
    stage.reporting = reporting(note);
    stage.launch(stage);
    report(describe(stage), note, bytes_moved(stage.operands), bytes_moved(stage.targets));
  }

  /// Stands in for an allocation in a dry run: aligned as a real one, and apart from all others.
  [[gnu::cold]] StorageRef pretend_storage() const {
    StorageRef storage(new Storage);
    const std::uintptr_t address = (std::uintptr_t{1} << 56U) + (std::uintptr_t{temporaries_.size()} << 44U);
    storage->data = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
    return storage;
  }

  Device device_;
  std::string* plan_;
  int lines_ = 0;
  const Storage* protected_ = nullptr;
  std::vector<StorageRef> temporaries_;
  std::vector<Repeated> repeats_;
};

template <class Device>
StorageRef copy_compactly(Device device, Storage& storage, void* data, Dims shape, Dims strides, int element_size) {
  Operand from;
  set_operand(from, Source::memory, element_size, &storage, data, shape, strides.values);
  Evaluation<Device> evaluation(device);
  return StorageRef(evaluation.compacted(from, from.shape, "copy, to row-major order").storage);
}

}  // namespace sinter::detail
