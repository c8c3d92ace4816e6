#pragma once

// A worker's GPU work goes to the streams of the loop that it serves, so that it is in order with the user's kernels.

#include <atomic>

#include "sinter/core/process_state.hpp"
#include "sinter/core/storage.hpp"

#ifdef __CUDACC__
#include <list>
#include <vector>

#include "sinter/cuda/runtime.hpp"
#endif

namespace sinter::detail {

/// Functions that pass streams from one thread to another. Only a .cu file knows about streams, so such a file
/// registers its functions in `stream_handover` for all files to use.
struct StreamHandover {
  StorageRef (*list_current)();
  StorageRef (*enter)(const Storage& list);
};

inline constinit ProcessWide<std::atomic<const StreamHandover*>> stream_handover{"stream handover"};

/// The streams that were current on the thread that constructed this object.
class InheritedStreams {
 public:
  InheritedStreams() {
    if (const StreamHandover* handover = *stream_handover) list_ = handover->list_current();
  }

  /// Makes those streams current on the calling thread, for as long as the result lives.
  StorageRef enter() const { return list_ ? stream_handover->load()->enter(*list_.get()) : StorageRef(); }

 private:
  StorageRef list_;
};

#ifdef __CUDACC__
namespace cuda {

template <class Device>
using StreamList = OwnerStorage<std::vector<StreamOn<Device>>>;

template <class Device>
[[gnu::noinline]] StorageRef list_current_streams() {
  std::vector<StreamOn<Device>> streams;
  for (const ActiveScope* scope = this_thread->scope; scope != nullptr; scope = scope->outer) {
    streams.push_back(StreamOn<Device>::current(scope->queue->gpu.device));
  }
  return streams.empty() ? StorageRef() : StorageRef(new StreamList<Device>(std::move(streams)));
}

template <class Device>
[[gnu::noinline]] StorageRef enter_streams(const Storage& list) {
  std::list<StreamScopeOn<Device>> scopes;
  for (const auto& stream : static_cast<const StreamList<Device>&>(list).owner) scopes.emplace_back(stream);
  return StorageRef(new OwnerStorage(std::move(scopes)));
}

inline constexpr StreamHandover handover{list_current_streams<Cuda>, enter_streams<Cuda>};
inline const bool hands_over_streams = (*stream_handover = &handover, true);

}  // namespace cuda
#endif

}  // namespace sinter::detail
