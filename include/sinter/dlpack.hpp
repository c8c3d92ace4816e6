#pragma once

// Shares tensors with NumPy, PyTorch and others, without a copy. Its CMake target is sinter::dlpack.

#include "sinter/core/headers_begin.hpp"

#include <algorithm>
#include <concepts>
#include <memory>
#include <utility>

#include "sinter/io/dlpack_structs.hpp"
#include "sinter/sinter.hpp"

namespace sinter {

/// Lends a tensor's memory until the consumer calls the deleter, once, on any thread. An expression runs first.
/// On Cuda the tensor is ready for work on the current stream. `to_dlpack<DLManagedTensor>` suits older consumers.
template <detail::ManagedTensor Managed = DLManagedTensorVersioned, detail::TensorLike X>
[[nodiscard]] Managed* to_dlpack(const X& x) {
  const detail::TensorOf<X> tensor = detail::plain_value(x);
  const detail::StorageRef& storage = tensor.storage();
  if (!storage) detail::fail<ValueError>({"to_dlpack: this tensor is not bound to any storage. Give it a value first"});
  detail::Runtime<detail::DeviceOf<X>>::touch(tensor.device(), *storage.get(), detail::Access::write);
  DLTensor view = {};
  view.data = tensor.numel() == 0 ? nullptr : tensor.data();
  view.device = detail::dlpack_device(tensor.device());
  view.ndim = detail::rank_of<X>;
  view.dtype = detail::dlpack_type<detail::ValueOf<X>>();
  return detail::Export<Managed>::create(storage, view, tensor.shape().dims(), tensor.strides().dims());
}

/// Takes over `managed`, also where it throws. Its deleter runs once the last handle has gone and the device has
/// finished with the memory. On Cuda the producer must have made it ready for work on the current stream.
template <class T, int Rank, detail::DeviceTag Device = Host, detail::ManagedTensor Managed>
Tensor<T, Rank, Device> from_dlpack(Managed* managed) {
  if (managed == nullptr) detail::fail<ValueError>({"from_dlpack: the pointer is null"});
  std::unique_ptr<Managed, detail::CallDeleter> owner(managed);
  bool read_only = false;
  if constexpr (std::same_as<Managed, DLManagedTensorVersioned>) {
    detail::check_dlpack_version(managed->version);
    read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  }
  const DLTensor& found = managed->dl_tensor;
  const auto device = detail::device_from_dlpack<Device>(found.device);
  detail::check_dlpack_layout(found, detail::dlpack_type<T>(), Rank);

  Shape<Rank> shape;
  std::copy_n(found.shape, Rank, shape.values);
  Shape<Rank> strides = detail::row_major_strides(shape);
  if (found.strides != nullptr) std::copy_n(found.strides, Rank, strides.values);
  const bool has_data = found.data != nullptr && detail::element_count(shape.dims()) > 0;
  void* first = has_data ? static_cast<char*>(found.data) + found.byte_offset : nullptr;
  try {
    auto tensor = sinter::wrap(static_cast<T*>(first), shape, strides, device, std::move(owner));
    tensor.storage()->read_only = read_only;
    // The producer has ordered its work only with the current stream, so this makes later work on any other stream wait
    // for that one.
    detail::Runtime<Device>::touch(device, *tensor.storage().get(), detail::Access::write);
    return tensor;
  } catch (const ValueError& error) {
    detail::fail<ValueError>({"from_dlpack: cannot ", error.what()});
  }
}

}  // namespace sinter

#include "sinter/core/headers_end.hpp"
