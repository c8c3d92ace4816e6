// Checks that the contenders of each case agree, times them interleaved, and prints a table of ratios.
// It takes Google Benchmark's flags, such as --benchmark_filter=softmax.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>
#include <list>
#include <map>
#include <random>
#include <stdexcept>

#include "cases.hpp"

namespace bench {
namespace {

struct Contender {
  std::function<Run()> prepare;
  Run run = {};
  double seconds = std::numeric_limits<double>::infinity();
};

struct Case {
  std::string name;
  std::map<std::string, Contender> contenders = {};
  std::vector<float> first_result = {};
};

std::list<Case> cases;

void check_agreement(Case& owner, const std::string& contender, const std::vector<float>& result) {
  if (owner.first_result.empty()) owner.first_result = result;
  float scale = 0;
  for (const float value : result) scale = std::max(scale, std::abs(value));
  const auto is_close = [scale](float a, float b) { return std::abs(a - b) <= 1e-3F * scale; };
  if (!std::equal(result.begin(), result.end(), owner.first_result.begin(), owner.first_result.end(), is_close)) {
    throw std::runtime_error(owner.name + ": " + contender + " computes something else than the others");
  }
}

void measure(benchmark::State& state, Case& owner, const std::string& name) {
  Contender& contender = owner.contenders.at(name);
  const bool is_first = !contender.run.step;
  if (is_first) contender.run = contender.prepare();
  contender.run.step();
  if (is_first) check_agreement(owner, name, contender.run.result());
  for ([[maybe_unused]] auto turn : state) {
    contender.run.step();
    benchmark::ClobberMemory();
  }
}

/// Keeps the least CPU time of each contender: other work on the machine can only add to it.
class RatioReporter : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      const std::string& name = run.run_name.function_name;
      const std::size_t split = name.rfind('/');
      const auto owner =
          std::find_if(cases.begin(), cases.end(), [&](const Case& c) { return c.name == name.substr(0, split); });
      double& seconds = owner->contenders.at(name.substr(split + 1)).seconds;
      seconds = std::min(seconds, run.cpu_accumulated_time / static_cast<double>(run.iterations));
    }
  }

  void Finalize() override {
    std::printf(
        "| Case | Sinter, microseconds | Over one operation at a time | Over Eigen |\n| --- | --: | --: | --: |\n");
    for (const Case& entry : cases) {
      const double own = entry.contenders.at("sinter").seconds;
      if (std::isinf(own)) continue;
      std::printf("| %s | %.2f |", entry.name.c_str(), own * 1e6);
      for (const char* other : {"unfused", "eigen"}) {
        const auto found = entry.contenders.find(other);
        if (found != entry.contenders.end() && !std::isinf(found->second.seconds))
          std::printf(" %.2f", own / found->second.seconds);
        std::printf(" |");
      }
      std::printf("\n");
    }
  }
};

}  // namespace

void add(const std::string& name, Size size, const std::string& contender, std::function<Run(Size)> prepare) {
  const std::string full_name = name + ", " + std::to_string(size.rows) + " x " + std::to_string(size.columns);
  const auto found = std::find_if(cases.begin(), cases.end(), [&](const Case& c) { return c.name == full_name; });
  Case& owner = found != cases.end() ? *found : cases.emplace_back(Case{full_name});
  owner.contenders[contender].prepare = [prepare = std::move(prepare), size] { return prepare(size); };
  benchmark::RegisterBenchmark((full_name + "/" + contender).c_str(),
                               [&owner, contender](benchmark::State& state) { measure(state, owner, contender); });
}

std::vector<float> values(int seed, std::int64_t count, float scale) {
  std::mt19937 generator(static_cast<unsigned>(seed));
  std::uniform_real_distribution<float> distribution(-scale, scale);
  std::vector<float> result(static_cast<std::size_t>(count));
  for (float& value : result) value = distribution(generator);
  return result;
}

}  // namespace bench

int main(int argc, char** argv) {
  std::string defaults[] = {"--benchmark_enable_random_interleaving=true", "--benchmark_repetitions=75",
                            "--benchmark_min_time=0.005"};
  std::vector<char*> arguments{argv[0]};
  for (std::string& flag : defaults) arguments.push_back(flag.data());
  arguments.insert(arguments.end(), argv + 1, argv + argc);
  int count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return 2;
  try {
    bench::add_sinter_stages();
    bench::add_sinter_rows();
#ifdef SINTER_BENCH_EIGEN
    bench::add_eigen();
#endif
    bench::RatioReporter reporter;
    benchmark::RunSpecifiedBenchmarks(&reporter);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
