// The gradients of a product's operands, of its bias and of the activation before it share a launch on a GPU. These are
// the ways in which they can meet.

#include "autograd/finite_differences.hpp"

namespace sinter::test {
namespace {

using Hidden = Variable<double, 2, Device>;
using Bias = Variable<double, 1, Device>;

Hidden tanh_layer(const Hidden& x, const Hidden& w, const Bias& b) { return tanh(linear(x, w, b)); }

TEST_CASE("gradients that share a launch") {
  const Variable x = weights({3, 4});
  const Variable w = weights({4, 4});
  const Variable v = weights({4, 4});
  const Variable b = weights({4});
  const Variable c = weights({4});
  check_gradients(inputs(x, w, v, b, c), [&] { return tanh_layer(tanh_layer(x, w, b), v, c); });
  // Both layers add to one weight and one bias.
  check_gradients(inputs(x, w, b), [&] { return tanh_layer(tanh_layer(x, w, b), w, b); });
  // The input and the weight are one parameter, and the bias is a part of it.
  check_gradients(inputs(w), [&] { return tanh_layer(w, w, select<0>(w, 1)); });
  // The activation's own operand is the weight.
  check_gradients(inputs(w, b), [&] { return tanh_layer(tanh(w), w, b); });
  // The activation has a second user, before or after the product.
  check_gradients(inputs(x, w, b), [&] {
    const Hidden h = tanh_layer(x, w, b);
    return tanh_layer(h, w, b) + h + tanh_layer(h, w, b);
  });
  // Only the bias, or only the input, wants a gradient.
  check_gradients(inputs(b), [&] { return tanh_layer(track(x.value()), track(w.value()), b); });
  check_gradients(inputs(x), [&] { return tanh_layer(tanh(x), track(w.value()), track(b.value())); });
}

TEST_CASE("gradients of a gate, with factors and batches") {
  const Variable x = weights({2, 3, 4});
  const Variable gate = weights({5});
  const Variable up = weights({5, 4});
  const Variable down = weights({2, 5});
  const Variable b = weights({2});
  check_gradients(inputs(x, gate, up, down, b),
                  [&] { return 3 * linear(eval(sigmoid(gate) * linear(x, up)), down) - 0.5 * b; });
}

TEST_CASE("a tracked product never differs from itself") {
  manual_seed(3);
  const Variable x = parameter(randn<float>({37, 300}, device));
  const Tensor w = randn<float>({300, 21}, device);
  const auto z = matmul(x, w);
  const Variable gap = 2 * (max<0>(z) - z);
  CHECK_EQ(sum(gap.value() == 0).item(), 21);
}

}  // namespace
}  // namespace sinter::test
