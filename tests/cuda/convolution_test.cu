// Each way in which a convolution is planned, on whole numbers, whose sums are exact in any order.

#include <cuda_profiler_api.h>

#include "../../examples/models/resnet.hpp"
#include "cuda/staging.hpp"

namespace sinter::test {
namespace convolution_plans {

using detail::ConvolutionPart;

struct Layer {
  Index batch, inputs, outputs, height, width, kernel;
  Index stride = 1, padding = 0, dilation = 1, groups = 1;

  Index count_windows(Index length) const { return (length + 2 * padding - (kernel - 1) * dilation - 1) / stride + 1; }
  Shape<4> input() const { return {{batch, inputs, height, width}}; }
  Shape<4> weight() const { return {{outputs, inputs / groups, kernel, kernel}}; }
  Shape<4> output() const { return {{batch, outputs, count_windows(height), count_windows(width)}}; }
  ConvOptions<2> options() const { return {stride, padding, dilation, groups}; }
};

Tensor<double, 4> whole_numbers(const Shape<4>& shape) { return floor(5 * rand<double>(shape)) - 2; }

/// Three tensors at random, of which one is then replaced by the product of the other two.
struct Parts {
  Parts(const Layer& layer, ConvolutionPart result)
      : x(result == ConvolutionPart::input ? zeros<double>(layer.input()) : whole_numbers(layer.input())),
        w(result == ConvolutionPart::weight ? zeros<double>(layer.weight()) : whole_numbers(layer.weight())),
        y(result == ConvolutionPart::output ? zeros<double>(layer.output()) : whole_numbers(layer.output())) {
    const Index channels = layer.inputs / layer.groups, height = y.shape()[2], width = y.shape()[3];
    const Index taps = layer.kernel * layer.kernel;
    for (Index at_y = 0; at_y < y.numel(); ++at_y) {
      const Index q = at_y % width, p = at_y / width % height, k = at_y / width / height % layer.outputs;
      const Index image = at_y / width / height / layer.outputs;
      const Index first_channel = image * layer.inputs + k / (layer.outputs / layer.groups) * channels;
      for (Index term = 0; term < channels * taps; ++term) {
        const Index row = p * layer.stride - layer.padding + term % taps / layer.kernel * layer.dilation;
        const Index column = q * layer.stride - layer.padding + term % layer.kernel * layer.dilation;
        if (row < 0 || row >= layer.height || column < 0 || column >= layer.width) continue;
        double& input = x.data()[((first_channel + term / taps) * layer.height + row) * layer.width + column];
        double& weight = w.data()[k * channels * taps + term];
        double& output = y.data()[at_y];
        if (result == ConvolutionPart::input) input += weight * output;
        if (result == ConvolutionPart::weight) weight += input * output;
        if (result == ConvolutionPart::output) output += input * weight;
      }
    }
  }

  Tensor<double, 4> x, w, y;
};

template <class T>
Tensor<T, 4, Cuda> on_gpu(const Tensor<double, 4>& x, bool is_channels_last) {
  if (!is_channels_last) return eval(cast<T>(x)).to(device);
  return permute<0, 3, 1, 2>(eval(cast<T>(permute<0, 2, 3, 1>(x))).to(device));
}

/// `phrase` is in the plan. The map tells the channels apart, and a second run finds the counters of the first reset.
template <ConvolutionPart Result, class T = float>
void check_plan(const Layer& layer, const char* phrase, bool is_channels_last = false) {
  manual_seed(1);
  const Parts parts(layer, Result);
  const Tensor expected = Result == ConvolutionPart::input    ? parts.x
                          : Result == ConvolutionPart::weight ? parts.w
                                                              : parts.y;
  const Tensor first = on_gpu<T>(Result == ConvolutionPart::input ? parts.w : parts.x, is_channels_last);
  const Tensor second = on_gpu<T>(Result == ConvolutionPart::output ? parts.w : parts.y, is_channels_last);
  const detail::ConvolutionProblem problem = detail::as_node(conv2d(parts.x, parts.w, layer.options())).op.problem;
  const auto sums = detail::make_node<T>("test", detail::Convolution<Result>{problem}, expected.shape(), first, second);
  const Tensor shifts = whole_numbers({{expected.shape()[0], expected.shape()[1], 1, 1}});
  using C = detail::Computed<T>;
  const auto shifted = cast<C>(sums) + on_gpu<C>(shifts, false);
  check_phrases(explain(shifted), {phrase}, {"\n2. "});
  for (int run = 0; run < 2; ++run) check_equal(shifted, values(expected + shifts));
}

constexpr auto forward = ConvolutionPart::output, transposed = ConvolutionPart::input,
               for_weight = ConvolutionPart::weight;

TEST_CASE("tiles of a convolution, whole and ragged, with their depth in one piece or several") {
  check_plan<forward>({2, 3, 70, 13, 11, 3, 1, 1}, "10 blocks, tiles of 64 x 64;");
  check_plan<forward>({1, 70, 66, 6, 7, 3, 2, 2, 2}, "blocks a sum");
  check_plan<forward>({2, 80, 62, 9, 8, 2, 1, 1, 1, 2}, "blocks a sum", true);
  check_plan<forward>({3, 40, 64, 9, 9, 1, 2}, "tiles");
  check_plan<for_weight>({3, 8, 70, 14, 13, 3, 1, 1}, "blocks a sum");
  check_plan<for_weight>({2, 64, 66, 9, 9, 2, 2, 1, 2, 2}, "tiles", true);
  check_plan<forward, double>({1, 37, 65, 6, 7, 3, 1, 1}, "blocks a sum");
  check_plan<forward, bfloat16>({1, 37, 65, 6, 7, 3, 1, 1}, "blocks a sum");
}

TEST_CASE("a tile whose depth is longer than one table") {
  check_plan<forward>({1, 1200, 40, 4, 5, 5, 1, 2}, "tiles of 64 x 64, 67 blocks a sum");
}

TEST_CASE("each phase of a transposed convolution takes its own taps") {
  check_plan<transposed>({2, 40, 24, 13, 12, 3, 2, 1}, "tiles");
  check_plan<transposed>({1, 40, 70, 17, 14, 5, 3, 4, 2}, "blocks a sum");
  check_plan<transposed>({2, 60, 20, 23, 22, 3, 4, 1, 6}, "tiles");
  check_plan<transposed>({4, 64, 33, 9, 8, 1, 2}, "tiles");
  check_plan<transposed>({2, 6, 6, 23, 22, 4, 6, 5, 4, 3}, "direct");
}

TEST_CASE("few channels to a group are summed directly") {
  check_plan<forward>({2, 7, 7, 19, 18, 3, 1, 1, 1, 7}, "direct");
  check_plan<forward>({2, 6, 9, 11, 12, 5, 2, 2, 1, 3}, "direct", true);
  check_plan<forward>({1, 150, 2, 5, 6, 3, 1, 1}, "direct, 5 blocks a sum");
  check_plan<for_weight>({3, 5, 10, 25, 24, 3, 1, 1, 1, 5}, "direct, 7 blocks a sum");
  check_plan<for_weight, double>({3, 5, 10, 25, 24, 3, 1, 1, 1, 5}, "direct, 7 blocks a sum");
  check_plan<forward, bfloat16>({2, 7, 7, 9, 8, 3, 1, 1, 1, 7}, "direct");
}

TEST_CASE("the layers of ResNet-18 give most multiprocessors a block at batch 1") {
  for (const Index channels : {64, 128, 256, 512}) {
    const Index size = 56 * 64 / channels;
    const Tensor x = empty<float>({1, channels, size, size}, device);
    const Tensor w = empty<float>({channels, channels, 3, 3}, device);
    const std::string plan = explain(conv2d(x, w, {.padding = 1}) + x);
    INFO(plan);
    const std::size_t end = plan.find(" blocks, tiles");
    REQUIRE(end != std::string::npos);
    CHECK_GE(std::stoi(plan.substr(plan.find_last_not_of("0123456789", end - 1) + 1)), 98);
  }
}

TEST_CASE("ResNet-18 classifies a small picture" * only_in_child) {
  examples::ResNet18 model(1000, device);
  model.eval();
  const Tensor picture = zeros<float>({1, 3, 8, 8}, device);
  synchronize(device);
  cudaProfilerStart();
  model(picture);
  synchronize(device);
  cudaProfilerStop();
}

TEST_CASE("ResNet-18 takes a launch for each of its 20 convolutions, and three more" * only_on_simulator) {
  const Trace trace("ResNet-18 classifies a small picture");
  CHECK_EQ(trace.count("kernel") + trace.count("gemm") + trace.count("copy"), 23);
}

TEST_CASE("an axis that the kernels cannot count along is refused") {
  const Tensor one = ones<float>({1, 1, 1, 1}, device);
  const ConvOptions<2> far_apart{.stride = {1, 1 << 30}, .padding = {0, 1 << 30}};
  check_throws<ShapeError>([&] { eval(conv2d(one, one, far_apart) + one); }, {"at most 1073741824 cells", "Split it"});
  check_equal(conv2d(one, one, {.stride = INT32_MAX, .dilation = INT32_MAX}) + one, {2});
}

}  // namespace convolution_plans
}  // namespace sinter::test
