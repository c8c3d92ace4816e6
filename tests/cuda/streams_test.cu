// Streams, memory, copies and threads.

#include "cuda/streams/context_cases.hpp"
#include "cuda/streams/copy_cases.hpp"
#include "cuda/streams/memory_cases.hpp"
#include "cuda/streams/ordering_cases.hpp"
#include "cuda/streams/thread_cases.hpp"
