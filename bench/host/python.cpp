#include "python.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>

namespace bench {

std::string reference_python(const char* peer) {
  const char* program = std::getenv("SINTER_REFERENCE_PYTHON");
  if (program != nullptr && *program != '\0') return program;
  std::fprintf(stderr, "Skipping %s: set SINTER_REFERENCE_PYTHON to a Python that has it.\n", peer);
  return "";
}

Python::Python(const std::string& program, const std::string& script, const Environment& environment)
    : script_(SINTER_BENCH_SOURCES "/" + script) {
  std::signal(SIGPIPE, SIG_IGN);
  int requests[2];
  int answers[2];
  process_ = pipe(requests) == 0 && pipe(answers) == 0 ? fork() : -1;
  if (process_ < 0) throw std::runtime_error("cannot start Python");
  if (process_ == 0) {
    setsid();  // A stopped member would bring SIGHUP on our whole group when the shell that started it ends.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(requests[0], STDIN_FILENO);
    dup2(answers[1], STDOUT_FILENO);
    // Large results then reuse memory, on huge pages, in place of faulting in new pages at every step.
    setenv("GLIBC_TUNABLES", "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x100000000:glibc.malloc.hugetlb=1",
           1);
    for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
    execlp(program.c_str(), program.c_str(), script_.c_str(), nullptr);
    _exit(127);
  }
  close(requests[0]);
  close(answers[1]);
  requests_ = fdopen(requests[1], "w");
  answers_ = fdopen(answers[0], "r");
}

Python::~Python() {
  kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
  std::fclose(requests_);
  std::fclose(answers_);
}

// The answer is its size in bytes, and then its elements.
template <class T>
std::vector<T> Python::ask(const std::string& request) {
  kill(process_, SIGCONT);
  std::fprintf(requests_, "%s\n", request.c_str());
  std::fflush(requests_);
  std::uint64_t bytes = 0;
  const bool is_alive = std::fread(&bytes, sizeof bytes, 1, answers_) == 1;
  std::vector<T> answer(bytes / sizeof(T));
  if (!is_alive || std::fread(answer.data(), sizeof(T), answer.size(), answers_) != answer.size()) {
    throw std::runtime_error(script_ + " failed at '" + request + "'. Check SINTER_REFERENCE_PYTHON, or unset it");
  }
  kill(process_, SIGSTOP);
  return answer;
}

std::string Python::describe() {
  const std::vector<char> text = ask<char>("describe");
  return {text.begin(), text.end()};
}

Run Python::prepare(const std::string& mode, const Case& task, int threads) {
  const std::string slot = mode + "|" + std::to_string(threads);
  ask<char>("prepare|" + slot + "|" + task.name + "|" + task.sizes_text());
  const auto self = shared_from_this();
  return {[=](Index steps) { return self->ask<double>("time|" + slot + "|" + std::to_string(steps))[0]; },
          [=] { return self->ask<float>("result|" + slot); }};
}

}  // namespace bench
