// Runs the contenders of one case: for their results, and to count or time them.

#include <cuda_profiler_api.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "cases.hpp"

namespace bench {
namespace {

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
  const bool is_real = chosen_scale() == Scale::timed;
  std::vector<int> calls;
  for (const Contender& contender : contenders) {
    const double fitting = 0.02 / std::max(seconds_each(contender.work, 2), 1e-6);
    calls.push_back(static_cast<int>(std::clamp(fitting, 1.0, is_real ? 2000.0 : 1.0)));
  }
  std::vector<std::vector<double>> batches(contenders.size());
  for (int round = 0; round < (is_real ? 7 : 1); ++round) {
    for (size_t i = 0; i < contenders.size(); ++i)
      batches[i].push_back(seconds_each(contenders[i].work, calls[i]) / contenders[i].calls);
  }
  std::vector<double> medians;
  for (std::vector<double>& seconds : batches) {
    std::sort(seconds.begin(), seconds.end());
    medians.push_back(seconds[seconds.size() / 2]);
  }
  return medians;
}

}  // namespace

void require(int status, const char* what) {
  if (status != 0) throw std::runtime_error(std::string(what) + " failed with status " + std::to_string(status));
}

std::string json_list(const Sizes& sizes) {
  std::string text;
  for (const std::int64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

void measure(const Case& entry) {
  std::vector<std::string> fingerprints;
  for (const Contender& contender : entry.contenders) {
    fingerprints.push_back(fingerprint(entry, contender));
    if (chosen_scale() != Scale::counted) continue;
    cudaProfilerStart();
    contender.work();
    cudaProfilerStop();
    wait();
  }
  const std::vector<double> seconds =
      chosen_scale() == Scale::counted ? std::vector<double>(fingerprints.size()) : median_seconds(entry.contenders);

  std::printf(R"({"name": "%s", "sizes": %s, "most_launches": %d, "least_bytes": %lld, "runs": {)", entry.name.c_str(),
              json_list(entry.sizes).c_str(), entry.most_launches, static_cast<long long>(entry.least_bytes));
  for (size_t i = 0; i < seconds.size(); ++i) {
    std::printf(R"(%s"%s": {"fingerprint": %s, "seconds": %g})", i > 0 ? ", " : "", entry.contenders[i].name.c_str(),
                fingerprints[i].c_str(), seconds[i]);
  }
  std::printf("}}\n");
}

}  // namespace bench
