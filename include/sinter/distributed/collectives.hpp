#pragma once

// The collectives on tensors whose types and ranks are erased, so that each is compiled once for a device.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "sinter/distributed/communicator.hpp"
#include "sinter/lower/eval.hpp"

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
  /// A line of text for each tensor, which must be the same on all ranks.
  const std::string& layout() const { return layout_; }

  /// An address that is equal on two ranks that hold the same tensors. It is 0 where the tensors have no elements.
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

/// Each tensor in a bucket starts at a multiple of this many bytes, so that kernels can use vector accesses.
inline constexpr std::size_t bucket_alignment = 16;

inline std::size_t padded_bytes(std::size_t bytes) {
  return (bytes + bucket_alignment - 1) / bucket_alignment * bucket_alignment;
}

/// Returns a row-major tensor with the shape and element size of `like`, at `offset` in a bucket.
inline Operand place_in(const StorageRef& bucket, std::size_t offset, const Operand& like) {
  return dense_operand(bucket.get(), static_cast<char*>(bucket->data) + offset, like.shape, like.element_size);
}

template <class Device>
void run_collective(Communicator& communicator, Device device, Storage& storage, const Collective& collective) {
  if (collective.bytes == 0) return;
  Runtime<Device>::touch(device, storage, Access::write);
  communicator.run(collective);
}

inline void refuse_shared_model(const Communicator& communicator, const std::vector<CallSignature>& signatures) {
  for (int later = 1; later < communicator.size() && communicator.shares_memory(); ++later) {
    for (int earlier = 0; earlier < later; ++earlier) {
      if (signatures[later].address == 0 || signatures[later].address != signatures[earlier].address) continue;
      fail<ValueError>({call_name(signatures[0].call), ": ranks ", earlier, " and ", later,
                        " hold the very same tensors, ",
                        "as copies of a model share them. Build the model inside the body"});
    }
  }
}

/// Replaces the only tensor of `list` with its sum over the ranks.
template <class Device>
void sum_over_ranks(Communicator& communicator, const TensorList<Device>& list, DataType type) {
  const Operand& x = list.operands().front();
  Evaluation<Device> evaluation(list.device());
  const bool is_packed = is_row_major(x.shape.dims(), x.strides.dims());
  const Operand packed = is_packed ? x : evaluation.compacted(x, x.shape, "copy, to row-major order");
  communicator.negotiate({GroupCall::all_reduce}, list.layout());
  run_collective(communicator, list.device(), *packed.storage,
                 {Collective::Kind::all_reduce, packed.address(), bytes_in(x), type});
  if (!is_packed) evaluation.copy(x, packed, "copy, from row-major order");
  x.storage->count_write();
}

struct GatheredRows {
  StorageRef storage;
  Index rows = 0;
};

/// Joins the rows of the only tensor of `list` from all ranks. Each rank's part is sent padded to the longest.
template <class Device>
GatheredRows gather_rows(Communicator& communicator, const TensorList<Device>& list, int rank_of_tensor) {
  const Operand& mine = list.operands().front();
  const int axis = max_rank - rank_of_tensor;
  const std::vector<CallSignature> signatures =
      communicator.negotiate({.call = GroupCall::gather, .rows = mine.shape[axis]}, list.layout());
  const auto with_rows = [&](Index rows) {
    Operand part = mine;
    part.shape[axis] = rows;
    return part;
  };
  Index rows = 0;
  Index most = 0;
  for (const CallSignature& signature : signatures) {
    rows += signature.rows;
    most = std::max(most, signature.rows);
  }

  const std::size_t slot = bytes_in(with_rows(most));
  const bool is_even = rows == most * communicator.size();
  const StorageRef padded = Runtime<Device>::allocate(list.device(), slot * communicator.size());
  const StorageRef result = is_even ? padded : Runtime<Device>::allocate(list.device(), bytes_in(with_rows(rows)));
  Evaluation<Device> evaluation(list.device());
  evaluation.copy(place_in(padded, slot * communicator.rank(), mine), mine, "copy, to gather");
  // The ranks negotiate again, because one may have run out of memory since the first time.
  communicator.negotiate({GroupCall::gather});
  run_collective(communicator, list.device(), *padded.get(),
                 {Collective::Kind::all_gather, static_cast<char*>(padded->data), slot});

  std::size_t offset = 0;
  for (int other = 0; other < communicator.size() && !is_even; ++other) {
    const Operand part = with_rows(signatures[other].rows);
    evaluation.copy(place_in(result, offset, part), place_in(padded, slot * other, part), "copy, to drop the padding");
    offset += bytes_in(part);
  }
  return {result, rows};
}

/// Overwrites the tensors of `list` with those of rank `root`. They are all sent as the bytes of one bucket.
template <class Device>
void broadcast_list(Communicator& communicator, const TensorList<Device>& list, int root, bool is_model) {
  std::size_t bytes = 0;
  for (const Operand& operand : list.operands()) bytes += padded_bytes(bytes_in(operand));
  const StorageRef bucket = Runtime<Device>::allocate(list.device(), bytes);
  Evaluation<Device> evaluation(list.device());
  const auto copy_all = [&](bool packs) {
    std::size_t offset = 0;
    for (const Operand& operand : list.operands()) {
      const Operand place = place_in(bucket, offset, operand);
      evaluation.copy(packs ? place : operand, packs ? operand : place, "copy, to broadcast");
      offset += padded_bytes(bytes_in(operand));
    }
  };

  if (communicator.rank() == root) copy_all(true);
  const std::vector<CallSignature> signatures = communicator.negotiate(
      {.call = GroupCall::broadcast, .root = root, .address = is_model ? list.address() : 0}, list.layout());
  for (int other = 1; other < communicator.size(); ++other) {
    if (signatures[other].root == signatures[0].root) continue;
    fail<ValueError>({"broadcast: the root is ", signatures[0].root, " on rank 0, but ", signatures[other].root,
                      " on rank ", other, ". Give all ranks the same"});
  }
  refuse_shared_model(communicator, signatures);
  run_collective(communicator, list.device(), *bucket.get(),
                 {Collective::Kind::broadcast, static_cast<char*>(bucket->data), bytes, DataType::uint8, root});
  if (communicator.rank() != root) copy_all(false);
  for (const Operand& operand : list.operands()) operand.storage->count_write();
}

}  // namespace sinter::detail::ranks
