#pragma once

// The collectives on tensors whose types and ranks are erased, so that each is compiled once for a device.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "sinter/distributed/link.hpp"
#include "sinter/lower/engine.hpp"

namespace sinter::detail::ranks {

/// The tensors that a collective works on.
template <class Device>
class TensorList {
 public:
  TensorList(GroupCall call, Device device) : call_(call), device_(device) {}

  template <class T, int Rank>
  void add(const std::string& name, const Tensor<T, Rank, Device>& x) {
    add(name, operand_of(x), Rank, element_name<T>(), x.device());
  }

  Device device() const { return device_; }
  const std::vector<Operand>& operands() const { return operands_; }
  /// What must be the same on all ranks, a line for each tensor.
  const std::string& layout() const { return layout_; }

  /// The same for two ranks that hold the same tensors, and 0 where they hold no elements.
  std::uint64_t address() const {
    for (const Operand& operand : operands_) {
      if (operand.shape.count() > 0) return reinterpret_cast<std::uintptr_t>(operand.address());
    }
    return 0;
  }

 private:
  [[gnu::noinline]] void add(const std::string& name, const Operand& operand, int rank, const char* type,
                             Device place) {
    const char* operation = call_name(call_);
    const std::string subject = name.empty() ? "the tensor" : name;
    if (operand.storage == nullptr) fail<ValueError>({operation, ": ", subject, " is not bound to any storage"});
    if (place != device_) {
      fail<ValueError>({operation, ": ", subject, " is on ", device_name(place), ", but this rank works on ",
                        device_name(device_), ". Make it on group.device(), or copy it with .to(group.device())"});
    }
    const Dims shape = operand.shape.dims(rank);
    if (call_ == GroupCall::gather) {
      layout_ += text({"rows of ", type, " ", Dims{shape.values + 1, rank - 1}, "\n"});
    } else {
      check_target(operation, operand, rank, {nullptr, 0});
      layout_ += text({name, name.empty() ? "" : " as ", type, " ", shape, "\n"});
    }
    operands_.push_back(operand);
  }

  GroupCall call_;
  Device device_;
  std::vector<Operand> operands_;
  std::string layout_;
};

inline std::size_t bytes_in(const Operand& operand) {
  return static_cast<std::size_t>(operand.shape.count() * operand.element_size);
}

/// Keeps each tensor of a bucket aligned for vector accesses.
inline std::size_t room_in_bucket(std::size_t bytes) { return (bytes + 15) / 16 * 16; }

/// A row-major tensor like `like`, within a bucket.
inline Operand place_in(const StorageRef& bucket, std::size_t offset, const Operand& like) {
  return dense_operand(bucket.get(), static_cast<char*>(bucket->data) + offset, like.shape, like.element_size);
}

template <class Device>
void run_transfer(Link& link, Device device, Storage& storage, const Transfer& transfer) {
  if (transfer.bytes == 0) return;
  Runtime<Device>::touch(device, storage, Access::write);
  link.run(transfer);
}

inline void refuse_shared_model(const Link& link, const std::vector<Intent>& intents) {
  for (int later = 1; later < link.size() && link.shares_memory(); ++later) {
    for (int earlier = 0; earlier < later; ++earlier) {
      if (intents[later].address == 0 || intents[later].address != intents[earlier].address) continue;
      fail<ValueError>({call_name(intents[0].call), ": ranks ", earlier, " and ", later,
                        " hold the very same tensors, ",
                        "as copies of a model share them. Build the model inside the body"});
    }
  }
}

/// Of a list of one tensor, in place.
template <class Device>
void sum_over_ranks(Link& link, const TensorList<Device>& list, Summand type) {
  const Operand& x = list.operands().front();
  Evaluation<Device> evaluation(list.device());
  const bool is_packed = is_row_major(x.shape.dims(), x.strides.dims());
  const Operand packed = is_packed ? x : evaluation.compacted(x, x.shape, "copy, to row-major order");
  link.agree({GroupCall::all_reduce}, list.layout());
  run_transfer(link, list.device(), *packed.storage, {Transfer::Kind::sum, packed.address(), bytes_in(x), type});
  if (!is_packed) evaluation.copy(x, packed, "copy, from row-major order");
  x.storage->count_write();
}

struct GatheredRows {
  StorageRef storage;
  Index rows = 0;
};

/// Of a list of one tensor. The ranks' parts travel padded to the longest.
template <class Device>
GatheredRows gather_rows(Link& link, const TensorList<Device>& list, int rank_of_tensor) {
  const Operand& mine = list.operands().front();
  const int axis = max_rank - rank_of_tensor;
  const std::vector<Intent> intents = link.agree({.call = GroupCall::gather, .rows = mine.shape[axis]}, list.layout());
  const auto with_rows = [&](Index rows) {
    Operand part = mine;
    part.shape[axis] = rows;
    return part;
  };
  Index rows = 0;
  Index most = 0;
  for (const Intent& intent : intents) rows += intent.rows, most = std::max(most, intent.rows);

  const std::size_t slot = bytes_in(with_rows(most));
  const bool is_even = rows == most * link.size();
  const StorageRef padded = Runtime<Device>::allocate(list.device(), slot * link.size());
  const StorageRef result = is_even ? padded : Runtime<Device>::allocate(list.device(), bytes_in(with_rows(rows)));
  Evaluation<Device> evaluation(list.device());
  evaluation.copy(place_in(padded, slot * link.rank(), mine), mine, "copy, to gather");
  link.agree({GroupCall::gather});  // A rank may have run out of memory since the first meeting.
  run_transfer(link, list.device(), *padded.get(),
               {Transfer::Kind::all_gather, static_cast<char*>(padded->data), slot});

  std::size_t offset = 0;
  for (int other = 0; other < link.size() && !is_even; ++other) {
    const Operand part = with_rows(intents[other].rows);
    evaluation.copy(place_in(result, offset, part), place_in(padded, slot * other, part), "copy, to drop the padding");
    offset += bytes_in(part);
  }
  return {result, rows};
}

/// All tensors travel as the bytes of one bucket.
template <class Device>
void broadcast_list(Link& link, const TensorList<Device>& list, int root, bool is_model) {
  std::size_t bytes = 0;
  for (const Operand& operand : list.operands()) bytes += room_in_bucket(bytes_in(operand));
  const StorageRef bucket = Runtime<Device>::allocate(list.device(), bytes);
  Evaluation<Device> evaluation(list.device());
  const auto copy_all = [&](bool packs) {
    std::size_t offset = 0;
    for (const Operand& operand : list.operands()) {
      const Operand place = place_in(bucket, offset, operand);
      evaluation.copy(packs ? place : operand, packs ? operand : place, "copy, to broadcast");
      offset += room_in_bucket(bytes_in(operand));
    }
  };

  if (link.rank() == root) copy_all(true);
  const std::vector<Intent> intents =
      link.agree({.call = GroupCall::broadcast, .root = root, .address = is_model ? list.address() : 0}, list.layout());
  for (int other = 1; other < link.size(); ++other) {
    if (intents[other].root == intents[0].root) continue;
    fail<ValueError>({"broadcast: the root is ", intents[0].root, " on rank 0, but ", intents[other].root, " on rank ",
                      other, ". Give all ranks the same"});
  }
  refuse_shared_model(link, intents);
  run_transfer(link, list.device(), *bucket.get(),
               {Transfer::Kind::broadcast, static_cast<char*>(bucket->data), bytes, Summand::uint8, root});
  if (link.rank() != root) copy_all(false);
  for (const Operand& operand : list.operands()) operand.storage->count_write();
}

}  // namespace sinter::detail::ranks
