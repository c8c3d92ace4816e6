#pragma once

// GPU memory: a cache for each stream, over a stream-ordered pool. A warm loop reaches only the cache, and freeing
// never calls CUDA, so it is safe on any thread, under capture and after main.

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>

#include "sinter/cuda/runtime/ordering.hpp"

namespace sinter::detail::cuda {

/// What an allocation is for. The statistics count scratch apart from tensors, and a graph never reuses a temporary's
/// memory as scratch.
enum class Purpose { tensor, scratch };

/// An allocation. When its last handle goes, the same object waits in a cache for the next tensor.
class Block final : public DeviceStorage {
 public:
  explicit Block(SizeClass its_size) : size(its_size) {}

  /// The figure in `stats` that counts this block while it is in use.
  std::size_t& account(MemoryStats& stats) const {
    switch (purpose) {
      case Purpose::tensor: return stats.in_use;
      case Purpose::scratch: return stats.scratch;
    }
    __builtin_unreachable();
  }

  const SizeClass size;
  // Guarded by Gpu::mutex.
  Purpose purpose = Purpose::tensor;
  Block* next = nullptr;
  /// The graph that has this block's address in its launches.
  Recording* owner = nullptr;

 private:
  void dispose() noexcept override {
    if (forked->load(std::memory_order_relaxed)) return;
    Gpu& gpu = allocating_queue->gpu;
    const std::lock_guard lock(gpu.mutex);
    if (owner != nullptr) {
      if (owner->open) owner->cache.put(this);
      return;
    }
    account(gpu.stats) -= size.capacity;
    gpu.stats.cached += size.capacity;
    if (other_queues == 0) {
      allocating_queue->cache.put(this);
    } else {
      gpu.retired.push(this);
    }
  }
};

/// Records an event on each other stream that used a retired block, which tells when the block can be reused. The
/// stream that allocated a block needs no event, because the block returns to that stream's own cache.
inline void record_events_for_retired(Gpu& gpu) {
  std::unique_lock lock(gpu.mutex);
  if (gpu.retired.first() == nullptr) return;
  Ref batch(new PendingRelease);
  batch->blocks.take_all(std::move(gpu.retired));
  lock.unlock();
  QueueSet users = 0;
  for (const Block* block = batch->blocks.first(); block != nullptr; block = block->next) users |= block->other_queues;
  try {
    for (Queue* queue = &gpu.default_queue; queue != nullptr; queue = queue->next) {
      if ((queue->bit & users) != 0) batch->events.push_back(EventMarker(*queue).release());
    }
  } catch (...) {
    lock.lock();
    gpu.retired.take_all(std::move(batch->blocks));
    throw;
  }
  lock.lock();
  gpu.pending.push_back(batch.leak());
}

/// Whether all the events of a pending release have happened. `busy` gathers the queues found unfinished, whose later
/// events need no query.
inline bool is_done(const PendingRelease& pending, QueueSet& busy) {
  for (const QueueEvent& marked : pending.events) {
    if (marked.event == nullptr || ((busy & marked.queue->bit) == 0 && succeeded(cudaEventQuery(marked.event))))
      continue;
    busy |= marked.queue->bit;
    return false;
  }
  return true;
}

/// Takes back the pending memory that the GPU has finished with. Does not wait.
[[gnu::noinline]] inline void reclaim_pending(Gpu& gpu) {
  const std::lock_guard lock(gpu.mutex);
  if (gpu.pending.empty()) return;
  const OutsideCapture outside;
  QueueSet busy = 0;
  int kept = 0;
  for (PendingRelease* pending : gpu.pending) {
    if (!is_done(*pending, busy)) {
      gpu.pending[kept++] = pending;
      continue;
    }
    for (const QueueEvent& marked : pending->events) recycle(marked);
    while (Block* block = pending->blocks.pop()) block->allocating_queue->cache.put(block);
    gpu.staged_bytes -= pending->staged_bytes;
    pending->release();
  }
  while (gpu.pending.size() > kept) gpu.pending.pop_back();
}

inline void reclaim_freed(Gpu& gpu) {
  record_events_for_retired(gpu);
  reclaim_pending(gpu);
}

/// Returns cached blocks to the pool or the driver, in the order of `stream`.
inline void free_blocks(Gpu& gpu, BlockList<Block> blocks, cudaStream_t stream) {
  while (Block* block = blocks.pop()) {
    succeeded(gpu.pool != nullptr ? cudaFreeAsync(block->data, stream) : cudaFree(block->data));
    const std::lock_guard lock(gpu.mutex);
    gpu.stats.cached -= block->size.capacity;
    delete block;
  }
}

/// Waits for our work on the GPU, and gives all the memory that is not in use back to the driver.
[[gnu::cold]] inline void release_cached(Gpu& gpu) {
  const CurrentDevice current(gpu.device);
  const OutsideCapture outside;
  BlockList<Block> blocks;
  {
    const std::lock_guard lock(gpu.mutex);
    for (Queue* queue = &gpu.default_queue; queue != nullptr; queue = queue->next) {
      blocks.take_all(queue->cache.take_from(0));
    }
    for (PendingRelease* pending : gpu.pending) blocks.take_all(std::move(pending->blocks));
    blocks.take_all(std::move(gpu.retired));
  }
  finish(gpu, all_queues);
  free_blocks(gpu, std::move(blocks), gpu.side_stream);
  check(cudaStreamSynchronize(gpu.side_stream), "cudaStreamSynchronize");
  if (gpu.pool != nullptr) succeeded(cudaMemPoolTrimTo(gpu.pool, 0));
}

inline MemoryStats memory_stats(Gpu& gpu) {
  std::uint64_t reserved = 0;
  std::uint64_t used = 0;
  const OutsideCapture outside;
  const bool has_pool = gpu.pool != nullptr &&
                        succeeded(cudaMemPoolGetAttribute(gpu.pool, cudaMemPoolAttrReservedMemCurrent, &reserved)) &&
                        succeeded(cudaMemPoolGetAttribute(gpu.pool, cudaMemPoolAttrUsedMemCurrent, &used));
  const std::lock_guard lock(gpu.mutex);
  MemoryStats stats = gpu.stats;
  if (has_pool && reserved > used) stats.cached += reserved - used;
  return stats;
}

[[gnu::cold]] inline std::string describe_bytes(std::size_t bytes) {
  constexpr std::size_t mebibyte = 1 << 20;
  return bytes < mebibyte ? text({bytes, " bytes"}) : text({bytes, " bytes (", bytes / mebibyte, " MiB)"});
}

[[noreturn, gnu::cold]] inline void fail_out_of_memory(Gpu& gpu, const std::string& request) {
  const CurrentDevice current(gpu.device);
  const OutsideCapture outside;
  std::size_t free = 0;
  std::size_t total = 0;
  succeeded(cudaMemGetInfo(&free, &total));
  const MemoryStats stats = memory_stats(gpu);
  fail<OutOfMemory>({device_name(gpu.device), " is out of memory: ", request, ", with ",
                     describe_bytes(stats.in_use + stats.scratch), " in use, ", describe_bytes(stats.cached),
                     " cached and ", describe_bytes(free), " free of ", describe_bytes(total),
                     ". Use a smaller batch, drop tensors that are no longer needed, or see in nvidia-smi what else ",
                     "fills the GPU"});
}

/// Allocates memory that the queue's next work may use. Returns null where the GPU is out of memory.
inline void* allocate_from_driver(Queue& queue, std::size_t bytes) {
  Gpu& gpu = queue.gpu;
  const CurrentDevice current(gpu.device);
  const OutsideCapture outside;
  void* data = nullptr;
  cudaError_t code = cudaSuccess;
  if (gpu.pool == nullptr) {
    code = cudaMalloc(&data, bytes);
  } else if (recording_on(gpu) != nullptr) {
    // An allocation on the capture stream would belong to the graph, and be valid only while the graph ran.
    code = cudaMallocFromPoolAsync(&data, bytes, gpu.pool, gpu.side_stream);
    if (code == cudaSuccess) code = cudaStreamSynchronize(gpu.side_stream);
  } else {
    // Cached large blocks go back to the pool first: they seldom fit a request exactly, and the pool can split and join
    // them.
    const auto stream_lock = lock_stream(queue);
    const std::lock_guard lock(gpu.mutex);
    free_blocks(gpu, queue.cache.take_from(large_class), queue.stream);
    code = cudaMallocFromPoolAsync(&data, bytes, gpu.pool, queue.stream);
  }
  if (succeeded(code)) return data;
  if (code != cudaErrorMemoryAllocation) fail_with_code(code, "allocating GPU memory");
  return nullptr;
}

inline Block* take_cached(Queue& queue, SizeClass size) {
  Block* block = queue.cache.take(size);
  if (block != nullptr) queue.gpu.stats.cached -= size.capacity;
  return block;
}

[[gnu::noinline]] inline Block* take_on_miss(Queue& queue, SizeClass size, std::size_t bytes) {
  Gpu& gpu = queue.gpu;
  reclaim_freed(gpu);
  if (const std::lock_guard lock(gpu.mutex); Block* block = take_cached(queue, size)) return block;
  void* data = allocate_from_driver(queue, size.capacity);
  if (data == nullptr) {
    release_cached(gpu);
    data = allocate_from_driver(queue, size.capacity);
  }
  if (data == nullptr) fail_out_of_memory(gpu, text({"asked for ", describe_bytes(bytes)}));
  auto* block = new Block(size);
  block->data = data;
  block->allocating_queue = &queue;
  return block;
}

[[gnu::noinline]] inline StorageRef allocate(Queue& queue, std::size_t bytes, Purpose purpose) {
  Gpu& gpu = queue.gpu;
  const SizeClass size = size_class(bytes);
  Recording* recording = this_thread->recording;
  std::unique_lock lock(gpu.mutex);
  Block* block = recording != nullptr && purpose == Purpose::tensor ? recording->cache.take(size) : nullptr;
  if (block == nullptr) {
    block = take_cached(queue, size);
    if (block == nullptr) {
      lock.unlock();
      block = take_on_miss(queue, size, bytes);
      lock.lock();
    }
    block->purpose = purpose;
    block->account(gpu.stats) += size.capacity;
    if (gpu.stats.in_use > gpu.stats.peak_in_use) gpu.stats.peak_in_use = gpu.stats.in_use;
    if (recording != nullptr) recording->allocated.push_back(block);
  }
  block->owner = recording;
  block->allocated_in = recording != nullptr ? recording->number : 0;
  block->bytes = bytes;
  block->read_only = false;
  block->read_by_capture.store(0, std::memory_order_relaxed);
  block->other_queues.store(0, std::memory_order_relaxed);
  block->readers.store(0, std::memory_order_relaxed);
  block->writer.store(&queue, std::memory_order_relaxed);
  return StorageRef(block);
}

}  // namespace sinter::detail::cuda
