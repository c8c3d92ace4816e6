#pragma once

#include <cstddef>
#include <cstdint>

#include "sinter/expr/generated.hpp"
#include "sinter/ops/elementwise.hpp"
#include "sinter/ops/ranges.hpp"
#include "sinter/ops/sort.hpp"

namespace sinter {
namespace detail {

/// The whole part of `count` times a random fraction. Four words make all values equally likely to one part in 2^64,
/// whatever the count. Drawing again after a rejection would be a loop, with no fixed place in the random stream.
struct UniformInteger {
  static constexpr const char* name = "randint";
  template <class... Words>
  SINTER_FN Index operator()(Words... words) const {
    std::uint64_t carry = 0;
    ((carry = next_carry(words, carry)), ...);
    return static_cast<Index>(math::to_bits(low) + carry);
  }

  /// (word * count + carry) / 2^32: a step of long multiplication.
  SINTER_FN std::uint64_t next_carry(std::uint64_t word, std::uint64_t carry) const {
    constexpr std::uint64_t lower_half = 0xffffffff;
    const std::uint64_t lower = word * (count & lower_half) + (carry & lower_half);
    return word * (count >> 32U) + (carry >> 32U) + (lower >> 32U);
  }

  Index low;
  std::uint64_t count;
};

/// Two of n such keys are equal, and so keep their order, with a chance of n^2 / 2^65.
struct ShuffleKey {
  static constexpr const char* name = "key";
  SINTER_FN Index operator()(std::uint32_t high, std::uint32_t low) const {
    return static_cast<Index>(std::uint64_t{high} << 32U | low);
  }
};

template <class T, class Device>
[[gnu::noinline]] void fill_with_integers(const Tensor<T, 1, Device>& target, UniformInteger distribution) {
  const auto draw = [&] { return random_words(target.shape(), target.device()); };
  // Compilers evaluate arguments in different orders, but the items of a list in one.
  const decltype(draw()) words[] = {draw(), draw(), draw(), draw()};
  target.assign(sinter::cast<T>(map_nodes<Index>(distribution, words[0], words[1], words[2], words[3])));
}

}  // namespace detail

/// Whole numbers from `low` to before `high`, all equally likely.
template <class T, int Rank, detail::DeviceTag Device = Host>
Tensor<T, Rank, Device> randint(detail::IndexArgument low, detail::IndexArgument high, const Shape<Rank>& shape,
                                Device device = {}) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  if (low.value >= high.value) {
    fail<ValueError>({"randint: low must be below high, but they are ", low.value, " and ", high.value});
  }
  require_no_gaps_up_to<T>("randint", low.value);
  require_no_gaps_up_to<T>("randint", high.value - 1);
  Tensor result = allocate<T>("randint", shape, device);
  fill_with_integers(flattened(result), {low.value, math::to_bits(high.value) - math::to_bits(low.value)});
  return result;
}

template <class T, std::size_t Rank, detail::DeviceTag Device = Host>
auto randint(detail::IndexArgument low, detail::IndexArgument high, const detail::Extent (&shape)[Rank],
             Device device = {}) {
  return sinter::randint<T>(low, high, detail::to_shape(shape), device);
}

template <class T, detail::DeviceTag Device = Host>
auto randint(detail::IndexArgument low, detail::IndexArgument high, detail::NoAxes /*shape*/, Device device = {}) {
  return sinter::randint<T>(low, high, Shape<0>{}, device);
}

/// 0, 1, ..., count - 1 in a random order.
template <detail::DeviceTag Device = Host>
Tensor<Index, 1, Device> randperm(detail::IndexArgument count, Device device = {}) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  const Shape<1> shape{{count.value}};
  checked_bytes("randperm", shape.dims(), sizeof(Index));
  const auto high = random_words(shape, device);
  const auto low = random_words(shape, device);
  return Sorter<Device>::template order<0>("randperm", map_nodes<Index>(ShuffleKey{}, high, low), count.value, false);
}

}  // namespace sinter
