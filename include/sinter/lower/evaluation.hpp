#pragma once

#include <string>

#include "sinter/lower/overlap.hpp"
#include "sinter/lower/repeats.hpp"
#include "sinter/lower/report.hpp"

namespace sinter::detail {

/// Makes an Evaluation only bind: it allocates nothing, and passes over the stages that would run first.
struct Survey {};

template <class Device>
bool needs_detour(const Stage<Device>& stage, const Operand& target) {
  bool detour = false;
  for (const Operand& operand : stage.operands) detour = detour || overlap_out_of_step(operand, target);
  return detour;
}

/// The copies that a stage will take, because its targets overlap its operands.
template <class Device>
int count_detours(const Stage<Device>& stage) {
  int count = 0;
  for (const Operand& target : stage.targets) count += needs_detour(stage, target) ? 1 : 0;
  return count;
}

/// One evaluation of an expression: its temporaries, and the running or describing of its stages.
template <class Device>
class Evaluation {
 public:
  /// With a plan, nothing is allocated or run, and each stage adds a line to it.
  [[gnu::noinline]] explicit Evaluation(Device device, std::string* plan = nullptr) : device_(device), plan_(plan) {}
  Evaluation(Device device, Survey /*survey*/) : Evaluation(device) { is_survey_ = true; }
  Evaluation(const Evaluation&) = delete;
  Evaluation& operator=(const Evaluation&) = delete;
  [[gnu::noinline]] ~Evaluation() = default;

  Device device() const { return device_; }
  bool is_dry_run() const { return plan_ != nullptr || is_survey_; }
  bool is_survey() const { return is_survey_; }
  Repeats& repeats() { return repeats_; }

  /// For where another evaluation computes an equal product, and both must add its terms in one order.
  void keep_products_apart() { may_fuse_products_ = false; }
  bool may_fuse_products() const { return may_fuse_products_; }

  /// An operand in memory, as a leaf of elements of type T.
  template <class T>
  Wide<T, Device> wide(const Operand& operand) const {
    return {operand, device_};
  }

  /// Names the user's memory that this evaluation writes: it holds values, which a refusal must leave as they are.
  void protect(const Storage* storage) { protected_ = storage; }
  bool must_protect(const Operand& target) const { return target.storage == protected_; }

  /// Row-major memory that lasts as long as the evaluation.
  [[gnu::noinline]] Operand temporary(const FullShape& shape, int element_size);
  /// Keeps a storage alive as long as the evaluation.
  void hold(StorageRef&& storage) { temporaries_.adopt(std::move(storage)); }

  /// `from` broadcasts to `to`, and does not overlap it.
  [[gnu::cold, gnu::noinline]] void copy(const Operand& to, const Operand& from, const char* why);
  /// A row-major copy, broadcast to `shape`.
  [[gnu::cold, gnu::noinline]] Operand compacted(const Operand& from, const FullShape& shape, const char* why);
  /// Gives an operand of a value of shape `from` the shape `to`, through a copy where no strides can express that.
  [[gnu::noinline]] void reshape(Operand& operand, Dims from, Dims to);

  /// Runs a stage, through temporaries where a target overlaps an operand.
  [[gnu::noinline]] void run(Stage<Device>& stage);
  /// Runs a stage as it stands.
  [[gnu::noinline]] void launch(Stage<Device>& stage);

  /// Tells the device what the next work uses.
  void touch(OperandList operands, Access access) {
    if (is_dry_run()) return;
    for (const Operand& operand : operands) {
      if (operand.storage != nullptr) Runtime<Device>::touch(device_, *operand.storage, access);
    }
  }

  bool is_reporting() const { return is_dry_run() || is_tracing(); }
  Reporting reporting(std::string& note) const { return {is_reporting() ? &note : nullptr, is_dry_run()}; }

  /// Keeps, for the report of a product, why the stage around it did not take it in.
  void note_refusal(const void* product, const char* reason) {
    if (is_reporting()) refusals_.push_back({product, reason});
  }
  /// Null where none was asked to.
  const char* refusal_of(const void* product) const {
    const char* reason = nullptr;
    for (const Refusal& refusal : refusals_) reason = refusal.product == product ? refusal.reason : reason;
    return reason;
  }

  /// Adds a piece of work to the plan, or to the trace.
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
  struct Refusal {
    const void* product;
    const char* reason;
  };
  [[gnu::cold, gnu::noinline]] void run_with_detours(Stage<Device>& stage) {
    const OperandList targets = stage.targets;
    SmallVector<Operand> written;
    for (const Operand& target : targets) {
      written.push_back(needs_detour(stage, target) ? temporary(target.shape, target.element_size) : target);
    }
    stage.targets.first = written.begin();
    launch(stage);
    for (int i = 0; i < targets.count; ++i) {
      if (written[i] != targets[i]) copy(targets[i], written[i], "copy, as the target overlaps an operand");
    }
    stage.targets = targets;
  }

  [[gnu::cold, gnu::noinline]] void launch_and_report(Stage<Device>& stage) {
    std::string note;
    stage.reporting = reporting(note);
    stage.launch(stage);
    report(describe(stage.label, stage.operands), note, bytes_moved(stage.operands), bytes_moved(stage.targets));
  }

  /// Stands in for an allocation in a dry run: aligned as a real one, and apart from all others.
  [[gnu::cold]] StorageRef pretend_storage() const {
    constexpr std::uintptr_t above_real_memory = std::uintptr_t{1} << 56U;
    constexpr std::uintptr_t spacing = std::uintptr_t{1} << 44U;
    StorageRef storage(new Storage);
    const std::uintptr_t address = above_real_memory + static_cast<std::uintptr_t>(temporaries_.size()) * spacing;
    storage->data = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
    return storage;
  }

  Device device_;
  std::string* plan_;
  int lines_ = 0;
  bool is_survey_ = false;
  bool may_fuse_products_ = true;
  const Storage* protected_ = nullptr;
  References temporaries_;
  Repeats repeats_;
  SmallVector<Refusal, 1> refusals_;
};

template <class Device>
Operand Evaluation<Device>::temporary(const FullShape& shape, int element_size) {
  const std::size_t bytes = checked_bytes("a temporary", shape.dims(), static_cast<std::size_t>(element_size));
  Storage* storage = temporaries_.adopt(is_dry_run() ? pretend_storage() : Runtime<Device>::allocate(device_, bytes));
  return dense_operand(storage, storage->data, shape, element_size);
}

template <class Device>
void Evaluation<Device>::copy(const Operand& to, const Operand& from, const char* why) {
  if (to.shape.count() == 0 || is_survey_) return;
  Operand ends[] = {from, to};
  Stage<Device> stage({why}, &Stages<Device>::copy, nullptr, {ends, 1}, {ends + 1, 1});
  launch(stage);
}

template <class Device>
Operand Evaluation<Device>::compacted(const Operand& from, const FullShape& shape, const char* why) {
  Operand result = temporary(shape, from.element_size);
  copy(result, from, why);
  return result;
}

template <class Device>
void Evaluation<Device>::reshape(Operand& operand, Dims from, Dims to) {
  if (try_reshape(operand, from, to)) return;
  operand = compacted(operand, full_shape(from), "copy, as no strides express the reshape");
  try_reshape(operand, from, to);
}

template <class Device>
void Evaluation<Device>::run(Stage<Device>& stage) {
  if (stage.targets[0].shape.count() == 0) return;
  for (const Operand& target : stage.targets) {
    if (needs_detour(stage, target)) return run_with_detours(stage);
  }
  launch(stage);
}

template <class Device>
void Evaluation<Device>::launch(Stage<Device>& stage) {
  stage.device = device_;
  touch(stage.operands, Access::read);
  touch(stage.targets, Access::write);
  if (is_reporting()) return launch_and_report(stage);
  stage.launch(stage);
}

/// A CopyCompactly function.
template <class Device>
[[gnu::cold, gnu::noinline]] StorageRef copy_compactly(Device device, Storage& storage, void* data, Dims shape,
                                                       Dims strides, int element_size) {
  Operand from;
  set_operand(from, Source::memory, element_size, &storage, data, shape, strides.values);
  Evaluation<Device> evaluation(device);
  return StorageRef(evaluation.compacted(from, from.shape, "copy, to row-major order").storage);
}

}  // namespace sinter::detail
