// What Sinter is timed against. This file stands alone because CUB is slow to compile.

#include <cublas_v2.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_reduce.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <memory>

#include "cases.hpp"

namespace bench {
namespace {

std::shared_ptr<void> device_memory(size_t bytes) {
  void* memory = nullptr;
  require(cudaMalloc(&memory, bytes), "cudaMalloc");
  return {memory, cudaFree};
}

/// CUB is asked for the size of its scratch memory first, which is not timed.
template <class Call>
Contender with_scratch(Call call) {
  size_t bytes = 0;
  require(call(nullptr, bytes), "CUB");
  return {"CUB",
          [call, bytes, scratch = device_memory(bytes)]() mutable { require(call(scratch.get(), bytes), "CUB"); }};
}

struct RowStart {
  __host__ __device__ int operator()(int row) const { return row * columns; }
  int columns;
};

}  // namespace

Contender device_copy(std::int64_t bytes_moved) {
  const size_t bytes = bytes_moved / 2;
  const auto copy = [bytes, from = device_memory(bytes), to = device_memory(bytes)] {
    require(cudaMemcpyAsync(to.get(), from.get(), bytes, cudaMemcpyDeviceToDevice), "cudaMemcpyAsync");
  };
  return {"copy", copy, false};
}

Contender cub_sum(const float* x, std::int64_t count, float* total) {
  return with_scratch([=](void* scratch, size_t& bytes) {
    return cub::DeviceReduce::Sum(scratch, bytes, x, total, static_cast<int>(count));
  });
}

Contender cub_row_sums(const float* x, std::int64_t rows, std::int64_t columns, float* totals) {
  const thrust::transform_iterator starts(thrust::counting_iterator(0), RowStart{static_cast<int>(columns)});
  return with_scratch([=](void* scratch, size_t& bytes) {
    return cub::DeviceSegmentedReduce::Sum(scratch, bytes, x, totals, rows, starts, starts + 1);
  });
}

Contender bare_cublas(const float* x, const float* w, float* y, const Sizes& sizes) {
  cublasHandle_t created = nullptr;
  require(cublasCreate(&created), "cublasCreate");
  const auto multiply = [=, handle = std::shared_ptr<cublasContext>(created, cublasDestroy)] {
    const auto batches = static_cast<int>(sizes[0]);
    const auto m = static_cast<int>(sizes[1]);
    const auto k = static_cast<int>(sizes[2]);
    const auto n = static_cast<int>(sizes[3]);
    const float one = 1;
    const float zero = 0;
    require(batches == 1
                ? cublasSgemm(handle.get(), CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, w, k, x, k, &zero, y, n)
                : cublasSgemmStridedBatched(handle.get(), CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, w, k, sizes[3] * k,
                                            x, k, sizes[1] * k, &zero, y, n, sizes[1] * n, batches),
            "cuBLAS");
  };
  return {"cuBLAS", multiply};
}

}  // namespace bench
