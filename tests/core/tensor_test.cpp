// Handles, factories, the user's memory and functors, random numbers, and every refusal with its message.

#include "core/tensor/evaluation_cases.hpp"
#include "core/tensor/handle_cases.hpp"
#include "core/tensor/random_cases.hpp"
#include "core/tensor/refusal_cases.hpp"
