// How much longer work on Host takes when its results are tiny than when they are ordinary, on one thread. The two take
// turns, so that both meet the same machine.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>

#include "sinter/nn.hpp"

using namespace sinter;

namespace {

using Work = std::function<void()>;

double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// `work_on(scale)` prepares the work on normal numbers of that deviation.
void compare(const char* name, double tiny_scale, const std::function<Work(double)>& work_on) {
  const Work ordinary = work_on(1);
  const Work tiny = work_on(tiny_scale);
  double least_ordinary = 1e9;
  double least_tiny = 1e9;
  for (int round = 0; round < 200; ++round) {
    least_ordinary = std::min(least_ordinary, seconds_for(ordinary));
    least_tiny = std::min(least_tiny, seconds_for(tiny));
  }
  std::printf("| %s | %.2f |\n", name, least_tiny / least_ordinary);
}

Tensor<float, 2> matrix(double scale) { return randn<float>({256, 256}) * scale; }

}  // namespace

int main() {
  set_num_threads(1);
  std::printf("| Work | Times as long as on ordinary numbers |\n| --- | --: |\n");
  compare("Softmax of logits with deviation 30", 30,
          [](double scale) -> Work { return [x = matrix(scale)] { eval(softmax(x)); }; });
  compare("Sigmoid of the same with deviation 60", 60,
          [](double scale) -> Work { return [x = matrix(scale)] { eval(sigmoid(x)); }; });
  compare("Attention with `q * 20`", 20,
          [](double scale) -> Work { return [q = matrix(scale), k = matrix(1)] { eval(attention(q, k, k)); }; });
  compare("The same, with its backward pass", 20, [](double scale) -> Work {
    return [q = parameter(matrix(scale)), k = parameter(matrix(1))] { Variable(mean(attention(q, k, k))).backward(); };
  });
  compare("An Adam step on gradients near 1e-20", 1e-20, [](double scale) -> Work {
    const Variable w = parameter(matrix(1));
    Variable(sum(w * matrix(scale))).backward();
    return [optimizer = optim::Adam({w})] { optimizer.step(); };
  });
}
