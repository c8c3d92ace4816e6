#pragma once

// How a kernel reports a bad index without faulting. The report lies in pinned host memory, so reading it takes no
// copy. Threads compete to write it in the GPU's own memory, since an atomic on host memory would cross the bus.

#include <cuda_runtime.h>

#include <mutex>
#include <utility>

#include "sinter/core/bad_elements.hpp"
#include "sinter/cuda/runtime/pinned.hpp"

namespace sinter::detail::cuda {

enum class BadElement : unsigned { none, index, weights, key_count, length };

struct IndexReport {
  /// Of bad weights: their row, and the reason. Of a key count or a length: that number, and its limit.
  Index index;
  Index size;
  BadElement what;
};

/// Lies in the GPU's memory.
struct IndexFault {
  IndexReport* report;
  unsigned claimed;
};

/// Records an index that is out of range, or another bad element. Where several threads report, only the first is kept.
__device__ inline void report_bad_index(IndexFault* fault, Index index, Index size,
                                        BadElement what = BadElement::index) {
  if (atomicCAS(&fault->claimed, 0U, 1U) != 0U) return;
  volatile IndexReport* report = fault->report;
  report->index = index;
  report->size = size;
  __threadfence_system();
  report->what = what;
}

/// The IndexFault of one stream or graph, with the queue and thread that last launched a kernel with it. Gpu::mutex
/// guards it. It is never destroyed.
struct FaultWatch {
  struct OnHost {
    IndexReport report;
    /// What is copied to the GPU, to let the next thread claim the report.
    IndexFault unclaimed;
  };

  StorageRef pinned;
  IndexFault* fault = nullptr;
  FaultWatch* next = nullptr;
  bool has_owner = true;
  const Queue* queue = nullptr;
  const ThreadState* thread = nullptr;

  OnHost& on_host() const { return *static_cast<OnHost*>(pinned->data); }

  void launched_on(Queue& launcher) {
    const std::lock_guard lock(launcher.gpu.mutex);
    queue = &launcher;
    thread = &*this_thread;
  }

  /// Runs at once, and is no part of any capture.
  void withdraw_claim(Gpu& gpu) const {
    const CurrentDevice current(gpu.device);
    const OutsideCapture outside;
    check(cudaMemcpyAsync(fault, &on_host().unclaimed, sizeof(IndexFault), cudaMemcpyDefault, gpu.side_stream),
          "cudaMemcpyAsync");
    check(cudaStreamSynchronize(gpu.side_stream), "cudaStreamSynchronize");
  }
};

/// It does not come from the pool, where it would keep a whole chunk from ever going back to the driver.
[[gnu::cold]] inline IndexFault* allocate_index_fault(Gpu& gpu) {
  const OutsideCapture outside;
  void* memory = nullptr;
  if (succeeded(cudaMalloc(&memory, sizeof(IndexFault)))) return static_cast<IndexFault*>(memory);
  release_cached(gpu);
  check(cudaMalloc(&memory, sizeof(IndexFault)), "cudaMalloc");
  return static_cast<IndexFault*>(memory);
}

/// The GPU must be current.
[[gnu::cold]] inline FaultWatch* new_fault_watch(Gpu& gpu) {
  std::unique_lock lock(gpu.mutex);
  for (FaultWatch* watch = gpu.fault_watches; watch != nullptr; watch = watch->next) {
    if (!std::exchange(watch->has_owner, true)) return watch;
  }
  lock.unlock();
  FaultWatch watch{PinnedBlock::allocate(sizeof(FaultWatch::OnHost)), allocate_index_fault(gpu)};
  watch.on_host() = {{}, {&watch.on_host().report, 0}};
  watch.withdraw_claim(gpu);
  lock.lock();
  watch.next = gpu.fault_watches;
  return gpu.fault_watches = new FaultWatch(std::move(watch));
}

[[gnu::cold]] inline IndexReport take_report(Gpu& gpu, FaultWatch& watch, QueueSet launched_on) {
  finish(gpu, launched_on);  // A kernel that is still running would report again.
  std::unique_lock lock(gpu.mutex);
  const IndexReport report = std::exchange(watch.on_host().report, {});
  lock.unlock();
  watch.withdraw_claim(gpu);
  return report;
}

/// Throws for a bad element in a kernel of these queues or of this thread, and forgets all such reports.
inline void throw_index_fault(Gpu& gpu, QueueSet queues, const Label* culprit = nullptr) {
  IndexReport found{};
  std::unique_lock lock(gpu.mutex);
  for (FaultWatch* watch = gpu.fault_watches; watch != nullptr; watch = watch->next) {
    if (watch->queue == nullptr || ((watch->queue->bit & queues) == 0 && watch->thread != &*this_thread)) continue;
    if (static_cast<volatile IndexReport&>(watch->on_host().report).what == BadElement::none) continue;
    const QueueSet launched_on = watch->queue->bit;
    lock.unlock();
    const IndexReport report = take_report(gpu, *watch, launched_on);
    if (found.what == BadElement::none) found = report;
    lock.lock();
  }
  if (found.what == BadElement::none) return;
  if (found.what == BadElement::key_count) {
    fail_on_key_count(
        found.index, found.size,
        text({", on ", device_name(gpu.device), ". Its heads touched no memory, and the GPU is still usable"}));
  }
  if (found.what == BadElement::length) {
    fail_on_length("LSTM or GRU", found.index, found.size,
                   text({", on ", device_name(gpu.device), ". It touched no memory, and the GPU is still usable"}));
  }
  if (found.what == BadElement::weights) {
    const char* const outcome = found.size == weight_not_finite ? "Its group reads as NaN" : "That row drew 0";
    fail_on_weights(found.size, found.index,
                    text({", on ", device_name(gpu.device), ". ", outcome, ", and the GPU is still usable"}));
  }
  fail<IndexError>({culprit != nullptr ? describe(*culprit) : "a kernel since the last wait", ": index ", found.index,
                    " is out of range for an axis of size ", found.size, ", on ", device_name(gpu.device),
                    ". It touched no memory, and the GPU is still usable",
                    culprit != nullptr ? "" : ". Run with SINTER_SYNC=1 to find the kernel"});
}

}  // namespace sinter::detail::cuda
