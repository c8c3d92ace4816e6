// Attention with all its options, forward and backward.

#include "attention/cases.hpp"
#ifdef __CUDACC__
#include "attention/cuda_cases.hpp"
#endif

namespace sinter::test::attending {

TEST_CASE("attention and its gradients are those of plain loops") {
  run_trials(try_without_operands<float>, 0, 20);
  run_trials(try_without_operands<double>, 1000, 10);
  run_trials(try_without_operands<float16>, 2000, 10);
}

TEST_CASE("so they are with a mask, a bias, key counts and a functor") {
  run_trials(try_with_all_options<float>, 3000, 20);
  run_trials(try_with_all_options<bfloat16>, 4000, 10);
}

}  // namespace sinter::test::attending
