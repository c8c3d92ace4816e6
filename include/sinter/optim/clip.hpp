#pragma once

#include <iosfwd>
#include <utility>

#include "sinter/optim/parameter_list.hpp"

namespace sinter {
namespace detail {

/// One double on the parameters' device. It stands for a tensor of rank 0, whose type a module's type cannot give.
class GradientNorm {
 public:
  GradientNorm(Ref<ParameterGroup> group, StorageRef storage)
      : group_(std::move(group)), storage_(std::move(storage)) {}

  /// Waits for the device.
  double item() const { return static_cast<const ListNorm*>(group_->on_host(storage_)->data)->norm; }

  /// The tensor. On the parameters' device there is no copy and no wait.
  template <DeviceTag Device>
  Tensor<double, 0, Device> to(Device device) const {
    if (ordinal_of(device) == group_->ordinal) return {storage_, static_cast<double*>(storage_->data), {}, {}, device};
    const double norm = item();
    return upload(&norm, 1, Shape<0>{}, device);
  }

  template <class Traits>
  friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const GradientNorm& norm) {
    return out << norm.item();
  }

 private:
  Ref<ParameterGroup> group_;
  StorageRef storage_;
};

[[gnu::noinline]] inline GradientNorm clip_gradients(const ParameterGroups& groups, double max_norm) {
  if (math::isnan(max_norm) || max_norm < 0) {
    fail<ValueError>({"clip_grad_norm: max_norm must be at least 0, not ", max_norm});
  }
  const ParameterGroup& first = *groups[0];
  for (ParameterGroup* group : groups) {
    if (group->ordinal == first.ordinal) continue;
    fail<ValueError>({"clip_grad_norm: the parameters '", first.members[0]->name, "' and '", group->members[0]->name,
                      "' are on different devices. Clip those of each device by themselves"});
  }
  StorageRef norm = first.allocate(sizeof(ListNorm));
  bool is_measured = false;
  for (ParameterGroup* group : groups) is_measured |= group->measure_gradients(*norm, is_measured);
  if (const ListNorm zero{}; !is_measured) first.upload(*norm, 0, &zero, sizeof zero);
  for (ParameterGroup* group : groups) group->clip_gradients(*norm, {max_norm});
  return {Ref(groups[0]), std::move(norm)};
}

/// For parameters that are only clipped.
struct NoMethod {
  template <class F>
  void with_rule(F /*f*/) const {}
};

}  // namespace detail

namespace optim {

/// Scales the gradients of a module, or of a list of variables, so that their norm, all taken together, is at most
/// `max_norm`. Gives the norm that they had. Does not wait for the device.
inline detail::GradientNorm clip_grad_norm(detail::ParameterList<detail::NoMethod> parameters, double max_norm) {
  return detail::clip_gradients(*parameters.groups("clip_grad_norm"), max_norm);
}

}  // namespace optim
}  // namespace sinter
