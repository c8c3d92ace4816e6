#pragma once

#include <cstdint>
#include <vector>

#include "sinter/lower/evaluation.hpp"

// Copying a tensor's elements to the host or to another device.

namespace sinter::detail {

template <class Device>
struct Mover {
  template <class T, int Rank>
  [[gnu::noinline]] static std::vector<T> to_vector(const Tensor<T, Rank, Device>& x) {
    // std::vector<bool> has no bytes to copy into.
    std::vector<std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>> values(static_cast<std::size_t>(x.numel()));
    Packed(x).download(values.data());
    if constexpr (std::same_as<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  [[noreturn, gnu::cold, gnu::noinline]] static void fail_as_no_item(Dims shape) {
    fail<ShapeError>({"item: needs exactly one element, not ", shape, ". Use to_vector"});
  }

  template <class T, int Rank>
  [[gnu::noinline]] static T item(const Tensor<T, Rank, Device>& x) {
    if (x.numel() != 1) fail_as_no_item(x.shape().dims());
    T value{};
    Packed(x).download(&value);
    return value;
  }

  template <class T, int Rank, class Other>
  [[gnu::noinline]] static Tensor<T, Rank, Other> move_to(const Tensor<T, Rank, Device>& x, Other device) {
    if constexpr (std::same_as<Other, Device>) {
      if (device == x.device()) return x;
    }
    const Packed source(x);
    Tensor result = allocate<T>("to", x.shape(), device);
    source.copy_to(device, *result.storage(), result.address());
    return result;
  }

  /// The elements of an array in row-major order, copied only if they are not so already.
  class Packed {
   public:
    template <class T, int Rank>
    explicit Packed(const Tensor<T, Rank, Device>& x)
        : Packed(x.device(), x.storage().get(), x.address(), x.shape().dims(), x.strides().dims(), sizeof(T)) {}

    [[gnu::noinline]] Packed(Device device, Storage* storage, void* data, Dims shape, Dims strides, int element_size)
        : device_(device), storage_(storage), data_(data) {
      if (storage == nullptr) fail_as_unbound();
      bytes_ = static_cast<std::size_t>(element_count(shape) * element_size);
      if (is_row_major(shape, strides)) return;
      copy_ = copy_compactly(device, *storage, data, shape, strides, element_size);
      storage_ = copy_.get();
      data_ = copy_->data;
    }

    Storage* storage() const { return storage_; }

    void download(void* to) const {
      if (bytes_ > 0) Runtime<Device>::download(device_, *storage_, data_, to, bytes_);
    }

    template <class Other>
    void copy_to(Other device, Storage& target, void* to) const {
      if (bytes_ == 0) return;
      if constexpr (std::same_as<Other, Device>) {
        Runtime<Device>::transfer(device, target, to, device_, *storage_, data_, bytes_);
      } else if constexpr (Abilities<Device>::has_host_memory) {
        Runtime<Other>::upload(device, target, to, storage_, data_, bytes_);
      } else {
        static_assert(Abilities<Other>::has_host_memory, "sinter: copy between these devices with .to(Host{}) first");
        download(to);
      }
    }

   private:
    Device device_;
    Storage* storage_;
    void* data_;
    std::size_t bytes_ = 0;
    StorageRef copy_;
  };
};

}  // namespace sinter::detail
