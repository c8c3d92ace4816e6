// Capture and replay, and a training step in which each call fails in turn.

#include "cuda/graph/failure_cases.hpp"
#include "cuda/graph/replay_cases.hpp"
