#pragma once

// The inputs and intermediate values of Sinter's cases, on either device.

#include <sinter/sinter.hpp>
#include <utility>

#include "values.hpp"

namespace bench {

template <class Device, class... Extents>
sinter::Tensor<float, sizeof...(Extents), Device> seeded(Device device, int seed, float scale, Extents... extents) {
  return sinter::from_vector<float>(values(seed, (Index{1} * ... * extents), scale), {extents...}, device);
}

/// A case wraps each operation in one of these: the first leaves it to fuse, and the second evaluates it alone.
inline constexpr auto fused = []<class X>(X&& x) -> X&& { return std::forward<X>(x); };
inline constexpr auto stepwise = []<class X>(X&& x) { return sinter::eval(std::forward<X>(x)); };

}  // namespace bench
