// Every failure of a GPU names its cause and its cure.

#include "cuda/diagnosis/device_cases.hpp"
#include "cuda/diagnosis/fault_cases.hpp"
#include "cuda/diagnosis/memory_cases.hpp"
#include "cuda/diagnosis/process_cases.hpp"
#include "cuda/diagnosis/startup_cases.hpp"
#include "cuda/diagnosis/tracing_cases.hpp"
