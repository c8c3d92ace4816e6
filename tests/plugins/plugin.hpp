#pragma once

// What the test's shared libraries can be asked to do. Each has its own copy of Sinter, and exports only this table.

#include <cstdint>

#include "sinter/nn.hpp"

namespace sinter::test {

#ifdef __CUDACC__
using PluginDevice = Cuda;
#else
using PluginDevice = Host;
#endif

struct Plugin {
  using Vector = Tensor<float, 1, PluginDevice>;
  using Matrix = Tensor<float, 2, PluginDevice>;
  using Tracked = Variable<float, 1, PluginDevice>;

  Vector (*draw)();
  void (*seed)(std::uint64_t seed);
  void (*set_threads)(int count);
  void (*add_one)(const Vector& x);
  void (*add_one_by_rebinding)(Vector& x);
  Matrix (*square_matrix)(const Matrix& x);
  Tracked (*square_tracked)(const Tracked& x);
  /// Its storage, and the owner in it, are of the library's own types.
  Tensor<float, 1> (*wrap_own_memory)();
  void (*add_wrong_shapes)();
#ifdef __CUDACC__
  cudaStream_t (*stream)();
  const void* (*blas_handle)();
  bool (*uses_tf32)();
  Tensor<float, 1> (*pin)(const Tensor<float, 1>& x);
#endif
};

}  // namespace sinter::test

extern "C" __attribute__((visibility("default"))) const sinter::test::Plugin* sinter_test_plugin();
