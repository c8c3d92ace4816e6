// Built for sm_75 alone, where attention has no asynchronous copies, smaller tiles on tensor cores, none for bfloat16,
// and less shared memory.

#include "autograd/attention/trials.hpp"

namespace sinter::test::attending {

TEST_CASE("attention in 16 bits on the oldest architecture") {
  run_trials(try_without_operands<float16>, 5000, 15);
  run_trials(try_without_operands<bfloat16>, 6000, 15);
}

}  // namespace sinter::test::attending
