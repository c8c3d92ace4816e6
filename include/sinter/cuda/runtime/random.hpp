#pragma once

// Random numbers under capture. A graph's kernel arguments cannot change, so its position in the random sequence is
// kept in GPU memory.

#include <cuda_runtime.h>

#include <cstdint>

#include "sinter/core/random_state.hpp"
#include "sinter/cuda/runtime/launch.hpp"

namespace sinter::detail::cuda {

/// The random state of a graph, in GPU memory. Kernels read `seed` and `counter` as two consecutive words.
struct ReplayState {
  std::uint64_t seed;
  std::uint64_t counter;
  std::uint64_t counters_per_replay;
};

template <class State>
__global__ void advance_to_next_replay(State* state) {
  state->counter += state->counters_per_replay;
}

[[gnu::cold]] inline RandomStream reserve_in_replay(Recording& recording, std::uint64_t counters) {
  if (!recording.random_state) {
    StorageRef state = allocate(recording.outer, sizeof(ReplayState), Purpose::scratch);
    Launch launch(recording.outer.gpu.device, {"advance the random state"});
    advance_to_next_replay<<<1, 1, 0, launch.stream()>>>(static_cast<ReplayState*>(state->data));
    launch.check();
    recording.random_state = std::move(state);
  }
  const std::uint64_t offset = std::exchange(recording.random_counters, recording.random_counters + counters);
  return {0, offset, recording.random_state};
}

inline RandomStream reserve_random(Cuda device, std::uint64_t counters) {
  if (this_thread->recording == nullptr) return reserve_counters(counters);
  // This throws if the device is not the one being captured.
  current_queue(device);
  return reserve_in_replay(*this_thread->recording, counters);
}

}  // namespace sinter::detail::cuda
