#pragma once

#include "sinter/lower/run.hpp"
#include "sinter/ops/rows.hpp"

// Batch normalisation is a reduction that takes a batch's statistics, and then an elementwise operation, which fuses
// with whatever reads it. autograd/batch_norm_rule.hpp has its gradient.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// Its derivative accounts for the mean and the inverse deviation, where those came from x.
struct BatchNormalise {
  static constexpr const char* name = "batch_norm";
  bool is_of_batch;

  template <class T>
  SINTER_FN T operator()(T x, T mean, T inverse_deviation, T weight, T bias) const {
    return (x - mean) * (inverse_deviation * weight) + bias;
  }
};

/// For a kernel that serves both modes: a batch's inverse deviation as it is, or that of a running variance.
template <class T>
struct InverseDeviationInInference {
  static constexpr const char* name = "inverse_deviation";
  T eps;
  bool is_of_batch;
  SINTER_FN T operator()(T statistic) const { return is_of_batch ? statistic : math::rsqrt(statistic + eps); }
};

struct OfBatchOrRunning {
  static constexpr const char* name = "by_mode";
  static constexpr bool ends_in_product = false;
  bool is_of_batch;
  SINTER_FN float operator()(float of_batch, float running) const { return is_of_batch ? of_batch : running; }
};

/// The mean and the biased variance from one pass.
template <class T>
struct Moments : BiasedVariance<T> {
  static constexpr const char* name = "moments";
  using type = Pack<T, T>;
  using folds_as = BiasedVariance<T>;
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

/// One value for each channel, with size 1 along the other axes of the input.
struct ChannelStatistics {
  /// In the type of computing.
  Operand mean;
  Operand inverse_deviation;
  /// In the type of the parameters.
  Operand running_mean;
  Operand running_var;
};

/// Writes the statistics of x, which has more than one value for each channel, and adds them to the running ones.
/// Those have elements of type T, and x of type X.
template <class T, class Device, class X = T>
[[gnu::noinline]] void take_batch_statistics(Device device, const Operand& x, const ChannelStatistics& channels,
                                             Index count, double eps, double momentum) {
  using C = Computed<T>;
  const UpdateStatistics<C> update{static_cast<C>(eps), static_cast<C>(momentum),
                                   static_cast<C>(count) / static_cast<C>(count - 1)};
  Evaluation<Device> evaluation(device);
  reduce_to<Moments<C>, C, C, T, T>(
      evaluation, {channels.mean, channels.inverse_deviation, channels.running_mean, channels.running_var},
      Wide<X, Device>(x, device), update, Wide<T, Device>(channels.running_mean, device),
      Wide<T, Device>(channels.running_var, device));
  channels.running_mean.storage->count_write();
  channels.running_var.storage->count_write();
}

/// Takes the running statistics instead.
template <class T, class Device>
[[gnu::noinline]] void take_running_statistics(Device device, const ChannelStatistics& channels, double eps) {
  const InverseDeviation<Computed<T>> inverse{static_cast<Computed<T>>(eps)};
  Evaluation<Device> evaluation(device);
  Operand targets[] = {channels.mean, channels.inverse_deviation};
  run(evaluation, {targets, 2},
      map_nodes<Pack<Computed<T>, Computed<T>>>(Together{}, Wide<T, Device>(channels.running_mean, device),
                                                detail::apply(inverse, Wide<T, Device>(channels.running_var, device))));
}

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
