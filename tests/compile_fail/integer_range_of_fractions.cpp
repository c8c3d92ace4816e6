// expect: sinter: a range of integers takes no fractions
#include "sinter/sinter.hpp"

auto halves() { return sinter::arange<int>(0, 3, 0.5); }
