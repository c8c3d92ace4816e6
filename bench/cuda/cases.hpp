#pragma once

// One list of cases serves the counts and the timings. Several contenders compute each, from the same inputs.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace bench {

using Sizes = std::vector<std::int64_t>;
using Work = std::function<void()>;

/// Sizes that only show that everything runs; that a simulator can count; and that no GPU's cache holds.
enum class Scale { tiny, counted, timed };

struct Contender {
  std::string name;
  Work work;
  bool gives_result = true;
  /// How often its work computes the case.
  int calls = 1;
};

struct Case {
  std::string name;
  Sizes sizes;
  int most_launches = 1;
  /// Of the inputs and outputs, each once; 0 where a GEMM moves them.
  std::int64_t least_bytes = 0;
  /// Where every contender leaves its result, if they can be compared.
  float* result = nullptr;
  std::int64_t result_count = 0;
  std::vector<Contender> contenders = {};
};

/// A source file's cases. Defining one adds them to the program, so that each file can also be linked without the rest.
struct Suite {
  explicit Suite(void (*measure_all)(Scale));
};

/// The scale that the command line chose.
Scale chosen_scale();

/// A part is a few cases that share their inputs, and is where a new process can resume after a fault. This announces
/// the next one, or returns false if it is to be left out.
bool begin_part(const std::string& name, const Sizes& sizes);

/// Runs each contender, and prints a line of JSON for the case.
void measure(const Case& entry);

std::string json_list(const Sizes& sizes);

/// Throws unless a call of the CUDA runtime, cuBLAS or CUB returned 0.
void require(int status, const char* what);

Contender device_copy(std::int64_t bytes_moved);
Contender cub_sum(const float* x, std::int64_t count, float* total);
Contender cub_row_sums(const float* x, std::int64_t rows, std::int64_t columns, float* totals);
/// `x @ w.t()`, for sizes {batches, rows, inputs, outputs}.
Contender bare_cublas(const float* x, const float* w, float* y, const Sizes& sizes);

}  // namespace bench
