#pragma once

// Kernels that fault, and which launch gets the blame.

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "cuda/diagnosis/probes.hpp"

namespace sinter::test {
namespace {

__global__ void write_to(float* place) { *place = 1; }

TEST_CASE("own kernel faults before a GEMM" * only_in_child) {
  const Tensor x = square_of_ones(device);
  synchronize(device);
  const std::string error = message_of<DeviceError>([&] {
    const Tensor y = sigmoid(x);
    write_to<<<1, 1>>>(nullptr);
    if (std::getenv("FAULT_IS_SEEN") != nullptr) cudaDeviceSynchronize();
    eval(matmul(y, y)).to_vector();
  });
  check_phrases(error, {"an earlier kernel failed", "illegal memory access", "program's own kernels", "restarts"},
                {"cublas", "cuBLAS"});
  check_throws<DeviceError>([&] { x += 1; }, {"an earlier kernel failed"});
  check_phrases(report(), {"Cuda{0} cannot be used: an earlier kernel failed"});
  std::puts(error.c_str());
}

TEST_CASE("a fault is not blamed on the call that meets it") {
  const char* child = "own kernel faults before a GEMM";
  for (const std::string side : {"SINTER_PRODUCTS=cublas", "SINTER_PRODUCTS=fused"}) {
    check_phrases(run_child(child, side), {"since the last good wait", "sigmoid", "SINTER_SYNC=1"});
    check_phrases(run_child(child, side + " FAULT_IS_SEEN=1"), {"sigmoid"}, {"gemm"});
  }
  check_phrases(run_child(child, "SINTER_SYNC=1"), {"Sinter launched nothing since the last good wait"}, {"sigmoid"});
}

TEST_CASE("a fault that is still queued when cuBLAS fails is not blamed on cuBLAS" * only_on_simulator) {
  const char* child = "own kernel faults before a GEMM";
  check_phrases(run_child(child, "SINTER_PRODUCTS=cublas GPUSIM_LT=on GPUSIM_FAIL=cublasLtMatmul:2:13"), {"sigmoid"},
                {"gemm"});
}

TEST_CASE("the report meets a fault" * only_in_child) { std::puts(report().c_str()); }

TEST_CASE("a GPU whose kernels do not load is not reported as usable" * only_on_simulator) {
  const char* child = "the report meets a fault";
  check_phrases(run_child(child, "GPUSIM_FAIL=cudaFuncGetAttributes:1:700"),
                {"Cuda{0} cannot be used: an earlier kernel failed"}, {"is usable"});
  check_phrases(run_child(child, "GPUSIM_FAIL=cudaFuncGetAttributes:1:2"), {"too little memory"}, {"is usable"});
}

TEST_CASE("our kernel reads freed memory" * only_in_child) {
  float* memory = nullptr;
  require_cuda(cudaMalloc(&memory, 4 * sizeof(float)));
  const Tensor freed = wrap(memory, {4}, device);
  require_cuda(cudaFree(memory));
  const Tensor x = ones<float>({4}, device);
  std::puts(message_of<DeviceError>([&] {
              for (int i = 0; i < 20; ++i) x += 1;
              eval(sigmoid(freed));
              x += 1;
              synchronize(device);
            }).c_str());
}

TEST_CASE("SINTER_SYNC finds the exact launch" * only_on_simulator) {
  const char* child = "our kernel reads freed memory";
  check_phrases(run_child(child), {"an earlier kernel failed", " earlier ones)", "sigmoid"});
  check_phrases(run_child(child, "SINTER_SYNC=1"), {"sigmoid(a): this launch failed on Cuda{0}", "illegal memory"});
}

TEST_CASE("an error that the program has handled is not ours to report") {
  void* memory = nullptr;
  CHECK_EQ(cudaMalloc(&memory, std::size_t{1} << 50), cudaErrorMemoryAllocation);
  check_equal(square_of_ones(device) + 1, {3, 3, 3, 3});
  CHECK_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
}

}  // namespace
}  // namespace sinter::test
