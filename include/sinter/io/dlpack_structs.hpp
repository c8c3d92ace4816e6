#pragma once

#if !__has_include(<dlpack/dlpack.h>)
#error "sinter: DLPack needs <dlpack/dlpack.h> 1.x; link to sinter::dlpack in CMake, or install conda-forge's dlpack"
#endif
#include <dlpack/dlpack.h>
#if !defined(DLPACK_MAJOR_VERSION) || DLPACK_MAJOR_VERSION != 1
#error "sinter: this <dlpack/dlpack.h> is not version 1.x (Debian's 0.6 is too old); install conda-forge's dlpack"
#endif

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <string>

#include "sinter/core/tensor.hpp"

namespace sinter::detail {

template <class Managed>
concept ManagedTensor = std::same_as<Managed, DLManagedTensorVersioned> || std::same_as<Managed, DLManagedTensor>;

template <class T>
constexpr DLDataType dlpack_type() {
  DLDataTypeCode code = std::is_signed_v<T> ? kDLInt : kDLUInt;
  if (Real<T>) code = std::same_as<T, bfloat16> ? kDLBfloat : kDLFloat;
  if (std::same_as<T, bool>) code = kDLBool;
  return {static_cast<std::uint8_t>(code), 8 * sizeof(T), 1};
}

inline std::string dlpack_type_name(DLDataType type) {
  const std::string lanes = type.lanes == 1 ? "" : text({" in vectors of ", type.lanes});
  switch (type.code) {
    case kDLInt: return text({"int", type.bits, lanes});
    case kDLUInt: return text({"uint", type.bits, lanes});
    case kDLFloat: return text({"float", type.bits, lanes});
    case kDLBfloat: return text({"bfloat", type.bits, lanes});
    case kDLComplex: return text({"complex", type.bits, lanes});
    default: break;
  }
  if (type.code == kDLBool && type.bits == 8) return "bool" + lanes;
  return text({"DLPack's type ", type.code, " of ", type.bits, " bits", lanes});
}

inline DLDevice dlpack_device(Host /*device*/) { return {kDLCPU, 0}; }
inline DLDevice dlpack_device(Cuda device) { return {kDLCUDA, device.ordinal}; }

/// Throws unless a tensor on this kind of device can use the memory.
template <class Device>
Device device_from_dlpack(DLDevice found) {
  const bool on_host = found.device_type == kDLCPU || found.device_type == kDLCUDAHost;
  const bool on_gpu = found.device_type == kDLCUDA;
  if (!on_host && !on_gpu && found.device_type != kDLCUDAManaged) {
    fail<ValueError>({"from_dlpack: the tensor is on DLPack's device type ", static_cast<int>(found.device_type),
                      ", which is neither a CPU nor a CUDA GPU. Have its producer move it to one"});
  }
  if (std::same_as<Device, Host> ? on_gpu : on_host) {
    fail<ValueError>({"from_dlpack: the tensor is in ", on_gpu ? "GPU" : "host", " memory. Ask for ",
                      on_gpu ? "Cuda" : "Host", ", and copy it across with .to(device)"});
  }
  if constexpr (std::same_as<Device, Host>) {
    return {};
  } else {
    static_assert(std::same_as<Device, Cuda>, "sinter: DLPack has no mapping for this device; use Host or Cuda");
    return {found.device_id};  // `wrap` asks CUDA whether the memory is really there.
  }
}

inline void check_dlpack_layout(const DLTensor& found, DLDataType type, int rank) {
  if (found.dtype.code != type.code || found.dtype.bits != type.bits || found.dtype.lanes != type.lanes) {
    fail<ValueError>({"from_dlpack: the tensor holds ", dlpack_type_name(found.dtype), ", not ", dlpack_type_name(type),
                      ". Ask for its own type and cast it, or have its producer convert it"});
  }
  if (found.ndim != rank) {
    fail<ShapeError>({"from_dlpack: the tensor has rank ", found.ndim, ", not ", rank,
                      ". Ask for its own rank, or have its producer reshape it"});
  }
  if (rank > 0 && found.shape == nullptr) fail<ValueError>({"from_dlpack: the tensor's shape is null"});
  checked_bytes("from_dlpack", {found.shape, rank}, type.bits / 8);
}

inline void check_dlpack_version(DLPackVersion version) {
  if (version.major == DLPACK_MAJOR_VERSION) return;
  fail<ValueError>({"from_dlpack: the tensor has DLPack version ", version.major, ".", version.minor,
                    ", not 1.x. Ask its producer for max_version=(1, ", DLPACK_MINOR_VERSION, ")"});
}

struct CallDeleter {
  template <ManagedTensor Managed>
  void operator()(Managed* managed) const noexcept {
    if (managed->deleter != nullptr) managed->deleter(managed);
  }
};

/// All that an exported tensor points to, in one allocation, which its deleter frees.
template <ManagedTensor Managed>
class Export {
 public:
  /// Fills in the shape and strides of `view`.
  static Managed* create(const StorageRef& storage, const DLTensor& view, Dims shape, Dims strides) {
    return &(new Export(storage, view, shape, strides))->managed_;
  }

 private:
  Export(const StorageRef& storage, const DLTensor& view, Dims shape, Dims strides) : storage_(storage) {
    if constexpr (std::same_as<Managed, DLManagedTensorVersioned>) {
      managed_.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
      managed_.flags = storage_->read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
    } else if (storage_->read_only) {
      fail<ValueError>({"to_dlpack: a DLManagedTensor cannot say that it is read-only. Export clone(x)"});
    }
    std::copy_n(shape.values, shape.rank, shape_);
    std::copy_n(strides.values, strides.rank, strides_);
    managed_.dl_tensor = view;
    managed_.dl_tensor.shape = shape_;
    managed_.dl_tensor.strides = strides_;
    managed_.manager_ctx = this;
    managed_.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  }

  StorageRef storage_;
  Managed managed_ = {};
  Index shape_[max_rank] = {};
  Index strides_[max_rank] = {};
};

}  // namespace sinter::detail
