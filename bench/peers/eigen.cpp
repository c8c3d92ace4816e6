// The same cases in Eigen, written as an expert would: row-major, noalias, no allocation in a step, a row at a time
// where that keeps it in cache.

#include <Eigen/Dense>
#include <memory>

#include "cases.hpp"

namespace bench {
namespace {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Row = Eigen::RowVectorXf;

Matrix matrix(int seed, Eigen::Index rows, Eigen::Index columns, float scale = 1) {
  return Eigen::Map<const Matrix>(values(seed, rows * columns, scale).data(), rows, columns);
}

std::vector<float> elements(const Matrix& x) { return {x.data(), x.data() + x.size()}; }

struct Operands {
  explicit Operands(Size size)
      : a(matrix(1, size.rows, size.columns)),
        b(matrix(2, size.rows, size.columns)),
        c(matrix(3, size.rows, size.columns)),
        weight(matrix(4, 1, size.columns)),
        bias(matrix(5, 1, size.columns)),
        out(size.rows, size.columns) {}

  Matrix a, b, c;
  Row weight, bias;
  Matrix out;
};

std::function<Run(Size)> running(void (*step)(Operands&)) {
  return [step](Size size) {
    const auto x = std::make_shared<Operands>(size);
    return Run{[=] { step(*x); }, [=] { return elements(x->out); }};
  };
}

void chain(Operands& x) { x.out.array() = (x.a.array() * x.b.array() + x.c.array()).logistic(); }

void affine(Operands& x) {
  for (Eigen::Index i = 0; i < x.a.rows(); ++i) x.out.row(i) = x.a.row(i).cwiseProduct(x.weight) + x.bias;
}

void add_transposed(Operands& x) { x.out = x.a + x.b.transpose(); }

void squared_distance(Operands& x) { x.out.setConstant(1, 1, (x.a - x.b).squaredNorm()); }

void column_sums(Operands& x) {
  x.out.setZero(1, x.a.cols());
  for (Eigen::Index i = 0; i < x.a.rows(); ++i) x.out.row(0) += x.a.row(i);
}

void row_sums(Operands& x) { x.out = x.a.rowwise().sum(); }

void softmax(Operands& x) {
  for (Eigen::Index i = 0; i < x.a.rows(); ++i) {
    auto out = x.out.row(i).array();
    out = (x.a.row(i).array() - x.a.row(i).maxCoeff()).exp();
    out *= 1 / out.sum();
  }
}

void layer_norm(Operands& x) {
  for (Eigen::Index i = 0; i < x.a.rows(); ++i) {
    const auto centred = x.a.row(i).array() - x.a.row(i).mean();
    const float scale = 1 / std::sqrt(centred.square().mean() + 1e-5F);
    x.out.row(i).array() = centred * scale * x.weight.array() + x.bias.array();
  }
}

Run layer_of_256(Size size) {
  struct Layer {
    Matrix x, w;
    Row b;
    Matrix out;
  };
  const auto layer = std::make_shared<Layer>(
      Layer{matrix(1, size.rows, size.columns), matrix(2, 256, size.columns), matrix(3, 1, 256), {}});
  const auto step = [layer] {
    layer->out.noalias() = layer->x * layer->w.transpose();
    for (Eigen::Index i = 0; i < layer->out.rows(); ++i)
      layer->out.row(i) = (layer->out.row(i) + layer->b).cwiseMax(0.0F);
  };
  return {step, [layer] { return elements(layer->out); }};
}

struct Network {
  Matrix x = matrix(1, batch, inputs);
  Matrix y = matrix(2, batch, outputs);
  Matrix w1 = matrix(3, inputs, hidden, 0.1F);
  Matrix w2 = matrix(4, hidden, outputs, 0.1F);
  Matrix h, d, dh;
  float loss = 0;

  void step() {
    h.noalias() = x * w1;
    h = h.cwiseMax(0.0F);
    d = -y;
    d.noalias() += h * w2;
    loss = d.squaredNorm();
    dh.noalias() = 2 * d * w2.transpose();
    dh.array() *= (h.array() > 0).cast<float>();
    w2.noalias() -= 2e-6F * h.transpose() * d;
    w1.noalias() -= 1e-6F * x.transpose() * dh;
  }
};

Run training(Size /*size*/) {
  const auto network = std::make_shared<Network>();
  return {[network] { network->step(); }, [network] { return elements(network->w2); }};
}

}  // namespace

void add_eigen() {
  add("sigmoid(a * b + c)", Size{1, 16}, "eigen", running(chain));
  add("sigmoid(a * b + c)", matrix_sizes, "eigen", running(chain));
  add("a * weight + bias", matrix_sizes, "eigen", running(affine));
  add("a + b.t()", Size{1000, 1000}, "eigen", running(add_transposed));
  add("sum(square(a - b))", matrix_sizes, "eigen", running(squared_distance));
  add("sum<0>(a)", matrix_sizes, "eigen", running(column_sums));
  add("sum<1>(a)", matrix_sizes, "eigen", running(row_sums));
  add("relu(linear(x, w, b)) to 256", Size{64, 2048}, "eigen", layer_of_256);
  add("two-layer step", Size{batch, inputs}, "eigen", training);
  for (const char* name : {"softmax", "written softmax"}) add(name, row_sizes, "eigen", running(softmax));
  for (const char* name : {"layer_norm", "written layer norm"}) add(name, row_sizes, "eigen", running(layer_norm));
}

}  // namespace bench
