// PyTorch's contenders, which with_pytorch.py runs.

#include <filesystem>

#include "contenders.hpp"
#include "python.hpp"

namespace bench {
namespace {

/// `blas` is a library to use in place of PyTorch's own, or empty.
std::shared_ptr<Python> start_pytorch(const std::string& program, const std::string& blas) {
  // Without its SLEEF, conda-forge's torch.compile decides that the CPU has no vector instructions.
  const auto sleef = std::filesystem::path(program).parent_path() / "../lib/libsleef.so";
  Python::Environment environment{{"LD_PRELOAD", (std::filesystem::exists(sleef) ? sleef.string() + " " : "") + blas}};
  if (const char* core = openblas_core()) environment["OPENBLAS_CORETYPE"] = core;
  return std::make_shared<Python>(program, "with_pytorch.py", environment);
}

bool runs_in(const std::string& mode, const Case& task) {
  if (task.name.starts_with("SmolLM2")) return mode == "eager" && task.precision() != "8 bits";
  if (mode == "channels_last") return task.has_convolutions;
  return mode == "eager" || !(task.has_convolutions || task.name.ends_with("backward"));
}

/// PyTorch's convolutions and its products in bfloat16 are oneDNN's, whichever BLAS it has.
bool calls_blas(const Case& task) {
  return !task.has_convolutions && task.precision() != "bfloat16" && (task.flops > 0 || task.sizes.size() != 2);
}

void add_modes(std::vector<Contender>& contenders, const std::string& program, const std::string& blas) {
  const auto python = start_pytorch(program, blas);
  const std::string description = python->describe();
  const auto add = [&](Column column, const std::string& mode) {
    const auto prepare = [=](const Case& task, int threads) {
      return runs_in(mode, task) && (blas.empty() || calls_blas(task)) ? python->prepare(mode, task, threads) : Run{};
    };
    contenders.push_back(
        {column, blas.empty() ? mode : mode + "_on_blas", prepare, blas.empty() && mode == "eager" ? description : ""});
  };
  add(Column::eager, "eager");
  add(Column::eager, "channels_last");
  add(Column::compiled, "compiled");
}

}  // namespace

void add_pytorch(std::vector<Contender>& contenders) {
  const std::string program = reference_python("PyTorch");
  if (program.empty()) return;
  add_modes(contenders, program, "");
#ifdef SINTER_BENCH_OPENBLAS
  add_modes(contenders, program, SINTER_BENCH_OPENBLAS);
#endif
}

}  // namespace bench
