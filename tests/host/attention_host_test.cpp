// An attention that is long enough for Host to cut it into blocks, and to share those between threads.

#include "autograd/attention/trials.hpp"

namespace sinter::test::attending {

TEST_CASE("blocks of queries and keys give the plain result and gradients, the same on any number of threads") {
  struct Problem {
    Index heads, key_heads, queries, keys, width;
  };
  for (const Problem p : {Problem{1, 1, 1300, 600, 2}, Problem{6, 2, 130, 210, 3}, Problem{9, 9, 100, 70, 5}}) {
    Dice dice(6);
    // Later keys have much larger scores, so that rows are rescaled.
    const Tensor growth = reshape(arange<float>(p.keys), {p.keys, 1}) / 100;
    const Tensor q = dice.tensor<float>(Shape<4>{{1, p.heads, p.queries, p.width}});
    const Tensor k = dice.tensor<float>(Shape<4>{{1, p.key_heads, p.keys, p.width}}) * growth;
    const Tensor v = dice.tensor<float>(k.shape());
    const Tensor cotangent = dice.tensor<float>(q.shape());
    for (const bool is_causal : {false, true}) {
      INFO("q ", q.shape(), ", k ", k.shape(), ", causal ", is_causal);
      const auto run_on = [&](int threads) {
        set_num_threads(threads);
        const Variable<float, 4> inputs[] = {parameter(q), parameter(k), parameter(v)};
        const Variable result = attention(inputs[0], inputs[1], inputs[2], is_causal);
        Variable(sum(result * cotangent)).backward();
        return std::vector{values(result), values(inputs[0].grad()), values(inputs[1].grad()),
                           values(inputs[2].grad())};
      };
      const std::vector<Values> alone = run_on(1);
      Reference reference{array_of(q), array_of(k), array_of(v)};
      reference.is_causal = is_causal;
      check_within(alone[0], reference.run(array_of(cotangent)), tolerance_of<float>);
      check_within(alone[1], reference.q.gradient, tolerance_of<float>);
      check_within(alone[2], reference.k.gradient, tolerance_of<float>);
      check_within(alone[3], reference.v.gradient, tolerance_of<float>);
      CHECK(run_on(2) == alone);
    }
  }
}

}  // namespace sinter::test::attending
