#pragma once

// Runs a test case again in a new process, where the environment stages a machine or a failure.

#include <cuda_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string>
#include <string_view>

#include "support/test.hpp"

namespace sinter::test {

inline void require_cuda(cudaError_t code) { REQUIRE_EQ(std::string(cudaGetErrorName(code)), "cudaSuccess"); }

inline bool holds(std::string_view whole, std::string_view part) { return whole.find(part) != std::string_view::npos; }

inline int count_of(std::string_view whole, std::string_view part) {
  int count = 0;
  for (auto at = whole.find(part); at != std::string_view::npos; at = whole.find(part, at + 1)) ++count;
  return count;
}

inline void check_phrases(const std::string& message, std::initializer_list<std::string_view> wanted,
                          std::initializer_list<std::string_view> unwanted = {}) {
  INFO(message);
  for (const std::string_view phrase : wanted) CHECK_MESSAGE(holds(message, phrase), "missing: ", phrase);
  for (const std::string_view phrase : unwanted) CHECK_MESSAGE(!holds(message, phrase), "unwanted: ", phrase);
}

inline std::string read_all(std::FILE* file) {
  std::string content;
  for (int byte = std::fgetc(file); byte != EOF; byte = std::fgetc(file)) content += static_cast<char>(byte);
  return content;
}

/// It makes no CUDA call, since the cases that need the simulator are marked before main.
inline bool is_simulated() {
  static const bool found = [] {
    std::FILE* maps = std::fopen("/proc/self/maps", "r");
    if (maps == nullptr) return false;
    const std::string libraries = read_all(maps);
    std::fclose(maps);
    return holds(libraries, "libgpusim");
  }();
  return found;
}

/// Marks a test case that needs the GPUSIM_* variables, or asserts what the simulator does and NVIDIA does not promise.
/// On a GPU, doctest counts it as skipped and ctest lists cuda.simulated_cases as skipped.
inline const doctest::skip only_on_simulator{!is_simulated()};

/// On a machine with too few, ctest lists cuda.cases_of_several_gpus as skipped.
inline bool has_gpus(int count) {
  int present = 0;
  require_cuda(cudaGetDeviceCount(&present));
  if (present < count) MESSAGE("SKIPPED: this needs ", count, " GPUs");
  return present >= count;
}

/// Marks a test case that only `run_child` starts.
inline const doctest::skip only_in_child{};

/// Runs the named case with `NAME=value` settings, checks that it passes, and returns its stdout and stderr.
inline std::string run_child(const std::string& test_case, const std::string& settings = "") {
  const std::string command = detail::text({"env -u CUDA_VISIBLE_DEVICES ", settings, " /proc/", getpid(),
                                            "/exe --no-skip --no-colors '--test-case=", test_case, "' 2>&1"});
  std::FILE* pipe = popen(command.c_str(), "r");
  REQUIRE(pipe != nullptr);
  const std::string output = read_all(pipe);
  const int status = pclose(pipe);
  INFO(command, "\n", output);
  CHECK_EQ(status, 0);
  CHECK(holds(output, " 1 passed | 0 failed"));
  return output;
}

/// The message of the Kind that `body` throws; empty where it throws nothing.
template <class Kind, class Body>
std::string message_of(Body body) {
  try {
    body();
  } catch (const Kind& error) {
    return error.what();
  }
  return {};
}

/// A folder for one test, removed afterwards.
class TemporaryFolder {
 public:
  TemporaryFolder() { REQUIRE(mkdtemp(path_.data()) != nullptr); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { CHECK_EQ(std::system(("rm -r " + path_).c_str()), 0); }

  const std::string& path() const { return path_; }
  /// Runs a shell command in the folder.
  void run(const std::string& command) const { REQUIRE_EQ(std::system(("cd " + path_ + " && " + command).c_str()), 0); }

 private:
  std::string path_ = "/tmp/sinter-test-XXXXXX";
};

/// What the simulator saw a child do between cudaProfilerStart and cudaProfilerStop.
class Trace {
 public:
  explicit Trace(const std::string& test_case) {
    const TemporaryFolder folder;
    run_child(test_case, "GPUSIM_TRACE=" + folder.path() + "/trace");
    std::FILE* file = std::fopen((folder.path() + "/trace").c_str(), "r");
    REQUIRE(file != nullptr);
    lines_ = read_all(file);
    std::fclose(file);
    lines_ = lines_.substr(0, lines_.find(tag("stop"))).substr(lines_.find(tag("start")));
  }

  int count(const char* event) const { return count_of(lines_, tag(event)); }
  int allocations() const { return count("allocation") + count("pool_allocation") + count("pinned_allocation"); }

  /// Over all the graph launches.
  int graph_nodes() const {
    const std::string key = "\"nodes\":";
    int nodes = 0;
    for (auto at = lines_.find(key); at != std::string::npos; at = lines_.find(key, at + 1)) {
      nodes += std::atoi(lines_.c_str() + at + key.size());
    }
    return nodes;
  }

 private:
  static std::string tag(const char* event) { return detail::text({"\"event\":\"", event, "\""}); }

  std::string lines_;
};

template <class = void>
__global__ void pause_kernel() {
  for (int i = 0; i < 50; ++i) __nanosleep(1'000'000);
}

/// Keeps a stream busy for long enough that a missing wait shows.
inline void hold_up(cudaStream_t stream) { pause_kernel<<<1, 1, 0, stream>>>(); }

}  // namespace sinter::test
