#pragma once

#include "sinter/nn.hpp"

#ifdef __CUDACC__
using Device = sinter::Cuda;
#else
using Device = sinter::Host;
#endif
