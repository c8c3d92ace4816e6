#pragma once

// Launch, which surrounds every kernel launch, copy and library call, and hands out a stream's scratch memory.

#include <atomic>
#include <cstddef>
#include <mutex>
#include <string>

#include "sinter/cuda/runtime/profiler_range.hpp"
#include "sinter/cuda/runtime/wait.hpp"

namespace sinter::detail::cuda {

/// The number of counters that `Launch::tickets` gives. Blocks count themselves on one to learn which of them finishes
/// last.
inline constexpr int ticket_count = 4096;

/// A function to call before a capture begins, which creates what cannot be created during one.
inline constinit ProcessWide<std::atomic<void (*)(Cuda)>> before_capture{"before capture"};

struct Workspace {
  void* data;
  std::size_t bytes;
};

/// The size of the workspace that cuBLAS recommends for an architecture.
constexpr std::size_t workspace_bytes(int architecture) {
  constexpr std::size_t large = std::size_t{32} << 20;
  constexpr std::size_t small = std::size_t{4} << 20;
  const bool is_hopper_or_later = architecture >= 90;
  const bool is_thor = architecture / 10 == 11;
  return is_hopper_or_later && !is_thor ? large : small;
}

inline void clear_tickets(const StorageRef& tickets, cudaStream_t stream) {
  check(cudaMemsetAsync(tickets->data, 0, tickets->bytes, stream), "cudaMemsetAsync");
}

/// A scope around one kernel launch, copy or library call. While it lives, its GPU is current and no other thread adds
/// Sinter's work to its stream.
class Launch {
 public:
  [[gnu::noinline]] Launch(Cuda device, Label label)
      : queue_(current_queue(device)),
        recording_(this_thread->recording),
        lock_(recording_ != nullptr ? queue_.gpu.default_queue.submit : queue_.submit),
        current_(device),
        range_(label),
        label_(label),
        earlier_error_(cudaPeekAtLastError()) {
    if (earlier_error_ != cudaSuccess || waits_for_each_launch()) check_earlier_work();
  }
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  [[gnu::noinline]] ~Launch() = default;

  cudaStream_t stream() const { return capturing() ? queue_.gpu.capture_stream : queue_.stream.load(); }
  bool capturing() const { return recording_ != nullptr; }
  /// The GPU's compute capability as one number, such as 90.
  int architecture() const { return queue_.gpu.architecture; }

  /// Call after each `<<<>>>` and each library call. From then on, a fault lists this launch among its suspects.
  [[gnu::noinline]] void check() {
    const cudaError_t code = cudaPeekAtLastError();
    if (code != cudaSuccess && code != earlier_error_ && !is_fault(code)) {
      fail_with_code(code, describe(label_).c_str());
    }
    if (capturing()) return;
    queue_.log.add(label_);
    if (waits_for_each_launch()) wait_and_blame();
    if (is_fault(code)) fail_after_fault(code);
  }

  /// Returns `ticket_count` counters that are zero when a kernel starts, and that the kernel must leave zero.
  unsigned* tickets() {
    if (!scratch().tickets) make_tickets();
    return static_cast<unsigned*>(scratch().tickets->data);
  }

  /// Returns scratch memory aligned to 256 bytes. Its contents do not last from one Launch to the next.
  Workspace workspace() {
    StorageRef& memory = scratch().workspace;
    if (!memory) memory = allocate(queue_, workspace_bytes(architecture()), Purpose::scratch);
    return {memory->data, memory->bytes};
  }

  /// Returns the place where a kernel calls `report_bad_index`, which makes the next wait throw IndexError.
  IndexFault* index_fault() {
    FaultWatch*& watch = scratch().fault_watch;
    if (watch == nullptr) watch = new_fault_watch(queue_.gpu);
    if (!capturing()) watch->launched_on(queue_);
    return watch->fault;
  }

  /// Reports a failed cuBLAS or NCCL call, unless that call only met the fault of an earlier kernel.
  [[noreturn, gnu::cold]] void fail_in_library(const char* call, const std::string& status, bool out_of_memory) {
    const cudaError_t pending = cudaGetLastError();
    if (is_fault(pending) || (capturing() && is_invalidated_capture(pending))) fail_with_code(pending, call);
    if (!capturing()) cuda::check(cudaStreamSynchronize(stream()), "cudaStreamSynchronize");
    if (out_of_memory) {
      release_cached(queue_.gpu);
      fail_out_of_memory(queue_.gpu, text({call, " gave ", status}));
    }
    fail<DeviceError>({describe(label_), ": ", call, " failed on ", device_name(queue_.gpu.device), " with ", status,
                       ". No earlier kernel is at fault, and the GPU is still usable"});
  }

 private:
  Scratch& scratch() const { return capturing() ? recording_->scratch : queue_.scratch; }

  /// Throws if earlier work has faulted or invalidated the capture. Other pending errors come from the user's own
  /// calls, and are left for the user to read.
  [[gnu::cold]] void check_earlier_work() const {
    if (is_fault(earlier_error_) || (capturing() && is_invalidated_capture(earlier_error_))) {
      fail_with_code(earlier_error_, label_.kind);
    }
    if (!waits_for_each_launch() || capturing()) return;
    cuda::check(cudaStreamSynchronize(stream()), "cudaStreamSynchronize");
  }

  [[gnu::cold]] void wait_and_blame() {
    const cudaError_t code = cudaStreamSynchronize(stream());
    if (is_fault(code)) {
      fail<DeviceError>({describe(label_), ": this launch failed on ", device_name(queue_.gpu.device), ": ",
                         describe_code(code), ". ", after_a_fault, ". If it uses wrapped memory, check that memory's ",
                         "size and lifetime; compute-sanitizer gives the address"});
    }
    cuda::check(code, "cudaStreamSynchronize");
    queue_.log.forget_before(queue_.log.end());
    throw_index_fault(queue_.gpu, queue_.bit, &label_);
  }

  [[gnu::cold]] void make_tickets() {
    StorageRef memory = allocate(queue_, ticket_count * sizeof(unsigned), Purpose::scratch);
    // A graph's tickets are cleared once, when the capture ends.
    if (!capturing()) clear_tickets(memory, stream());
    scratch().tickets = std::move(memory);
  }

  Queue& queue_;
  Recording* recording_;
  std::lock_guard<std::recursive_mutex> lock_;
  CurrentDevice current_;
  ProfilerRange range_;
  Label label_;
  cudaError_t earlier_error_;
};

}  // namespace sinter::detail::cuda
