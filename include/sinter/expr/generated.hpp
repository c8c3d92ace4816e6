#pragma once

#include <cstdint>

#include "sinter/expr/expression.hpp"

namespace sinter::detail {

// Operands that are computed from their position instead of read. They have strides as a tensor has, so views and
// broadcasts treat them alike.

/// The element at index i is the dot product of i and the strides.
template <int Rank>
struct Position {
  static constexpr Kind kind = Kind::generated;
  Shape<Rank> strides;
};

/// The element at row-major position i is word i % 4 of the stream's counter i / 4.
struct Random {
  static constexpr Kind kind = Kind::generated;
  static constexpr int reference_count = 1;

  Storage* replay_state() const { return static_cast<Storage*>(references[0]); }

  std::uint64_t seed;
  std::uint64_t counter;
  Counted* references[reference_count];
};

template <int Rank, class Device>
Node<Position<Rank>, Index, Rank, Device> positions(const Shape<Rank>& shape, const Shape<Rank>& strides,
                                                    Device device) {
  return {{strides}, shape, device};
}

/// Takes its place in the random stream now, so it gives the same words however often it runs. It then skips `offset`
/// counters.
template <int Rank, class Device>
[[gnu::noinline]] auto random_words(const Shape<Rank>& shape, Device device, std::uint64_t offset = 0) {
  using Drawn = Node<Random, std::uint32_t, Rank, Device>;
  const auto counters = (static_cast<std::uint64_t>(element_count(shape.dims())) + 3) / 4;
  const RandomStream stream = Runtime<Device>::reserve_random(device, counters);
  return Expression<Drawn>(Drawn({stream.seed, stream.counter + offset, {stream.replay_state.get()}}, shape, device));
}

}  // namespace sinter::detail
