// Runs each case warm, inside a profiler region, and prints what that region is allowed: check_work.py holds a trace
// of the run against those lines. The counts do not depend on a GPU's speed.

#include <cuda_profiler_api.h>

#include <cstdio>
#include <sinter/sinter.hpp>
#include <string>

#include "hand_written.hpp"

namespace {

using namespace sinter;

constexpr Cuda gpu{};

struct Budget {
  int launches;
  /// Of the inputs and outputs, each once; 0 where a GEMM moves them.
  Index bytes = 0;
  /// The case whose instructions this one is held against.
  const char* baseline = "";
  bool wide_loads = true;
};

template <class Body>
void measure(const std::string& name, Budget budget, Body body) {
  body();
  synchronize(gpu);
  cudaProfilerStart();
  body();
  cudaProfilerStop();
  synchronize(gpu);
  std::printf("%s|%d|%lld|%s|%d\n", name.c_str(), budget.launches, static_cast<long long>(budget.bytes),
              budget.baseline, budget.wide_loads ? 1 : 0);
}

template <class... Tensors>
Index bytes_of(const Tensors&... tensors) {
  return (... + (tensors.numel() * Index{sizeof(float)}));
}

void measure_step() {
  const Tensor x = randn<float>({64, 1000}, gpu);
  const Tensor y = randn<float>({64, 10}, gpu);
  const Tensor w1 = randn<float>({1000, 100}, gpu);
  const Tensor w2 = randn<float>({100, 10}, gpu);
  const Tensor loss = zeros<float>({1}, gpu);
  const auto step = [&] {
    const Tensor h = relu(matmul(x, w1));
    const Tensor d = matmul(h, w2) - y;
    loss.assign(sum(square(d)));
    const Tensor dh = where(h > 0, 2 * matmul(d, w2.t()), 0);
    w2 -= 2e-6F * matmul(h.t(), d);
    w1 -= 1e-6F * matmul(x.t(), dh);
  };
  measure("two-layer step", {7}, step);
  auto replay = capture(gpu, step);
  measure("two-layer step, captured", {1}, [&] { replay(); });

  const Tensor bias = randn<float>({1000}, gpu);
  measure("relu(linear(x, w, b)), rank 3", {1}, [&] { eval(relu(linear(reshape(x, {10, 64, 100}), w1, bias))); });
}

void measure_matrix(Index rows, Index columns) {
  const std::string size = ", " + std::to_string(rows) + " x " + std::to_string(columns);
  const Tensor a = rand<float>({rows, columns}, gpu);
  const Tensor b = rand<float>({rows, columns}, gpu);
  const Tensor c = rand<float>({rows, columns}, gpu);
  const Tensor turned = rand<float>({columns, rows}, gpu);
  measure("sigmoid(a * b + c)" + size, {1, bytes_of(a, b, c, a)}, [&] { eval(sigmoid(a * b + c)); });
  measure("sum(square(a - b))" + size, {1, bytes_of(a, b) + 4}, [&] { eval(sum(square(a - b))); });
  measure("sum<0>(a)" + size, {1, bytes_of(a) + 4 * columns}, [&] { eval(sum<0>(a)); });
  measure("sum<1>(a)" + size, {1, bytes_of(a) + 4 * rows}, [&] { eval(sum<1>(a)); });
  measure("a + b.t()" + size, {1, bytes_of(a, b, a), "", false}, [&] { eval(a + turned.t()); });
}

void measure_rows() {
  constexpr int rows = 64;
  constexpr int columns = 1024;
  const Tensor x = randn<float>({rows, columns}, gpu);
  const Tensor other = randn<float>({rows, columns}, gpu);
  const Tensor w = randn<float>({columns}, gpu);
  const Tensor b = randn<float>({columns}, gpu);
  const Tensor y = zeros_like(x);
  const auto* weight = reinterpret_cast<const float4*>(w.data());
  const auto* bias = reinterpret_cast<const float4*>(b.data());
  const dim3 block(32, 4);
  const auto compare = [&](const char* name, Budget budget, const auto& expression) {
    measure(name, budget, [&] { eval(expression); });
    if (!allclose(eval(expression), y, 1e-4, 1e-5))
      throw Error(std::string(name) + " differs from the hand-written kernel");
  };

  Budget budget{1, bytes_of(x, y), "softmax by hand"};
  measure(budget.baseline, {1, budget.bytes},
          [&] { bench::softmax_by_hand<<<rows / 4, block>>>(x.data(), y.data(), rows, columns); });
  const auto e = exp(x - max<-1>(x, keepdims));
  compare("softmax", budget, softmax(x));
  compare("written softmax", budget, e / sum<-1>(e, keepdims));

  budget = {1, bytes_of(x, w, b, y), "layer norm by hand"};
  measure(budget.baseline, {1, budget.bytes}, [&] {
    bench::layer_norm_by_hand<<<rows / 4, block>>>(x.data(), weight, bias, y.data(), rows, columns, 1e-5F);
  });
  const auto centred = x - mean<-1>(x, keepdims);
  compare("layer_norm", budget, layer_norm(x, w, b));
  compare("written layer norm", budget, centred * rsqrt(mean<-1>(square(centred), keepdims) + 1e-5) * w + b);

  budget = {1, bytes_of(x, w, y), "RMS norm by hand"};
  measure(budget.baseline, {1, budget.bytes},
          [&] { bench::rms_norm_by_hand<<<rows / 4, block>>>(x.data(), weight, y.data(), rows, columns, 1e-5F); });
  compare("rms_norm", budget, rms_norm(x, w, 1e-5));
  compare("written RMS norm", budget, x * rsqrt(mean<-1>(square(x), keepdims) + 1e-5) * w);

  measure("cosine similarity", {1, bytes_of(x, other) + Index{4} * rows},
          [&] { eval(sum<-1>(x * other) / (norm<-1>(x) * norm<-1>(other))); });
}

void measure_attention() {
  const Tensor x = randn<float>({2, 32, 4, 16}, gpu);
  const Tensor mask = rand<float>({2, 1, 1, 32}, gpu) > 0.2;
  const Tensor heads = permute<0, 2, 1, 3>(x);
  const Tensor packed = clone(heads);
  measure("masked attention", {3}, [&] { eval(attention(packed, packed, packed, mask)); });
  measure("masked attention, permuted heads", {4}, [&] { eval(attention(heads, heads, heads, mask)); });
}

}  // namespace

int main() {
  try {
    measure_step();
    measure_matrix(1024, 1024);
    measure_matrix(65536, 16);
    measure_matrix(16, 65536);
    measure_rows();
    measure_attention();
  } catch (const Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
