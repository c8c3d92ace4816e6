#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>

#include "sinter/core/device.hpp"
#include "sinter/core/process_state.hpp"

#ifdef __ELF__
// Null unless the program is linked with AddressSanitizer, which any one of its files can bring about.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((weak)) int __asan_address_is_poisoned(void const volatile* address);
#endif

namespace sinter::detail::host {

inline constexpr std::size_t alignment = 64;

/// A processor takes a load for a recent store whose address ends alike, so a target that lies a line or two past an
/// input within its page slows a map by half. Blocks in a row from malloc would lie just so.
constexpr std::align_val_t alignment_for(std::size_t bytes) {
  return std::align_val_t{bytes < 16384 ? alignment : 512};
}

/// Whether freed memory is kept for reuse. Under AddressSanitizer that would hide overruns and uses after free.
inline bool caches_memory() {
#ifdef __ELF__
  return &__asan_address_is_poisoned == nullptr;
#else
  return true;
#endif
}

/// Hands out aligned blocks and keeps the freed ones by size, so that a warm loop takes no page fault. It keeps at most
/// twice the peak in use, within 64 MiB and 1 GiB, and less where memory is scarce. It has no destructor, and so still
/// works after main returns.
class Pool {
 public:
  /// Every block has this much room for its owner's bookkeeping, ahead of the bytes asked for.
  static constexpr std::size_t header_bytes = alignment;

  /// A block of header_bytes + bytes.
  [[gnu::noinline]] void* take(std::size_t bytes) {
    if (bytes > max_request) fail_for(bytes);
    const SizeClass size = size_class(bytes);
    lock();
    void* block = pop(size.index);
    if (block == nullptr) {
      unlock();
      block = allocate(header_bytes + size.bytes, bytes);
      lock();
    }
    stats_.in_use += size.bytes;
    if (stats_.in_use > stats_.peak_in_use) stats_.peak_in_use = stats_.in_use;
    unlock();
    return block;
  }

  [[gnu::noinline]] void give_back(void* block, std::size_t bytes) noexcept {
    const SizeClass size = size_class(bytes);
    const bool keep = size.index != uncached;
    lock();
    stats_.in_use -= size.bytes;
    if (keep) push(size, block);
    const std::size_t limit = cache_limit();
    const bool overfull = stats_.cached > limit;
    unlock();
    if (!keep) deallocate(block, header_bytes + size.bytes);
    if (overfull) trim(limit);
  }

  /// Frees cached blocks, of the sizes longest unused first, until at most `limit` bytes are left.
  [[gnu::cold]] void trim(std::size_t limit = 0) noexcept {
    for (;;) {
      lock();
      FreeBlock* block = stats_.cached > limit ? pop(stalest_class()) : nullptr;
      unlock();
      if (block == nullptr) return;
      deallocate(block, header_bytes + block->bytes);
    }
  }

  MemoryStats stats() {
    lock();
    const MemoryStats copy = stats_;
    unlock();
    return copy;
  }

  /// Memory straight from the system, which the statistics leave out. A failure names the bytes `asked` for.
  [[gnu::cold]] void* allocate(std::size_t bytes, std::size_t asked) {
    void* block = ::operator new(bytes, alignment_for(bytes), std::nothrow);
    if (block == nullptr) {
      trim();
      block = ::operator new(bytes, alignment_for(bytes), std::nothrow);
    }
    note_allocation(bytes, block != nullptr);
    if (block == nullptr) fail_for(asked);
    advise_huge_pages(block, bytes);
    return block;
  }
  static void deallocate(void* block, std::size_t bytes) noexcept { ::operator delete(block, alignment_for(bytes)); }

  void lock() noexcept { pthread_mutex_lock(&mutex_); }
  void unlock() noexcept { pthread_mutex_unlock(&mutex_); }

 private:
  static constexpr std::size_t max_request = std::size_t{1} << 46;
  static constexpr std::size_t min_cache = std::size_t{64} << 20;
  static constexpr std::size_t max_cache = std::size_t{1} << 30;
  /// Under a limit on the process's memory, the cache takes at most one part in this many.
  static constexpr std::size_t parts_of_limit = 16;
  /// Reading that limit is a system call, so it is read again only after this much has been allocated.
  static constexpr std::size_t bytes_between_readings = std::size_t{1} << 20;
  /// The class, always empty, of blocks that go straight back to the system. It follows that of max_cache.
  static constexpr int uncached = 92;

  struct SizeClass {
    int index;
    std::size_t bytes;
  };
  struct FreeBlock {
    FreeBlock* next;
    std::size_t bytes;
  };
  struct FreeList {
    FreeBlock* first = nullptr;
    std::uint64_t last_used = 0;
  };

  /// Multiples of 64 up to 512, then four sizes to each doubling.
  static SizeClass size_class(std::size_t bytes) {
    if (bytes > max_cache || !caches_memory()) return {uncached, bytes};
    const std::size_t last = bytes == 0 ? 0 : bytes - 1;
    const int shift = 61 - __builtin_clzll(last | 256);
    const std::size_t steps = last >> shift;
    return {4 * (shift - 6) + static_cast<int>(steps), (steps + 1) << shift};
  }

  std::size_t cache_limit() const {
    if (has_run_out_) return 0;
    const std::size_t wanted = 2 * stats_.peak_in_use < min_cache ? min_cache : 2 * stats_.peak_in_use;
    return wanted < ceiling_ ? wanted : ceiling_;
  }

  /// The most that may be cached under `ulimit -v` and `ulimit -d`.
  static std::size_t read_ceiling() {
    std::size_t ceiling = max_cache;
    for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
      rlimit limit{};
      if (getrlimit(resource, &limit) != 0) continue;
      if (limit.rlim_cur / parts_of_limit < ceiling) ceiling = limit.rlim_cur / parts_of_limit;
    }
    return ceiling;
  }

  void note_allocation(std::size_t bytes, bool succeeded) {
    lock();
    has_run_out_ = !succeeded;
    bytes_since_reading_ += bytes;
    if (bytes_since_reading_ >= bytes_between_readings) {
      bytes_since_reading_ = 0;
      ceiling_ = read_ceiling();
    }
    unlock();
  }

  void push(SizeClass size, void* block) {
    FreeList& list = lists_[size.index];
    list = {new (block) FreeBlock{list.first, size.bytes}, ++clock_};
    stats_.cached += size.bytes;
  }

  FreeBlock* pop(int index) {
    FreeBlock* block = lists_[index].first;
    if (block == nullptr) return nullptr;
    lists_[index].first = block->next;
    stats_.cached -= block->bytes;
    return block;
  }

  int stalest_class() const {
    int stalest = uncached;
    for (int index = 0; index < uncached; ++index) {
      if (lists_[index].first == nullptr) continue;
      if (stalest == uncached || lists_[index].last_used < lists_[stalest].last_used) stalest = index;
    }
    return stalest;
  }

  static void advise_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr std::size_t huge_page = std::size_t{2} << 20;
    if (bytes < 2 * huge_page) return;
    const std::size_t lead = -reinterpret_cast<std::uintptr_t>(block) % huge_page;
    madvise(static_cast<char*>(block) + lead, (bytes - lead) / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  }

  [[noreturn, gnu::cold]] void fail_for(std::size_t bytes) {
    const MemoryStats now = stats();
    fail<OutOfMemory>({"out of memory on Host: asked for ", bytes, " bytes, with ", now.in_use, " in use and ",
                       now.cached, " cached. Use a smaller batch, or let go of tensors that are no longer needed"});
  }

  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  MemoryStats stats_;
  /// The system refused the last request. What the program frees in answer to that goes back to the system.
  bool has_run_out_ = false;
  std::size_t ceiling_ = max_cache;
  std::size_t bytes_since_reading_ = 0;
  std::uint64_t clock_ = 0;
  FreeList lists_[uncached + 1];
};

inline constinit ProcessWide<Pool> pool{"host pool"};
inline constinit ProcessWide<std::atomic<bool>> has_fork_handlers{"fork handlers of the host pool"};

/// A fork waits for the pool's lock, so that the child does not inherit it from a thread that it lacks. Only one
/// library may register the handlers, or the lock would be taken twice.
inline const bool guards_pool_in_fork =
    !has_fork_handlers->exchange(true) &&
    pthread_atfork([] { pool->lock(); }, [] { pool->unlock(); }, [] { pool->unlock(); }) == 0;

}  // namespace sinter::detail::host
