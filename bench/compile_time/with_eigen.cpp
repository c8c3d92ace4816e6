// with_sinter.cpp, in Eigen.

#include <Eigen/Dense>
#include <cstdio>
#include <random>

int main() {
  using Eigen::MatrixXf;
  std::mt19937 generator;
  std::normal_distribution<float> normal;
  const auto randn = [&](int rows, int columns) -> MatrixXf {
    return MatrixXf::NullaryExpr(rows, columns, [&] { return normal(generator); });
  };
  const MatrixXf x = randn(64, 1000);
  const MatrixXf y = randn(64, 10);
  MatrixXf w1 = randn(1000, 100);
  MatrixXf w2 = randn(100, 10);
  float loss = 0;
  for (int step = 0; step < 500; ++step) {
    const MatrixXf h = (x * w1).cwiseMax(0.0F);
    const MatrixXf d = h * w2 - y;
    loss = d.squaredNorm();
    const MatrixXf dh = (h.array() > 0).select(2 * (d * w2.transpose()).array(), 0.0F);
    w2.noalias() -= 2e-6F * h.transpose() * d;
    w1.noalias() -= 1e-6F * x.transpose() * dh;
  }
  std::printf("%g\n", static_cast<double>(loss));
}
