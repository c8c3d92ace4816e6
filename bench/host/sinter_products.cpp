// The gemm stage, and attention.

#include "with_sinter.hpp"

namespace bench {

Run sinter_product_case(const Case& task, bool is_stepwise) {
  using namespace sinter;
  const std::string& name = task.name;
  const std::vector<Index>& s = task.sizes;
  if (name.ends_with("(linear(x, w, b))")) {
    const Tensor x = input(1, 1, s[0], s[1]);
    const Tensor w = input(2, 0.1F, s[2], s[1]);
    const Tensor b = input(3, 1, s[2]);
    if (name.starts_with("gelu")) return is_stepwise ? Run{} : assigning([=] { return gelu(linear(x, w, b)); });
    if (is_stepwise) return assigning([=] { return relu(eval(eval(linear(x, w)) + b)); });
    return assigning([=] { return relu(linear(x, w, b)); });
  }
  if (is_stepwise) return {};

  if (name == "matmul(x, w)") {
    return assigning([x = input(1, 1, s[0], s[1]), w = input(2, 0.1F, s[1], s[2])] { return matmul(x, w); });
  }
  if (name == "batched matmul") {
    return assigning(
        [x = input(1, 1, s[0], s[1], s[2]), w = input(2, 0.1F, s[0], s[2], s[3])] { return matmul(x, w); });
  }
  if (name == "attention") {
    const auto heads = [&](int seed) { return input(seed, 1, s[0], s[1], s[2], s[3]); };
    return assigning([q = heads(1), k = heads(2), v = heads(3)] { return attention(q, k, v); });
  }
  return {};
}

}  // namespace bench
