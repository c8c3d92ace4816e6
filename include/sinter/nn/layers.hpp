#pragma once

#include <string>

#include "sinter/autograd/recorder.hpp"
#include "sinter/nn/module.hpp"
#include "sinter/nn/precision.hpp"
#include "sinter/ops/factories.hpp"

namespace sinter {
namespace detail {

struct LinearOptions {
  bool bias = true;
};
struct LayerNormOptions {
  double eps = 1e-5;
};
template <class T>
struct RmsNormOptions {
  double eps = default_rms_eps<T>;
};

[[gnu::noinline]] inline Index checked_size(const char* module, Index size) {
  if (size < 0) fail<ValueError>({module, ": a size cannot be negative: ", size});
  return size;
}

template <class T, class Device>
[[gnu::noinline]] void fill_within(const Tensor<T, 1, Device>& target, double bound) {
  target.assign(draw<T>(Uniform<T>{}, target.shape(), target.device()) * (2 * bound) - bound);
}

/// Uniform on [-bound, bound).
template <class T, int Rank, class Device>
[[gnu::noinline]] Tensor<T, Rank, Device> uniform_within(double bound, const Shape<Rank>& shape, Device device) {
  Tensor result = allocate<T>("eval", shape, device);
  fill_within(flattened(result), bound);
  return result;
}

inline double fan_in_bound(Index fan_in) { return fan_in > 0 ? 1 / math::sqrt(static_cast<double>(fan_in)) : 0; }

}  // namespace detail

namespace nn {

/// x @ weight.t() + bias, for x of [..., in]. Both start uniform within 1 / sqrt(in).
template <class T = float, class Device = Host>
class Linear : public Module<Linear<T, Device>> {
 public:
  Linear(Index in, Index out, Device device = {}, detail::LinearOptions options = {}) {
    const Shape<2> shape{{detail::checked_size("Linear", out), detail::checked_size("Linear", in)}};
    weight = detail::uniform_within<T>(detail::fan_in_bound(in), shape, device);
    if (options.bias) {
      bias = detail::uniform_within<T>(detail::fan_in_bound(in), Shape<1>{{out}}, device);
    } else {
      zeros_ = zeros<T>({out}, device);
    }
  }

  template <detail::TensorLike X>
  auto forward(const X& x) const {
    return sinter::linear(x, detail::rounded_for<X>(weight.like(x)),
                          detail::rounded_for<X>(has_bias() ? bias.like(x) : sinter::track_like(x, zeros_)));
  }

  void visit(auto& visitor) {
    visitor("weight", weight);
    if (has_bias()) visitor("bias", bias);
  }

  std::string settings() const {
    return detail::text({"in_features=", weight.shape()[1], ", out_features=", weight.shape()[0],
                         ", bias=", has_bias() ? "True" : "False"});
  }

  /// [out, in].
  Parameter<T, 2, Device> weight;
  /// [out], or unbound with `.bias = false`.
  Parameter<T, 1, Device> bias;

 private:
  bool has_bias() const { return static_cast<bool>(bias.variable().history()); }

  /// In place of a bias, since the result's type cannot depend on an option. A GEMM adds it for free.
  Tensor<T, 1, Device> zeros_;
};

/// Normalises along the last axis, whose size is `width`.
template <class T = float, class Device = Host>
class LayerNorm : public Module<LayerNorm<T, Device>> {
 public:
  explicit LayerNorm(Index width, Device device = {}, detail::LayerNormOptions options = {})
      : weight(ones<T>({detail::checked_size("LayerNorm", width)}, device)),
        bias(zeros<T>({width}, device)),
        eps_(detail::checked_eps("LayerNorm", options.eps)) {}

  template <detail::TensorLike X>
  auto forward(const X& x) const {
    return sinter::layer_norm(x, detail::unrounded_for<X>(weight.like(x)), detail::unrounded_for<X>(bias.like(x)),
                              eps_);
  }

  void visit(auto& visitor) { visitor("weight", weight), visitor("bias", bias); }
  std::string settings() const { return detail::text({weight.numel(), ", eps=", eps_}); }

  Parameter<T, 1, Device> weight;
  Parameter<T, 1, Device> bias;

 private:
  double eps_;
};

/// Divides by the root mean square along the last axis, whose size is `width`.
template <class T = float, class Device = Host>
class RMSNorm : public Module<RMSNorm<T, Device>> {
 public:
  explicit RMSNorm(Index width, Device device = {}, detail::RmsNormOptions<T> options = {})
      : weight(ones<T>({detail::checked_size("RMSNorm", width)}, device)),
        eps_(detail::checked_eps("RMSNorm", options.eps)) {}

  template <detail::TensorLike X>
  auto forward(const X& x) const {
    return sinter::rms_norm(x, detail::unrounded_for<X>(weight.like(x)), eps_);
  }

  void visit(auto& visitor) { visitor("weight", weight); }
  std::string settings() const { return detail::text({weight.numel(), ", eps=", eps_}); }

  Parameter<T, 1, Device> weight;

 private:
  double eps_;
};

/// A row of `weight` for each id, from 0 to count - 1. It records for `track(ids)`. The rows start standard normal.
template <class T = float, class Device = Host>
class Embedding : public Module<Embedding<T, Device>> {
 public:
  Embedding(Index count, Index width, Device device = {})
      : weight(randn<T>({detail::checked_size("Embedding", count), detail::checked_size("Embedding", width)}, device)) {
  }

  template <detail::TensorLike Ids>
  auto forward(const Ids& ids) const {
    return detail::gather(Lookup{}, weight.like(ids), ids);
  }

  void visit(auto& visitor) { visitor("weight", weight); }
  std::string settings() const { return detail::text({weight.shape()[0], ", ", weight.shape()[1]}); }

  /// [count, width].
  Parameter<T, 2, Device> weight;

 private:
  struct Lookup : detail::Gather<0, false> {
    static constexpr const char* name = "Embedding";
    static constexpr bool counts_from_end = false;
  };
};

}  // namespace nn
}  // namespace sinter
