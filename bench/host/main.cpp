// sinter-bench [--report=FOLDER] [--rounds=N] [--benchmark_filter=REGEX]
//
// For one case after another, checks that the contenders agree and times them interleaved. It prints the tables, and
// writes host-times.md and host-times.svg into the folder. The filter sees `CASE, SIZES/CONTENDER/THREADS`.

#include <benchmark/benchmark.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <regex>

#include "results.hpp"

namespace bench {
namespace {

/// Long enough for the threads of the contender before to stop spinning, and for the caches to fill.
constexpr double warm_up_seconds = 0.004;
constexpr double round_seconds = 0.004;

struct Options {
  std::string folder;
  /// Slow cases get fewer.
  int rounds = 40;
  std::regex filter;
};

struct Silent : benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& /*runs*/) override {}
};

std::string name_of(const Case& task, const std::string& contender, int threads) {
  return task.name + ", " + task.sizes_text() + "/" + contender + "/" + std::to_string(threads);
}

/// As a share of the largest result. Contenders round to 16 or 8 bits in different places.
float tolerance_of(const Case& task) {
  if (task.precision() == "float" || task.precision() == "double") return 2e-4F;
  return task.name.starts_with("SmolLM2") ? 5e-2F : 1e-2F;
}

void check_agreement(const Case& task, const std::string& name, const std::vector<float>& result,
                     std::vector<float>& first) {
  if (first.empty()) first = result;
  float scale = 0;
  for (const float value : first) scale = std::max(scale, std::abs(value));
  const auto is_close = [limit = tolerance_of(task) * scale](float a, float b) { return std::abs(a - b) <= limit; };
  if (scale == 0 || !std::equal(result.begin(), result.end(), first.begin(), first.end(), is_close)) {
    throw std::runtime_error(name + " computes something else than the other contenders");
  }
}

/// Keeps the least time of all rounds in `least`: other work on the machine can only add to it.
void enter(const std::string& name, const Run& run, int most_rounds, double& least) {
  run.seconds_for(1);
  Index trial = 1;
  double seconds = run.seconds_for(trial);
  while (seconds < round_seconds / 4) seconds = run.seconds_for(trial *= 4);
  const double each = seconds / static_cast<double>(trial);
  const auto steps = static_cast<Index>(std::ceil(round_seconds / each));
  const auto warm_up_steps = each > 0.05 ? 0 : static_cast<Index>(std::ceil(warm_up_seconds / each));
  const auto one_round = [=, &least](benchmark::State& state) {
    if (warm_up_steps > 0) run.seconds_for(warm_up_steps);
    for ([[maybe_unused]] auto turn : state) {
      const double time = run.seconds_for(steps) / static_cast<double>(steps);
      state.SetIterationTime(time);
      least = std::min(least, time);
    }
  };
  const int rounds = static_cast<int>(std::ceil(most_rounds * std::clamp(0.03 / each, 0.15, 1.0)));
  benchmark::RegisterBenchmark(name.c_str(), one_round)->UseManualTime()->Iterations(1)->Repetitions(rounds);
}

void measure(Result& result, const std::vector<Contender>& contenders, const Options& options) {
  std::vector<float> first;
  for (const Contender& contender : contenders) {
    for (const int threads : {1, 2}) {
      const std::string name = name_of(result.task, contender.name, threads);
      const Run run = std::regex_search(name, options.filter) ? contender.prepare(result.task, threads) : Run{};
      if (!run.seconds_for) continue;
      if (run.result) check_agreement(result.task, name, run.result(), first);
      enter(name, run, options.rounds, result.seconds.try_emplace({contender.column, threads}, INFINITY).first->second);
    }
  }
  if (result.seconds.empty()) return;
  Silent reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter, ".");
  benchmark::ClearRegisteredBenchmarks();
  std::cerr << "Timed " << result.task.name << ", " << result.task.sizes_text() << "\n";
}

template <class Write>
void write_file(const std::string& path, const Write& write) {
  std::ofstream file(path);
  write(file);
  if (!file.flush()) throw std::runtime_error("could not write " + path);
}

void run(const Options& options) {
  std::vector<Result> results;
  for (const Case& task : catalogue()) {
    Result& result = results.emplace_back(Result{task});
    if (task.grows && std::regex_search(name_of(task, "ten_times", 1), options.filter)) {
      result.memory_growth = peak_bytes(task.ten_times()) / peak_bytes(task);
    }
  }
  std::vector<Contender> contenders;
  add_sinter(contenders);
  add_limits(contenders);
  add_pytorch(contenders);
  add_onnx_runtime(contenders);
  add_llama_cpp(contenders);
#ifdef SINTER_BENCH_EIGEN
  add_eigen(contenders);
#endif
  std::exception_ptr failure;
  for (Result& result : results) {
    try {
      if (!failure) measure(result, contenders, options);
    } catch (const std::exception&) {  // The cases before this one are still reported.
      failure = std::current_exception();
      result.seconds.clear();
    }
  }
  std::erase_if(results, [](const Result& result) { return result.seconds.empty(); });
  if (!results.empty()) write_tables(std::cout, results, contenders, "");
  if (failure) std::rethrow_exception(failure);
  if (results.empty()) throw std::runtime_error("the filter matches no case");
  const std::string& folder = options.folder;
  if (folder.empty()) return;
  write_file(folder + "/host-times.md", [&](auto& out) { write_tables(out, results, contenders, "host-times.svg"); });
  write_file(folder + "/host-times.svg", [&](auto& out) { write_chart(out, results); });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  // Sinter asks for huge pages by itself. The peers get them from malloc, which reads this only as a program starts.
  if (std::getenv("GLIBC_TUNABLES") == nullptr) {
    setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", 1);
    execv("/proc/self/exe", argv);
  }
  std::string interleave = "--benchmark_enable_random_interleaving=true";
  std::vector<char*> arguments{argv[0], interleave.data()};
  bench::Options options;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    const std::string value = argument.substr(argument.find('=') + 1);
    if (argument.starts_with("--report=")) {
      options.folder = value;
    } else if (std::regex_match(argument, std::regex("--rounds=[1-9][0-9]{0,5}"))) {
      options.rounds = std::stoi(value);
    } else {
      arguments.push_back(argv[i]);
    }
  }
  int count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return 2;
  try {
    options.filter = benchmark::GetBenchmarkFilter();
    bench::run(options);
  } catch (const std::exception& error) {
    benchmark::ClearRegisteredBenchmarks();
    std::cerr << "sinter-bench: " << error.what() << "\n";
    return 1;
  }
}
