// Which products run in our own kernel, and what `explain` says of that. The property tests check the results.

#include <cuda_profiler_api.h>

#include "cuda/staging.hpp"
#include "sinter/nn.hpp"

namespace sinter::test {
namespace {

template <class T = float, class... Extents>
Tensor<T, sizeof...(Extents), Cuda> unset(Extents... extents) {
  return empty<T>({extents...}, device);
}

void check_one_launch(const std::string& plan, const char* reason = "it saves a launch") {
  check_phrases(plan, {"1. fused ", "our kernel", reason}, {"\n2. "});
}

TEST_CASE("a small product takes in what stands around it") {
  const Tensor x = unset(33, 70);
  const Tensor w = unset(50, 70);
  const Tensor b = unset(50);
  const Tensor y = unset(33, 50);
  check_one_launch(explain(gelu(linear(x, w, b))));
  check_one_launch(explain(silu(linear(x, w)) * linear(x, unset(50, 70))));
  check_one_launch(explain(linear(x, cast<float>(unset<bfloat16>(50, 70)))));
  check_one_launch(explain(linear(take<0>(x, unset<Index>(20)), w)));
  check_one_launch(explain(linear(rms_norm(unset(2, 70), unset(70)), w)));
  check_one_launch(explain(log_softmax(linear(x, w, b))));
  check_one_launch(explain(mean(square(linear(x, w) - y))));
  check_phrases(explain(relu(matmul(unset<std::int32_t>(33, 70), unset<std::int32_t>(70, 50)))), {"1. reduce"},
                {"\n2. "});
  // cuBLAS would need a copy.
  check_one_launch(explain(linear(slice<1>(unset(33, 140), 0, 140, 2), w)));
}

TEST_CASE("stage_count is the most stages that a type can take") {
  const auto small = gelu(linear(unset(8, 8), unset(8, 8), unset(8)));
  static_assert(stage_count<decltype(small)> == 2);
  check_one_launch(explain(small));
  check_phrases(explain(gelu(linear(unset(2048, 2048), unset(2048, 2048), unset(2048)))),
                {"1. gemm", "too large for our kernel", "2. map"});
}

TEST_CASE("a product says why the stage around it left it out") {
  const auto z = linear(unset(16, 8), unset(5000, 8));
  check_phrases(explain(softmax(z)), {"1. gemm", "too large for our kernel", "2. row"});
  check_phrases(explain(z - max<0>(z)), {"1. gemm", "another stage needs this product too"}, {"fused"});
}

TEST_CASE("a product with nothing to fuse is ours only with few rows or tiny matrices") {
  check_one_launch(explain(linear(unset(1, 4096), unset(4096, 4096))), "there are few rows");
  check_one_launch(explain(matmul(unset(4096, 4096), unset(4096))), "there are few rows");
  check_one_launch(explain(matmul(unset(1000, 3, 3), unset(1000, 3, 3))), "the matrices are tiny");
  check_one_launch(explain(matmul(unset(100000, 4, 4), unset(100000, 4, 4))), "the matrices are tiny");
  check_phrases(explain(matmul(unset(64, 64), unset(64, 64))), {"1. gemm", "our kernel would save no launch"});
  // Written over its own input, it would need a copy in place of the map.
  const Tensor x = unset(64, 64);
  check_phrases(explain(x, gelu(linear(x, unset(64, 64)))), {"1. gemm", "our kernel would save no launch", "2. map"});
}

TEST_CASE("narrow layers in an nn::Sequential are one launch") {
  using Layer = nn::Linear<float, Cuda>;
  const nn::Sequential model(Layer(16, 64, device), nn::Tanh(), Layer(64, 64, device), nn::ReLU(),
                             Layer(64, 3, device));
  const Tensor x = randn<float>({200, 16}, device);
  check_one_launch(explain(model(x)));
  check_one_launch(explain(model(unset(1, 16))));
  check_close(model(x), values(eval(model(track(x))).value()));
  static_assert(stage_count<decltype(model(x))> == 1);
  static_assert(decltype(model(x))::node_count == decltype(model.get<4>()(x))::node_count);
}

TEST_CASE("an nn::Sequential that is not one launch runs all but its last layer when it is called") {
  using Layer = nn::Linear<float, Cuda>;
  const nn::Sequential model(Layer(8, 16, device), nn::Tanh(), Layer(16, 3000, device), nn::ReLU(),
                             Layer(3000, 24, device), nn::ReLU(), Layer(24, 5, device));
  const Tensor x = randn<float>({40, 8}, device);
  const Values expected = values(eval(model(track(x))).value());
  const auto y = model(x);
  x.assign(0);
  check_phrases(explain(y), {"1. "}, {"\n2. "});
  check_close(y, expected);
}

TEST_CASE("a chain in 16 bits rounds between its layers, as single calls do") {
  using Layer = nn::Linear<bfloat16, Cuda>;
  const nn::Sequential model(Layer(16, 32, device), nn::GELU(), Layer(32, 4, device));
  const Tensor x = randn<bfloat16>({50, 16}, device);
  check_one_launch(explain(model(x)));
  check_close(model(x), values(model.get<2>()(gelu(model.get<0>()(x)))), 0x1p-7);
}

struct Shifted {
  float shift;
  SINTER_FN float operator()(float product, float other) const { return product + shift * other; }
};

TEST_CASE("the user's functor and several results follow a product in its launch") {
  const Tensor x = from_vector<float>({1, 2, 3, 4}, {2, 2}, device);
  const auto z = matmul(x, x);
  check_one_launch(explain(elementwise(Shifted{10}, z, x)));
  const auto [shifted, is_large, halved] = eval(elementwise(Shifted{10}, z, x), z > 12, cast<float16>(z / 2));
  check_equal(shifted, {17, 30, 45, 62});
  check_equal(is_large, {0, 0, 1, 1});
  check_equal(halved, {3.5, 5, 7.5, 11});
}

TEST_CASE("a bad index before a product is reported") {
  const Tensor x = ones<float>({3, 8}, device);
  const auto product = linear(take<0>(x, from_vector<Index>({0, 3}, {2}, device)), x);
  check_one_launch(explain(product));
  check_throws<IndexError>([&] { product.to_vector(); }, {"3"});
}

TEST_CASE("results repeat") {
  const Tensor x = randn<float>({100, 300}, device);
  const Tensor w = randn<float>({40, 300}, device);
  const auto loss = mean(square(linear(x, w) - randn<float>({100, 40}, device)));
  check_one_launch(explain(loss));
  const Values first = values(loss);
  for (int again = 0; again < 3; ++again) check_equal(loss, first);
}

TEST_CASE("printing two plans" * only_in_child) {
  const std::string message = message_of<ValueError>([] {
    std::puts(explain(gelu(linear(unset(8, 8), unset(8, 8), unset(8)))).c_str());
    std::puts(explain(matmul(unset(2048, 2048), unset(2048, 2048))).c_str());
  });
  std::puts(message.c_str());
  CHECK_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_CASE("SINTER_PRODUCTS forces one side") {
  const auto plans = [](const std::string& side) { return run_child("printing two plans", "SINTER_PRODUCTS=" + side); };
  check_phrases(plans("cublas"), {"SINTER_PRODUCTS is cublas", "2. map"}, {"1. fused"});
  check_phrases(plans("fused"), {"SINTER_PRODUCTS is fused"}, {"1. gemm"});
  check_phrases(plans("auto"), {"1. fused", "1. gemm"});
  check_phrases(plans("ours"), {"SINTER_PRODUCTS: \"ours\" is no way to run products. Use cublas, fused or auto"});
}

TEST_CASE("tracing a backward pass" * only_in_child) {
  using Layer = nn::Linear<float, Cuda>;
  const nn::Sequential model(Layer(16, 32, device), nn::GELU(), Layer(32, 32, device), nn::Tanh(),
                             Layer(32, 4, device));
  const Variable loss = mse_loss(model(track(randn<float>({20, 16}, device))), zeros<float>({20, 4}, device));
  synchronize(device);
  cudaProfilerStart();
  loss.backward();
  synchronize(device);
  cudaProfilerStop();
  CHECK(model.get<0>().bias.variable().grad().numel() == 32);
}

TEST_CASE("the backward pass of a small layer is one launch" * only_on_simulator) {
  const Trace trace("tracing a backward pass");
  CHECK_EQ(trace.count("gemm"), 0);
  CHECK_EQ(trace.count("kernel"), 1 + 3);  // The first is that of the loss.
}

}  // namespace
}  // namespace sinter::test
