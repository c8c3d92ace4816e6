#pragma once

// How work on Host is run now or, under capture, kept for later. A stage first moves what it needs out of its callers'
// frames with `kept`, which does nothing outside a capture, and then hands the work to `submit`.

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>

#include "sinter/core/capturing.hpp"
#include "sinter/host/memory.hpp"
#include "sinter/lower/stage.hpp"

namespace sinter::detail::host {

using WorkFunction = void (*)(const void* work);

/// The capture that a thread is recording. Only a program that captures compiles the rest, in graph.hpp.
class Recording {
 public:
  /// Memory that lasts as long as the graph, with a copy of `contents` unless that is null.
  virtual void* keep(const void* contents, std::size_t bytes) = 0;
  /// A copy of a stage, which may be of a derived type, with its operands and targets.
  virtual Stage<Host>* keep_stage(const Stage<Host>& stage, std::size_t bytes) = 0;
  /// Says that some work may take this much Scratch, beside the buffers of its tiles.
  virtual void expect_scratch(Index bytes) = 0;
  virtual void add(WorkFunction run, const void* work) = 0;

  // As in Runtime.
  virtual StorageRef allocate(std::size_t bytes) = 0;
  virtual void touch(Storage& storage, Access access) = 0;
  virtual RandomStream reserve_random(std::uint64_t counters) = 0;

 protected:
  ~Recording() = default;
};

inline constinit thread_local PerThread<Recording*> open_recording{"recording on Host"};

inline bool is_recording() { return capture_on(Host{}) != 0; }
/// For where `is_recording()`.
[[gnu::cold, gnu::noinline]] inline Recording& recording() { return **open_recording; }

/// What a graph's random operands find at their `base`, to which a replay writes its place in the stream.
struct ReplayedRandom {
  std::uint64_t seed;
  std::uint64_t counter;
};

inline const void* kept(const void* contents, Index bytes) {
  return is_recording() ? recording().keep(contents, static_cast<std::size_t>(bytes)) : contents;
}

template <class T>
const T& kept(const T& value) {
  if constexpr (std::is_base_of_v<Stage<Host>, T>) {
    return is_recording() ? static_cast<const T&>(*recording().keep_stage(value, sizeof value)) : value;
  } else if constexpr (requires { value.tree_bytes; }) {
    if (!is_recording()) return value;
    T& kernel = *static_cast<T*>(recording().keep(&value, sizeof value));
    kernel.tree = kept(value.tree, value.tree_bytes);
    return kernel;
  } else {
    return *static_cast<const T*>(kept(&value, sizeof value));
  }
}

inline OperandList kept(OperandList operands) {
  if (!is_recording()) return operands;
  const std::size_t bytes = static_cast<std::size_t>(operands.count) * sizeof(Operand);
  return {static_cast<Operand*>(recording().keep(operands.first, bytes)), operands.count};
}

/// For work whose Scratch grows with its operands.
inline void expect_scratch(Index bytes) {
  if (is_recording()) recording().expect_scratch(bytes);
}

/// The same for work that may copy each operand and target, with a few numbers for each element.
inline void expect_scratch_for_copies(const Stage<Host>& stage) {
  if (!is_recording()) return;
  Index elements = 0;
  for (const OperandList operands : {stage.operands, stage.targets}) {
    for (const Operand& operand : operands) elements += operand.in_memory() ? operand.shape.count() : 0;
  }
  recording().expect_scratch(elements * Index{4 * sizeof(double)});
}

/// Scratch for work that is submitted within its scope. Under capture it lasts as long as the graph, and needs no
/// destructor.
class Workspace {
 public:
  [[gnu::noinline]] explicit Workspace(Index bytes) : is_kept_(is_recording()) {
    const auto size = static_cast<std::size_t>(bytes);
    data_ = is_kept_ ? recording().keep(nullptr, size) : (new (&scratch) Scratch(size))->data();
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    if (!is_kept_) scratch.~Scratch();
  }

  void* data() const { return data_; }

 private:
  union {
    Scratch scratch;
  };
  bool is_kept_;
  void* data_;
};

/// Runs work that has been kept: now, or at each replay.
inline void submit(WorkFunction run, const void* work) { is_recording() ? recording().add(run, work) : run(work); }

/// Calls a function that holds only values, and references to what is kept: now, or at each replay.
template <class Function>
void submit(const Function& function) {
  if (!is_recording()) return function();
  recording().add([](const void* work) { (*static_cast<const Function*>(work))(); }, &kept(function));
}

/// A plan, made where it lasts long enough to be submitted. Its constructor does the planning, and `run` the work.
template <class Plan>
class Planned {
  static_assert(std::is_trivially_destructible_v<Plan>);

 public:
  template <class... Arguments>
  explicit Planned(const Arguments&... arguments)
      : plan_(new(is_recording() ? recording().keep(nullptr, sizeof(Plan)) : room_) Plan(arguments...)) {}
  Planned(const Planned&) = delete;
  Planned& operator=(const Planned&) = delete;
  ~Planned() = default;

  const Plan* operator->() const { return plan_; }

  void submit() const {
    if (!is_recording()) return plan_->run();
    recording().add([](const void* plan) { static_cast<const Plan*>(plan)->run(); }, plan_);
  }

 private:
  alignas(Plan) char room_[sizeof(Plan)];
  const Plan* plan_;
};

}  // namespace sinter::detail::host
