#pragma once

// Stands between a test program and NCCL, to count its calls and to fail one.

#include <dlfcn.h>
#include <nccl.h>

#include <atomic>

namespace sinter::test {

struct NcclCalls {
  std::atomic<int> starts{0};
  std::atomic<int> collectives{0};
  std::atomic<int> aborts{0};
  std::atomic<bool> fails_next{false};
};
inline NcclCalls nccl_calls;

template <class... Arguments>
ncclResult_t count_and_call(std::atomic<int>& count, const char* name, Arguments... arguments) {
  ++count;
  return reinterpret_cast<ncclResult_t (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

// NOLINTBEGIN(misc-definitions-in-headers): one file of a program includes this
extern "C" {

ncclResult_t ncclCommInitAll(ncclComm_t* handles, int count, const int* ordinals) {
  return count_and_call(nccl_calls.starts, __func__, handles, count, ordinals);
}
ncclResult_t ncclCommInitRank(ncclComm_t* handle, int count, ncclUniqueId id, int rank) {
  return count_and_call(nccl_calls.starts, __func__, handle, count, id, rank);
}
ncclResult_t ncclCommAbort(ncclComm_t handle) { return count_and_call(nccl_calls.aborts, __func__, handle); }

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t handle, cudaStream_t stream) {
  if (nccl_calls.fails_next.exchange(false)) return ncclSystemError;
  return count_and_call(nccl_calls.collectives, __func__, from, to, count, type, op, handle, stream);
}
ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t handle,
                           cudaStream_t stream) {
  return count_and_call(nccl_calls.collectives, __func__, from, to, count, type, root, handle, stream);
}
ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t handle,
                           cudaStream_t stream) {
  return count_and_call(nccl_calls.collectives, __func__, from, to, count, type, handle, stream);
}
}
// NOLINTEND(misc-definitions-in-headers)

}  // namespace sinter::test
