// The gemm stage by itself, against plain loops in double.

#include "cuda/gemm/layout_cases.hpp"
#include "cuda/gemm/limit_cases.hpp"
#include "cuda/gemm/plan_cases.hpp"
#include "cuda/gemm/precision_cases.hpp"
