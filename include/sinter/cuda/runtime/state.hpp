#pragma once

// What the runtime knows about each GPU, stream and capture. A Gpu and its queues are never destroyed, since tensors
// may outlive main.
//
// Locks are taken in this order: Gpu::exclusive, another queue's `submit`, the default queue's, Gpu::mutex.

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>

#include "sinter/core/device.hpp"
#include "sinter/core/formula.hpp"
#include "sinter/core/process_state.hpp"
#include "sinter/cuda/runtime/size_classes.hpp"

namespace sinter::detail::cuda {

class Block;
struct FaultWatch;
struct Gpu;

/// The launches on one stream since it was last waited for. Any thread may read it after a fault.
class LaunchLog {
 public:
  /// How many of the latest launches an error message lists.
  static constexpr std::uint64_t kept = 16;

  void add(Label label) {
    const std::uint64_t position = end();
    kinds_[position % kept].store(label.kind, std::memory_order_relaxed);
    formulas_[position % kept].store(label.formula, std::memory_order_relaxed);
    end_.store(position + 1, std::memory_order_release);
  }
  void forget_before(std::uint64_t position) {
    if (position > begin()) begin_.store(position, std::memory_order_relaxed);
  }
  std::uint64_t begin() const { return begin_.load(std::memory_order_relaxed); }
  std::uint64_t end() const { return end_.load(std::memory_order_acquire); }
  Label operator[](std::uint64_t position) const { return {kinds_[position % kept], formulas_[position % kept]}; }

 private:
  std::atomic<const char*> kinds_[kept] = {};
  std::atomic<const Formula*> formulas_[kept] = {};
  std::atomic<std::uint64_t> begin_{0};
  std::atomic<std::uint64_t> end_{0};
};

/// Memory that kernels work in, private to one stream or graph. Each part is made on first use.
struct Scratch {
  StorageRef tickets;
  StorageRef workspace;
  FaultWatch* fault_watch = nullptr;
};

/// A bit for each of a GPU's queues. The last bit stands for all queues from the 64th on.
using QueueSet = std::uint64_t;
inline constexpr QueueSet shared_bit = QueueSet{1} << 63;
inline constexpr QueueSet all_queues = ~QueueSet{0};

/// A CUDA stream with its block cache, scratch memory and launch log. A queue is reused for one Stream or user's stream
/// after another, and all the work that it is given stays in order.
struct Queue {
  Queue(Gpu& its_gpu, QueueSet its_bit, cudaStream_t created)
      : gpu(its_gpu), bit(its_bit), own_stream(created), stream(created) {}

  bool is_default() const { return own_stream == cudaStreamLegacy; }

  Gpu& gpu;
  const QueueSet bit;
  cudaStream_t own_stream;
  /// Where work goes: the user's stream during a StreamScope around it, and otherwise our own.
  std::atomic<cudaStream_t> stream;
  std::atomic<Queue*> next{nullptr};
  std::atomic<int> handles{0};
  /// The queues that this one was made to wait for since the host last waited for it.
  std::atomic<QueueSet> waited_on{0};
  LaunchLog log;

  /// This mutex is held for a whole launch, so that threads can share the scratch memory. A capture holds the default
  /// queue's mutex, because CUDA forbids the default stream during a capture.
  std::recursive_mutex submit;
  Scratch scratch;

  // Guarded by Gpu::mutex.
  BlockCache<Block> cache;
  int scopes = 0;
  cudaStream_t last_borrowed = nullptr;
};

/// An event recorded on a queue. The event is null where the work before it is known to be done.
struct QueueEvent {
  Queue* queue = nullptr;
  cudaEvent_t event = nullptr;
};

/// Memory that may be used again once all of `events` have happened.
struct PendingRelease : Counted {
  SmallVector<QueueEvent> events;
  BlockList<Block> blocks;
  StorageRef host_source;
  std::size_t staged_bytes = 0;
};

struct Gpu {
  explicit Gpu(Cuda its_device) : device(its_device), default_queue(*this, 1, cudaStreamLegacy) {}

  const Cuda device;
  int architecture = 0;
  /// The pool is null on a GPU that does not support pools.
  cudaMemPool_t pool = nullptr;
  /// A stream for allocating and freeing outside the order of any queue.
  cudaStream_t side_stream = nullptr;
  /// The head of the list of queues.
  Queue default_queue;
  std::atomic<Gpu*> next{nullptr};

  /// A wait for the whole GPU would invalidate a capture, so both hold this mutex.
  std::mutex exclusive;
  cudaStream_t capture_stream = nullptr;

  /// This mutex guards all the members below. It is never held while waiting for the GPU.
  std::recursive_mutex mutex;
  MemoryStats stats;
  /// Freed blocks that several streams used, not yet in `pending`.
  BlockList<Block> retired;
  /// Each holds one reference.
  SmallVector<PendingRelease*> pending;
  std::size_t staged_bytes = 0;
  SmallVector<cudaEvent_t> spare_events;
  FaultWatch* fault_watches = nullptr;
  /// The ordinals that were offered access to the pool.
  SmallVector<int> peers;
};

/// The GPUs in use, in the order of their first use.
inline constinit ProcessWide<std::atomic<Gpu*>> first_gpu{"GPUs"};

/// Memory on a GPU, and which streams use it.
struct DeviceStorage : Storage {
  /// The queue that the memory was allocated on, or null for memory that the user owns.
  Queue* allocating_queue = nullptr;
  /// Every other queue that has used the memory.
  std::atomic<QueueSet> other_queues{0};
  /// The queue that wrote the memory last, and the other queues that have read it since.
  std::atomic<Queue*> writer{nullptr};
  std::atomic<QueueSet> readers{0};

  /// The number of the last capture to list the memory in `external_uses`, with its position in that list.
  std::uint32_t listed_in = 0;
  int listed_at = 0;
};

/// The resources that a capture gathers, and that its graph then keeps.
struct Recording {
  struct Use {
    Storage* storage;
    Access access;
  };

  Recording(Queue& its_outer, std::uint32_t its_number) : outer(its_outer), number(its_number) {}

  /// The queue that was current when the capture began.
  Queue& outer;
  const std::uint32_t number;
  /// The storage that the body uses but did not allocate.
  SmallVector<Use> external_uses;
  References external_storage;
  References host_sources;
  Scratch scratch;
  StorageRef random_state;
  std::uint64_t random_counters = 0;

  // Guarded by Gpu::mutex.
  bool open = true;
  SmallVector<Block*> allocated;
  BlockCache<Block> cache;
};

/// One live StreamScope, in this thread's list of them from the innermost outwards.
struct ActiveScope {
  Queue* queue;
  ActiveScope* outer;
};

struct ThreadState {
  Recording* recording = nullptr;
  ActiveScope* scope = nullptr;
};
inline constinit thread_local PerThread<ThreadState> this_thread{"capture and streams"};

/// This thread's capture, if it is on this GPU.
inline Recording* recording_on(const Gpu& gpu) {
  Recording* recording = this_thread->recording;
  return recording != nullptr && &recording->outer.gpu == &gpu ? recording : nullptr;
}

}  // namespace sinter::detail::cuda
