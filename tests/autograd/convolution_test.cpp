// Convolutions and their gradients: against plain loops, on the cases that peers got wrong, and their refusals.

#include "sinter/nn.hpp"
#include "support/plain_convolution.hpp"

namespace sinter::test::convolutions {
namespace {

constexpr Index most_terms = on_cuda ? 250'000 : 1'500'000;

/// Sums of sixteenths are exact in any order. The tolerance in float is for Winograd's transforms.
template <class T>
constexpr double tolerance = std::same_as<T, double>  ? 0
                             : std::same_as<T, float> ? 1e-4
                                                      : 0x1p-8;

Values scaled(Values values, double factor) {
  for (double& value : values) value *= factor;
  return values;
}

/// Three random parts, and the product for each.
template <class T>
struct Drawn {
  Drawn(Trial& t, const ConvolutionCase& sizes)
      : x(convolution_input<T>(t, sizes.x_shape())),
        w(convolution_input<T>(t, sizes.w_shape())),
        y(convolution_input<T>(t, sizes.y_shape())),
        products(plain_products(sizes, {elements_of(x), elements_of(w), elements_of(y)})) {}

  Input<T, 4> x, w, y;
  ConvolutionParts products;
};

/// Checks `apply(a, w)`, and the gradients that `gradient` gives. The second pass adds to those of the first.
template <class T, int Rank, class Apply>
void check_with_gradients(const Tensor<T, Rank, Device>& a, const Tensor<T, Rank, Device>& w,
                          const Tensor<T, Rank, Device>& gradient, Apply apply, const Values& expected,
                          const Values& of_a, const Values& of_w) {
  check_close(apply(a, w), expected, tolerance<T>);
  const Variable tracked_a = parameter(a);
  const Variable tracked_w = parameter(w);
  for (const double passes : {1, 2}) {
    const Variable result = apply(tracked_a, tracked_w);
    REQUIRE_EQ(sizes(result), sizes(gradient));
    const Variable loss = sum(result * gradient);
    loss.backward();
    check_close(tracked_a.grad(), scaled(of_a, passes), tolerance<T>);
    check_close(tracked_w.grad(), scaled(of_w, passes), tolerance<T>);
  }
}

template <class T>
void try_conv2d(Trial& t) {
  const ConvolutionCase drawn = random_convolution(t, most_terms);
  INFO(drawn.description());
  const Drawn<T> parts(t, drawn);
  const auto apply = [&](const auto& x, const auto& w) { return conv2d(x, w, drawn.options()); };
  check_with_gradients(t.tensor(parts.x), t.tensor(parts.w), t.tensor(parts.y), apply, parts.products.y,
                       parts.products.x, parts.products.w);
}

TEST_CASE("conv2d and its gradients, of any sizes and layouts") {
  trials("conv2d", try_conv2d<float>);
  trials("conv2d in bfloat16", try_conv2d<bfloat16>);
}

TEST_CASE("conv_transpose2d and its gradients, of any sizes and layouts") {
  trials("conv_transpose2d", [](Trial& t) {
    const ConvolutionCase drawn = random_convolution(t, most_terms);
    INFO(drawn.description());
    const Drawn<float> parts(t, drawn);
    const auto apply = [&](const auto& y, const auto& w) { return conv_transpose2d(y, w, drawn.transposed_options()); };
    check_with_gradients(t.tensor(parts.y), t.tensor(parts.w), t.tensor(parts.x), apply, parts.products.x,
                         parts.products.y, parts.products.w);
  });
}

TEST_CASE("conv1d and conv_transpose1d in double") {
  trials("conv1d", [](Trial& t) {
    const ConvolutionCase drawn = random_convolution(t, most_terms, true);
    INFO(drawn.description());
    const Drawn<double> parts(t, drawn);
    const Tensor x = squeeze<2>(t.tensor(parts.x));
    const Tensor w = squeeze<2>(t.tensor(parts.w));
    const Tensor y = squeeze<2>(t.tensor(parts.y));
    const auto apply = [&](const auto& input, const auto& weight) {
      return conv1d(input, weight, {drawn.stride[1], drawn.padding[1], drawn.dilation[1], drawn.groups});
    };
    check_with_gradients(x, w, y, apply, parts.products.y, parts.products.x, parts.products.w);
    check_equal(conv_transpose1d(
                    y, w, {drawn.stride[1], drawn.padding[1], drawn.left_over(1), drawn.dilation[1], drawn.groups}),
                parts.products.x);
  });
}

TEST_CASE("a bias, a residual and an activation join the convolution, into any target") {
  trials("conv2d and a map", [](Trial& t) {
    const ConvolutionCase drawn = random_convolution(t, most_terms);
    INFO(drawn.description());
    const Drawn<float> parts(t, drawn);
    const Sizes shape = drawn.y_shape();
    const auto bias = t.drawn_from<float>({}, shape[1]);
    const auto written = t.writable<float>({}, shape[0], shape[1], shape[2], shape[3]);
    const Values biases = elements_of(bias);
    Values expected = elements_of(written);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const double added = biases[i / static_cast<std::size_t>(shape[2] * shape[3]) % biases.size()];
      expected[i] = std::max(parts.products.y[i] + added + expected[i], 0.0);
    }
    const Tensor target = t.tensor(written);
    const auto block = relu(conv2d(t.tensor(parts.x), t.tensor(parts.w), t.tensor(bias), drawn.options()) + target);
    static_assert(stage_count<decltype(block)> == 1);
    t.run([&] { target.assign(block); });
    check_close(target, expected, tolerance<float>);
  });
}

Tensor<float, 3, Device> line(const std::vector<float>& elements) {
  return from_vector<float>(elements, {1, 1, elements.size()}, device);
}

TEST_CASE("same padding takes each axis's dilation, and puts the odd cell last") {
  const Tensor x = from_vector<float>({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, {1, 1, 3, 4}, device);
  const Tensor w = from_vector<float>({1, 2, 3, 4}, {1, 1, 2, 2}, device);
  check_equal(conv2d(x, w, {.padding = same_padding, .dilation = {1, 3}}),
              {34, 56, 20, 24, 58, 96, 36, 40, 22, 33, 10, 11});
}

TEST_CASE("output padding is computed, and not filled with zeros") {
  check_with_gradients(line({1, 2, 3}), line({1, 10, 100}), line({1, 2, 3, 4, 5, 6}),
                       [](const auto& x, const auto& w) {
                         return conv_transpose1d(x, w, {.stride = 2, .padding = 1, .output_padding = 1});
                       },
                       {10, 102, 20, 203, 30, 300}, {210, 432, 654}, {16, 22, 28});
  check_equal(conv_transpose1d(line({1, 2}), line({1, 10}), {.output_padding = 1, .dilation = 2}), {1, 2, 10, 20, 0});
}

TEST_CASE("a convolution that is broadcast, or that overlaps its target, runs first") {
  const Tensor x = line({1, 2, 3});
  const Tensor w = line({1, 10, 100});
  const Tensor wide = line({0, 0});
  wide.assign(conv1d(x, w));
  check_equal(wide, {321, 321});
  x.assign(conv1d(x, w, {.padding = 1}));
  check_equal(x, {210, 321, 32});
}

TEST_CASE("a bias and a uniform gradient") {
  const Variable w = parameter(line({1, 10}));
  const Variable bias = parameter(ones<float>({1}, device));
  const Variable loss = sum(conv1d(line({1, 2, 3, 4}), w, bias));
  loss.backward();
  check_equal(loss.value(), {99});
  check_equal(w.grad(), {6, 9});
  check_equal(bias.grad(), {3});
}

TEST_CASE("bad convolutions are refused with their numbers") {
  const Tensor x = zeros<float>({1, 4, 5, 6}, device);
  const auto weight = [](Index out, Index in, Index size) { return zeros<float>({out, in, size, size}, device); };
  check_throws<ShapeError>([&] { conv2d(x, weight(2, 3, 1)); }, {"conv2d", "4 channels", "[2, 3, 1, 1]"});
  check_throws<ShapeError>([&] { conv2d(x, weight(3, 2, 1), {.groups = 2}); }, {"3 output channels", "2 groups"});
  check_throws<ShapeError>([&] { conv_transpose2d(x, weight(2, 4, 1)); }, {"conv_transpose2d", "4 channels"});
  check_throws<ShapeError>([&] { conv2d(x, weight(2, 4, 5), {.padding = 1, .dilation = 2}); }, {"spans 9", "only 7"});
  check_throws<ShapeError>([&] { conv2d(x, weight(2, 4, 0)); }, {"kernel", "[2, 4, 0, 0]"});
  check_throws<ShapeError>([&] { conv2d(slice<2>(x, 0, 0), weight(2, 4, 1), {.padding = 1}); }, {"empty"});
  check_throws<ShapeError>([&] { conv2d(x, weight(2, 4, 1), zeros<float>({3}, device)); }, {"bias", "2 output", "[3]"});
  check_throws<ShapeError>([&] { conv_transpose2d(x, weight(4, 1, 1), {.padding = 3}); }, {"size -1"});
  check_throws<ValueError>([&] { conv2d(x, weight(2, 4, 1), {.stride = {1, 0}}); }, {"stride", "least 1", "[1, 0]"});
  check_throws<ValueError>([&] { conv2d(x, weight(2, 4, 1), {.padding = -1}); }, {"padding", "least 0"});
  check_throws<ValueError>([&] { conv2d(x, weight(2, 4, 1), {.dilation = INT64_MAX}); }, {"dilation", "at most"});
  check_throws<ValueError>([&] { conv2d(x, weight(2, 4, 1), {.groups = 0}); }, {"groups", "not 0"});
  check_throws<ValueError>([&] { conv2d(x, weight(2, 4, 1), {.stride = 2, .padding = same_padding}); },
                           {"same_padding", "[2, 2]"});
  check_throws<ValueError>([&] { conv_transpose2d(x, weight(4, 1, 1), {.stride = 2, .output_padding = 2}); },
                           {"output padding [2, 2]"});
}

}  // namespace
}  // namespace sinter::test::convolutions
