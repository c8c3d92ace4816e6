// The headers compile after the macros of other libraries, and leave those as they were. They also compile beside all
// of namespace std, with the cure that docs/building.md gives.

#include <complex.h>

#include <algorithm>
#include <any>
#include <cmath>
#include <iterator>
#include <ranges>
#include <stack>
#include <valarray>

// NOLINTBEGIN: these are as Qt, <windows.h> and X11 define them.
#define slots
#define signals public
#define emit
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define small char
#define near
#define far
#define None 0L
#define Status int
// NOLINTEND

#include "sinter/distributed.hpp"
#include "sinter/dlpack.hpp"
#include "sinter/nn.hpp"
#include "sinter/npy.hpp"
#include "sinter/safetensors.hpp"

static_assert(min(1, 2) + max(1, 2) + None == 3);

using namespace std;
using namespace sinter;

bool has_positive(const Tensor<float, 2>& x) {
  using sinter::any, sinter::slice, sinter::stack;
  const Tensor spare = sinter::empty<float>({2, 3});
  return any(stack<0>(slice<0>(x, 0, 1), abs(spare)) > (max)(x) + min<0>(norm(x) * exp(x))).item();
}
