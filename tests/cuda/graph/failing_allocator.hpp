#pragma once

// The library, with GPU allocations that fail on request. This must be included before any other of Sinter's headers.

#include <cuda_runtime.h>

#include <cstddef>

namespace {

/// Of the allocations that the library asks CUDA for, `failures` fail after the next `successes`. The simulator fails
/// only one call, which the retry would hide.
struct {
  int successes = 0;
  int failures = 0;
} planned;

cudaError_t allocate_as_planned(void** memory, std::size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  if (planned.failures == 0 || planned.successes-- > 0) return cudaMallocFromPoolAsync(memory, bytes, pool, stream);
  --planned.failures;
  return cudaErrorMemoryAllocation;
}

}  // namespace

#define cudaMallocFromPoolAsync allocate_as_planned
#include <sinter/sinter.hpp>
