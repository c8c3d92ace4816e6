// LSTM and GRU.

#include "recurrent/property_cases.hpp"
#include "recurrent/usage_cases.hpp"

#ifdef __CUDACC__
#include "recurrent/cuda_cases.hpp"
#endif
