#pragma once

// The gradients of one element type, side by side, so that one collective adds them all.

#include <cstddef>
#include <utility>
#include <vector>

#include "sinter/autograd/trainable.hpp"
#include "sinter/distributed/collectives.hpp"
#include "sinter/host/list.hpp"

#ifdef __CUDACC__
#include "sinter/cuda/list.hpp"
#endif

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::ranks {

/// An update rule for ListStages that writes `factor * gradient` to the values. A factor of 0 gives 0, whatever the
/// gradient holds.
struct ScaledCopy {
  static constexpr const char* name = "copy gradients, scaled";
  static constexpr int states = 0;

  double factor;

  template <class C>
  struct Update {
    C factor;
    SINTER_FN void operator()(C& value, C gradient, C* /*state*/) const {
      value = math::select(factor != 0, factor * gradient, C(0));
    }
  };

  template <class C>
  SINTER_FN Update<C> at(double /*scalar*/, Index /*step*/) const {
    return {static_cast<C>(factor)};
  }
};

template <class Device>
class Bucket {
 public:
  Bucket() = default;
  Bucket(const Bucket&) = delete;
  Bucket& operator=(const Bucket&) = delete;
  virtual ~Bucket() = default;

  /// Fills the bucket with `factor` times each gradient that `given` marks, and with zeros for the others.
  virtual void pack(const std::vector<char>& given, double factor) = 0;
  virtual void sum(Communicator& communicator) = 0;
  /// Sets the gradient of each parameter that `wanted` marks to `factor` times its part of the bucket.
  virtual void unpack(const std::vector<char>& wanted, double factor) = 0;
};

/// The bucket for parameters of type T. 16-bit gradients are sent as float, since their sum would lose too much in
/// their own type.
template <class T, class Device>
class BucketOf final : public Bucket<Device> {
  using Wire = Computed<T>;

 public:
  explicit BucketOf(Device device) : device_(device) {}

  /// Adds a parameter. `position` is its index in the `given` and `wanted` arguments of `pack` and `unpack`.
  void add(TrainableRef<T, Device> parameter, std::size_t position) {
    const Index count = element_count(parameter->shape.dims());
    parts_.push_back({std::move(parameter), position, bytes_, count});
    bytes_ += padded_bytes(count * sizeof(Wire));
  }

  void pack(const std::vector<char>& given, double factor) override {
    storage_ = Runtime<Device>::allocate(device_, bytes_);
    std::vector<ListEntry> copied;
    std::vector<ListEntry> zeroed;
    for (const Part& part : parts_) {
      const auto place = place_of(part);
      if (given[part.position] != 0) {
        copy(place, part.parameter->flat_gradient(), factor, copied);
      } else {
        copy(place, place, 0, zeroed);
      }
    }
    run(copied, factor);
    run(zeroed, 0);
  }

  void sum(Communicator& communicator) override {
    run_collective(communicator, device_, *storage_.get(),
                   {Collective::Kind::all_reduce, static_cast<char*>(storage_->data), bytes_, data_type_of<Wire>()});
  }

  void unpack(const std::vector<char>& wanted, double factor) override {
    std::vector<ListEntry> copied;
    for (const Part& part : parts_) {
      if (wanted[part.position] == 0) {
        part.parameter->clear_gradient();  // A rank without rows may still hold an old one.
        continue;
      }
      part.parameter->mark_gradient();
      copy(part.parameter->flat_gradient(), place_of(part), factor, copied);
    }
    run(copied, factor);
  }

 private:
  struct Part {
    TrainableRef<T, Device> parameter;
    std::size_t position;
    std::size_t offset;
    Index count;
  };

  Tensor<Wire, 1, Device> place_of(const Part& part) const {
    return {storage_, static_cast<Wire*>(storage_->data) + part.offset / sizeof(Wire), {{part.count}}, {{1}}, device_};
  }

  /// Copies `factor * from` to `to`. A copy within one type is added to `list`, so that all of those take one launch; a
  /// copy that converts runs at once.
  template <class To, class From>
  void copy(const Tensor<To, 1, Device>& to, const Tensor<From, 1, Device>& from, double factor,
            std::vector<ListEntry>& list) const {
    if constexpr (std::same_as<To, From>) {
      if (to.numel() == 0) return;
      Runtime<Device>::touch(device_, *from.storage().get(), Access::read);
      Runtime<Device>::touch(device_, *to.storage().get(), Access::write);
      list.push_back({to.data(), from.data(), to.numel(), nullptr, nullptr});
    } else {
      to.assign(sinter::cast<To>(sinter::cast<Wire>(from) * factor));
    }
  }

  void run(const std::vector<ListEntry>& list, double factor) const {
    const auto* ignored_scalar = static_cast<const double*>(storage_->data);
    if (!list.empty()) ListStages<Device>::template update<Wire>(device_, list, ScaledCopy{factor}, ignored_scalar);
  }

  Device device_;
  std::vector<Part> parts_;
  std::size_t bytes_ = 0;
  StorageRef storage_;
};

}  // namespace sinter::detail::ranks
SINTER_STRICT_FLOAT_END
