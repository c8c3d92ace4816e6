// What is particular to convolution on Host: its blocks, instruction sets and threads, and Winograd's method.

#include "sinter/nn.hpp"
#include "support/plain_convolution.hpp"

namespace sinter::test::host_convolutions {
namespace {

using detail::host::Isa;
using Images = Tensor<float, 4>;

Images random_images(const Sizes& shape) { return randn<float>({shape[0], shape[1], shape[2], shape[3]}); }

ConvolutionParts products(const ConvolutionCase& sizes, const Images& x, const Images& w, const Images& y) {
  const Variable tracked_x = parameter(x);
  const Variable tracked_w = parameter(w);
  const Variable result = conv2d(tracked_x, tracked_w, sizes.options());
  const Variable loss = sum(result * y);
  loss.backward();
  return {values(tracked_x.grad()), values(tracked_w.grad()), values(result.value())};
}

/// The largest error, as a share of the root mean square of what is expected.
double relative_error(const Values& actual, const Values& expected) {
  double largest = 0;
  double squares = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double error = std::abs(actual.at(i) - expected[i]);
    largest = error <= largest ? largest : std::isnan(error) ? inf : error;
    squares += expected[i] * expected[i];
  }
  return largest / std::sqrt(squares / static_cast<double>(expected.size()));
}

TEST_CASE("each method, over several blocks and passes, on each instruction set and any number of threads") {
  struct Layer {
    const char* method;
    ConvolutionCase sizes;
  };
  const Layer layers[] = {
      {"Winograd", {3, 1, 83, 37, {13, 10}, {3, 3}, {1, 1}, {1, 1}}},
      {"Winograd", {1, 2, 16, 20, {45, 50}, {3, 3}, {1, 1}, {0, 2}}},
      {"Winograd", {1, 1, 16, 16, {6, 430}, {3, 3}, {1, 1}, {1, 1}}},
      {"staged", {2, 1, 150, 31, {30, 31}, {3, 3}, {2, 2}, {1, 1}}},
      {"staged", {2, 1, 3, 29, {90, 101}, {7, 7}, {2, 2}, {3, 3}}},
      {"staged", {1, 1, 150, 131, {14, 14}, {3, 3}, {2, 2}, {1, 1}}},
      {"staged", {1, 2, 130, 70, {5, 10}, {1, 1}}},
      {"staged", {5, 1, 300, 59, {14, 14}, {1, 1}}},
      {"staged", {1, 2, 9, 10, {1, 9000}, {1, 5}, {1, 1}, {0, 4}, {1, 2}}},
      {"staged", {2, 70, 1, 1, {19, 21}, {5, 5}, {1, 1}, {2, 2}}},
      {"depthwise", {2, 5, 1, 1, {99, 101}, {3, 3}, {1, 1}, {1, 1}}},
      {"depthwise", {3, 90, 1, 1, {28, 35}, {3, 3}, {2, 2}, {1, 1}}},
      {"depthwise", {1, 300, 1, 1, {7, 7}, {3, 3}, {1, 1}, {1, 1}}},
      {"depthwise", {1, 9, 1, 1, {12, 14}, {3, 3}, {2, 2}, {3, 1}}},
      {"depthwise", {1, 9, 1, 1, {12, 19}, {3, 3}, {1, 1}, {0, 0}}},
  };
  const Isa chosen = detail::host::isa();
  const int threads = detail::host::thread_count();
  manual_seed(1);
  for (const Layer& layer : layers) {
    INFO(layer.sizes.description());
    const Images x = random_images(layer.sizes.x_shape());
    const Images w = random_images(layer.sizes.w_shape());
    const Images y = random_images(layer.sizes.y_shape());
    CHECK_NE(explain(conv2d(x, w, layer.sizes.options())).find(layer.method), std::string::npos);
    const ConvolutionParts expected = plain_products(layer.sizes, {values(x), values(w), values(y)});
    for (const Isa isa : {Isa::baseline, Isa::avx2, Isa::avx512}) {
      if (detail::host::force_isa(isa) != isa) continue;
      set_num_threads(1);
      const ConvolutionParts alone = products(layer.sizes, x, w, y);
      CHECK_LT(relative_error(alone.x, expected.x), 3e-5);
      CHECK_LT(relative_error(alone.w, expected.w), 3e-5);
      CHECK_LT(relative_error(alone.y, expected.y), 3e-5);
      set_num_threads(3);
      const ConvolutionParts shared = products(layer.sizes, x, w, y);
      CHECK((shared.x == alone.x && shared.w == alone.w && shared.y == alone.y));
    }
  }
  detail::host::force_isa(chosen);
  set_num_threads(threads);
}

TEST_CASE("an infinity or a NaN reaches only the sums that it is a term of") {
  const ConvolutionCase sizes{1, 1, 16, 16, {12, 40}, {3, 3}};
  const Images x = ones<float>({1, 16, 12, 40});
  x(0, 3, 5, 0) = static_cast<float>(inf);
  x(0, 4, 9, 39) = static_cast<float>(not_a_number);
  const Images w = ones<float>({16, 16, 3, 3});
  const Images y = ones<float>({1, 16, 10, 38});
  const ConvolutionParts expected = plain_products(sizes, {values(x), values(w), values(y)});
  const ConvolutionParts actual = products(sizes, x, w, y);
  CHECK_EQ(difference(actual.y, expected.y, 1e-5), "");
  CHECK_EQ(difference(actual.w, expected.w, 1e-5), "");
}

TEST_CASE("an infinity stays out of the gradient of a tap whose run ends within a vector") {
  const ConvolutionCase sizes{1, 1, 1, 1, {5, 5}, {3, 3}};
  const Images x = ones<float>({1, 1, 5, 5});
  x(0, 0, 2, 0) = static_cast<float>(inf);
  const Images w = ones<float>({1, 1, 3, 3});
  CHECK_EQ(difference(products(sizes, x, w, w).w, {inf, 9, 9, inf, 9, 9, inf, 9, 9}, 0), "");
}

}  // namespace
}  // namespace sinter::test::host_convolutions
