// The layers for images, but for convolutions.

#include <sstream>

#include "autograd/finite_differences.hpp"
#include "support/mirrored.hpp"

namespace sinter::test::image_layer_cases {
namespace {

plain::Array standardised(const plain::Array& x, const plain::Array& mean, const plain::Array& variance, double eps) {
  return (x - mean) * rsqrt(variance + eps);
}

template <class X>
plain::Array channels(const X& values) {
  return reshape(mirror(values), {values.numel(), 1, 1});
}

template <class T, int Rank>
Tensor<T, Rank, Device> scattered_tensor(const Shape<Rank>& shape, double low, double high) {
  const Values drawn = scattered(detail::element_count(shape.dims()), low, high);
  return from_vector<T>(std::vector<T>(drawn.begin(), drawn.end()), shape, device);
}

template <class Layer>
void scatter_parameters(Layer& layer) {
  using T = detail::ValueOf<decltype(layer.weight)>;

  layer.weight.value().assign(scattered_tensor<T>(layer.weight.shape(), 0.5, 2));
  layer.bias.value().assign(scattered_tensor<T>(layer.weight.shape(), 0.5, 2));
}

template <class T>
void check_batch_norm(double tolerance) {
  nn::BatchNorm2d<T, Device> layer(3, device, {.eps = 0.01, .momentum = 0.5});
  scatter_parameters(layer);
  const Tensor x = scattered_tensor<T>(Shape<4>{{2, 3, 4, 5}}, 1, 3);
  const auto expected = [&](const plain::Array& mean, const plain::Array& variance) {
    return values_of(standardised(mirror(x), mean, variance, 0.01) * channels(layer.weight.value()) +
                     channels(layer.bias.value()));
  };
  const plain::Array mean = plain::mean<0, 2, 3>(mirror(x), keepdims);
  const plain::Array variance = plain::biased_var<0, 2, 3>(mirror(x), keepdims);
  const auto same_as_x = max_pool2d(x, 1);

  check_close(layer(same_as_x), expected(mean, variance), tolerance);
  check_close(layer.running_mean, values_of(0.5 * mean), tolerance);
  check_close(layer.running_var, values_of(0.5 + 0.5 * variance * 40 / 39), tolerance);
  layer.eval();
  check_close(layer(same_as_x), expected(channels(layer.running_mean), channels(layer.running_var)), tolerance);
  CHECK_EQ(layer.num_batches_tracked.item(), 1);
}

TEST_CASE("BatchNorm2d uses the batch's statistics in training, and otherwise the running ones") {
  check_batch_norm<double>(1e-12);
  check_batch_norm<bfloat16>(0x1p-8);
}

TEST_CASE("BatchNorm2d joins the convolution before it, also in a Sequential") {
  nn::Sequential model{nn::Conv2d(2, 3, 3, device), nn::BatchNorm2d(3, device), nn::ReLU{}};
  model.eval();
  const auto y = model(ones<float>({2, 2, 4, 4}, device)) + ones<float>({2, 3, 2, 2}, device);
  static_assert(stage_count<decltype(y)> == 1);
  CHECK_EQ(explain(y).find("\n2. "), std::string::npos);
}

TEST_CASE("a 16-bit BatchNorm normalises the very values that it took its statistics of") {
  const Tensor constant = full<bfloat16>({2, 1, 2, 1}, 101, device);
  check_equal(nn::BatchNorm2d<bfloat16, Device>(1, device)(constant * 0.3), Values(4));
}

TEST_CASE("BatchNorm1d stores an expression, so its result has one type and outlasts a write to the input") {
  const nn::BatchNorm1d<float, Device> layer(1, device, {.eps = 0});
  const Tensor x = from_vector<float>({1, 3}, {1, 1, 2}, device);
  auto y = layer(x * 2);
  x.assign(0);
  y = layer(y);
  check_close(y, {-1, 1});
}

TEST_CASE("BatchNorm2d has gradients in both modes") {
  nn::BatchNorm2d<double, Device> layer(2, device);
  scatter_parameters(layer);
  const Variable x = weights({2, 2, 2, 3});
  for (const bool is_training : {true, false}) {
    layer.train(is_training);
    check_gradients(inputs(x, layer.weight, layer.bias), [&] { return layer(-x); });
  }
  check_throws<ShapeError>([&] { layer(track(sample({2, 3, 1, 1}))); }, {"BatchNorm2d", "2 channels", "[2, 3, 1, 1]"});
}

TEST_CASE("GroupNorm normalises each group of each sample") {
  nn::GroupNorm<double, Device> layer(2, 4, device, {.eps = 0.01});
  check_equal(layer.weight.value(), {1, 1, 1, 1});
  check_equal(layer.bias.value(), {0, 0, 0, 0});
  scatter_parameters(layer);
  const Variable x = weights({2, 4, 3, 2});
  const auto turned = transpose<2, 3>(x.value());
  const plain::Array rows = reshape(mirror(turned), {2, 2, 12});
  const plain::Array normalised =
      standardised(rows, plain::mean<2>(rows, keepdims), plain::biased_var<2>(rows, keepdims), 0.01);
  check_close(
      layer(turned),
      values_of(reshape(normalised, {2, 4, 2, 3}) * channels(layer.weight.value()) + channels(layer.bias.value())),
      1e-12);
  CHECK_EQ(sizes(eval(layer(slice<0>(turned, 0, 0)))), Sizes{0, 4, 2, 3});
  check_gradients(inputs(x, layer.weight, layer.bias), [&] { return layer(x); });
  check_throws<ValueError>([] { nn::GroupNorm(3, 4, device); }, {"GroupNorm", "4 channels", "3 groups"});
  check_throws<ValueError>([] { nn::GroupNorm(0, 4, device); }, {"0 groups"});
  check_throws<ShapeError>([&] { layer(slice<1>(turned, 0, 2)); }, {"GroupNorm", "4 channels", "[2, 2, 2, 3]"});
}

TEST_CASE("the layers without state apply their functions") {
  const nn::Sequential model{nn::AvgPool2d({1, 2}), nn::AdaptiveAvgPool2d({1, 2}), nn::Flatten{}, nn::Softmax{}};
  const Tensor x = from_vector<double>({0, 0, 1, 1, 0, 0, 1, 5}, {1, 1, 2, 4}, device);
  check_close(model(x), {1 / (1 + std::exp(2.0)), 1 / (1 + std::exp(-2.0))});
  CHECK_EQ(sizes(eval(model(slice<0>(x, 0, 0)))), Sizes{0, 2});
  check_throws<ValueError>([] { nn::MaxPool2d(2, {.stride = 0}); }, {"MaxPool2d", "stride"});
}

TEST_CASE("the layers for images print as PyTorch's do") {
  std::ostringstream out;
  out << nn::Sequential{nn::BatchNorm2d(4, device),
                        nn::GroupNorm(2, 4, device),
                        nn::MaxPool2d(3, {.stride = 2, .padding = 1}),
                        nn::AvgPool2d({2, 3}),
                        nn::AdaptiveAvgPool2d(1),
                        nn::Flatten{},
                        nn::Softmax<1>{}};
  CHECK_EQ(out.str(),
           "Sequential(\n"
           "  (0): BatchNorm2d(4, eps=1e-05, momentum=0.1)\n"
           "  (1): GroupNorm(2, 4, eps=1e-05)\n"
           "  (2): MaxPool2d(kernel_size=3, stride=2, padding=1, dilation=1, ceil_mode=False)\n"
           "  (3): AvgPool2d(kernel_size=(2, 3), stride=(2, 3), padding=0)\n"
           "  (4): AdaptiveAvgPool2d(output_size=1)\n"
           "  (5): Flatten(start_dim=1, end_dim=-1)\n"
           "  (6): Softmax(dim=1)\n"
           ")");
}

}  // namespace
}  // namespace sinter::test::image_layer_cases
