#pragma once

// Collectives between threads that share the host's memory.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "sinter/distributed/rendezvous.hpp"

namespace sinter::detail::ranks {

class HostThreadCommunicator final : public ThreadCommunicator {
 public:
  using ThreadCommunicator::ThreadCommunicator;

  void run(const Collective& collective) override {
    all_gather_host(&collective.data, sizeof collective.data, buffers_.data());
    switch (collective.kind) {
      case Collective::Kind::all_reduce: add_own_part(collective); break;
      case Collective::Kind::broadcast: fetch(collective, collective.root, 0); break;
      case Collective::Kind::all_gather:
        for (int other = 0; other < size(); ++other) fetch(collective, other, collective.bytes * other);
        break;
    }
    // No rank returns until all have finished, because the others use this rank's buffer.
    arrive_and_act(nullptr, [](const std::vector<void*>& /*offers*/) {});
  }

 private:
  void fetch(const Collective& collective, int from, std::size_t offset) const {
    if (buffers_[from] != collective.data)
      std::memcpy(collective.data + offset, buffers_[from] + offset, collective.bytes);
  }

  /// Adds up this rank's share of the elements for all ranks. Integers are added as unsigned, so that overflow wraps.
  void add_own_part(const Collective& collective) const {
    const std::size_t count = collective.bytes / collective.element_size();
    const std::size_t begin = count * rank() / size();
    const std::size_t end = count * (rank() + 1) / size();
    switch (collective.type) {
      case DataType::float32: return add<float>(begin, end);
      case DataType::float64: return add<double>(begin, end);
      case DataType::int32: return add<std::uint32_t>(begin, end);
      case DataType::int64: return add<std::uint64_t>(begin, end);
      case DataType::uint8: return add<std::uint8_t>(begin, end);
    }
  }

  /// Each element is added up once, in the order of the ranks, so that all get the same bits on every run.
  template <class T>
  void add(std::size_t begin, std::size_t end) const {
    constexpr std::size_t block = 256;  // A fixed count lets the compiler vectorise.
    for (; begin + block <= end; begin += block) add_block<T, block>(begin);
    for (; begin < end; ++begin) add_block<T, 1>(begin);
  }

  template <class T, std::size_t Count>
  void add_block(std::size_t first) const {
    T sums[Count];
    std::memcpy(sums, buffers_[0] + first * sizeof(T), sizeof sums);
    for (int other = 1; other < size(); ++other) {
      const T* addends = reinterpret_cast<const T*>(buffers_[other]) + first;
      for (std::size_t i = 0; i < Count; ++i) sums[i] = static_cast<T>(sums[i] + addends[i]);
    }
    for (char* buffer : buffers_) std::memcpy(buffer + first * sizeof(T), sums, sizeof sums);
  }

  std::vector<char*> buffers_ = std::vector<char*>(static_cast<std::size_t>(size()));
};

template <>
struct ThreadTransport<Host> {
  static ThreadCommunicators connect(const std::vector<Host>& /*devices*/,
                                     const std::shared_ptr<Rendezvous>& rendezvous) {
    ThreadCommunicators communicators;
    for (int rank = 0; rank < rendezvous->size(); ++rank) {
      communicators.push_back(std::make_shared<HostThreadCommunicator>(rendezvous, rank));
    }
    return communicators;
  }

  static Host make_current(Host device) { return device; }
};

}  // namespace sinter::detail::ranks
