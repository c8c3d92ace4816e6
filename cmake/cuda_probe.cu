// If this builds, the toolkit is usable. It prints the architecture of each GPU, one to a line.

#include <cublasLt.h>

#include <concepts>
#include <cstdio>
#include <string>

static_assert(std::same_as<std::string::value_type, char>, "the host compiler's C++20 library must suit nvcc");

int main() {
  int count = 0;
  if (cublasLtGetVersion() == 0 || cudaGetDeviceCount(&count) != cudaSuccess) return 0;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    cudaDeviceProp gpu{};
    if (cudaGetDeviceProperties(&gpu, ordinal) == cudaSuccess) std::printf("%d%d\n", gpu.major, gpu.minor);
  }
}
