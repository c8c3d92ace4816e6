// sinter-gpu-cases count|time|rehearse
//
// `count` runs each contender once warm, inside a profiler region, for check_work.py. `time` times them for report.py,
// and `rehearse` does the same at tiny sizes. The first line of output describes the GPU.

#include <cuda_profiler_api.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "cases.hpp"

namespace bench {
namespace {

Scale chosen_scale = Scale::tiny;

void wait() { require(cudaDeviceSynchronize(), "waiting for the GPU"); }

/// A sum that depends on where each value stands. An element that the contender does not write makes it NaN.
std::string fingerprint(const Case& entry, const Contender& contender) {
  std::vector<float> result(entry.result_count);
  const size_t bytes = result.size() * sizeof(float);
  const bool compares = contender.gives_result && bytes > 0;
  if (compares) require(cudaMemset(entry.result, 0xFF, bytes), "cudaMemset");
  contender.work();
  wait();
  if (!compares) return "null";
  require(cudaMemcpy(result.data(), entry.result, bytes, cudaMemcpyDeviceToHost), "cudaMemcpy");
  double total = 0;
  for (size_t i = 0; i < result.size(); ++i) total += std::abs(result[i]) * static_cast<double>(1 + i % 7);
  return std::isfinite(total) ? std::to_string(total) : "NaN";
}

double seconds_each(const Work& work, int calls) {
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  require(cudaEventCreate(&start), "cudaEventCreate");
  require(cudaEventCreate(&stop), "cudaEventCreate");
  require(cudaEventRecord(start), "cudaEventRecord");
  for (int call = 0; call < calls; ++call) work();
  require(cudaEventRecord(stop), "cudaEventRecord");
  wait();
  float milliseconds = 0;
  require(cudaEventElapsedTime(&milliseconds, start, stop), "cudaEventElapsedTime");
  require(cudaEventDestroy(start), "cudaEventDestroy");
  require(cudaEventDestroy(stop), "cudaEventDestroy");
  return milliseconds / 1e3 / calls;
}

/// Each contender's median over batches of about 20 ms. They take turns, so that a drifting clock is fair to all.
std::vector<double> median_seconds(const std::vector<Contender>& contenders) {
  const bool is_real = chosen_scale == Scale::timed;
  std::vector<int> calls;
  for (const Contender& contender : contenders) {
    const double fitting = 0.02 / std::max(seconds_each(contender.work, 2), 1e-6);
    calls.push_back(static_cast<int>(std::clamp(fitting, 1.0, is_real ? 2000.0 : 1.0)));
  }
  std::vector<std::vector<double>> batches(contenders.size());
  for (int round = 0; round < (is_real ? 7 : 1); ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) batches[i].push_back(seconds_each(contenders[i].work, calls[i]));
  }
  std::vector<double> medians;
  for (std::vector<double>& seconds : batches) {
    std::sort(seconds.begin(), seconds.end());
    medians.push_back(seconds[seconds.size() / 2]);
  }
  return medians;
}

void describe_gpu() {
  cudaDeviceProp gpu{};
  require(cudaGetDeviceProperties(&gpu, 0), "finding a GPU");
  std::printf("{\"gpu\": \"%s, sm_%d%d, %d multiprocessors, CUDA %d.%d\"}\n", gpu.name, gpu.major, gpu.minor,
              gpu.multiProcessorCount, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
}

}  // namespace

void require(int status, const char* what) {
  if (status != 0) throw std::runtime_error(std::string(what) + " failed with status " + std::to_string(status));
}

std::vector<float> values(int seed, std::int64_t count) {
  std::vector<float> made(count);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t n = i % 65521 + std::int64_t{7919} * seed;
    made[i] = static_cast<float>(n * n * n % 65521) / 32760 - 1;
  }
  return made;
}

void measure(const Case& entry) {
  std::vector<std::string> fingerprints;
  for (const Contender& contender : entry.contenders) {
    fingerprints.push_back(fingerprint(entry, contender));
    if (chosen_scale != Scale::counted) continue;
    cudaProfilerStart();
    contender.work();
    cudaProfilerStop();
    wait();
  }
  const std::vector<double> seconds =
      chosen_scale == Scale::counted ? std::vector<double>(fingerprints.size()) : median_seconds(entry.contenders);

  std::string sizes;
  for (const std::int64_t size : entry.sizes) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  std::printf(R"({"name": "%s", "sizes": [%s], "most_launches": %d, "least_bytes": %lld, "runs": {)",
              entry.name.c_str(), sizes.c_str(), entry.most_launches, static_cast<long long>(entry.least_bytes));
  for (size_t i = 0; i < seconds.size(); ++i) {
    std::printf(R"(%s"%s": {"fingerprint": %s, "seconds": %g})", i > 0 ? ", " : "", entry.contenders[i].name.c_str(),
                fingerprints[i].c_str(), seconds[i]);
  }
  std::printf("}}\n");
}

}  // namespace bench

int main(int argc, char** argv) {
  using bench::Scale;
  const std::string mode = argc == 2 ? argv[1] : "";
  if (mode != "count" && mode != "time" && mode != "rehearse") {
    std::fprintf(stderr, "usage: %s count|time|rehearse\n", argv[0]);
    return 2;
  }
  bench::chosen_scale = mode == "count" ? Scale::counted : mode == "time" ? Scale::timed : Scale::tiny;
  try {
    bench::describe_gpu();
    bench::measure_stages(bench::chosen_scale);
    bench::measure_steps(bench::chosen_scale);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
