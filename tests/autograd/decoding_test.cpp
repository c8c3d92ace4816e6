// The gradients of rope, index_copy and sorting, against central differences.

#include "autograd/finite_differences.hpp"

namespace sinter::test::decoding_gradient_cases {
namespace {

TEST_CASE("the gradient of rope") {
  const auto x = weights({2, 3, 4});
  const Tensor positions = from_vector<Index>({5, 0, 700}, {3}, device);
  for (const bool interleaved : {false, true}) {
    check_gradients(inputs(x), [&] { return rope(x * x, positions + 1, {.interleaved = interleaved}) + x; });
  }
}

TEST_CASE("the gradient of rope in 16 bits") {
  const auto x = parameter(ones<bfloat16>({1, 2}, device));
  Variable(sum(rope(x, ones<Index>({1}, device)))).backward();
  check_close(x.grad(), {std::cos(1) + std::sin(1), std::cos(1) - std::sin(1)}, 0x1p-9);
}

TEST_CASE("index_copy of Variables gives a new one, and no gradient to what it overwrites") {
  const auto target = weights({2, 4});
  const auto given = weights({1, 3});
  const Tensor indices = from_vector<Index>({3, 0, -1}, {3}, device);
  const Values before = values(target);
  const Values added = values(given);
  check_equal(index_copy<1>(target, indices, given),
              {added[1], before[1], before[2], added[2], added[1], before[5], before[6], added[2]});
  check_equal(target, before);
  check_gradients(inputs(target, given), [&] { return index_copy<1>(target, indices, given); });
  check_gradients(inputs(target), [&] { return index_copy<1>(target, indices, 2); });
  check_equal(index_copy<1>(target, slice<0>(indices, 0, 0), weights({1, 1})), before);
  check_throws<IndexError>([&] { values(index_copy<1>(target, eval(indices + 1), given)); }, {"index 4", "size 4"});
}

TEST_CASE("the values of sort and topk have a gradient, and indices and draws are plain tensors") {
  const auto x = weights({3, 5});
  check_gradients(inputs(x), [&] { return sort<0>(x * x).values; });
  check_gradients(inputs(x), [&] { return topk<1>(x, 2).values; });
  const Tensor order = argsort<1>(-x);
  check_equal(slice<1>(order, 0, 2), values(topk<1>(x, 2).indices));
  const Tensor draws = multinomial(where(x == max<1>(x, keepdims), x * x, 0));
  check_equal(draws, values(select<1>(order, 0)));
}

}  // namespace
}  // namespace sinter::test::decoding_gradient_cases
