#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <utility>

#include "sinter/core/device.hpp"
#include "sinter/core/random_state.hpp"
#include "sinter/host/memory.hpp"
#include "sinter/host/recording.hpp"

namespace sinter::detail {
namespace host {

#ifdef __GLIBC__
/// Makes glibc's malloc return its free pages to the system. <malloc.h> would define macros in the user's file.
__attribute__((visibility("default"))) int trim_heap(std::size_t bytes_to_keep) noexcept __asm__("malloc_trim");
#endif

/// Lives in the header of the block that holds its data.
class PooledStorage final : public Storage {
 public:
  [[gnu::noinline]] static StorageRef create(std::size_t size) {
    static_assert(sizeof(PooledStorage) <= Pool::header_bytes);
    void* block = pool->take(size);
    auto* storage = new (block) PooledStorage;
    storage->data = static_cast<char*>(block) + Pool::header_bytes;
    storage->bytes = size;
    return StorageRef(storage);
  }

 private:
  void dispose() noexcept override {
    const std::size_t size = bytes;
    this->~PooledStorage();
    pool->give_back(this, size);
  }
};

}  // namespace host

template <>
struct Runtime<Host> {
  [[gnu::noinline]] static StorageRef allocate(Host /*device*/, std::size_t bytes) {
    return host::is_recording() ? host::recording().allocate(bytes) : host::PooledStorage::create(bytes);
  }

  static StorageRef adopt(Host /*device*/, void* data, std::size_t bytes, StorageRef owner) {
    StorageRef storage(new OwnerStorage<StorageRef>(std::move(owner)));
    storage->data = data;
    storage->bytes = bytes;
    storage->borrowed = true;
    return storage;
  }

  static void touch(Host /*device*/, Storage& storage, Access access) {
    if (host::is_recording()) host::recording().touch(storage, access);
  }

  /// Bytes that belong to no storage are frozen by a capture.
  [[gnu::noinline]] static void upload(Host device, Storage& target, void* to, Storage* source, const void* from,
                                       std::size_t bytes) {
    touch(device, target, Access::write);
    if (source != nullptr) touch(device, *source, Access::read);
    if (source == nullptr) from = host::kept(from, static_cast<Index>(bytes));
    host::submit([=] { copy(to, from, bytes); });
  }

  static void download(Host device, Storage& /*source*/, const void* from, void* to, std::size_t bytes) {
    synchronize(device);
    copy(to, from, bytes);
  }

  static void transfer(Host device, Storage& target, void* to, Host /*from_device*/, Storage& source, const void* from,
                       std::size_t bytes) {
    upload(device, target, to, &source, from, bytes);
  }

  static RandomStream reserve_random(Host /*device*/, std::uint64_t counters) {
    return host::is_recording() ? host::recording().reserve_random(counters) : reserve_counters(counters);
  }

  static void synchronize(Host /*device*/) {
    if (!host::is_recording()) return;
    fail<ValueError>({"capture: the body waits for a value (item, to_vector, <<, synchronize), but nothing runs ",
                      "until a replay. Read the tensor after the replay"});
  }

  static MemoryStats memory_stats(Host /*device*/) { return host::pool->stats(); }

  static void empty_cache(Host /*device*/) {
    host::scratch_stack->free_unused();
    host::pool->trim();
#ifdef __GLIBC__
    host::trim_heap(0);
#endif
  }

 private:
  /// An empty vector's pointer is null, which memcpy forbids even for no bytes.
  static void copy(void* to, const void* from, std::size_t bytes) {
    if (bytes != 0) std::memcpy(to, from, bytes);
  }
};

}  // namespace sinter::detail
