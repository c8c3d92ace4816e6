#pragma once

#include <nccl.h>

#include <string>
#include <utility>

#include "sinter/cuda/runtime.hpp"
#include "sinter/distributed/link.hpp"

namespace sinter::detail::ranks {

inline void check_nccl(ncclResult_t status, const char* operation, const char* call) {
  if (status == ncclSuccess) return;
  const std::string details = ncclGetLastError(nullptr);
  fail<DeviceError>({operation, ": ", call, " failed with \"", ncclGetErrorString(status), "\"",
                     details.empty() ? "" : ": ", details, ". Run with NCCL_DEBUG=INFO to see why"});
}

/// Throws if a kernel has faulted on this GPU. It does not wait.
inline void check_for_fault(Cuda device) {
  const cuda::CurrentDevice current(device);
  const cudaError_t code = cudaStreamQuery(cuda::gpu_of(device).side_stream);
  if (!cuda::succeeded(code) && code != cudaErrorNotReady) cuda::fail_with_code(code, "cudaStreamQuery");
}

/// Owns one rank's communicator. One thread at a time may use it.
class Communicator {
 public:
  Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() {
    if (handle_ != nullptr) ncclCommDestroy(handle_);
  }

  void adopt(ncclComm_t handle) { handle_ = handle; }

  /// Also ends its kernels that wait for another rank.
  void abort() noexcept {
    if (handle_ != nullptr) ncclCommAbort(std::exchange(handle_, nullptr));
  }

  void check_health(const char* operation) const {
    ncclResult_t status = ncclSuccess;
    if (handle_ != nullptr) check_nccl(ncclCommGetAsyncError(handle_, &status), operation, "ncclCommGetAsyncError");
    check_nccl(status, operation, "an earlier collective");
  }

  ncclResult_t enqueue(const Transfer& transfer, int rank, cudaStream_t stream) const noexcept {
    constexpr ncclDataType_t types[] = {ncclFloat32, ncclFloat64, ncclInt32, ncclInt64, ncclUint8};
    char* data = transfer.data;
    if (transfer.kind == Transfer::Kind::sum) {
      return ncclAllReduce(data, data, transfer.bytes / transfer.element_size(), types[static_cast<int>(transfer.type)],
                           ncclSum, handle_, stream);
    }
    if (transfer.kind == Transfer::Kind::broadcast) {
      return ncclBroadcast(data, data, transfer.bytes, ncclUint8, transfer.root, handle_, stream);
    }
    return ncclAllGather(data + transfer.bytes * rank, data, transfer.bytes, ncclUint8, handle_, stream);
  }

 private:
  ncclComm_t handle_ = nullptr;
};

inline const char* nccl_name(const Transfer& transfer) {
  constexpr const char* names[] = {"ncclAllReduce", "ncclBroadcast", "ncclAllGather"};
  return names[static_cast<int>(transfer.kind)];
}

}  // namespace sinter::detail::ranks
