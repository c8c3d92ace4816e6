#include "cases.hpp"

namespace bench {
namespace {

using Sizes = std::vector<Index>;

double product(const Sizes& sizes) {
  double result = 1;
  for (const Index size : sizes) result *= static_cast<double>(size);
  return result;
}

/// Adds cases that move so many matrices of their sizes.
struct Streaming {
  void operator()(const char* name, int matrices, const std::vector<Sizes>& all) const {
    for (const Sizes& sizes : all) {
      Case& task = cases.emplace_back(Case{name, sizes});
      task.bytes = (task.precision() == "double"     ? 8
                    : task.precision() == "bfloat16" ? 2
                                                     : 4) *
                   matrices * product(sizes);
    }
  }
  std::vector<Case>& cases;
};

/// Adds cases that multiply.
struct Computing {
  void operator()(const char* name, double (*flops)(const Sizes&), const std::vector<Sizes>& all) const {
    for (const Sizes& sizes : all) cases.push_back({name, sizes, 0, flops(sizes)});
  }
  std::vector<Case>& cases;
};

double product_flops(const Sizes& s) { return 2 * product(s); }
double acting_flops(const Sizes& s) { return 2 * product({s[0], s[2], s[1] + s[2] + s[3]}); }

/// The sizes are the batch and three widths. The first layer needs no gradient of its input.
double training_flops(const Sizes& s) { return 4 * product({s[0], s[1], s[2]}) + 6 * product({s[0], s[2], s[3]}); }

/// An actor and a critic, each with two hidden layers of one width.
double policy_flops(const Sizes& s) {
  return training_flops(s) + training_flops({s[0], s[1], s[2], 1}) + 2 * 6 * product({s[0], s[2], s[2]});
}

/// The middle layer, for the edges and for five values or derivatives at each inner point.
double physics_flops(const Sizes& s) { return 6 * product({5 * s[0] + s[1], s[2], s[2]}); }

double attention_flops(const Sizes& s) { return 4 * product(s) * static_cast<double>(s[2]); }

/// The sizes are the batch, the length, and the width of both input and state. The input needs no gradient.
template <int Gates>
double recurrent_flops(const Sizes& s) {
  return 10 * Gates * product(s) * static_cast<double>(s[2]);
}

double minilm_flops(const Sizes& s) {
  return 6 * (2 * product({s[0], s[1], 384, 12, 384}) + attention_flops({s[0], 12, s[1], 32}));
}

/// The operations of a plain sum, with the whole kernel at `side` positions along each axis.
double convolution_flops(const ConvolutionSizes& s, Index side, int axes) {
  return 2 * product({s.batch, s.inputs, s.outputs}) * product(Sizes(axes, side * s.kernel));
}

/// The size is the length of the prompt. A token reads every weight, and a prompt multiplies by those of the layers.
std::vector<Case> language_cases() {
  constexpr double weights = 134.5e6;
  constexpr double layer_weights = 106.2e6;
  constexpr Index length = 128;
  std::vector<Case> cases;
  for (const auto& [form, bytes] : {std::pair{"", 4.0}, {" in bfloat16", 2.0}, {" in 8 bits", 1.125}}) {
    cases.push_back({std::string("SmolLM2 prompt") + form, {length}, 0, 2 * length * layer_weights});
    cases.push_back({std::string("SmolLM2 token") + form, {length}, bytes * weights});
  }
  return cases;
}

/// Other shapes and expressions. They are timed only for the report, so that it shows what tuning carries over to.
std::vector<Case> held_back_cases() {
  std::vector<Case> cases;
  const Streaming streaming{cases};
  const Computing computing{cases};
  streaming("sigmoid(a * b + c)", 4, {{7, 300}, {333, 777}});
  streaming("silu(a) * b", 3, {{1, 1536}, {128, 1536}, {3000, 2000}});
  streaming("a * weight + bias", 2, {{500, 48}, {20000, 17}});
  streaming("tanh(a * column) + b", 3, {{200, 200}});
  streaming("a + b.t()", 3, {{100, 3000}, {640, 480}});
  streaming("sum(abs(a - b))", 2, {{300, 300}});
  streaming("sum<0>(a)", 1, {{30000, 7}, {5000, 40}, {700, 300}});
  streaming("sum<0>(square(a))", 1, {{3000, 129}});
  streaming("sum<1>(a * b)", 2, {{2000, 96}, {50, 5000}});
  streaming("max<1>(a)", 1, {{3000, 200}});
  streaming("softmax", 2, {{1, 1000}, {777, 300}, {8, 50257}});
  streaming("log_softmax", 2, {{256, 100}, {64, 8000}});
  streaming("layer_norm", 2, {{197, 768}, {5000, 64}});
  streaming("rms_norm written out", 2, {{128, 576}, {2048, 2048}});
  streaming("topk(a, 50)", 1, {{16, 32000}});
  streaming("sigmoid(a * b + c) in double", 4, {{300, 500}});
  streaming("softmax in double", 2, {{500, 200}});
  streaming("sum<1>(a) in bfloat16", 1, {{600, 700}});
  streaming("softmax in bfloat16", 2, {{300, 2000}});
  computing("matmul(x, w)", product_flops, {{33, 47, 29}, {100, 700, 300}, {1500, 64, 1500}, {3, 500, 900}});
  computing("relu(linear(x, w, b))", product_flops, {{4, 48, 96}, {24, 768, 768}, {300, 300, 300}});
  computing("gelu(linear(x, w, b))", product_flops, {{197, 768, 3072}});
  computing("matmul(x, w) in double", product_flops, {{50, 50, 50}, {300, 900, 200}});
  computing("matmul(x, w) in bfloat16", product_flops, {{200, 700, 500}});
  computing("relu(linear(x, w, b)) in bfloat16", product_flops, {{5, 2048, 768}, {20, 576, 1536}, {384, 384, 1536}});
  computing("batched matmul", product_flops, {{3000, 4, 4, 4}, {2000, 6, 6, 6}, {24, 50, 70, 50}});
  computing("attention", attention_flops, {{2, 12, 197, 64}, {16, 4, 50, 16}});
  computing("policy", acting_flops, {{1, 17, 64, 6}, {1, 24, 128, 4}});
  computing("tiny MLP step", training_flops, {{8, 10, 64, 2}});
  for (Case& task : cases) task.is_held_back = true;
  return cases;
}

std::vector<Case> convolution_cases() {
  std::vector<Case> cases;
  const auto add = [&](const char* name, const Sizes& sizes, double bytes, double flops) {
    cases.push_back({.name = name, .sizes = sizes, .bytes = bytes, .flops = flops, .has_convolutions = true});
  };
  // 3 x 3 on a large and a small map, the same with a stride, 1 x 1, and the stem of a ResNet.
  for (const Sizes& sizes : {Sizes{1, 64, 64, 56, 3, 1}, Sizes{1, 512, 512, 7, 3, 1}, Sizes{1, 64, 128, 56, 3, 2},
                             Sizes{1, 256, 512, 14, 3, 2}, Sizes{1, 64, 256, 56, 1, 1}, Sizes{1, 3, 64, 224, 7, 2}}) {
    const ConvolutionSizes layer(sizes);
    add("conv2d", sizes, 0, convolution_flops(layer, layer.output_side(), 2));
  }
  const Sizes depthwise{1, 32, 32, 112, 3, 1};
  add("conv2d depthwise", depthwise, 4 * 2 * product({depthwise[0], depthwise[1], depthwise[3], depthwise[3]}), 0);
  const Sizes doubling{1, 128, 64, 28, 4, 2};
  add("conv_transpose2d", doubling, 0, convolution_flops(ConvolutionSizes(doubling), doubling[3], 2));
  const Sizes audio{1, 64, 64, 16000, 7, 1};
  add("conv1d", audio, 0, convolution_flops(ConvolutionSizes(audio), audio[3], 1));

  // For one picture of 224 x 224. The stem needs no gradient of its input.
  const double resnet_flops = 3.628e9;
  const double stem_flops = 0.236e9;
  add("ResNet-18", {1, 224}, 0, resnet_flops);
  add("ResNet-18", {8, 224}, 0, 8 * resnet_flops);
  add("ResNet-18 step", {8, 224}, 0, 8 * (3 * resnet_flops - stem_flops));
  return cases;
}

}  // namespace

std::string Case::sizes_text() const {
  std::string text;
  for (const Index size : sizes) text += (text.empty() ? "" : " x ") + std::to_string(size);
  return text;
}

Case Case::ten_times() const {
  Case larger = *this;
  larger.sizes[0] *= 10;
  return larger;
}

std::vector<Case> catalogue() {
  std::vector<Case> cases;
  const Streaming streaming{cases};
  const Computing computing{cases};
  const auto last_grows = [&] { cases.back().grows = true; };

  // In the second cache; in the third, with rows that are no multiple of a vector; and in memory.
  const Sizes near{64, 1024};
  const Sizes odd{1000, 1001};
  const Sizes far{8192, 1024};
  streaming("sigmoid(a * b + c)", 4, {{1, 16}, {32, 100}, near, odd, far});
  last_grows();
  streaming("a * weight + bias", 2, {near, odd, {100000, 3}, far});
  streaming("tanh(a * column) + b", 3, {odd});
  streaming("a + b.t()", 3, {{256, 256}, odd, {4096, 2048}});
  streaming("sum(square(a - b))", 2, {{32, 100}, near, odd, far});
  streaming("sum(abs(a - b))", 2, {odd});
  streaming("sum<0>(a)", 1, {{50000, 3}, {10000, 17}, near, odd, far});
  last_grows();
  streaming("sum<0>(square(a))", 1, {odd});
  streaming("sum<1>(a)", 1, {near, odd, {4096, 10}, far});
  streaming("max<1>(a)", 1, {odd});
  streaming("softmax", 2, {{1024, 10}, {1024, 128}, near, {8192, 1001}});
  last_grows();
  streaming("softmax written out", 2, {near});
  streaming("layer_norm", 2, {{1024, 10}, {1024, 128}, near, {8192, 1001}});
  streaming("layer_norm written out", 2, {near});
  streaming("rms_norm", 2, {{512, 384}});
  streaming("rms_norm written out", 2, {odd});
  streaming("sigmoid(a * b + c) in bfloat16", 4, {odd});
  streaming("sum<1>(a) in double", 1, {odd});
  streaming("softmax in double", 2, {near});
  // The indices of a sort count as two matrices.
  streaming("sort(a)", 4, {{1, 50000}, {4096, 64}});
  streaming("topk(a, 50)", 1, {{1, 50000}, odd});

  computing("matmul(x, w)", product_flops, {{64, 64, 64}, {256, 256, 256}, {1001, 1003, 999}, {2048, 2048, 2048}});
  computing("relu(linear(x, w, b))", product_flops,
            {{1024, 1024, 1024}, {64, 2048, 256}, {4096, 100, 10}, {8, 1024, 1024}});
  for (const Sizes& sizes : {Sizes{1, 512, 256}, Sizes{1, 4096, 4096}}) streaming("relu(linear(x, w, b))", 1, {sizes});
  computing("gelu(linear(x, w, b))", product_flops, {{512, 384, 1536}});
  last_grows();
  computing("batched matmul", product_flops, {{4096, 3, 3, 3}, {256, 16, 16, 16}, {48, 128, 64, 128}});
  computing("matmul(x, w) in double", product_flops, {{512, 512, 512}});
  computing("relu(linear(x, w, b)) in double", product_flops, {{64, 1024, 256}});
  computing("matmul(x, w) in bfloat16", product_flops, {{1024, 1024, 1024}});
  computing("relu(linear(x, w, b)) in bfloat16", product_flops, {{1, 1024, 1024}, {2, 1024, 1024}, {48, 1024, 1024}});
  computing("policy", acting_flops, {{1, 8, 64, 4}});
  computing("attention", attention_flops, {{1, 12, 32, 32}, {1, 8, 1024, 64}, {8, 12, 128, 32}});
  last_grows();
  computing("attention", attention_flops, {{4, 8, 128, 64}, {1, 2, 8192, 64}});
  computing("attention backward", [](const Sizes& sizes) { return 2.5 * attention_flops(sizes); },
            {{4, 8, 128, 64}, {1, 8, 1024, 64}, {1, 2, 8192, 64}});

  computing("two-layer step", training_flops, {{64, 1000, 100, 10}});
  computing("encoder step", training_flops, {{64, 2048, 256, 64}});
  last_grows();
  computing("tiny MLP step", training_flops, {{32, 16, 32, 4}});
  computing("LSTM forward and backward", recurrent_flops<4>, {{16, 32, 64}, {32, 64, 128}, {32, 128, 256}});
  computing("GRU forward and backward", recurrent_flops<3>, {{16, 32, 64}, {32, 64, 128}, {32, 128, 256}});
  computing("PPO update", policy_flops, {{128, 4, 64, 2}});
  computing("physics step", physics_flops, {{256, 96, 32}});
  computing("MiniLM", minilm_flops, {{1, 32}, {32, 128}});
  for (const auto& more : {convolution_cases(), language_cases(), held_back_cases()})
    cases.insert(cases.end(), more.begin(), more.end());
  return cases;
}

}  // namespace bench
