#pragma once

#include <unistd.h>

#include "sinter/core/shape.hpp"

namespace sinter::detail::host {

/// The sizes of a core's first two data caches, in bytes.
struct Caches {
  Index first = Index{32} << 10;
  Index second = Index{512} << 10;
};

/// A size that is unknown, or that no processor has, leaves the default: hypervisors report all sorts.
[[gnu::cold]] inline Caches read_caches() {
  Caches found;
#ifdef _SC_LEVEL2_CACHE_SIZE
  const Index first = sysconf(_SC_LEVEL1_DCACHE_SIZE);
  const Index second = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (first >= 32 << 10 && first <= 128 << 10) found.first = first;
  if (second >= 256 << 10 && second <= 4 << 20) found.second = second;
#endif
  return found;
}

inline const Caches& caches() {
  static const Caches own = read_caches();
  return own;
}

}  // namespace sinter::detail::host
