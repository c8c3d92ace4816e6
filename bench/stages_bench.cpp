// The map, reduce and gemm stages, and a training step: fused, and one operation at a time.

#include "sinter_cases.hpp"

namespace bench {
namespace {

using namespace sinter;

struct Network {
  Matrix x = matrix(1, batch, inputs);
  Matrix y = matrix(2, batch, outputs);
  Matrix w1 = matrix(3, inputs, hidden, 0.1F);
  Matrix w2 = matrix(4, hidden, outputs, 0.1F);
  Vector loss = zeros<float>({1});

  void fused_step() const {
    const Tensor h = relu(matmul(x, w1));
    const Tensor d = matmul(h, w2) - y;
    loss.assign(sum(square(d)));
    const Tensor dh = where(h > 0, 2 * matmul(d, w2.t()), 0);
    w2 -= 2e-6F * matmul(h.t(), d);
    w1 -= 1e-6F * matmul(x.t(), dh);
  }

  void unfused_step() const {
    const Tensor h = relu(eval(matmul(x, w1)));
    const Tensor d = eval(matmul(h, w2)) - y;
    loss.assign(sum(eval(square(d))));
    const Tensor dh = where(eval(h > 0), eval(2 * eval(matmul(d, w2.t()))), 0);
    w2 -= eval(2e-6F * eval(matmul(h.t(), d)));
    w1 -= eval(1e-6F * eval(matmul(x.t(), dh)));
  }
};

std::function<Run(Size)> training(void (Network::*step)() const) {
  return [step](Size /*size*/) {
    const Network network;
    return Run{[=] { (network.*step)(); }, [=] { return network.w2.to_vector(); }};
  };
}

template <class Layer>
std::function<Run(Size)> layer_of_256(Layer layer) {
  return [layer](Size size) {
    const Matrix x = matrix(1, size.rows, size.columns);
    const Matrix w = matrix(2, 256, size.columns);
    const Vector b = select<0>(matrix(3, 1, 256), 0);
    const Matrix out = zeros<float>({size.rows, 256});
    return Run{[=] { out.assign(layer(x, w, b)); }, [=] { return out.to_vector(); }};
  };
}

}  // namespace

void add_sinter_stages() {
  set_num_threads(1);
  const auto chain = assigning([](const Operands& x) { return sigmoid(x.a * x.b + x.c); });
  add("sigmoid(a * b + c)", Size{1, 16}, "sinter", chain);
  add("sigmoid(a * b + c)", matrix_sizes, "sinter", chain);
  add("sigmoid(a * b + c)", matrix_sizes, "unfused",
      assigning([](const Operands& x) { return sigmoid(eval(eval(x.a * x.b) + x.c)); }));
  add("a * weight + bias", matrix_sizes, "sinter",
      assigning([](const Operands& x) { return x.a * x.weight + x.bias; }));
  add("a * weight + bias", matrix_sizes, "unfused",
      assigning([](const Operands& x) { return eval(x.a * x.weight) + x.bias; }));
  add("a + b.t()", Size{1000, 1000}, "sinter", assigning([](const Operands& x) { return x.a + x.b.t(); }));
  add("sum(square(a - b))", matrix_sizes, "sinter",
      assigning([](const Operands& x) { return sum(square(x.a - x.b)); }));
  add("sum(square(a - b))", matrix_sizes, "unfused",
      assigning([](const Operands& x) { return sum(eval(square(eval(x.a - x.b)))); }));
  add("sum<0>(a)", matrix_sizes, "sinter", assigning([](const Operands& x) { return sum<0>(x.a); }));
  add("sum<1>(a)", matrix_sizes, "sinter", assigning([](const Operands& x) { return sum<1>(x.a); }));
  add("relu(linear(x, w, b)) to 256", Size{64, 2048}, "sinter",
      layer_of_256([](auto x, auto w, auto b) { return relu(linear(x, w, b)); }));
  add("relu(linear(x, w, b)) to 256", Size{64, 2048}, "unfused",
      layer_of_256([](auto x, auto w, auto b) { return relu(eval(eval(linear(x, w)) + b)); }));
  add("two-layer step", Size{batch, inputs}, "sinter", training(&Network::fused_step));
  add("two-layer step", Size{batch, inputs}, "unfused", training(&Network::unfused_step));
}

}  // namespace bench
