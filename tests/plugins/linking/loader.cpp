// loader LIBRARY...: opens and closes each library, and then checks that all have one state. A copy of library.cpp that
// is linked to the loader takes part too.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "library.hpp"

#pragma weak sinter_test_library

namespace {

void require(bool holds, const char* problem) {
  if (holds) return;
  std::puts(problem);
  std::fflush(stdout);
  _exit(1);
}

const LibraryCalls* open_and_close(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  require(library != nullptr, dlerror());
  const LibraryCalls* calls = reinterpret_cast<decltype(&sinter_test_library)>(dlsym(library, "sinter_test_library"))();
  dlclose(library);
  return calls;
}

void compare(const LibraryCalls& first, const LibraryCalls& other) {
  require(first.generator() == other.generator(), "the generators differ");

  void* storage = other.allocate();
  require(first.bytes_in_use() == 64, "the pools differ");
  first.release(storage);

  const void* of_main_thread = first.thread_state();
  std::thread([&] {
    other.use_scratch();
    first.use_scratch();
    require(other.thread_state() == first.thread_state(), "a thread has two states");
    require(other.thread_state() != of_main_thread, "two threads have one state");
  }).join();

  other.set_threads(3);
  require(first.thread_count() == other.thread_count(), "the thread counts differ");
}

void check_fork(const LibraryCalls& calls) {
  const pid_t child = fork();
  if (child == 0) _exit(calls.allocate() != nullptr && calls.thread_count() == 1 ? 0 : 1);
  int status = -1;
  require(waitpid(child, &status, 0) == child && status == 0, "the child of a fork failed");
}

}  // namespace

int main(int argc, char** argv) {
  alarm(60);
  std::vector<const LibraryCalls*> all;
  if (&sinter_test_library != nullptr) all.push_back(sinter_test_library());
  for (int argument = 1; argument < argc; ++argument) all.push_back(open_and_close(argv[argument]));
  require(!all.empty(), "there is no library");
  for (const LibraryCalls* other : all) compare(*all.front(), *other);
  check_fork(*all.back());
  std::printf("%zu libraries have one state, with %d threads\n", all.size(), all.front()->thread_count());
}
