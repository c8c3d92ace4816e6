#pragma once

// Stream, Event and StreamScope. Under capture all streams stand for the one that records, whose order satisfies any
// wait between them.

#include <cstdint>
#include <mutex>
#include <utility>

#include "sinter/core/gpu.hpp"
#include "sinter/cuda/runtime/wait.hpp"

namespace sinter::detail {
namespace cuda {

/// Returns a queue that no handle refers to and whose work is done, or else a new one. The caller holds Gpu::mutex.
inline Queue& unused_queue(Gpu& gpu) {
  const CurrentDevice current(gpu.device);
  const OutsideCapture outside;
  Queue* last = &gpu.default_queue;
  for (Queue* queue = last->next; queue != nullptr; last = queue, queue = queue->next) {
    if (queue->handles == 0 && succeeded(cudaStreamQuery(queue->own_stream))) return *queue;
  }
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  last->next = new Queue(gpu, last->bit == shared_bit ? shared_bit : last->bit << 1, stream);
  return *last->next;
}

/// Sends the queue's work to another stream from now on, after all that it has been given.
inline void redirect(Queue& queue, cudaStream_t stream) {
  const EventMarker so_far(queue);
  const cudaStream_t before = queue.stream.exchange(stream);
  try {
    so_far.wait_on(queue);
  } catch (...) {
    queue.stream = before;
    throw;
  }
}

/// The queue that stands for the user's stream. The caller holds Gpu::mutex.
inline Queue& borrow(Gpu& gpu, cudaStream_t stream) {
  Queue* chosen = nullptr;
  for (Queue* queue = gpu.default_queue.next; queue != nullptr; queue = queue->next) {
    if (queue->stream == stream || (queue->own_stream == stream && queue->handles > 0)) return *queue;
    if (queue->last_borrowed == stream && queue->handles == 0) chosen = queue;
  }
  if (chosen == nullptr) chosen = &unused_queue(gpu);
  redirect(*chosen, stream);
  chosen->last_borrowed = stream;
  return *chosen;
}

inline bool is_default_stream(cudaStream_t stream) {
  return stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

}  // namespace cuda

template <>
class StreamOn<Cuda> {
 public:
  /// A new stream, which runs beside the default one.
  explicit StreamOn(Cuda device = {}) {
    cuda::Gpu& gpu = cuda::gpu_of(device);
    const std::lock_guard lock(gpu.mutex);
    queue_ = &cuda::unused_queue(gpu);
    ++queue_->handles;
  }
  StreamOn(const StreamOn& other) noexcept : StreamOn(*other.queue_) {}
  StreamOn& operator=(StreamOn other) noexcept {
    std::swap(queue_, other.queue_);
    return *this;
  }
  ~StreamOn() { --queue_->handles; }

  static StreamOn current(Cuda device) { return StreamOn(cuda::current_queue(device)); }

  Cuda device() const { return queue_->gpu.device; }

  /// The CUDA stream, for launching your own kernels on it.
  operator cudaStream_t() const {  // NOLINT(google-explicit-constructor)
    if (cuda::recording_on(queue_->gpu) != nullptr) return queue_->gpu.capture_stream;
    return queue_->is_default() ? nullptr : queue_->stream.load();
  }

  /// Holds back this stream's later work until `other`, on any GPU, has done all that it has been given so far.
  void wait(const StreamOn& other) const {
    if (cuda::this_thread->recording == nullptr) cuda::order_after(usable_queue(), *other.queue_);
  }
  /// Holds back this stream's later work until the event has happened.
  inline void wait(const EventOn<Cuda>& event) const;

  /// Waits for this stream alone, and throws what went wrong in it.
  void synchronize() const {
    cuda::refuse_wait_under_capture("synchronize");
    cuda::wait_for(usable_queue());
  }

 private:
  friend class EventOn<Cuda>;
  friend class StreamScopeOn<Cuda>;

  explicit StreamOn(cuda::Queue& queue) noexcept : queue_(&queue) { ++queue_->handles; }

  cuda::Queue& usable_queue() const {
    cuda::require_started();
    return *queue_;
  }

  cuda::Queue* queue_;
};

template <>
class EventOn<Cuda> {
 public:
  /// Records an event that happens when `stream` has done all that it has been given so far.
  explicit EventOn(const StreamOn<Cuda>& stream) : state_(new State(stream.usable_queue())) {}

  /// Waits for the event, and throws what went wrong before it.
  void synchronize() const {
    cuda::require_started();
    cuda::refuse_wait_under_capture("synchronize");
    state().marker.wait_on_host();
    cuda::after_wait(state().marker.queue(), state().launches);
  }

 private:
  friend class StreamOn<Cuda>;

  struct State final : Storage {
    explicit State(cuda::Queue& queue) : launches(queue.log.end()), marker(queue) {}
    std::uint64_t launches;
    cuda::EventMarker marker;
  };

  const State& state() const { return static_cast<const State&>(*state_.get()); }

  StorageRef state_;
};

inline void StreamOn<Cuda>::wait(const EventOn<Cuda>& event) const {
  if (cuda::this_thread->recording == nullptr) event.state().marker.wait_on(usable_queue());
}

template <>
class StreamScopeOn<Cuda> {
 public:
  [[nodiscard]] explicit StreamScopeOn(const StreamOn<Cuda>& stream) {
    cuda::Queue& queue = stream.usable_queue();
    const std::lock_guard lock(queue.gpu.mutex);
    enter(queue);
  }

  /// The stream may be destroyed as soon as the scope has ended.
  [[nodiscard]] explicit StreamScopeOn(cudaStream_t stream) {
    cuda::require_started();
    cuda::Gpu& gpu = gpu_of_stream(stream);
    const std::lock_guard lock(gpu.mutex);
    const bool needs_no_queue = cuda::is_default_stream(stream) || cuda::this_thread->recording != nullptr;
    enter(needs_no_queue ? gpu.default_queue : cuda::borrow(gpu, stream));
  }

  StreamScopeOn(const StreamScopeOn&) = delete;
  StreamScopeOn& operator=(const StreamScopeOn&) = delete;

  ~StreamScopeOn() {
    // Scopes that are members, or are held in an optional, may end in any order.
    cuda::ActiveScope** slot = &cuda::this_thread->scope;
    while (*slot != nullptr && *slot != &active_) slot = &(*slot)->outer;
    if (*slot != nullptr) *slot = active_.outer;
    if (*cuda::forked) return;
    cuda::Queue& queue = *active_.queue;
    const std::lock_guard lock(queue.gpu.mutex);
    if (--queue.scopes == 0 && queue.stream != queue.own_stream) give_back(queue);
    --queue.handles;
  }

 private:
  static cuda::Gpu& gpu_of_stream(cudaStream_t stream) {
    if (const cuda::Recording* recording = cuda::this_thread->recording) {
      if (stream == recording->outer.gpu.capture_stream) return recording->outer.gpu;
      fail<ValueError>({"StreamScope: work on your own cudaStream_t would run once, and not be recorded by this ",
                        "capture. Open the scope around the replay instead"});
    }
    if (cuda::is_default_stream(stream)) return cuda::gpu_of(cuda::current_device());
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cuda::check(cudaStreamIsCapturing(stream, &status), "StreamScope: cudaStreamIsCapturing");
    if (status != cudaStreamCaptureStatusNone) {
      fail<ValueError>({"StreamScope: this stream is capturing, and its graph would not keep our memory alive. Record ",
                        "with sinter::capture, and launch your own kernels there on current_stream(device)"});
    }
    Cuda device;
    cuda::check(cuda::driver::get_stream_device(stream, &device.ordinal), "StreamScope: cudaStreamGetDevice");
    return cuda::gpu_of(device);
  }

  /// Moves the queue back to its own stream, because the user may destroy theirs once the scope has ended.
  static void give_back(cuda::Queue& queue) noexcept {
    try {
      cuda::redirect(queue, queue.own_stream);
    } catch (const std::exception&) {
      cuda::succeeded(cudaStreamSynchronize(queue.stream.exchange(queue.own_stream)));
    }
  }

  void enter(cuda::Queue& queue) {
    ++queue.handles;
    ++queue.scopes;
    active_ = {&queue, std::exchange(cuda::this_thread->scope, &active_)};
  }

  cuda::ActiveScope active_{};
};

}  // namespace sinter::detail
