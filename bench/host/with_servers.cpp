// The contenders that only run inference: ONNX Runtime and llama.cpp, each behind a Python script.

#include <cstdio>

#include "contenders.hpp"
#include "python.hpp"

namespace bench {
namespace {

struct Server {
  Column column;
  const char* title;
  /// Of its script, after `with_`, and of its contenders.
  std::string name;
  const char* packages;
  /// The fastest counts.
  std::vector<std::string> modes;
  bool (*runs)(const Case&);
};

void add(std::vector<Contender>& contenders, const Server& server) {
  const std::string program = reference_python(server.title);
  if (program.empty()) return;
  const auto start = [&] { return std::make_shared<Python>(program, "with_" + server.name + ".py"); };
  const auto on_one_thread = start();
  std::string description = on_one_thread->describe();
  if (description.empty()) {
    std::fprintf(stderr, "Skipping %s: %s lacks %s.\n", server.title, program.c_str(), server.packages);
    return;
  }
  // A session's threads spin after a run, so in one process they would disturb the session that has a single thread.
  const auto on_two_threads = start();
  on_two_threads->describe();  // Waits until it has started, so that its imports overlap no timing.
  for (const std::string& mode : server.modes) {
    const auto prepare = [=, runs = server.runs](const Case& task, int threads) {
      return runs(task) ? (threads == 1 ? on_one_thread : on_two_threads)->prepare(mode, task, threads) : Run{};
    };
    contenders.push_back(
        {server.column, server.modes.size() > 1 ? server.name + "_" + mode : server.name, prepare, description});
    description.clear();
  }
}

}  // namespace

void add_onnx_runtime(std::vector<Contender>& contenders) {
  // On a CPU it has next to no kernels for bfloat16.
  add(contenders, {Column::onnx_runtime,
                   "ONNX Runtime",
                   "onnx_runtime",
                   "onnxruntime or onnx",
                   {"inference"},
                   [](const Case& task) { return !task.trains() && task.precision() != "bfloat16"; }});
}

void add_llama_cpp(std::vector<Contender>& contenders) {
  add(contenders, {Column::llama_cpp,
                   "llama.cpp",
                   "llama_cpp",
                   "llama-cpp-python or gguf",
                   {"plain", "flash"},
                   [](const Case& task) { return task.name.starts_with("SmolLM2"); }});
}

}  // namespace bench
