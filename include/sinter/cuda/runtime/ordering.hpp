#pragma once

// Orders streams with each other, so that work on a tensor runs in the order in which it was written.

#include <mutex>
#include <utility>
#include <vector>

#include "sinter/cuda/runtime/device.hpp"

namespace sinter::detail::cuda {

/// Keeps the queue's stream usable while the lock is held: no capture can begin and forbid it, and no StreamScope can
/// hand it back to the user.
inline std::unique_lock<std::recursive_mutex> lock_stream(Queue& queue) {
  return std::unique_lock(queue.is_default() ? queue.submit : queue.gpu.mutex);
}

inline void recycle(QueueEvent marked) {
  if (marked.event == nullptr || *forked) return;
  const std::lock_guard lock(marked.queue->gpu.mutex);
  marked.queue->gpu.spare_events.push_back(marked.event);
}

/// An event recorded after all the work that a queue has been given so far.
class EventMarker {
 public:
  explicit EventMarker(Queue& queue) : EventMarker(QueueEvent{&queue}) {
    Gpu& gpu = queue.gpu;
    // A capture begins by waiting for the default stream, so that stream has no work to mark.
    if (queue.is_default() && recording_on(gpu) != nullptr) return;
    const CurrentDevice current(gpu.device);
    const auto stream_lock = lock_stream(queue);
    const std::lock_guard lock(gpu.mutex);
    if (gpu.spare_events.empty()) {
      check(cudaEventCreateWithFlags(&marked_.event, cudaEventDisableTiming), "cudaEventCreate");
    } else {
      marked_.event = gpu.spare_events.pop_back();
    }
    check(cudaEventRecord(marked_.event, queue.stream), "cudaEventRecord");
  }
  EventMarker(const EventMarker&) = delete;
  EventMarker& operator=(const EventMarker&) = delete;
  ~EventMarker() { recycle(marked_); }

  Queue& queue() const { return *marked_.queue; }
  /// Gives up the event, which the caller must pass to `recycle`.
  QueueEvent release() { return std::exchange(marked_, {}); }

  void wait_on_host() const {
    if (marked_.event != nullptr) check(cudaEventSynchronize(marked_.event), "cudaEventSynchronize");
  }

  /// Holds back the later work of `waiter`, which may be on another GPU.
  void wait_on(Queue& waiter) const {
    if (marked_.event == nullptr) return;
    const CurrentDevice current(waiter.gpu.device);
    const auto lock = lock_stream(waiter);
    check(cudaStreamWaitEvent(waiter.stream, marked_.event, 0), "cudaStreamWaitEvent");
    if (&waiter.gpu == &queue().gpu) waiter.waited_on |= queue().bit | queue().waited_on;
  }

 private:
  explicit EventMarker(QueueEvent marked) : marked_(marked) {}

  QueueEvent marked_;
};

inline void order_after(Queue& waiter, Queue& other) {
  if (&waiter != &other) EventMarker(other).wait_on(waiter);
}

/// Waits for all the work that these queues have been given so far.
inline void finish(Gpu& gpu, QueueSet queues) {
  const OutsideCapture outside;
  for (Queue* queue = &gpu.default_queue; queue != nullptr; queue = queue->next) {
    if ((queue->bit & queues) != 0) EventMarker(*queue).wait_on_host();
  }
}

/// Waits as `finish` does but never throws, for use in destructors. Where the wait fails, CUDA has faulted or shut
/// down, and runs nothing more.
inline void finish_quietly(Gpu& gpu, QueueSet queues) noexcept {
  if (queues == 0 || *forked) return;
  try {
    finish(gpu, queues);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

[[gnu::noinline]] inline void move_between_queues(Queue& queue, DeviceStorage& storage, Access access) {
  if (&queue != storage.allocating_queue) storage.other_queues |= queue.bit;
  if (Queue* writer = storage.writer) order_after(queue, *writer);
  if (access == Access::read) {
    storage.readers |= queue.bit;
    return;
  }
  const QueueSet readers = storage.readers;
  for (Queue* reader = &queue.gpu.default_queue; reader != nullptr; reader = reader->next) {
    if ((reader->bit & readers) != 0) order_after(queue, *reader);
  }
  storage.writer = &queue;
  storage.readers = 0;
}

/// Orders the queue's next use of the storage after its uses on other queues: a read waits for the last write, and a
/// write waits for the reads too.
inline void use_on(Queue& queue, DeviceStorage& storage, Access access) {
  const bool wrote_last = storage.writer.load(std::memory_order_acquire) == &queue;
  const QueueSet readers = storage.readers.load(std::memory_order_acquire);
  const bool in_order =
      access == Access::read ? wrote_last || (readers & queue.bit & ~shared_bit) != 0 : wrote_last && readers == 0;
  if (!in_order) move_between_queues(queue, storage, access);
}

/// Notes that the graph being recorded uses the storage, so that each replay can be ordered with its other uses.
[[gnu::noinline]] inline void use_in(Recording& recording, DeviceStorage& storage, Access access) {
  if (storage.allocated_in == recording.number) return;
  if (storage.listed_in != recording.number) {
    recording.external_storage.add(&storage);
    recording.external_uses.push_back({&storage, access});
    storage.listed_in = recording.number;
    storage.listed_at = recording.external_uses.size() - 1;
  }
  if (access == Access::write) {
    recording.external_uses[storage.listed_at].access = Access::write;
  } else {
    storage.read_by_capture.store(recording.number, std::memory_order_relaxed);
  }
}

/// Announces that this thread's next work on the device uses the storage.
inline void touch(Cuda device, Storage& storage, Access access) {
  Queue& queue = current_queue(device);
  if (Recording* recording = this_thread->recording) {
    use_in(*recording, static_cast<DeviceStorage&>(storage), access);
  } else {
    use_on(queue, static_cast<DeviceStorage&>(storage), access);
  }
}

}  // namespace sinter::detail::cuda
