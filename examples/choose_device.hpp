#pragma once

// The start of every example: it picks the GPU where one can be used, and otherwise the CPU, and says why.

#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "sinter/sinter.hpp"

#ifndef SINTER_NO_CUDA_REASON
#define SINTER_NO_CUDA_REASON "it was not compiled by nvcc"
#endif
#ifndef SINTER_EXAMPLE_DATA
#define SINTER_EXAMPLE_DATA "examples/data"
#endif

namespace examples {

using Arguments = std::vector<std::string>;

/// The path of a file in examples/data.
inline std::string data_file(const std::string& name) { return SINTER_EXAMPLE_DATA "/" + name; }

/// Trying a GPU makes a context on it, of some hundred megabytes. Processes that take one GPU each only count them.
enum class GpuSearch { try_each, count };

/// Calls `body(device, arguments)` and returns main's exit status. `--cpu` or `--gpu` on the command line insists on
/// that device, and is not passed on.
template <class Body>
int run_on_chosen_device(int argc, char** argv, Body body,
                         [[maybe_unused]] GpuSearch search = GpuSearch::try_each) try {
  Arguments arguments(argv + 1, argv + argc);
  const bool wants_cpu = std::erase(arguments, "--cpu") > 0;
  const bool wants_gpu = std::erase(arguments, "--gpu") > 0;
  if (wants_cpu && wants_gpu) throw sinter::ValueError("give --cpu or --gpu, not both");

  if (wants_cpu) {
    std::cout << "Running on the CPU, because --cpu asks for it.\n";
  } else {
#ifdef __CUDACC__
    if (search == GpuSearch::count && sinter::device_count() > 0) {
      std::cout << "Running on the GPU, because CUDA found " << sinter::device_count() << ".\n";
      body(sinter::Cuda{}, arguments);
      return 0;
    }
    const auto found = sinter::diagnose();
    if (!found.usable.empty()) {
      std::cout << "Running on the GPU, because CUDA found one that this program can use:\n" << found << '\n';
      body(found.usable.front(), arguments);
      return 0;
    }
    if (wants_gpu) throw sinter::DeviceError("--gpu: " + found.text);
    std::cout << "Running on the CPU, because no GPU can be used:\n" << found << '\n';
#else
    const std::string reason = "this program has no GPU code: " SINTER_NO_CUDA_REASON;
    if (wants_gpu) throw sinter::DeviceError("--gpu: " + reason);
    std::cout << "Running on the CPU, because " << reason << ".\n";
#endif
  }
  body(sinter::Host{}, arguments);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

}  // namespace examples
