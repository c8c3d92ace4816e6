#pragma once

// Collectives between threads that share the host's memory.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "sinter/distributed/rendezvous.hpp"

namespace sinter::detail::ranks {

class HostThreadLink final : public ThreadLink {
 public:
  using ThreadLink::ThreadLink;

  void run(const Transfer& transfer) override {
    share(&transfer.data, sizeof transfer.data, buffers_.data());
    if (transfer.kind == Transfer::Kind::sum) {
      add_own_part(transfer);
    } else if (transfer.kind == Transfer::Kind::broadcast) {
      fetch(transfer, transfer.root, 0);
    } else {
      for (int other = 0; other < size(); ++other) fetch(transfer, other, transfer.bytes * other);
    }
    meet_and_act(nullptr, [](const std::vector<void*>& /*offers*/) {});  // Until then, others use this rank's buffer.
  }

 private:
  void fetch(const Transfer& transfer, int from, std::size_t offset) const {
    if (buffers_[from] != transfer.data) std::memcpy(transfer.data + offset, buffers_[from] + offset, transfer.bytes);
  }

  /// Integers are added without a sign, so that they wrap.
  void add_own_part(const Transfer& transfer) const {
    const std::size_t count = transfer.bytes / transfer.element_size();
    const std::size_t begin = count * rank() / size();
    const std::size_t end = count * (rank() + 1) / size();
    switch (transfer.type) {
      case Summand::float32: return add<float>(begin, end);
      case Summand::float64: return add<double>(begin, end);
      case Summand::int32: return add<std::uint32_t>(begin, end);
      case Summand::int64: return add<std::uint64_t>(begin, end);
      case Summand::uint8: return add<std::uint8_t>(begin, end);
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
  static ThreadLinks connect(const std::vector<Host>& /*devices*/, const std::shared_ptr<Rendezvous>& rendezvous) {
    ThreadLinks links;
    for (int rank = 0; rank < rendezvous->size(); ++rank) {
      links.push_back(std::make_shared<HostThreadLink>(rendezvous, rank));
    }
    return links;
  }

  static Host make_current(Host device) { return device; }
};

}  // namespace sinter::detail::ranks
