#pragma once

// Page-locked host memory. It is cached, because making it is slow and freeing it waits for every GPU.

#include <cstddef>
#include <mutex>

#include "sinter/cuda/runtime/memory.hpp"

namespace sinter::detail::cuda {

class PinnedBlock final : public Storage {
 public:
  PinnedBlock(SizeClass its_size, void* memory) : size(its_size) { data = memory; }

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
    static constinit ProcessWide<Shared> blocks{"pinned blocks"};
    return *blocks;
  }

  /// Pinning memory makes a context on the current GPU. The memory serves all, so one that has a context is chosen.
  static Cuda device_to_pin_on() {
    const Cuda current = current_device();
    const Gpu* const in_use = *first_gpu;
    return in_use != nullptr && driver::lacks_context(current) ? in_use->device : current;
  }

  static PinnedBlock* take_cached(SizeClass wanted) {
    const std::lock_guard lock(shared().mutex);
    return shared().cache.take(wanted);
  }

  /// Blocks smaller than this are cut from slabs of this size, which spares a slow driver call for each. Slabs are
  /// never freed.
  static constexpr std::size_t slab_bytes = 64 << 10;

  [[gnu::cold]] static void release_cached(int first_class) {
    if (this_thread->recording != nullptr) return;
    std::unique_lock lock(shared().mutex);
    BlockList<PinnedBlock> blocks = shared().cache.take_from(first_class);
    lock.unlock();
    while (const PinnedBlock* block = blocks.pop()) {
      succeeded(cudaFreeHost(block->data));
      delete block;
    }
  }

  [[gnu::cold]] static char* allocate_from_driver(std::size_t amount) {
    constexpr unsigned for_every_gpu = cudaHostAllocPortable | cudaHostAllocMapped;
    void* memory = nullptr;
    const cudaError_t code = cudaHostAlloc(&memory, amount, for_every_gpu);
    if (succeeded(code)) return static_cast<char*>(memory);
    if (code != cudaErrorMemoryAllocation) fail_with_code(code, "cudaHostAlloc");
    return nullptr;
  }

  [[gnu::noinline]] static PinnedBlock* take_on_miss(SizeClass wanted) {
    const CurrentDevice current(device_to_pin_on());
    for (Gpu* gpu = *first_gpu; gpu != nullptr; gpu = gpu->next) reclaim_pending(*gpu);
    if (PinnedBlock* block = take_cached(wanted)) return block;
    const OutsideCapture outside;
    if (wanted.index == large_class) release_cached(large_class);
    const std::size_t count = wanted.capacity < slab_bytes ? slab_bytes / wanted.capacity : 1;
    char* memory = allocate_from_driver(count * wanted.capacity);
    if (memory == nullptr) {
      release_cached(size_class(slab_bytes).index);
      memory = allocate_from_driver(count * wanted.capacity);
    }
    if (memory == nullptr) {
      fail<OutOfMemory>({"the host is out of page-locked memory: asked for ", describe_bytes(wanted.capacity),
                         ". Pin less at a time"});
    }
    for (std::size_t i = 1; i < count; ++i) (new PinnedBlock(wanted, memory + i * wanted.capacity))->dispose();
    return new PinnedBlock(wanted, memory);
  }

  void dispose() noexcept override {
    if (forked->load(std::memory_order_relaxed)) return;
    const std::lock_guard lock(shared().mutex);
    shared().cache.put(this);
  }
};

}  // namespace sinter::detail::cuda
