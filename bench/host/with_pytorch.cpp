// PyTorch's contenders, which with_pytorch.py runs in processes of their own.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <stdexcept>

#include "contenders.hpp"

namespace bench {
namespace {

/// It is stopped between requests, so that its spinning threads take no time from the other contenders.
class Python {
 public:
  Python(const std::string& program, const std::string& blas) {
    int requests[2];
    int answers[2];
    process_ = pipe(requests) == 0 && pipe(answers) == 0 ? fork() : -1;
    if (process_ < 0) throw std::runtime_error("cannot start Python");
    if (process_ == 0) {
      setsid();  // A stopped member would bring SIGHUP on our whole group when the shell that started it ends.
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(requests[0], STDIN_FILENO);
      dup2(answers[1], STDOUT_FILENO);
      set_environment(program, blas);
      execlp(program.c_str(), program.c_str(), SINTER_BENCH_SOURCES "/with_pytorch.py", nullptr);
      _exit(127);
    }
    close(requests[0]);
    close(answers[1]);
    requests_ = fdopen(requests[1], "w");
    answers_ = fdopen(answers[0], "r");
  }
  Python(const Python&) = delete;
  Python& operator=(const Python&) = delete;
  ~Python() {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
    std::fclose(requests_);
    std::fclose(answers_);
  }

  /// The answer is its size in bytes, and then its elements.
  template <class T>
  std::vector<T> ask(const std::string& request) {
    kill(process_, SIGCONT);
    std::fprintf(requests_, "%s\n", request.c_str());
    std::fflush(requests_);
    std::uint64_t bytes = 0;
    const bool is_alive = std::fread(&bytes, sizeof bytes, 1, answers_) == 1;
    std::vector<T> answer(bytes / sizeof(T));
    if (!is_alive || std::fread(answer.data(), sizeof(T), answer.size(), answers_) != answer.size()) {
      throw std::runtime_error("PyTorch failed at '" + request + "'. Check SINTER_REFERENCE_PYTHON, or unset it");
    }
    kill(process_, SIGSTOP);
    return answer;
  }

 private:
  static void set_environment(const std::string& program, const std::string& blas) {
    // Without its SLEEF, conda-forge's torch.compile decides that the CPU has no vector instructions.
    const auto sleef = std::filesystem::path(program).parent_path() / "../lib/libsleef.so";
    setenv("LD_PRELOAD", ((std::filesystem::exists(sleef) ? sleef.string() + " " : "") + blas).c_str(), 1);
    if (const char* core = openblas_core()) setenv("OPENBLAS_CORETYPE", core, 1);
    // Large results then reuse memory, on huge pages, in place of faulting in new pages at every step.
    setenv("GLIBC_TUNABLES", "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x100000000:glibc.malloc.hugetlb=1",
           1);
  }

  pid_t process_ = 0;
  std::FILE* requests_ = nullptr;
  std::FILE* answers_ = nullptr;
};

/// `blas` is a library to use in place of PyTorch's own, or empty.
void add_modes(std::vector<Contender>& contenders, const std::string& program, const std::string& blas) {
  const auto python = std::make_shared<Python>(program, blas);
  const std::vector<char> description = python->ask<char>("describe");
  for (const auto& [column, mode] : {std::pair{Column::eager, "eager"}, std::pair{Column::compiled, "compiled"}}) {
    const auto prepare = [python, blas, mode = std::string(mode)](const Case& task, int threads) {
      if (!blas.empty() && task.flops == 0 && task.sizes.size() == 2) return Run{};
      if (mode == "compiled" && task.name.ends_with("backward")) return Run{};
      const std::string slot = mode + "|" + std::to_string(threads);
      python->ask<char>("prepare|" + slot + "|" + task.name + "|" + task.sizes_text());
      return Run{[=](Index steps) { return python->ask<double>("time|" + slot + "|" + std::to_string(steps))[0]; },
                 [=] { return python->ask<float>("result|" + slot); }};
    };
    contenders.push_back(
        {column, mode + std::string(blas.empty() ? "" : "_on_blas"), prepare,
         blas.empty() && column == Column::eager ? std::string(description.begin(), description.end()) : ""});
  }
}

}  // namespace

void add_pytorch(std::vector<Contender>& contenders) {
  const char* program = std::getenv("SINTER_REFERENCE_PYTHON");
  if (program == nullptr || *program == '\0') {
    std::fputs("Skipping PyTorch: set SINTER_REFERENCE_PYTHON to a Python that has it.\n", stderr);
    return;
  }
  std::signal(SIGPIPE, SIG_IGN);
  add_modes(contenders, program, "");
#ifdef SINTER_BENCH_OPENBLAS
  add_modes(contenders, program, SINTER_BENCH_OPENBLAS);
#endif
}

}  // namespace bench
