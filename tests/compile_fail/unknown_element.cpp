// expect: sinter: a tensor holds float
#include "sinter/sinter.hpp"

using namespace sinter;

auto f() { return zeros<short>({2}); }
