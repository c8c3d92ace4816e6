// The two-layer network, whose compile time measure.py compares with that of with_eigen.cpp.

#include <cstdio>
#include <sinter/sinter.hpp>

int main() {
  using namespace sinter;
  Tensor x = randn<float>({64, 1000});
  Tensor y = randn<float>({64, 10});
  Tensor w1 = randn<float>({1000, 100});
  Tensor w2 = randn<float>({100, 10});
  Tensor loss = zeros<float>({1});
  for (int step = 0; step < 500; ++step) {
    Tensor h = relu(matmul(x, w1));
    Tensor d = matmul(h, w2) - y;
    loss.assign(sum(square(d)));
    Tensor dh = where(h > 0, 2 * matmul(d, w2.t()), 0);
    w2 -= 2e-6F * matmul(h.t(), d);
    w1 -= 1e-6F * matmul(x.t(), dh);
  }
  std::printf("%g\n", static_cast<double>(loss.item()));
}
