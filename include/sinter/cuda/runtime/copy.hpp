#pragma once

// Copies to, from and between GPUs.

#include <cstddef>
#include <cstring>
#include <mutex>
#include <utility>

#include "sinter/cuda/runtime/borrowed.hpp"
#include "sinter/cuda/runtime/launch.hpp"

namespace sinter::detail::cuda {

/// An upload from pageable memory is staged through pinned buffers of this size, so that the host need not wait for the
/// stream.
inline constexpr std::size_t staging_piece = std::size_t{4} << 20;
/// Once this many staged bytes are waiting to be uploaded, the host waits for them. That bounds the pinned memory in
/// use.
inline constexpr std::size_t staging_limit = std::size_t{256} << 20;
/// A download of up to this many bytes goes through a pinned buffer. A longer one is copied straight to its
/// destination.
inline constexpr std::size_t staged_download_limit = std::size_t{256} << 10;

inline void enqueue_copy(Cuda device, const char* kind, void* to, const void* from, std::size_t bytes) {
  const Launch launch(device, {kind});
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, launch.stream()), "cudaMemcpyAsync");
}

/// Keeps the source of an upload alive until the queue has done the work that it has now.
inline void keep_until_done(Queue& queue, StorageRef source, std::size_t staged_bytes) {
  Ref pending(new PendingRelease);
  pending->events.push_back(EventMarker(queue).release());
  pending->host_source = std::move(source);
  pending->staged_bytes = staged_bytes;
  const std::lock_guard lock(queue.gpu.mutex);
  queue.gpu.pending.push_back(pending.leak());
  queue.gpu.staged_bytes += staged_bytes;
}

inline StorageRef pinned_copy_of(const void* from, std::size_t bytes) {
  StorageRef copy = PinnedBlock::allocate(bytes);
  std::memcpy(copy->data, from, bytes);
  return copy;
}

inline void limit_staging(Queue& queue) {
  if (const std::lock_guard lock(queue.gpu.mutex); queue.gpu.staged_bytes < staging_limit) return;
  finish(queue.gpu, queue.bit);
  reclaim_pending(queue.gpu);
}

inline void upload(Cuda device, Storage& target, void* to, Storage* source, const void* from, std::size_t bytes) {
  Queue& queue = current_queue(device);
  if (bytes == 0) return;
  touch(device, target, Access::write);
  if (Recording* recording = this_thread->recording) {
    const Storage* kept =
        recording->host_sources.adopt(source != nullptr ? StorageRef(source) : pinned_copy_of(from, bytes));
    enqueue_copy(device, "upload", to, source != nullptr ? from : kept->data, bytes);
    return;
  }
  const CurrentDevice current(device);
  // Pinned memory that the user owns may be freed before the copy runs, so it is staged like pageable memory.
  if (source != nullptr && !source->borrowed && attributes_of(from).type == cudaMemoryTypeHost) {
    reclaim_pending(queue.gpu);
    enqueue_copy(device, "upload", to, from, bytes);
    keep_until_done(queue, StorageRef(source), 0);
    return;
  }
  for (std::size_t done = 0; done < bytes; done += staging_piece) {
    const std::size_t piece = bytes - done < staging_piece ? bytes - done : staging_piece;
    limit_staging(queue);
    StorageRef staged = pinned_copy_of(static_cast<const char*>(from) + done, piece);
    enqueue_copy(device, "upload", static_cast<char*>(to) + done, staged->data, piece);
    keep_until_done(queue, std::move(staged), piece);
  }
}

inline void download(Cuda device, Storage& source, const void* from, void* to, std::size_t bytes) {
  Queue& queue = current_queue(device);
  refuse_wait_under_capture("item, to_vector, printing or a copy to Host");
  touch(device, source, Access::read);
  const CurrentDevice current(device);
  const bool is_staged = bytes > 0 && bytes <= staged_download_limit;
  const StorageRef staged = is_staged ? PinnedBlock::allocate(bytes) : StorageRef();
  if (bytes > 0) enqueue_copy(device, "download", is_staged ? staged->data : to, from, bytes);
  wait_for(queue);
  if (is_staged) std::memcpy(to, staged->data, bytes);
}

/// Lets `peer` access this GPU's pool directly, where the hardware allows. Otherwise CUDA copies through the host.
inline void enable_peer_access(Gpu& gpu, Cuda peer) {
  const std::lock_guard lock(gpu.mutex);
  for (const int offered : gpu.peers) {
    if (offered == peer.ordinal) return;
  }
  gpu.peers.push_back(peer.ordinal);
  int possible = 0;
  if (gpu.pool == nullptr || !succeeded(cudaDeviceCanAccessPeer(&possible, peer.ordinal, gpu.device.ordinal))) return;
  const cudaMemAccessDesc grant{{cudaMemLocationTypeDevice, peer.ordinal}, cudaMemAccessFlagsProtReadWrite};
  if (possible != 0) succeeded(cudaMemPoolSetAccess(gpu.pool, &grant, 1));
}

inline void transfer(Cuda to_device, Storage& target, void* to, Cuda from_device, Storage& source, const void* from,
                     std::size_t bytes) {
  Queue& receiver = current_queue(to_device);
  Queue& sender = current_queue(from_device);
  if (bytes == 0) return;
  touch(from_device, source, Access::read);
  touch(to_device, target, Access::write);
  if (to_device == from_device) return enqueue_copy(to_device, "copy", to, from, bytes);
  enable_peer_access(sender.gpu, to_device);
  order_after(receiver, sender);
  {
    const Launch launch(to_device, {"copy between GPUs"});
    check(cudaMemcpyPeerAsync(to, to_device.ordinal, from, from_device.ordinal, bytes, launch.stream()),
          "cudaMemcpyPeerAsync");
  }
  // The sender waits too, so that the source is neither written nor reused before the copy has read it.
  order_after(sender, receiver);
}

}  // namespace sinter::detail::cuda
