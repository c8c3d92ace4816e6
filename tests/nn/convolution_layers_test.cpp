// The convolution modules: their state, their first values, and the maps that join them in a Sequential.

#include "sinter/nn.hpp"
#include "support/test.hpp"

namespace sinter::test::convolution_layers {
namespace {

template <class M>
std::string state_of(const M& module) {
  std::string listed;
  detail::visit_state(module, [&](const std::string& name, const auto& entry) {
    listed += detail::text({name, entry.shape().dims(), " "});
  });
  return listed;
}

template <class P>
void check_fills(const P& parameter, double bound) {
  double lowest = 0;
  double highest = 0;
  for (const double value : values(parameter.value())) {
    lowest = value < lowest ? value : lowest;
    highest = value > highest ? value : highest;
  }
  CHECK((-bound <= lowest && lowest < -0.8 * bound && 0.8 * bound < highest && highest <= bound));
}

TEST_CASE("convolution layers have PyTorch's state, settings and first values") {
  manual_seed(0);
  const nn::Conv1d line(6, 4, 5, device, {.padding = same_padding, .dilation = 2, .bias = false});
  CHECK_EQ(state_of(line), "weight[4, 6, 5] ");
  CHECK_EQ(line.settings(), "6, 4, kernel_size=(5,), stride=(1,), padding=same, dilation=(2,), bias=False");
  check_equal(line(zeros<float>({1, 6, 2}, device)), Values(8, 0));

  const nn::Conv2d down(8, 200, {2, 8}, device, {.stride = 2, .padding = {0, 1}, .groups = 2});
  CHECK_EQ(state_of(down), "weight[200, 4, 2, 8] bias[200] ");
  CHECK_EQ(down.settings(), "8, 200, kernel_size=(2, 8), stride=(2, 2), padding=(0, 1), groups=2");
  check_fills(down.weight, 1.0 / 8);
  check_fills(down.bias, 1.0 / 8);

  const nn::ConvTranspose2d up(4, 128, 2, device, {.stride = 2, .output_padding = 1, .groups = 2});
  CHECK_EQ(state_of(up), "weight[4, 64, 2, 2] bias[128] ");
  CHECK_EQ(up.settings(), "4, 128, kernel_size=(2, 2), stride=(2, 2), output_padding=(1, 1), groups=2");
  check_fills(up.weight, 1.0 / 16);
  CHECK_EQ(sizes(up(zeros<float>({1, 4, 3, 2}, device))), Sizes{1, 128, 7, 5});

  check_throws<ValueError>([] { nn::Conv2d(3, 4, 1, device, {.groups = 2}); }, {"Conv2d", "3 input", "2 groups"});
  check_throws<ValueError>([] { nn::Conv2d(3, 4, 0, device); }, {"Conv2d", "kernel size", "[0, 0]"});
  check_throws<ValueError>([] { nn::Conv1d(3, 4, 1, device, {.stride = 0}); }, {"Conv1d", "stride", "not 0"});
}

TEST_CASE("a convolution layer and what follows it in a Sequential are one stage") {
  nn::Sequential block{nn::Conv2d(1, 1, {1, 2}, device), nn::ReLU{}};
  block.get<0>().weight.value().assign(from_vector<float>({1, -10}, {1, 1, 1, 2}, device));
  block.get<0>().bias.value().assign(2);
  const Tensor x = from_vector<float>({30, 1, 1}, {1, 1, 1, 3}, device);
  static_assert(stage_count<decltype(block(x))> == 1);
  check_equal(block(x), {22, 0});
  const Variable loss = sum(block(track(x)));
  loss.backward();
  check_equal(block.get<0>().weight.grad(), {30, 1});
  check_equal(block.get<0>().bias.grad(), {1});

  nn::Sequential normalised{block.get<0>(), nn::BatchNorm2d(1, device, {.eps = 3}), nn::ReLU{}};
  normalised.eval();
  static_assert(stage_count<decltype(normalised(x))> == 1);
  check_close(normalised(x), {11, 0});
}

}  // namespace
}  // namespace sinter::test::convolution_layers
