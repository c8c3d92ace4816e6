#pragma once

#include <string>

#include "sinter/nn/channels.hpp"
#include "sinter/nn/layers.hpp"

namespace sinter {
namespace detail {

struct GroupNormOptions {
  double eps = 1e-5;
};

}  // namespace detail

namespace nn {

/// Normalises each group of neighbouring channels of each sample of [batch, channels, ...], and then scales and shifts
/// each channel.
template <class T = float, class Device = Host>
class GroupNorm : public Module<GroupNorm<T, Device>> {
 public:
  GroupNorm(Index groups, Index channels, Device device = {}, detail::GroupNormOptions options = {})
      : weight(ones<T>({detail::checked_size("GroupNorm", channels)}, device)),
        bias(zeros<T>({channels}, device)),
        one_(ones<T>({1}, device)),
        zero_(zeros<T>({1}, device)),
        groups_(groups),
        eps_(detail::checked_eps("GroupNorm", options.eps)) {
    if (groups < 1 || channels % groups != 0)
      detail::fail<ValueError>({"GroupNorm: ", channels, " channels do not divide into ", groups, " groups"});
  }

  /// A group is a row of layer_norm. The weight and the bias are a map, which joins whatever reads the result.
  template <detail::TensorLike X>
  auto forward(const X& x) const {
    static_assert(X::rank >= 2, "sinter: GroupNorm takes [batch, channels, ...]; add the batch axis with unsqueeze");
    detail::check_input_channels("GroupNorm", x.shape().dims(), weight.numel());
    const Index width = detail::element_count({x.shape().values + 1, X::rank - 1}) / groups_;
    const auto normalised = sinter::layer_norm(sinter::reshape(x, {x.shape()[0], groups_, width}),
                                               detail::unrounded_for<X>(sinter::broadcast_to(one_, {width})),
                                               detail::unrounded_for<X>(sinter::broadcast_to(zero_, {width})), eps_);
    return sinter::reshape(normalised, x.shape()) *
               detail::unrounded_for<X>(detail::per_channel<X::rank>(weight.like(x))) +
           detail::unrounded_for<X>(detail::per_channel<X::rank>(bias.like(x)));
  }

  void visit(auto& visitor) { visitor("weight", weight), visitor("bias", bias); }
  std::string settings() const { return detail::text({groups_, ", ", weight.numel(), ", eps=", eps_}); }

  Parameter<T, 1, Device> weight;
  Parameter<T, 1, Device> bias;

 private:
  Tensor<T, 1, Device> one_;
  Tensor<T, 1, Device> zero_;
  Index groups_;
  double eps_;
};

}  // namespace nn
}  // namespace sinter
