#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "sinter/core/philox.hpp"
#include "sinter/core/random_state.hpp"
#include "sinter/io/number_class.hpp"
#include "sinter/ops/factories.hpp"

namespace sinter {
namespace detail {

struct SamplerOptions {
  bool replacement = true;
};

/// Returns the elements of a rank-1 tensor or expression on any device. Waits for the device.
template <class To, class X>
std::vector<To> one_for_each_sample(const X& x) {
  static_assert(X::rank == 1, "sinter: this takes one number for each sample, in a tensor of rank 1; use reshape");
  const auto values = x.to_vector();
  std::vector<To> converted(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) converted[i] = static_cast<To>(values[i]);
  return converted;
}

/// Draws a uniform number that is never exactly 0 or 1.
inline double open_uniform(const RandomStream& stream, std::uint64_t offset) {
  const Words words = philox(stream.seed, stream.counter + offset);
  return uniform<double>(words.word[0], words.word[1]) + 0x1p-53;
}

template <class Label>
std::vector<float> inverse_class_sizes(const std::vector<Label>& labels) {
  std::vector<Label> sorted = labels;
  std::sort(sorted.begin(), sorted.end());
  std::vector<float> weights(labels.size());
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const auto [first, last] = std::equal_range(sorted.begin(), sorted.end(), labels[i]);
    weights[i] = 1 / static_cast<float>(last - first);
  }
  return weights;
}

}  // namespace detail

namespace data {

/// Draws `count` samples for each epoch, each with a probability in proportion to its weight. It copies the weights.
class WeightedRandomSampler {
 public:
  template <detail::TensorLike X>
  WeightedRandomSampler(const X& weights, detail::Extent count, detail::SamplerOptions options = {})
      : WeightedRandomSampler(detail::one_for_each_sample<double>(weights), count, options) {}

  WeightedRandomSampler(std::vector<double> weights, detail::Extent count, detail::SamplerOptions options = {})
      : weights_(std::move(weights)), count_(count.value), replacement_(options.replacement) {
    if (count_ < 1) refuse({"count must be at least 1, not ", count_});
    Index positive = 0;
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      if (!detail::NumberClass(weights_[i]).is_finite() || weights_[i] < 0) {
        refuse({"weights must be finite and not negative, but weight ", i, " is ", weights_[i]});
      }
      positive += weights_[i] > 0 ? 1 : 0;
    }
    if (positive == 0) refuse({"none of the ", weights_.size(), " weights is above zero, so nothing can be drawn"});
    if (!replacement_ && count_ > positive) {
      refuse({"cannot draw ", count_, " samples without replacement, as only ", positive,
              " weights are above zero. Draw fewer, or with replacement"});
    }
  }

  Index size() const { return count_; }

  /// Draws the samples for one epoch. Each call draws anew.
  std::vector<Index> indices() const { return replacement_ ? draw_with_replacement() : draw_without_replacement(); }

  /// For the library. Throws unless there is one weight for each sample.
  void check_fits(Index samples) const {
    if (static_cast<Index>(weights_.size()) == samples) return;
    detail::fail<ShapeError>({"DataLoader: the sampler has ", weights_.size(), " weights for ", samples,
                              " samples. Give one for each sample, as balanced_weights(labels) does"});
  }

 private:
  [[noreturn]] static void refuse(std::initializer_list<detail::Phrase> problem) {
    detail::fail<ValueError>({"WeightedRandomSampler: ", detail::text(problem)});
  }

  std::vector<Index> draw_with_replacement() const {
    // The weights are scaled until the largest is near 1, so that their sum cannot overflow. A division would not do:
    // -ffast-math makes it a product with the reciprocal, which can be zero or infinite.
    const int largest_exponent = __builtin_ilogb(*std::max_element(weights_.begin(), weights_.end()));
    std::vector<double> sums(weights_.size());
    double total = 0;
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = total += __builtin_ldexp(weights_[i], -largest_exponent);
    std::vector<Index> drawn(static_cast<std::size_t>(count_));
    const detail::RandomStream stream = detail::reserve_counters(drawn.size());
    for (std::size_t i = 0; i < drawn.size(); ++i) {
      // The random point is above 0, so the first running sum to reach it belongs to a weight that is not 0.
      drawn[i] = std::lower_bound(sums.begin(), sums.end(), detail::open_uniform(stream, i) * total) - sums.begin();
    }
    return drawn;
  }

  /// Each sample arrives after an exponential wait with its weight as the rate, and the first to arrive are drawn
  /// (Efraimidis and Spirakis, 2006). As logarithms, the waits stay finite for any weight.
  std::vector<Index> draw_without_replacement() const {
    using detail::math::library::log;
    const detail::RandomStream stream = detail::reserve_counters(weights_.size());
    std::vector<std::pair<double, Index>> arrivals;
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      if (weights_[i] > 0) arrivals.emplace_back(log(-log(detail::open_uniform(stream, i))) - log(weights_[i]), i);
    }
    std::sort(arrivals.begin(), arrivals.end());
    std::vector<Index> drawn(static_cast<std::size_t>(count_));
    for (std::size_t i = 0; i < drawn.size(); ++i) drawn[i] = arrivals[i].second;
    return drawn;
  }

  std::vector<double> weights_;
  Index count_;
  bool replacement_;
};

/// A weight for each sample, on the labels' device, with which every class is drawn equally often. Waits for the
/// device.
template <detail::TensorLike X>
Tensor<float, 1, detail::DeviceOf<X>> balanced_weights(const X& labels) {
  static_assert(!detail::Real<detail::ValueOf<X>>, "sinter: labels are integers; convert them with cast<int64_t>(x)");
  const std::vector<float> weights = detail::inverse_class_sizes(detail::one_for_each_sample<Index>(labels));
  return sinter::from_vector<float>(weights, {weights.size()}, labels.device());
}

}  // namespace data
}  // namespace sinter
