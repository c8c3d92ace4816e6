#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "sinter/nn/layers.hpp"

namespace sinter {
namespace detail {

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
};

/// The mean and the biased variance from one pass.
template <class T>
struct Moments : BiasedVariance<T> {
  static constexpr const char* name = "moments";
  using type = Pack<T, T>;
  SINTER_FN static type finish(Pack<T, T, T> state, Index count) {
    return pack(at<1>(state), BiasedVariance<T>::finish(state, count));
  }
};

/// Gives a batch's mean and inverse deviation, and the new running mean and variance.
template <class T>
struct UpdateStatistics {
  static constexpr const char* name = "update_statistics";
  T eps;
  T momentum;
  /// From the biased variance to the unbiased one, which is the one that is kept.
  T correction;

  SINTER_FN Pack<T, T, T, T> operator()(Pack<T, T> moments, T running_mean, T running_var) const {
    return pack(at<0>(moments), math::rsqrt(at<1>(moments) + eps),
                (1 - momentum) * running_mean + momentum * at<0>(moments),
                (1 - momentum) * running_var + momentum * correction * at<1>(moments));
  }
};

/// One reduction gives the gradients of the bias and the weight, and with those sums one map gives that of x.
template <class T, class Device>
struct BatchNormRule {
  using C = Computed<T>;

  struct Terms {
    SINTER_FN Pack<C, C> operator()(C g, C centred, C inverse) const { return pack(g, g * (centred * inverse)); }
  };
  struct KeepSums {
    SINTER_FN Pack<C, C, C, C> operator()(Pack<C, C> sums, C previous_bias, C previous_weight) const {
      return pack(at<0>(sums), at<1>(sums), at<0>(sums) + previous_bias, at<1>(sums) + previous_weight);
    }
  };
  struct Slope {
    static constexpr const char* name = "batch_norm_pullback";
    /// Each element's part in the statistics: 0 where they are the running ones.
    C share;
    SINTER_FN C operator()(C g, C centred, C inverse, C scale, C offset, C tilt) const {
      return (g - math::select(share != 0, share * (offset + centred * inverse * tilt), C(0))) * (inverse * scale);
    }
  };

  void operator()(const Gradient<T, Device>& gradient) const {
    const auto g = elements(gradient);
    const auto centred = map_nodes<C>(Subtract{}, leaf(x), leaf(mean));
    const Wide<C, Device> offset = room_for<C>(mean.shape(), x.device());
    const Wide<C, Device> tilt = room_for<C>(mean.shape(), x.device());
    const Opened<T, Device> of_bias = detail::open(*bias_input);
    const Opened<T, Device> of_weight = detail::open(*weight_input);
    reduce_to<SumOfPairs<C>>(into(offset, tilt, of_bias.target, of_weight.target),
                             map_nodes<Pack<C, C>>(Terms{}, g, centred, leaf(inverse_deviation)), KeepSums{},
                             elements(of_bias.previous), elements(of_weight.previous));
    if (input == nullptr) return;
    const C share = is_of_batch ? static_cast<C>(mean.numel()) / static_cast<C>(x.numel()) : 0;
    add_to(detail::open(*input),
           map_nodes<T>(Slope{share}, g, centred, leaf(inverse_deviation), leaf(weight), leaf(offset), leaf(tilt)));
  }

  History<T, Device>* input;
  /// Being parameters, these two always want a gradient.
  History<T, Device>* weight_input;
  History<T, Device>* bias_input;
  Wide<T, Device> x;
  Wide<T, Device> weight;
  Wide<C, Device> mean;
  Wide<C, Device> inverse_deviation;
  bool is_of_batch;
};

/// The stage that a BatchNorm1d returns. Its derivative accounts for the statistics, which came from x.
struct BatchNormalise {
  static constexpr const char* name = "batch_norm";
  static constexpr bool has_own_entry = true;
  bool is_of_batch;

  template <class T>
  SINTER_FN T operator()(T x, T mean, T inverse_deviation, T weight, T bias) const {
    return (x - mean) * (inverse_deviation * weight) + bias;
  }

  template <class Device, class N>
  auto record(Recording<Device>& recording, const N& node) const {
    using T = ValueOf<N>;
    const auto x = recording.store(at<0>(node.children));
    const auto& mean = at<1>(node.children);
    const auto& inverse_deviation = at<2>(node.children);
    const auto weight = recording.store(at<3>(node.children));
    const auto bias = recording.store(at<4>(node.children));
    auto entry = new_entry<T>(node.shape().dims(), node.device(), x.history(), weight.history(), bias.history());
    set_rule(*entry, BatchNormRule<T, Device>{x.history().get(), weight.history().get(), bias.history().get(),
                                              save(*entry, "BatchNorm1d", x.value()),
                                              save(*entry, "BatchNorm1d", weight.value()), widened(mean.tensor),
                                              widened(inverse_deviation.tensor), is_of_batch});
    return recorded(
        with_children(node, leaf(x.value()), mean, inverse_deviation, leaf(weight.value()), leaf(bias.value())),
        std::move(entry));
  }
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
    if (!(options.momentum >= 0 && options.momentum <= 1))
      detail::fail<ValueError>({"BatchNorm1d: the momentum is a share, from 0 to 1, not ", options.momentum});
  }

  template <detail::TensorLike X>
  auto forward(const X& x) const {
    constexpr int rank = X::rank;
    static_assert(rank == 2 || rank == 3,
                  "sinter: BatchNorm1d takes [batch, channels] or [batch, channels, length]; use reshape");
    detail::require_same_element<X, Tensor<T, 1, Device>>();
    detail::common_device("BatchNorm1d", x, running_mean);
    if (x.shape()[1] != weight.numel()) {
      detail::fail<ShapeError>(
          {"BatchNorm1d: axis 1 of the input must be its ", weight.numel(), " channels: ", x.shape().dims()});
    }
    const auto mean = empty<C>(weight.shape(), x.device());
    const auto inverse_deviation = empty<C>(weight.shape(), x.device());
    if (this->is_training()) {
      take_statistics(sinter::eval(sinter::detach(x)), mean, inverse_deviation);
    } else {
      const detail::InverseDeviation<C> inverse{static_cast<C>(options_.eps)};
      detail::assign_together(detail::together(running_mean, detail::apply(inverse, running_var)), mean,
                              inverse_deviation);
    }
    const auto operand = [](const auto& channels) { return detail::as_node(along_channels<rank>(channels)); };
    return detail::map_nodes<T>(detail::BatchNormalise{this->is_training()}, detail::as_node(x), operand(mean),
                                operand(inverse_deviation), operand(weight.like(x)), operand(bias.like(x)));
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
  void take_statistics(const Tensor<T, Rank, Device>& x, const Tensor<C, 1, Device>& mean,
                       const Tensor<C, 1, Device>& inverse_deviation) const {
    const Index count = x.shape()[0] * (Rank == 3 ? x.shape()[-1] : 1);
    if (count < 2) {
      detail::fail<ValueError>({"BatchNorm1d: training needs more than one value for each channel: ", x.shape().dims(),
                                ". Call eval() first, or load batches with .drop_last = true"});
    }
    const auto wide = [](const auto& channels) { return detail::widened(along_channels<Rank>(channels)); };
    const detail::UpdateStatistics<C> update{static_cast<C>(options_.eps), static_cast<C>(options_.momentum),
                                             static_cast<C>(count) / static_cast<C>(count - 1)};
    detail::reduce_to<detail::Moments<C>>(
        detail::into(wide(mean), wide(inverse_deviation), wide(running_mean), wide(running_var)),
        detail::leaf(detail::widened(x)), update, detail::leaf(wide(running_mean)), detail::leaf(wide(running_var)));
    num_batches_tracked += 1;
  }

  detail::BatchNormOptions options_;
};

}  // namespace nn
}  // namespace sinter
