// Sinter's contenders: as it is, captured, held to AVX2, one operation at a time, and at ten times the size.

#include "with_sinter.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <stdexcept>

#include "contenders.hpp"

namespace bench {
namespace {

using sinter::detail::host::Isa;

enum class Form { plain, captured, stepwise };

Run prepare(const Case& task, int threads, Isa isa, Form form = Form::plain) {
  const bool is_stepwise = form == Form::stepwise;
  const auto set_up = [=] {
    sinter::set_num_threads(threads);
    sinter::detail::host::force_isa(isa);
  };
  set_up();
  if (task.name.starts_with("SmolLM2")) return is_stepwise ? Run{} : after(set_up, sinter_language_case(task));
  Run run = task.precision() == "float" ? sinter_matrix_case(task, is_stepwise)
            : is_stepwise               ? Run{}
                                        : sinter_precision_case(task);
  if (task.precision() != "float" && !run.seconds_for) return {};
  if (!run.seconds_for) run = sinter_product_case(task, is_stepwise);
  if (!run.seconds_for) run = sinter_network_case(task, is_stepwise);
  if (!run.seconds_for) run = sinter_convolution_case(task, is_stepwise);
  if (form == Form::captured) run = run.captured ? run.captured() : Run{};
  return after(set_up, run);
}

}  // namespace

void add_sinter(std::vector<Contender>& contenders) {
  const Isa best = sinter::detail::host::isa();
  const char* const isa_names[] = {"baseline", "AVX2", "AVX-512"};
  const char* const dot_names[] = {"", " and VNNI", ", VNNI and AVX512-BF16", " and AMX"};
  contenders.push_back({Column::sinter, "sinter",
                        [=](const Case& task, int threads) { return prepare(task, threads, best); },
                        std::string("Sinter with its ") + isa_names[static_cast<int>(best)] + " loops" +
                            dot_names[static_cast<int>(sinter::detail::host::dot_isa())]});
  contenders.push_back({Column::captured, "captured", [=](const Case& task, int threads) {
                          const bool is_small = task.bytes < 2e6 && task.flops < 2e7;
                          return is_small ? prepare(task, threads, best, Form::captured) : Run{};
                        }});
  contenders.push_back({Column::avx2, "avx2", [=](const Case& task, int threads) {
                          return threads == 1 && best > Isa::avx2 ? prepare(task, 1, Isa::avx2) : Run{};
                        }});
  contenders.push_back({Column::one_at_a_time, "stepwise", [=](const Case& task, int threads) {
                          return threads == 1 ? prepare(task, 1, best, Form::stepwise) : Run{};
                        }});
  contenders.push_back({Column::ten_times, "ten_times", [=](const Case& task, int threads) {
                          return threads == 1 && task.grows ? Run{prepare(task.ten_times(), 1, best).seconds_for, {}}
                                                            : Run{};
                        }});
}

// In a child process, because a peak never falls.
double peak_bytes(const Case& task) {
  void* shared = mmap(nullptr, sizeof(double), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const pid_t child = shared == MAP_FAILED ? -1 : fork();
  if (child == 0) {
    prepare(task, 1, Isa::avx512).seconds_for(2);
    *static_cast<double*>(shared) = static_cast<double>(sinter::memory_stats(sinter::Host{}).peak_in_use);
    _exit(0);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0) {
    throw std::runtime_error(task.name + ": could not measure its memory");
  }
  const double bytes = *static_cast<double*>(shared);
  munmap(shared, sizeof(double));
  return bytes;
}

}  // namespace bench
