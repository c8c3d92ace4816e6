// Sinter's contenders: as it is, held to AVX2, one operation at a time, and at ten times the size.

#include "with_sinter.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <stdexcept>

#include "contenders.hpp"

namespace bench {
namespace {

using sinter::detail::host::Isa;

Run prepare(const Case& task, int threads, Isa isa, bool is_stepwise = false) {
  const auto set_up = [=] {
    sinter::set_num_threads(threads);
    sinter::detail::host::force_isa(isa);
  };
  set_up();
  Run run = sinter_matrix_case(task, is_stepwise);
  if (!run.seconds_for) run = sinter_product_case(task, is_stepwise);
  if (!run.seconds_for) run = sinter_network_case(task, is_stepwise);
  if (!run.seconds_for) run = sinter_convolution_case(task, is_stepwise);
  return after(set_up, run);
}

}  // namespace

void add_sinter(std::vector<Contender>& contenders) {
  const Isa best = sinter::detail::host::isa();
  const char* const isa_names[] = {"baseline", "AVX2", "AVX-512"};
  contenders.push_back({Column::sinter, "sinter",
                        [=](const Case& task, int threads) { return prepare(task, threads, best); },
                        std::string("Sinter with its ") + isa_names[static_cast<int>(best)] + " loops"});
  contenders.push_back({Column::avx2, "avx2", [=](const Case& task, int threads) {
                          return threads == 1 && best > Isa::avx2 ? prepare(task, 1, Isa::avx2) : Run{};
                        }});
  contenders.push_back({Column::one_at_a_time, "stepwise", [=](const Case& task, int threads) {
                          return threads == 1 ? prepare(task, 1, best, true) : Run{};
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
