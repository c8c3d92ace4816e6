#pragma once

#include <cstddef>
#include <iosfwd>
#include <utility>

#include "sinter/optim/parameter_list.hpp"

namespace sinter {
namespace detail {

/// One double on the parameters' device. It stands for a tensor of rank 0, whose type a module's type cannot give.
class GradientNorm {
 public:
  GradientNorm(Ref<ParameterBucket> bucket, StorageRef storage)
      : bucket_(std::move(bucket)), storage_(std::move(storage)) {}

  /// Waits for the device.
  double item() const { return static_cast<const ListNorm*>(bucket_->on_host(storage_)->data)->norm; }

  /// The tensor. On the parameters' device there is no copy and no wait.
  template <DeviceTag Device>
  Tensor<double, 0, Device> to(Device device) const {
    if (ordinal_of(device) == bucket_->ordinal) return {storage_, static_cast<double*>(storage_->data), {}, {}, device};
    const double norm = item();
    return upload(&norm, 1, Shape<0>{}, device);
  }

  template <class Traits>
  friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const GradientNorm& norm) {
    return out << norm.item();
  }

 private:
  Ref<ParameterBucket> bucket_;
  StorageRef storage_;
};

/// Writes one ListNorm for all the buckets, which are on one device, `at` bytes into `result`.
[[gnu::noinline]] inline void measure_gradients(const SmallVector<ParameterBucket*>& buckets, Storage& result,
                                                std::size_t at, Measure measure) {
  bool is_measured = false;
  for (ParameterBucket* bucket : buckets) is_measured |= bucket->measure_gradients(result, at, is_measured, measure);
  if (const ListNorm zero{}; !is_measured) buckets[0]->upload(result, at, &zero, sizeof zero);
}

[[gnu::noinline]] inline GradientNorm clip_gradients(const SmallVector<ParameterBucket*>& buckets, double max_norm) {
  if (math::isnan(max_norm) || max_norm < 0) {
    fail<ValueError>({"clip_grad_norm: max_norm must be at least 0, not ", max_norm});
  }
  const ParameterBucket& first = *buckets[0];
  for (ParameterBucket* bucket : buckets) {
    if (bucket->ordinal == first.ordinal) continue;
    fail<ValueError>({"clip_grad_norm: the parameters '", first.members[0]->name, "' and '", bucket->members[0]->name,
                      "' are on different devices. Clip those of each device by themselves"});
  }
  StorageRef norm = first.allocate(sizeof(ListNorm));
  measure_gradients(buckets, *norm, 0, Measure::squares);
  for (ParameterBucket* bucket : buckets) bucket->shrink_gradients(*norm, {.clips = true, .max_norm = max_norm});
  return {Ref(buckets[0]), std::move(norm)};
}

/// For parameters that are only clipped.
struct NoMethod {
  static void with_rule(std::size_t /*arrays*/, auto /*f*/) {}
};

}  // namespace detail

namespace optim {

/// Scales the gradients of a module, or of a list of variables, so that their norm, all taken together, is at most
/// `max_norm`. Gives the norm that they had. Does not wait for the device.
inline detail::GradientNorm clip_grad_norm(detail::ParameterList<detail::NoMethod> parameters, double max_norm) {
  return detail::clip_gradients(*parameters.buckets("clip_grad_norm"), max_norm);
}

}  // namespace optim
}  // namespace sinter
