// ONNX Runtime's contender, which with_onnx_runtime.py runs.

#include "contenders.hpp"
#include "python.hpp"

namespace bench {

void add_onnx_runtime(std::vector<Contender>& contenders) {
  const std::string program = reference_python("ONNX Runtime");
  if (program.empty()) return;
  const auto start = [&] { return std::make_shared<Python>(program, "with_onnx_runtime.py"); };
  const auto on_one_thread = start();
  const std::string description = on_one_thread->describe();
  if (description.empty()) {
    std::fprintf(stderr, "Skipping ONNX Runtime: %s lacks onnxruntime or onnx.\n", program.c_str());
    return;
  }
  // A session's threads spin after a run, so in one process they would disturb the session that has a single thread.
  const auto on_two_threads = start();
  on_two_threads->describe();  // Waits until it has started, so that its imports overlap no timing.
  const auto prepare = [=](const Case& task, int threads) {
    if (!task.has_convolutions || task.name.ends_with(" step")) return Run{};
    return (threads == 1 ? on_one_thread : on_two_threads)->prepare("inference", task, threads);
  };
  contenders.push_back({Column::onnx_runtime, "onnx_runtime", prepare, description});
}

}  // namespace bench
