// expect: sinter: an .npy file cannot hold bfloat16
#include "sinter/npy.hpp"

void save(const sinter::Tensor<sinter::bfloat16, 1>& x) { sinter::save_npy("x.npy", x); }
