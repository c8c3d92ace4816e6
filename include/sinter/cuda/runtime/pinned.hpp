#pragma once

// Page-locked host memory. It is cached, because making it is slow and freeing it waits for every GPU.

#include <cstddef>
#include <mutex>

#include "sinter/cuda/runtime/memory.hpp"

namespace sinter::detail::cuda {

class PinnedBlock final : public Storage {
 public:
  explicit PinnedBlock(SizeClass its_size) : size(its_size) {}

  static StorageRef allocate(std::size_t bytes) {
    require_started();
    const SizeClass size = size_class(bytes);
    PinnedBlock* block = take_cached(size);
    if (block == nullptr) block = take_on_miss(size);
    block->bytes = bytes;
    block->read_only = false;
    return StorageRef(block);
  }

  const SizeClass size;
  PinnedBlock* next = nullptr;

 private:
  struct Shared {
    std::mutex mutex;
    BlockCache<PinnedBlock> cache;
  };

  static Shared& shared() {
    static auto* const never_destroyed = new Shared;
    return *never_destroyed;
  }

  static PinnedBlock* take_cached(SizeClass wanted) {
    const std::lock_guard lock(shared().mutex);
    return shared().cache.take(wanted);
  }

  enum class Release { large_blocks, all_blocks };

  static void release_cached(Release which) {
    if (this_thread.recording != nullptr) return;
    std::unique_lock lock(shared().mutex);
    BlockList<PinnedBlock> blocks = shared().cache.take_large();
    if (which == Release::all_blocks) shared().cache.empty_into(blocks);
    lock.unlock();
    while (const PinnedBlock* block = blocks.pop()) {
      succeeded(cudaFreeHost(block->data));
      delete block;
    }
  }

  [[gnu::noinline]] static PinnedBlock* take_on_miss(SizeClass wanted) {
    for (Gpu* gpu = first_gpu; gpu != nullptr; gpu = gpu->next) reclaim_pending(*gpu);
    if (PinnedBlock* block = take_cached(wanted)) return block;
    const OutsideCapture outside;
    if (wanted.index == large_class) release_cached(Release::large_blocks);
    constexpr unsigned for_every_gpu = cudaHostAllocPortable | cudaHostAllocMapped;
    void* memory = nullptr;
    cudaError_t code = cudaHostAlloc(&memory, wanted.capacity, for_every_gpu);
    if (code == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      release_cached(Release::all_blocks);
      code = cudaHostAlloc(&memory, wanted.capacity, for_every_gpu);
    }
    if (!succeeded(code) && code == cudaErrorMemoryAllocation) {
      fail<OutOfMemory>({"the host is out of page-locked memory: asked for ", describe_bytes(wanted.capacity),
                         ". Pin less at a time"});
    }
    check(code, "cudaHostAlloc");
    auto* block = new PinnedBlock(wanted);
    block->data = memory;
    return block;
  }

  void dispose() noexcept override {
    if (forked.load(std::memory_order_relaxed)) return;
    const std::lock_guard lock(shared().mutex);
    shared().cache.put(this);
  }
};

}  // namespace sinter::detail::cuda
