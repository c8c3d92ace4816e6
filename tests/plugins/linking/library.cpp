// A small library with Sinter's host runtime in it, quick to build in many ways.

#include "library.hpp"

#include "sinter/host/runtime.hpp"
#include "sinter/host/threads.hpp"

const LibraryCalls* sinter_test_library() {
  using namespace sinter::detail;  // NOLINT(google-build-using-namespace)
  static constexpr LibraryCalls calls{
      .generator = []() -> const void* { return &current_generator(); },
      .thread_state = []() -> const void* { return &*host::scratch_stack; },
      .allocate = []() -> void* { return Runtime<sinter::Host>::allocate({}, 64).leak(); },
      .release = [](void* storage) { static_cast<Storage*>(storage)->release(); },
      .bytes_in_use = [] { return sinter::memory_stats().in_use; },
      .use_scratch = [] { const host::Scratch scratch(100); },
      .thread_count = host::thread_count,
      .set_threads = sinter::set_num_threads,
  };
  return &calls;
}
