#pragma once

#include <initializer_list>
#include <string_view>

#include "sinter/nn/module.hpp"
#include "sinter/ops/factories.hpp"
#include "sinter/ops/linear.hpp"
#include "sinter/ops/reductions.hpp"
#include "sinter/ops/views.hpp"

// Each initialiser fills a parameter, a Variable or a tensor in place, records nothing, and returns its target.

namespace sinter {
namespace detail {

struct GainOptions {
  double gain = 1;
};
struct KaimingOptions {
  /// The negative slope of a leaky ReLU.
  double a = 0;
  std::string_view mode = "fan_in";
  std::string_view nonlinearity = "leaky_relu";
};
struct NormalOptions {
  double mean = 0;
  double std = 1;
};

template <class X>
TensorOf<X> elements_to_initialise(const X& target) {
  static_assert(!Lazy<X>, "sinter: an initialiser writes in place; pass a parameter, or a view of its value()");
  require_real<ValueOf<X>>();
  if constexpr (Lazy<X>) {
    return {};
  } else {
    return plain_value(target);
  }
}

template <class X>
TensorOf<X> weight_to_initialise(const X& target) {
  static_assert(X::rank >= 2, "sinter: this initialiser takes a weight of two or more axes; a bias takes assign(0)");
  return elements_to_initialise(target);
}

[[gnu::noinline]] inline double checked_finite(const char* operation, const char* option, double value) {
  if (!math::isfinite(value)) fail<ValueError>({operation, ": ", option, " must be finite, not ", value});
  return value;
}

[[gnu::noinline]] inline double checked_spread(const char* operation, const char* option, double value) {
  if (value < 0) fail<ValueError>({operation, ": ", option, " cannot be negative: ", value});
  return checked_finite(operation, option, value);
}

/// How many inputs reach one output, and how many outputs one input reaches, for a weight of [out, in, window...].
struct Fans {
  explicit Fans(Dims weight) {
    const auto window = static_cast<double>(element_count({weight.values + 2, weight.rank - 2}));
    in = static_cast<double>(weight.values[1]) * window;
    out = static_cast<double>(weight.values[0]) * window;
  }
  double in;
  double out;
};

/// The factor that makes up for the variance that an activation takes away. These are PyTorch's values.
[[gnu::noinline]] inline double kaiming_gain(const KaimingOptions& options) {
  const double slope = checked_finite("kaiming_uniform", "a", options.a);
  if (options.nonlinearity == "leaky_relu") return math::sqrt(2 / (1 + slope * slope));
  if (options.nonlinearity == "relu") return math::sqrt(2.0);
  if (options.nonlinearity == "tanh") return 5.0 / 3;
  if (options.nonlinearity == "selu") return 0.75;
  for (const char* neutral : {"linear", "sigmoid", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d",
                              "conv_transpose3d"}) {
    if (options.nonlinearity == neutral) return 1;
  }
  fail<ValueError>({"kaiming_uniform: the nonlinearity is leaky_relu, relu, tanh, selu, sigmoid or linear, not '",
                    options.nonlinearity, "'"});
}

[[gnu::noinline]] inline double kaiming_fan(Fans fans, std::string_view mode) {
  if (mode == "fan_in") return fans.in;
  if (mode == "fan_out") return fans.out;
  fail<ValueError>({"kaiming_uniform: the mode is fan_in or fan_out, not '", mode, "'"});
}

/// Writes offset + scale * draw. A 16-bit draw would have too few values, so only the result is rounded.
template <template <class> class Distribution, class T, int Rank, class Device>
[[gnu::noinline]] void fill_scaled(const Tensor<T, Rank, Device>& target, double offset, double scale) {
  if (target.numel() == 0) return;
  using C = Computed<T>;
  target.assign(sinter::cast<T>(draw<C>(Distribution<C>{}, target.shape(), target.device()) * scale + offset));
}

/// Uniform about 0, with a variance of gain^2 / fan.
template <class T, int Rank, class Device>
void fill_for_fan(const Tensor<T, Rank, Device>& weight, double gain, double fan) {
  const double bound = fan > 0 ? gain * math::sqrt(3 / fan) : 0;
  fill_scaled<Uniform>(weight, -bound, 2 * bound);
}

/// Gram-Schmidt in place. It goes by halves, so that nearly all of the work is large matrix products.
template <class Device>
void orthonormalise_rows(const Tensor<double, 2, Device>& rows) {  // NOLINT(misc-no-recursion)
  const Index half = rows.shape()[0] / 2;
  if (half == 0) {
    rows /= sinter::eval(sinter::norm(rows));
    return;
  }
  const Tensor upper = sinter::slice<0>(rows, 0, half), lower = sinter::slice<0>(rows, half);
  orthonormalise_rows(upper);
  const Tensor overlaps = sinter::matmul(lower, upper.t());
  lower -= sinter::matmul(overlaps, upper);
  orthonormalise_rows(lower);
}

/// Gram-Schmidt of normal rows makes every orthogonal matrix equally likely. Its error grows with the square of the
/// condition number, so it runs in double, and again on its own result.
template <class Device>
[[gnu::noinline]] Tensor<double, 2, Device> random_orthogonal(Index rows, Index columns, Device device) {
  if (rows > columns) return random_orthogonal(columns, rows, device).t();
  Tensor matrix = sinter::randn<double>({rows, columns}, device);
  orthonormalise_rows(matrix);
  orthonormalise_rows(matrix);
  return matrix;
}

}  // namespace detail

namespace nn::init {

/// As a matrix of its first axis by all the others, the weight gets orthogonal rows of length `gain`, or columns if
/// those are fewer.
template <detail::TensorLike X>
X orthogonal(const X& weight, detail::GainOptions options = {}) {
  const auto target = detail::weight_to_initialise(weight);
  const double gain = detail::checked_finite("orthogonal", "gain", options.gain);
  if (target.numel() == 0) return weight;
  const Index rows = target.shape()[0];
  const auto matrix = detail::random_orthogonal(rows, target.numel() / rows, target.device());
  target.assign(sinter::cast<detail::ValueOf<X>>(sinter::reshape(matrix, target.shape()) * gain));
  return weight;
}

/// Uniform within gain * sqrt(6 / (fan_in + fan_out)), for a weight of [out, in, window...].
template <detail::TensorLike X>
X xavier_uniform(const X& weight, detail::GainOptions options = {}) {
  const auto target = detail::weight_to_initialise(weight);
  const detail::Fans fans(target.shape().dims());
  detail::fill_for_fan(target, detail::checked_spread("xavier_uniform", "gain", options.gain),
                       (fans.in + fans.out) / 2);
  return weight;
}

/// Uniform within gain * sqrt(3 / fan), where the nonlinearity sets the gain and the mode chooses the fan.
template <detail::TensorLike X>
X kaiming_uniform(const X& weight, const detail::KaimingOptions& options = {}) {
  const auto target = detail::weight_to_initialise(weight);
  const double fan = detail::kaiming_fan(detail::Fans(target.shape().dims()), options.mode);
  detail::fill_for_fan(target, detail::kaiming_gain(options), fan);
  return weight;
}

template <detail::TensorLike X>
X normal(const X& target, detail::NormalOptions options = {}) {
  const double mean = detail::checked_finite("normal", "mean", options.mean);
  const double deviation = detail::checked_spread("normal", "std", options.std);
  detail::fill_scaled<detail::Normal>(detail::elements_to_initialise(target), mean, deviation);
  return target;
}

// The same, with numbers by position, as they are mostly written in PyTorch.

template <detail::TensorLike X>
X orthogonal(const X& weight, detail::Number auto gain) {
  return init::orthogonal(weight, {.gain = static_cast<double>(gain)});
}
template <detail::TensorLike X>
X xavier_uniform(const X& weight, detail::Number auto gain) {
  return init::xavier_uniform(weight, {.gain = static_cast<double>(gain)});
}
template <detail::TensorLike X>
X kaiming_uniform(const X& weight, detail::Number auto a) {
  return init::kaiming_uniform(weight, {.a = static_cast<double>(a)});
}
template <detail::TensorLike X>
X normal(const X& target, detail::Number auto mean, double std = 1) {
  return init::normal(target, {.mean = static_cast<double>(mean), .std = std});
}

}  // namespace nn::init
}  // namespace sinter
