#pragma once

#include "cases.hpp"

namespace bench {

/// The columns of the report.
enum class Column {
  sinter,
  captured,
  avx2,
  one_at_a_time,
  ten_times,
  limit,
  eigen,
  openblas,
  eager,
  compiled,
  onnx_runtime,
  llama_cpp
};
inline constexpr Column peers[] = {Column::eigen,    Column::openblas,     Column::eager,
                                   Column::compiled, Column::onnx_runtime, Column::llama_cpp};

/// Where several share a column, the fastest counts.
struct Contender {
  Column column;
  std::string name;
  std::function<Run(const Case&, int threads)> prepare;
  /// What the report says of its version and kernels.
  std::string description = {};
};

/// Each adds those of its contenders that this machine has.
void add_sinter(std::vector<Contender>& contenders);
void add_limits(std::vector<Contender>& contenders);
void add_eigen(std::vector<Contender>& contenders);
void add_pytorch(std::vector<Contender>& contenders);
void add_onnx_runtime(std::vector<Contender>& contenders);
void add_llama_cpp(std::vector<Contender>& contenders);

/// OpenBLAS's name for the best kernels that this CPU can run, or null to let it choose. A release that is older than
/// the CPU would choose slow ones.
inline const char* openblas_core() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl")) return "SkylakeX";
  if (__builtin_cpu_supports("avx2")) return "Haswell";
#endif
  return nullptr;
}

/// The most tensor memory that Sinter holds during a case. Call it before anything else has used Sinter.
double peak_bytes(const Case& task);

}  // namespace bench
