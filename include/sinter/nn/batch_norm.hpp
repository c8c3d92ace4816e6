#pragma once

#include <cstdint>
#include <string>

#include "sinter/autograd/batch_norm_rule.hpp"
#include "sinter/nn/layers.hpp"

namespace sinter {
namespace detail {

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
};

}  // namespace detail

namespace nn {

/// Normalises each channel of [batch, channels] or [batch, channels, length]: in training by the batch's statistics,
/// which the call also adds to the running ones, and otherwise by those.
template <class T = float, class Device = Host>
class BatchNorm1d : public Module<BatchNorm1d<T, Device>> {
 public:
  explicit BatchNorm1d(Index channels, Device device = {}, detail::BatchNormOptions options = {})
      : weight(ones<T>({detail::checked_size("BatchNorm1d", channels)}, device)),
        bias(zeros<T>({channels}, device)),
        running_mean(zeros<T>({channels}, device)),
        running_var(ones<T>({channels}, device)),
        num_batches_tracked(scalar<std::int64_t>(0, device)),
        options_(options) {
    detail::checked_eps("BatchNorm1d", options.eps);
    if (detail::math::isnan(options.momentum) || options.momentum < 0 || options.momentum > 1)
      detail::fail<ValueError>({"BatchNorm1d: the momentum is a share, from 0 to 1, not ", options.momentum});
  }

  template <detail::TensorLike X>
  auto forward(const X& x) const {
    constexpr int rank = X::rank;
    static_assert(rank == 2 || rank == 3,
                  "sinter: BatchNorm1d takes [batch, channels] or [batch, channels, length]; use reshape");
    detail::require_same_element<X, Tensor<T, 1, Device>>();
    detail::common_device("BatchNorm1d", x.device(), running_mean.device());
    if (x.shape()[1] != weight.numel()) {
      detail::fail<ShapeError>(
          {"BatchNorm1d: axis 1 of the input must be its ", weight.numel(), " channels: ", x.shape().dims()});
    }
    const auto mean = empty<C>(weight.shape(), x.device());
    const auto inverse_deviation = empty<C>(weight.shape(), x.device());
    const auto per_channel = [](const auto& values) {
      return detail::operand_of(detail::as_node(along_channels<rank>(values)));
    };
    const detail::ChannelStatistics channels{per_channel(mean), per_channel(inverse_deviation),
                                             per_channel(running_mean), per_channel(running_var)};
    if (this->is_training()) {
      take_statistics(sinter::eval(sinter::detach(x)), channels);
    } else {
      detail::take_running_statistics<T>(x.device(), channels, options_.eps);
    }
    return detail::map_nodes<T>(detail::BatchNormalise{this->is_training()}, x, along_channels<rank>(mean),
                                along_channels<rank>(inverse_deviation), along_channels<rank>(weight.like(x)),
                                along_channels<rank>(bias.like(x)));
  }

  void visit(auto& visitor) {
    visitor("weight", weight), visitor("bias", bias);
    visitor("running_mean", running_mean), visitor("running_var", running_var);
    visitor("num_batches_tracked", num_batches_tracked);
  }
  std::string settings() const {
    return detail::text({weight.numel(), ", eps=", options_.eps, ", momentum=", options_.momentum});
  }

  Parameter<T, 1, Device> weight;
  Parameter<T, 1, Device> bias;
  Tensor<T, 1, Device> running_mean;
  Tensor<T, 1, Device> running_var;
  Tensor<std::int64_t, 0, Device> num_batches_tracked;

 private:
  using C = detail::Computed<T>;

  template <int Rank, class X>
  static auto along_channels(const X& channels) {
    if constexpr (Rank == 3) {
      return sinter::unsqueeze<-1>(channels);
    } else {
      return channels;
    }
  }

  template <int Rank>
  void take_statistics(const Tensor<T, Rank, Device>& x, const detail::ChannelStatistics& channels) const {
    const Index count = x.shape()[0] * (Rank == 3 ? x.shape()[-1] : 1);
    if (count == 1) {
      detail::fail<ValueError>({"BatchNorm1d: training needs more than one value for each channel: ", x.shape().dims(),
                                ". Call eval() first, or load batches with .drop_last = true"});
    }
    if (count == 0) {
      detail::take_running_statistics<T>(x.device(), channels, options_.eps);
    } else {
      detail::take_batch_statistics<T>(x.device(), detail::operand_of(detail::as_node(x)), channels, count,
                                       options_.eps, options_.momentum);
    }
    num_batches_tracked += 1;
  }

  detail::BatchNormOptions options_;
};

}  // namespace nn
}  // namespace sinter
