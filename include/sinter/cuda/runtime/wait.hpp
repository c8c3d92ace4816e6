#pragma once

// Where the host waits for a GPU, and learns what went wrong there.

#include <cstdint>
#include <mutex>
#include <utility>

#include "sinter/cuda/runtime/index_fault.hpp"

namespace sinter::detail::cuda {

inline void refuse_wait_under_capture(const char* what) {
  if (this_thread->recording == nullptr) return;
  fail<ValueError>({"capture: the body waits for the GPU (", what, "), but nothing runs until the graph is replayed. ",
                    "Leave the value in a tensor, and read it after the replay"});
}

/// Runs after a successful wait for a queue's first `launches`: it drops them from the log, reclaims memory, and throws
/// if one of them met a bad index.
inline void after_wait(Queue& queue, std::uint64_t launches) {
  queue.log.forget_before(launches);
  reclaim_freed(queue.gpu);
  throw_index_fault(queue.gpu, queue.bit | queue.waited_on.exchange(0));
}

inline void wait_for(Queue& queue) {
  const std::uint64_t launches = queue.log.end();
  EventMarker(queue).wait_on_host();
  after_wait(queue, launches);
}

inline void synchronize(Cuda device) {
  Gpu& gpu = gpu_of(device);
  refuse_wait_under_capture("synchronize");
  SmallVector<std::uint64_t> launches;
  for (const Queue* queue = &gpu.default_queue; queue != nullptr; queue = queue->next) {
    launches.push_back(queue->log.end());
  }
  {
    const CurrentDevice current(device);
    const std::lock_guard no_capture(gpu.exclusive);
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }
  Queue* queue = &gpu.default_queue;
  for (const std::uint64_t count : launches) std::exchange(queue, queue->next)->log.forget_before(count);
  reclaim_freed(gpu);
  throw_index_fault(gpu, all_queues);
}

}  // namespace sinter::detail::cuda
