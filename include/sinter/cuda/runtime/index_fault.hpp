#pragma once

// How a kernel reports a bad index without faulting. The report lies in pinned host memory, so reading it takes no
// copy.

#include <cuda_runtime.h>

#include <mutex>

#include "sinter/cuda/runtime/pinned.hpp"

namespace sinter::detail::cuda {

struct IndexFault {
  Index index;
  Index size;
  unsigned claimed;
  unsigned written;
};

/// Records an index that is out of range. Where several threads report, only the first is kept.
__device__ inline void report_bad_index(IndexFault* fault, Index index, Index size) {
  if (atomicCAS(&fault->claimed, 0U, 1U) != 0U) return;
  volatile IndexFault* report = fault;
  report->index = index;
  report->size = size;
  __threadfence_system();
  report->written = 1;
}

/// The IndexFault of one stream or graph, with the queue and thread that last launched a kernel with it. Gpu::mutex
/// guards it.
struct FaultWatch {
  StorageRef memory;
  FaultWatch* next = nullptr;
  bool has_owner = true;
  const Queue* queue = nullptr;
  const ThreadState* thread = nullptr;

  IndexFault* fault() const { return static_cast<IndexFault*>(memory->data); }

  void launched_on(Queue& launcher) {
    const std::lock_guard lock(launcher.gpu.mutex);
    queue = &launcher;
    thread = &this_thread;
  }
};

[[gnu::cold]] inline FaultWatch* new_fault_watch(Gpu& gpu) {
  StorageRef memory = PinnedBlock::allocate(sizeof(IndexFault));
  const std::lock_guard lock(gpu.mutex);
  for (FaultWatch* watch = gpu.fault_watches; watch != nullptr; watch = watch->next) {
    if (!std::exchange(watch->has_owner, true)) return watch;
  }
  *static_cast<IndexFault*>(memory->data) = {};
  return gpu.fault_watches = new FaultWatch{std::move(memory), gpu.fault_watches};
}

[[gnu::cold]] inline IndexFault take_report(Gpu& gpu, FaultWatch& watch, QueueSet launched_on) {
  finish(gpu, launched_on);  // A kernel that is still running would report again.
  const std::lock_guard lock(gpu.mutex);
  return std::exchange(*watch.fault(), {});
}

/// Throws for a bad index in a kernel of these queues or of this thread, and forgets all such reports.
inline void throw_index_fault(Gpu& gpu, QueueSet queues, const Label* culprit = nullptr) {
  IndexFault found{};
  std::unique_lock lock(gpu.mutex);
  for (FaultWatch* watch = gpu.fault_watches; watch != nullptr; watch = watch->next) {
    if (watch->queue == nullptr || ((watch->queue->bit & queues) == 0 && watch->thread != &this_thread)) continue;
    if (static_cast<volatile IndexFault*>(watch->fault())->written == 0) continue;
    const QueueSet launched_on = watch->queue->bit;
    lock.unlock();
    const IndexFault report = take_report(gpu, *watch, launched_on);
    if (found.written == 0) found = report;
    lock.lock();
  }
  if (found.written == 0) return;
  fail<IndexError>({culprit != nullptr ? describe(*culprit) : "a kernel since the last wait", ": index ", found.index,
                    " is out of range for an axis of size ", found.size, ", on ", device_name(gpu.device),
                    ". It touched no memory, and the GPU is still usable",
                    culprit != nullptr ? "" : ". Run with SINTER_SYNC=1 to find the kernel"});
}

}  // namespace sinter::detail::cuda
