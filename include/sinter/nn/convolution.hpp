#pragma once

#include <string>

#include "sinter/autograd/recorder.hpp"
#include "sinter/nn/layers.hpp"
#include "sinter/ops/convolution.hpp"

namespace sinter {
namespace detail {

template <int Axes>
struct ConvLayerOptions {
  WindowSize<Axes> stride = 1;
  ConvolutionPadding<Axes> padding = 0;
  WindowSize<Axes> dilation = 1;
  Index groups = 1;
  bool bias = true;

  ConvOptions<Axes> of_function() const { return {stride, padding, dilation, groups}; }
};

template <int Axes>
struct ConvTransposeLayerOptions {
  WindowSize<Axes> stride = 1;
  WindowSize<Axes> padding = 0;
  WindowSize<Axes> output_padding = 0;
  WindowSize<Axes> dilation = 1;
  Index groups = 1;
  bool bias = true;

  ConvTransposeOptions<Axes> of_function() const { return {stride, padding, output_padding, dilation, groups}; }
};

/// Checks the arguments of a layer, and writes the shape of its weight.
[[gnu::noinline]] inline void convolution_weight_shape(const char* module, ConvolutionRequest request, Index in,
                                                       Index out, Dims kernel, Index* shape) {
  request.name = module;
  request.check_options();
  check_window_size(module, "kernel size", kernel, 1);
  if (checked_size(module, in) % request.groups != 0 || checked_size(module, out) % request.groups != 0) {
    fail<ValueError>(
        {module, ": ", in, " input and ", out, " output channels do not both divide into ", request.groups, " groups"});
  }
  shape[0] = request.is_transposed() ? in : out;
  shape[1] = (request.is_transposed() ? out : in) / request.groups;
  for (int axis = 0; axis < kernel.rank; ++axis) shape[2 + axis] = kernel.values[axis];
  checked_bytes(module, {shape, 2 + kernel.rank}, sizeof(double));
}

[[gnu::noinline]] inline std::string convolution_settings(const ConvolutionRequest& request, bool has_bias) {
  const Index counts[] = {request.weight.values[0], request.weight.values[1] * request.groups};
  const int in = request.is_transposed() ? 0 : 1;
  std::string words = text({counts[in], ", ", counts[1 - in]});
  const auto add = [&words](const char* option, Dims sizes, Index unsaid) {
    const Index last = sizes.rank > 0 ? sizes.values[sizes.rank - 1] : unsaid;
    if (last == unsaid && (sizes.rank == 0 || sizes.values[0] == unsaid)) return;
    words += text({", ", option, "=(", sizes.values[0], sizes.rank == 1 ? ",)" : text({", ", last, ")"})});
  };
  add("kernel_size", {request.weight.values + 2, request.stride.rank}, 0);
  add("stride", request.stride, 0);
  if (request.pads_same) words += ", padding=same";
  add("padding", request.padding, 0);
  add("dilation", request.dilation, 1);
  add("output_padding", request.output_padding, 0);
  if (request.groups != 1) words += text({", groups=", request.groups});
  return has_bias ? words : words + ", bias=False";
}

/// What the layers below share. Options are those of the function that a layer calls.
template <class Derived, class T, class Device, int Axes, template <int> class Options>
class ConvolutionLayer : public nn::Module<Derived> {
 public:
  template <TensorLike X>
  auto forward(const X& x) const {
    return convolve(options_, x, rounded_for<X>(weight.like(x)),
                    unrounded_for<X>(has_bias() ? bias.like(x) : sinter::track_like(x, zeros_)));
  }

  void visit(auto& visitor) {
    visitor("weight", weight);
    if (has_bias()) visitor("bias", bias);
  }

  std::string settings() const {
    return convolution_settings(request_of(options_, {}, weight.shape().dims()), has_bias());
  }

  /// [out, in / groups, kernel...], or where it is transposed [in, out / groups, kernel...].
  nn::Parameter<T, 2 + Axes, Device> weight;
  /// [out], or unbound with `.bias = false`.
  nn::Parameter<T, 1, Device> bias;

 protected:
  ConvolutionLayer(const char* name, Index in, Index out, WindowSize<Axes> kernel, Device device,
                   const Options<Axes>& options, bool with_bias)
      : options_(options) {
    Shape<2 + Axes> shape;
    convolution_weight_shape(name, request_of(options, {}, {}), in, out, kernel.dims(), shape.values);
    const double bound = fan_in_bound(element_count({shape.values + 1, 1 + Axes}));
    weight = uniform_within<T>(bound, shape, device);
    if (with_bias) {
      bias = uniform_within<T>(bound, Shape<1>{{out}}, device);
    } else {
      zeros_ = zeros<T>({out}, device);
    }
  }

 private:
  bool has_bias() const { return static_cast<bool>(bias.variable().history()); }

  Options<Axes> options_;
  /// In place of a bias, since the result's type cannot depend on an option.
  Tensor<T, 1, Device> zeros_;
};

}  // namespace detail

namespace nn {

/// conv1d on [batch, in, length]. Weight and bias start uniform within 1 / sqrt(the elements of `weight[0]`).
template <class T = float, class Device = Host>
class Conv1d : public detail::ConvolutionLayer<Conv1d<T, Device>, T, Device, 1, ConvOptions> {
 public:
  Conv1d(Index in, Index out, WindowSize<1> kernel, Device device = {}, detail::ConvLayerOptions<1> options = {})
      : Conv1d::ConvolutionLayer("Conv1d", in, out, kernel, device, options.of_function(), options.bias) {}
};

/// The same for conv2d on [batch, in, height, width].
template <class T = float, class Device = Host>
class Conv2d : public detail::ConvolutionLayer<Conv2d<T, Device>, T, Device, 2, ConvOptions> {
 public:
  Conv2d(Index in, Index out, WindowSize<2> kernel, Device device = {}, detail::ConvLayerOptions<2> options = {})
      : Conv2d::ConvolutionLayer("Conv2d", in, out, kernel, device, options.of_function(), options.bias) {}
};

/// The same for conv_transpose2d.
template <class T = float, class Device = Host>
class ConvTranspose2d
    : public detail::ConvolutionLayer<ConvTranspose2d<T, Device>, T, Device, 2, ConvTransposeOptions> {
 public:
  ConvTranspose2d(Index in, Index out, WindowSize<2> kernel, Device device = {},
                  detail::ConvTransposeLayerOptions<2> options = {})
      : ConvTranspose2d::ConvolutionLayer("ConvTranspose2d", in, out, kernel, device, options.of_function(),
                                          options.bias) {}
};

}  // namespace nn
}  // namespace sinter
