#pragma once

// NCCL's calls and errors, shared by ranks that are threads and ranks that are processes.

#include <nccl.h>

#include <string>
#include <utility>

#include "sinter/cuda/runtime.hpp"
#include "sinter/distributed/communicator.hpp"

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

/// Owns one rank's ncclComm_t. One thread at a time may use it.
class NcclHandle {
 public:
  NcclHandle() = default;
  NcclHandle(const NcclHandle&) = delete;
  NcclHandle& operator=(const NcclHandle&) = delete;
  ~NcclHandle() {
    if (handle_ != nullptr) ncclCommDestroy(handle_);
  }

  void adopt(ncclComm_t handle) { handle_ = handle; }

  /// Destroys the handle at once, which also ends its kernels that are waiting for another rank.
  void abort() noexcept {
    if (handle_ != nullptr) ncclCommAbort(std::exchange(handle_, nullptr));
  }

  void check_health(const char* operation) const {
    ncclResult_t status = ncclSuccess;
    if (handle_ != nullptr) check_nccl(ncclCommGetAsyncError(handle_, &status), operation, "ncclCommGetAsyncError");
    check_nccl(status, operation, "an earlier collective");
  }

  ncclResult_t enqueue(const Collective& collective, int rank, cudaStream_t stream) const noexcept {
    char* data = collective.data;
    switch (collective.kind) {
      case Collective::Kind::all_reduce:
        return ncclAllReduce(data, data, collective.bytes / collective.element_size(), nccl_type(collective.type),
                             ncclSum, handle_, stream);
      case Collective::Kind::broadcast:
        return ncclBroadcast(data, data, collective.bytes, ncclUint8, collective.root, handle_, stream);
      case Collective::Kind::all_gather:
        return ncclAllGather(data + collective.bytes * rank, data, collective.bytes, ncclUint8, handle_, stream);
    }
    __builtin_unreachable();
  }

 private:
  static ncclDataType_t nccl_type(DataType type) {
    switch (type) {
      case DataType::float32: return ncclFloat32;
      case DataType::float64: return ncclFloat64;
      case DataType::int32: return ncclInt32;
      case DataType::int64: return ncclInt64;
      case DataType::uint8: return ncclUint8;
    }
    __builtin_unreachable();
  }

  ncclComm_t handle_ = nullptr;
};

inline const char* nccl_name(const Collective& collective) {
  switch (collective.kind) {
    case Collective::Kind::all_reduce: return "ncclAllReduce";
    case Collective::Kind::broadcast: return "ncclBroadcast";
    case Collective::Kind::all_gather: return "ncclAllGather";
  }
  __builtin_unreachable();
}

}  // namespace sinter::detail::ranks
