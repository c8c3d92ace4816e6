#pragma once

// It includes nothing of Sinter, so that a program without Sinter can use it.

#include <cstddef>

struct LibraryCalls {
  const void* (*generator)();
  const void* (*thread_state)();
  void* (*allocate)();
  void (*release)(void* storage);
  std::size_t (*bytes_in_use)();
  void (*use_scratch)();
  int (*thread_count)();
  void (*set_threads)(int count);
};

extern "C" __attribute__((visibility("default"))) const LibraryCalls* sinter_test_library();
