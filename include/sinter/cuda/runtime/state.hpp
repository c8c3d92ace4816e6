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
#include <vector>

#include "sinter/core/device.hpp"
#include "sinter/core/formula.hpp"
#include "sinter/cuda/runtime/size_classes.hpp"

namespace sinter::detail::cuda {

class Block;
struct FaultWatch;
struct Gpu;

/// The launches on one stream since it was last waited for. Any thread may read it after a fault.
class LaunchLog {
 public:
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

/// A stream, with what belongs to it. It serves one Stream or user's stream after another, always in order.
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
  std::atomic<QueueSet> followed{0};
  LaunchLog log;

  /// Held for a whole launch, so that threads can share the scratch. A capture holds that of the default queue, whose
  /// stream CUDA forbids meanwhile.
  std::recursive_mutex submit;
  Scratch scratch;

  // Guarded by Gpu::mutex.
  BlockCache<Block> cache;
  int scopes = 0;
  cudaStream_t last_borrowed = nullptr;
};

/// A point in a queue. The event is null where that point is known to be past.
struct Point {
  Queue* queue = nullptr;
  cudaEvent_t event = nullptr;
};

/// Memory that may be used again once some streams have reached some points.
struct Pending {
  std::vector<Point> points;
  BlockList<Block> blocks;
  StorageRef host_source;
  std::size_t staged_bytes = 0;
};

struct Gpu {
  explicit Gpu(Cuda its_device) : device(its_device), default_queue(*this, 1, cudaStreamLegacy) {}

  const Cuda device;
  int architecture = 0;
  /// Null on a GPU without pools.
  cudaMemPool_t pool = nullptr;
  /// For allocating and freeing outside the order of any queue.
  cudaStream_t side_stream = nullptr;
  /// The head of the list of queues.
  Queue default_queue;
  std::atomic<Gpu*> next{nullptr};

  /// Held by a capture and by a wait for the whole GPU, which would spoil it.
  std::mutex exclusive;
  cudaStream_t capture_stream = nullptr;

  /// Guards all below. Never held while waiting.
  std::recursive_mutex mutex;
  MemoryStats stats;
  /// Freed blocks that several streams used, not yet in `pending`.
  BlockList<Block> retired;
  std::vector<Pending> pending;
  std::size_t staged_bytes = 0;
  std::vector<cudaEvent_t> spare_events;
  FaultWatch* fault_watches = nullptr;
  /// The ordinals that were offered access to the pool.
  std::vector<int> peers;
};

/// The GPUs in use, in the order of their first use.
inline std::atomic<Gpu*> first_gpu{nullptr};

/// Memory on a GPU, and which streams use it.
struct DeviceStorage : Storage {
  /// The queue that it was allocated on; null for the user's memory.
  Queue* home = nullptr;
  /// Every other queue that has used it.
  std::atomic<QueueSet> guests{0};
  /// The queue that wrote it last, and the others that have read it since.
  std::atomic<Queue*> writer{nullptr};
  std::atomic<QueueSet> readers{0};

  /// The capture that allocated it, and the last one to have it in `outside`, with its place there.
  std::uint32_t made_in = 0;
  std::uint32_t listed_in = 0;
  std::size_t listed_at = 0;
};

/// What a capture gathers, and its graph then keeps.
struct Recording {
  struct Use {
    StorageRef storage;
    Access access;
  };

  Recording(Queue& its_outer, std::uint32_t its_number) : outer(its_outer), number(its_number) {}

  /// The queue that was current when the capture began.
  Queue& outer;
  const std::uint32_t number;
  std::vector<Use> outside;
  std::vector<StorageRef> host_sources;
  Scratch scratch;
  StorageRef random_state;
  std::uint64_t random_counters = 0;

  // Guarded by Gpu::mutex.
  bool open = true;
  std::vector<Block*> made;
  BlockCache<Block> cache;
};

/// One live StreamScope.
struct ScopeLink {
  Queue* queue;
  ScopeLink* outer;
};

struct ThreadState {
  Recording* recording = nullptr;
  ScopeLink* scope = nullptr;
};
inline thread_local ThreadState this_thread;

/// This thread's capture, if it is on this GPU.
inline Recording* recording_on(const Gpu& gpu) {
  Recording* recording = this_thread.recording;
  return recording != nullptr && &recording->outer.gpu == &gpu ? recording : nullptr;
}

}  // namespace sinter::detail::cuda
