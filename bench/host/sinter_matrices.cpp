// The map, reduce and row stages.

#include "with_sinter.hpp"

namespace bench {

Run sinter_matrix_case(const Case& task, bool is_stepwise) {
  using namespace sinter;
  if (task.sizes.size() != 2 || task.flops != 0) return {};
  const std::string& name = task.name;
  const Index rows = task.sizes[0];
  const Index columns = task.sizes[1];
  const Tensor a = input(1, 1, rows, columns);
  const auto matrix = [&](int seed) { return input(seed, 1, rows, columns); };
  const Tensor weight = input(4, 1, columns);
  const Tensor bias = input(5, 1, columns);
  const auto either_way = [&](auto expression) {
    return is_stepwise ? assigning([=] { return expression(stepwise); }) : assigning([=] { return expression(fused); });
  };

  if (name == "sigmoid(a * b + c)") {
    return either_way([a, b = matrix(2), c = matrix(3)](auto done) { return sigmoid(done(done(a * b) + c)); });
  }
  if (name == "a * weight + bias") return either_way([=](auto done) { return done(a * weight) + bias; });
  if (name == "sum(square(a - b))") {
    return either_way([a, b = matrix(2)](auto done) { return sum(done(square(done(a - b)))); });
  }
  if (name == "softmax written out") {
    return either_way([=](auto done) {
      const auto e = done(exp(done(a - done(max<-1>(a, keepdims)))));
      return e / done(sum<-1>(e, keepdims));
    });
  }
  if (is_stepwise) return {};

  if (name == "tanh(a * column) + b") {
    return assigning([a, b = matrix(2), column = input(6, 1, rows, 1)] { return tanh(a * column) + b; });
  }
  if (name == "a + b.t()") return assigning([a, b = input(2, 1, columns, rows)] { return a + b.t(); });
  if (name == "silu(a) * b") return assigning([a, b = matrix(2)] { return silu(a) * b; });
  if (name == "sum(abs(a - b))") return assigning([a, b = matrix(2)] { return sum(abs(a - b)); });
  if (name == "sum<1>(a * b)") return assigning([a, b = matrix(2)] { return sum<1>(a * b); });
  if (name == "sum<0>(square(a))") return assigning([=] { return sum<0>(square(a)); });
  if (name == "log_softmax") return assigning([=] { return log_softmax(a); });
  if (name == "rms_norm written out")
    return assigning([=] { return a * rsqrt(mean<-1>(square(a), keepdims) + 1e-5) * weight; });
  if (name == "sum<0>(a)") return assigning([=] { return sum<0>(a); });
  if (name == "sum<1>(a)") return assigning([=] { return sum<1>(a); });
  if (name == "max<1>(a)") return assigning([=] { return max<1>(a); });
  if (name == "softmax") return assigning([=] { return softmax(a); });
  if (name == "layer_norm") return assigning([=] { return layer_norm(a, weight, bias); });
  if (name == "rms_norm") return assigning([=] { return rms_norm(a, weight, 1e-5); });
  if (name == "sort(a)") return giving([=] { return sort(a).values; });
  if (name == "topk(a, 50)") return giving([=] { return topk(a, 50).values; });
  if (name == "layer_norm written out") {
    return assigning([=] {
      const auto centred = a - mean<-1>(a, keepdims);
      return centred * rsqrt(mean<-1>(square(centred), keepdims) + 1e-5) * weight + bias;
    });
  }
  return {};
}

}  // namespace bench
