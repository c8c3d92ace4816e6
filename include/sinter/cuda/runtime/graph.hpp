#pragma once

// Recording work as a CUDA graph, and replaying it.

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>

#include "sinter/core/gpu.hpp"
#include "sinter/core/rebind_guard.hpp"
#include "sinter/cuda/runtime/copy.hpp"
#include "sinter/cuda/runtime/random.hpp"

namespace sinter::detail {
namespace cuda {

/// A CUDA graph, with all the memory that it touches. That memory comes from the ordinary allocator, so the graph has
/// no memory nodes, and a tensor made in the captured body stays valid outside it.
class Graph final : public Storage {
 public:
  Graph(std::uint32_t number, Queue& outer) : gpu_(outer.gpu), recording_(outer, number) {}

  Recording& recording() { return recording_; }

  /// Ends the recording. From now on the graph keeps alive every block that the body allocated, whether or not a tensor
  /// still refers to it.
  void close() noexcept {
    const std::lock_guard lock(gpu_.mutex);
    recording_.open = false;
    for (Block* block : recording_.allocated) block->retain();
  }

  void instantiate(cudaGraph_t graph) {
    const cudaError_t code = cudaGraphInstantiate(&executable_, graph, 0);
    succeeded(cudaGraphDestroy(graph));
    check(code, "cudaGraphInstantiate");
    if (!recording_.scratch.tickets) return;
    const auto lock = lock_stream(recording_.outer);
    clear_tickets(recording_.scratch.tickets, recording_.outer.stream);
  }

  void replay() {
    if (*current_capture != 0) fail_on_replay(false);
    Queue& queue = current_queue(gpu_.device);
    const std::lock_guard lock(replaying_);
    for (const Recording::Use& use : recording_.external_uses) {
      use_on(queue, static_cast<DeviceStorage&>(*use.storage), use.access);
    }
    for (Block* block : recording_.allocated) use_on(queue, *block, Access::write);
    if (recording_.scratch.fault_watch != nullptr) recording_.scratch.fault_watch->launched_on(queue);
    const RandomStream drawn = recording_.random_state ? draw_random() : RandomStream{};

    Launch launch(gpu_.device, {"graph replay"});
    check(cudaGraphLaunch(executable_, launch.stream()), "cudaGraphLaunch");
    replayed_on_ |= queue.bit;
    next_random_ = {drawn.seed, drawn.counter + recording_.random_counters, {}};
    knows_next_random_ = true;
    for (const Recording::Use& use : recording_.external_uses) {
      if (use.access == Access::write) use.storage->count_write();
    }
    for (Block* block : recording_.allocated) block->count_write();
    launch.check();
  }

 private:
  /// Reserves the random counters that running the body directly would use. Each replay advances its own state on the
  /// GPU, so that state is uploaded only if something else has drawn or reseeded since the last replay.
  RandomStream draw_random() {
    const std::uint64_t counters = recording_.random_counters;
    RandomStream drawn = reserve_counters(counters);
    if (knows_next_random_ && drawn.seed == next_random_.seed && drawn.counter == next_random_.counter) return drawn;
    knows_next_random_ = false;
    const ReplayState one_step_before{drawn.seed, drawn.counter - counters, counters};
    Storage& state = *recording_.random_state.get();
    upload(gpu_.device, state, state.data, nullptr, &one_step_before, sizeof one_step_before);
    return drawn;
  }

  void dispose() noexcept override {
    if (*forked) return;
    if (recording_.host_sources.size() > 0) finish_quietly(gpu_, replayed_on_);
    if (executable_ != nullptr) {
      const OutsideCapture outside;
      succeeded(cudaGraphExecDestroy(executable_));  // CUDA lets a replay in flight finish.
    }
    {
      const std::lock_guard lock(gpu_.mutex);
      if (recording_.scratch.fault_watch != nullptr) recording_.scratch.fault_watch->has_owner = false;
      for (Block* block : recording_.allocated) block->owner = nullptr;
    }
    for (Block* block : recording_.allocated) block->release();
    delete this;
  }

  Gpu& gpu_;
  Recording recording_;
  cudaGraphExec_t executable_ = nullptr;

  std::mutex replaying_;
  QueueSet replayed_on_ = 0;
  RandomStream next_random_;
  bool knows_next_random_ = false;
};

/// Records this thread's work into a graph for as long as this object lives. Meanwhile, other threads wait to use the
/// default stream.
class Capture {
 public:
  explicit Capture(Graph& graph)
      : graph_(graph),
        gpu_(graph.recording().outer.gpu),
        exclusive_(gpu_.exclusive),
        default_stream_(gpu_.default_queue.submit) {
    const CurrentDevice current(gpu_.device);
    // The capture stream is a blocking one, so that a launch on the default stream is an error instead of running once.
    if (gpu_.capture_stream == nullptr) check(cudaStreamCreate(&gpu_.capture_stream), "cudaStreamCreate");
    check(cudaStreamSynchronize(cudaStreamLegacy), "cudaStreamSynchronize");
    check(cudaStreamBeginCapture(gpu_.capture_stream, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
    this_thread->recording = &graph.recording();
    *current_capture = graph.recording().number;
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  ~Capture() {
    if (this_thread->recording == nullptr) return;
    cudaGraph_t unwanted = nullptr;
    if (succeeded(end(unwanted))) succeeded(cudaGraphDestroy(unwanted));
  }

  void finish() {
    const CurrentDevice current(gpu_.device);
    if (const cudaError_t stray = cudaPeekAtLastError(); is_invalidated_capture(stray))
      fail_with_code(stray, "capture");
    cudaGraph_t recorded = nullptr;
    check(end(recorded), "cudaStreamEndCapture");
    graph_.instantiate(recorded);
  }

 private:
  cudaError_t end(cudaGraph_t& recorded) noexcept {
    this_thread->recording = nullptr;
    *current_capture = 0;
    graph_.close();
    return cudaStreamEndCapture(gpu_.capture_stream, &recorded);
  }

  Graph& graph_;
  Gpu& gpu_;
  std::lock_guard<std::mutex> exclusive_;
  std::lock_guard<std::recursive_mutex> default_stream_;
};

}  // namespace cuda

/// What `capture` returns: a shared handle to a graph.
template <>
class GraphOn<Cuda> {
 public:
  template <class Body>
  static GraphOn record(Cuda device, Body& body) {
    const std::uint32_t number = number_capture();
    if (const auto prepare = cuda::before_capture->load()) prepare(device);
    GraphOn result(new cuda::Graph(number, cuda::current_queue(device)));
    cuda::Capture capture(result.graph());
    body();
    capture.finish();
    return result;
  }

  /// Replays the graph on the current stream, as one launch. Does not wait.
  void operator()() const {
    if (!graph_) fail_on_replay(true);
    graph().replay();
  }

 private:
  explicit GraphOn(cuda::Graph* graph) : graph_(graph) {}

  cuda::Graph& graph() const { return static_cast<cuda::Graph&>(*graph_.get()); }

  StorageRef graph_;
};

}  // namespace sinter::detail
