#pragma once

#include <cstdint>
#include <string>

#include "sinter/autograd/batch_norm_rule.hpp"
#include "sinter/nn/channels.hpp"
#include "sinter/nn/layers.hpp"
#include "sinter/stages/convolution.hpp"

namespace sinter {
namespace detail {

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
};

template <class N>
concept RunsAsConvolution = (N::rank > 2) && (N::kind != Kind::leaf) &&
                            (std::same_as<StageOf<N>, Convolution<ConvolutionPart::output>> ||
                             std::same_as<StageOf<N>, Convolution<ConvolutionPart::input>>);

/// Normalises each channel: in training by the batch's statistics, which the call also adds to the running ones, and
/// otherwise by those.
template <class Derived, class T, class Device>
class BatchNorm : public nn::Module<Derived> {
 public:
  static constexpr bool takes_expressions = true;

  void visit(auto& visitor) {
    visitor("weight", weight), visitor("bias", bias);
    visitor("running_mean", running_mean), visitor("running_var", running_var);
    visitor("num_batches_tracked", num_batches_tracked);
  }
  std::string settings() const {
    return text({weight.numel(), ", eps=", options_.eps, ", momentum=", options_.momentum});
  }

  nn::Parameter<T, 1, Device> weight;
  nn::Parameter<T, 1, Device> bias;
  Tensor<T, 1, Device> running_mean;
  Tensor<T, 1, Device> running_var;
  Tensor<std::int64_t, 0, Device> num_batches_tracked;

 protected:
  BatchNorm(const char* name, Index channels, Device device, BatchNormOptions options)
      : weight(ones<T>({checked_size(name, channels)}, device)),
        bias(zeros<T>({channels}, device)),
        running_mean(zeros<T>({channels}, device)),
        running_var(ones<T>({channels}, device)),
        num_batches_tracked(scalar<std::int64_t>(0, device)),
        name_(name),
        options_(options) {
    checked_eps(name, options.eps);
    if (math::isnan(options.momentum) || options.momentum < 0 || options.momentum > 1)
      fail<ValueError>({name, ": the momentum is a share, from 0 to 1, not ", options.momentum});
  }

  /// An untracked image or convolution is extended, so that inference joins the stage before it. As a type cannot
  /// depend on the mode, training on such an expression runs it once more, for its statistics.
  template <class X>
  auto normalised(const X& x) const {
    constexpr bool extends_stage = (X::rank == 4 || RunsAsConvolution<NodeOf<X>>) && !Tracked<X>;
    if constexpr (Lazy<X> && !extends_stage) {
      return normalised(sinter::eval(x));
    } else if constexpr (!is_exact<NodeOf<X>>()) {
      // The statistics are taken of rounded values, so the map must see the same ones.
      return normalised(sinter::cast<ValueOf<X>>(x));
    } else {
      if constexpr (!IsMixedPrecision<X, Tensor<T, 1, Device>>) require_same_element<X, Tensor<T, 1, Device>>();
      common_device(name_, x.device(), running_mean.device());
      check_input_channels(name_, x.shape().dims(), weight.numel());
      const bool is_training = this->is_training();
      const Statistics statistics{empty<C>(weight.shape(), x.device()), empty<C>(weight.shape(), x.device())};
      if (is_training) take_statistics(sinter::eval(sinter::detach(x)), statistics);
      // A GPU takes a square root for each element in less time than a launch that takes one for each channel.
      if constexpr (extends_stage && !Abilities<Device>::has_host_memory) {
        const InverseDeviationInInference<C> inverse{static_cast<C>(options_.eps), is_training};
        return with_statistics(x, by_mode<X::rank>(statistics.mean, running_mean),
                               map_nodes<C>(inverse, by_mode<X::rank>(statistics.inverse_deviation, running_var)));
      } else {
        if (!is_training) take_running_statistics<T>(x.device(), operands<X::rank>(statistics), options_.eps);
        return with_statistics(x, per_channel<X::rank>(statistics.mean),
                               per_channel<X::rank>(statistics.inverse_deviation));
      }
    }
  }

 private:
  using C = Computed<T>;

  struct Statistics {
    Tensor<C, 1, Device> mean;
    Tensor<C, 1, Device> inverse_deviation;
  };

  template <class X, class Means, class Inverses>
  auto with_statistics(const X& x, const Means& mean, const Inverses& inverse_deviation) const {
    return map_nodes<ValueOf<X>>(BatchNormalise{this->is_training()}, x, mean, inverse_deviation,
                                 per_channel<X::rank>(weight.like(x)), per_channel<X::rank>(bias.like(x)));
  }

  /// The first in training, and otherwise the second. Where their types differ, the kernel chooses.
  template <int Rank>
  auto by_mode(const Tensor<C, 1, Device>& of_batch, const Tensor<T, 1, Device>& running) const {
    if constexpr (std::same_as<C, T>) {
      return per_channel<Rank>(this->is_training() ? of_batch : running);
    } else {
      return map_nodes<C>(OfBatchOrRunning{this->is_training()}, per_channel<Rank>(of_batch),
                          per_channel<Rank>(running));
    }
  }

  template <int Rank>
  ChannelStatistics operands(const Statistics& statistics) const {
    const auto operand = [](const auto& values) { return operand_of(as_node(per_channel<Rank>(values))); };
    return {operand(statistics.mean), operand(statistics.inverse_deviation), operand(running_mean),
            operand(running_var)};
  }

  template <class X, int Rank>
  void take_statistics(const Tensor<X, Rank, Device>& x, const Statistics& statistics) const {
    const Index count = x.shape()[0] * element_count({x.shape().values + 2, Rank - 2});
    if (count == 1) {
      fail<ValueError>({name_, ": training needs more than one value for each channel: ", x.shape().dims(),
                        ". Call eval() first, or load batches with .drop_last = true"});
    }
    if (count == 0) {
      take_running_statistics<T>(x.device(), operands<Rank>(statistics), options_.eps);
    } else {
      take_batch_statistics<T, Device, X>(x.device(), operand_of(as_node(x)), operands<Rank>(statistics), count,
                                          options_.eps, options_.momentum);
    }
    num_batches_tracked += 1;
  }

  const char* name_;
  BatchNormOptions options_;
};

}  // namespace detail

namespace nn {

template <class T = float, class Device = Host>
class BatchNorm1d : public detail::BatchNorm<BatchNorm1d<T, Device>, T, Device> {
 public:
  explicit BatchNorm1d(Index channels, Device device = {}, detail::BatchNormOptions options = {})
      : detail::BatchNorm<BatchNorm1d, T, Device>("BatchNorm1d", channels, device, options) {}

  template <detail::TensorLike X>
  auto forward(const X& x) const {
    static_assert(X::rank == 2 || X::rank == 3,
                  "sinter: BatchNorm1d takes [batch, channels] or [batch, channels, length]; use reshape");
    return this->normalised(x);
  }
};

template <class T = float, class Device = Host>
class BatchNorm2d : public detail::BatchNorm<BatchNorm2d<T, Device>, T, Device> {
 public:
  explicit BatchNorm2d(Index channels, Device device = {}, detail::BatchNormOptions options = {})
      : detail::BatchNorm<BatchNorm2d, T, Device>("BatchNorm2d", channels, device, options) {}

  template <detail::TensorLike X>
  auto forward(const X& x) const {
    static_assert(X::rank == 4, "sinter: BatchNorm2d takes [batch, channels, height, width]; add axes with unsqueeze");
    return this->normalised(x);
  }
};

}  // namespace nn
}  // namespace sinter
