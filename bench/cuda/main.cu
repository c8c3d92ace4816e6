// sinter-gpu-cases describe|count|time|rehearse [FIRST_PART]
//
// `count` runs each contender once warm, inside a profiler region, for check_work.py. `time` times them for report.py,
// and `rehearse` does the same at tiny sizes. Each line of output is JSON. The first describes the GPU, which is all
// that `describe` does; each other announces a part, numbered from 0, or gives the results of a case.

#include <cstdio>
#include <cstdlib>
#include <exception>

#include "cases.hpp"

namespace bench {
namespace {

Scale scale = Scale::tiny;
long first_part = 0;
long next_part = 0;

std::vector<void (*)(Scale)>& suites() {
  static std::vector<void (*)(Scale)> all;
  return all;
}

void describe_gpu() {
  cudaDeviceProp gpu{};
  require(cudaGetDeviceProperties(&gpu, 0), "finding a GPU");
  std::printf("{\"gpu\": \"%s, sm_%d%d, %d multiprocessors, CUDA %d.%d\"}\n", gpu.name, gpu.major, gpu.minor,
              gpu.multiProcessorCount, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
}

}  // namespace

Suite::Suite(void (*measure_all)(Scale)) { suites().push_back(measure_all); }

Scale chosen_scale() { return scale; }

bool begin_part(const std::string& name, const Sizes& sizes) {
  const long part = next_part++;
  if (part < first_part) return false;
  std::printf("{\"part\": %ld, \"name\": \"%s\", \"sizes\": %s}\n", part, name.c_str(), json_list(sizes).c_str());
  return true;
}

}  // namespace bench

int main(int argc, char** argv) {
  using bench::Scale;
  const std::string mode = argc == 2 || argc == 3 ? argv[1] : "";
  const std::string first_part = argc == 3 ? argv[2] : "0";
  const bool is_mode = mode == "describe" || mode == "count" || mode == "time" || mode == "rehearse";
  if (!is_mode || first_part.find_first_not_of("0123456789") != std::string::npos) {
    std::fprintf(stderr, "usage: %s describe|count|time|rehearse [FIRST_PART]\n", argv[0]);
    return 2;
  }
  bench::scale = mode == "count" ? Scale::counted : mode == "time" ? Scale::timed : Scale::tiny;
  bench::first_part = std::strtol(first_part.c_str(), nullptr, 10);
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);  // A crash must not take the finished cases with it.
  try {
    bench::describe_gpu();
    if (mode == "describe") return 0;
    for (const auto measure_all : bench::suites()) measure_all(bench::scale);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
