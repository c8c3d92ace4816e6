// The cases in double and in bfloat16.

#include "with_sinter.hpp"

namespace bench {
namespace {

template <class T>
Run case_in(const std::string& name, const std::vector<Index>& s) {
  using namespace sinter;
  const auto matrix = [](int seed, float scale, auto... extents) {
    return eval(cast<T>(input(seed, scale, extents...)));
  };
  const Tensor a = matrix(1, 1, s[0], s[1]);
  if (name == "matmul(x, w)") return assigning([a, w = matrix(2, 0.1F, s[1], s[2])] { return matmul(a, w); });
  if (name == "relu(linear(x, w, b))")
    return assigning([a, w = matrix(2, 0.1F, s[2], s[1]), b = matrix(3, 1, s[2])] { return relu(linear(a, w, b)); });
  if (name == "sum<1>(a)") return assigning([a] { return sum<1>(a); });
  if (name == "softmax") return assigning([a] { return softmax(a); });
  if (name != "sigmoid(a * b + c)") return {};
  return assigning([a, b = matrix(2, 1, s[0], s[1]), c = matrix(3, 1, s[0], s[1])] { return sigmoid(a * b + c); });
}

}  // namespace

Run sinter_precision_case(const Case& task) {
  return task.precision() == "double" ? case_in<double>(task.formula(), task.sizes)
                                      : case_in<sinter::bfloat16>(task.formula(), task.sizes);
}

}  // namespace bench
