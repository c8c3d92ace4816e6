#pragma once

// Counts what each thread allocates. It replaces `operator new`, so only one file of a program may include it.

#include <cstddef>
#include <cstdlib>
#include <new>

namespace sinter::test {
inline thread_local long allocations = 0;
}

// NOLINTBEGIN(misc-definitions-in-headers): a replacement may not be inline.
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SINTER_TEST_HAS_ASAN
#endif
#endif

#if defined(SINTER_TEST_HAS_ASAN) || defined(__SANITIZE_ADDRESS__)
// AddressSanitizer brings its own `operator new`, and calls this for each allocation.
extern "C" void __sanitizer_malloc_hook(const volatile void* /*memory*/, std::size_t /*bytes*/) {
  ++sinter::test::allocations;
}
#else
// The library allocates through these two.
void* operator new(std::size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  ++sinter::test::allocations;
  const auto boundary = static_cast<std::size_t>(alignment);
  return std::aligned_alloc(boundary, (bytes / boundary + 1) * boundary);
}
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++sinter::test::allocations;
  void* const memory = std::malloc(bytes + 1);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
#endif
// NOLINTEND(misc-definitions-in-headers)
