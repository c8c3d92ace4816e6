#pragma once

// Recording work on Host as a list of plans, and replaying it.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "sinter/core/float_mode.hpp"
#include "sinter/core/gpu.hpp"
#include "sinter/host/caches.hpp"
#include "sinter/host/isa.hpp"
#include "sinter/host/runtime.hpp"
#include "sinter/host/threads.hpp"

namespace sinter::detail {
namespace host {

/// The work of a captured body, with all the memory that it touches.
class Graph final : public Counted, public Recording {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() override { ::operator delete(scratch_, std::align_val_t{alignment}); }

  [[gnu::noinline]] void record(void (*call)(void*), void* body) {
    // A first use may read the environment or take the loader's lock, so none is left to a replay.
    isa();
    caches();
    current_generator();
    static_cast<void>(*scratch_stack);
    is_alone_ = thread_count() == 1;
    {
      const Open open(*this);
      asm volatile("" : "+r"(call) : : "memory");
      call(body);
    }
    // A storage that only the graph holds has no expression that could go stale.
    for (Storage* storage : allocated_) {
      if (storage->is_shared()) written_.push_back(storage);
    }
    reserve_scratch();
  }

  void replay() const {
    if (*current_capture != 0) fail_on_replay(false);
    for (Storage* storage : written_) storage->count_write();
    if (random_state_) {
      const RandomStream drawn = reserve_counters(random_counters_);
      *static_cast<ReplayedRandom*>(random_state_->data) = {drawn.seed, drawn.counter};
    }
    const LentScratch lent(scratch_, scratch_bytes_);
    const OneThread alone(is_alone_);
    for (const Task* task = tasks_.begin(); task != tasks_.end();) {
      if (!task->flushes) {
        task->run(task->work);
        ++task;
        continue;
      }
      const FlushToZero flushing;
      for (; task != tasks_.end() && task->flushes; ++task) task->run(task->work);
    }
  }

  void* keep(const void* contents, std::size_t bytes) override {
    const std::size_t taken = (bytes + alignment - 1) / alignment * alignment;
    if (taken >= unused_bytes_) {
      unused_bytes_ = taken > page_bytes ? taken : page_bytes;
      unused_ = static_cast<char*>(held_.adopt(PooledStorage::create(unused_bytes_))->data);
    }
    unused_bytes_ -= taken;
    void* memory = std::exchange(unused_, unused_ + taken);
    return contents != nullptr ? std::memcpy(memory, contents, bytes) : memory;
  }

  Stage<Host>* keep_stage(const Stage<Host>& stage, std::size_t bytes) override {
    auto* copy = static_cast<Stage<Host>*>(keep(&stage, bytes));
    copy->operands = kept(stage.operands);
    copy->targets = kept(stage.targets);
    if (stage.folded.count > 0) copy->folded.first = copy->operands.first + (stage.folded.first - stage.operands.first);
    most_operands_ = larger(most_operands_, stage.operands.count + stage.targets.count);
    return copy;
  }

  void expect_scratch(Index bytes) override { most_expected_ = larger(most_expected_, bytes); }

  void add(WorkFunction run, const void* work) override { tasks_.push_back({run, work, FlushToZero::is_on()}); }

  /// Work runs in order, so what the body has let go of can serve again. The latest is the likeliest to be in cache.
  StorageRef allocate(std::size_t bytes) override {
    for (int i = allocated_.size() - 1; i >= 0; --i) {
      if (allocated_[i]->bytes == bytes && !allocated_[i]->is_shared()) return StorageRef(allocated_[i]);
    }
    Storage* storage = held_.adopt(PooledStorage::create(bytes));
    storage->allocated_in = number_;
    allocated_.push_back(storage);
    return StorageRef(storage);
  }

  void touch(Storage& storage, Access access) override {
    if (storage.allocated_in == number_) return;
    auto& mark = access == Access::write ? storage.written_by_capture : storage.read_by_capture;
    if (mark.exchange(number_, std::memory_order_relaxed) == number_) return;
    held_.add(&storage);
    if (access == Access::write) written_.push_back(&storage);
  }

  RandomStream reserve_random(std::uint64_t counters) override {
    if (!random_state_) {
      random_state_ = PooledStorage::create(sizeof(ReplayedRandom));
      new (random_state_->data) ReplayedRandom{};
    }
    return {0, std::exchange(random_counters_, random_counters_ + counters), random_state_};
  }

 private:
  struct Task {
    WorkFunction run;
    const void* work;
    bool flushes;
  };

  /// Sends this thread's work on Host to a graph for as long as it lives.
  struct Open {
    explicit Open(Graph& graph) { set(&graph, graph.number_); }
    Open(const Open&) = delete;
    Open& operator=(const Open&) = delete;
    ~Open() { set(nullptr, 0); }

    static void set(Graph* graph, std::uint32_t number) {
      *open_recording = graph;
      *current_capture = *current_host_capture = number;
    }
  };

  static constexpr std::size_t page_bytes = 4096;
  /// More than the packed blocks of any product take, and more than the tiles of one operand do.
  static constexpr Index scratch_for_blocks = Index{16} << 20;
  static constexpr Index scratch_for_operand = Index{2} << 20;

  /// How much Scratch the work takes shows only when it runs. So this is a bound, of which the system backs only the
  /// pages that are used.
  void reserve_scratch() {
    scratch_bytes_ =
        static_cast<std::size_t>(scratch_for_blocks + most_operands_ * scratch_for_operand + most_expected_);
    scratch_ = static_cast<char*>(::operator new(scratch_bytes_, std::align_val_t{alignment}, std::nothrow));
    if (scratch_ != nullptr) return;
    fail<OutOfMemory>({"capture: out of memory on Host: asked for ", scratch_bytes_,
                       " bytes of addresses for the buffers of a replay. Raise `ulimit -v`, or use a smaller batch"});
  }

  SmallVector<Task, 8> tasks_;
  SmallVector<Storage*> written_;
  StorageRef random_state_;
  std::uint64_t random_counters_ = 0;
  char* scratch_ = nullptr;
  std::size_t scratch_bytes_ = 0;
  /// It was recorded with one thread, and so replays on one.
  bool is_alone_ = false;

  const std::uint32_t number_ = number_capture();
  References held_;
  SmallVector<Storage*> allocated_;
  char* unused_ = nullptr;
  std::size_t unused_bytes_ = 0;
  Index most_operands_ = 0;
  Index most_expected_ = 0;
};

}  // namespace host

/// What `capture` returns: a shared handle to a graph.
template <>
class GraphOn<Host> {
 public:
  template <class Body>
  static GraphOn record(Host /*device*/, Body& body) {
    GraphOn result(new host::Graph);
    auto call = [&body] { body(); };
    result.graph_->record([](void* erased) { (*static_cast<decltype(call)*>(erased))(); }, &call);
    return result;
  }

  /// Runs the work on the calling thread.
  void operator()() const {
    if (!graph_) fail_on_replay(true);
    graph_->replay();
  }

 private:
  explicit GraphOn(host::Graph* graph) : graph_(graph) {}

  Ref<host::Graph> graph_;
};

}  // namespace sinter::detail
