#pragma once

#include <cstddef>
#include <initializer_list>
#include <vector>

#include "sinter/ops/random.hpp"

// Each factory takes a shape as a braced list of integers or as a Shape, and gives a row-major tensor.

namespace sinter {
namespace detail {

template <class T, class Device>
[[gnu::noinline]] void fill(const Tensor<T, 1, Device>& target, Computed<T> value) {
  target.assign(value);
}

template <class Distribution, class T, class Device>
[[gnu::noinline]] void fill_at_random(const Tensor<T, 1, Device>& target) {
  target.assign(draw<T>(Distribution{}, target.shape(), target.device()));
}

template <class T, int Rank, class Device>
[[gnu::noinline]] Tensor<T, Rank, Device> filled(const char* operation, const Shape<Rank>& shape, Computed<T> value,
                                                 Device device) {
  Tensor result = allocate<T>(operation, shape, device);
  detail::fill(flattened(result), value);
  return result;
}

template <class T, class Distribution, int Rank, class Device>
[[gnu::noinline]] Tensor<T, Rank, Device> sample(const char* operation, const Shape<Rank>& shape, Device device) {
  Tensor result = allocate<T>(operation, shape, device);
  fill_at_random<Distribution>(flattened(result));
  return result;
}

template <class T, int Rank, class Device>
Tensor<T, Rank, Device> upload(const T* values, std::size_t count, const Shape<Rank>& shape, Device device) {
  const std::size_t needed = checked_bytes("from_vector", shape.dims(), sizeof(T)) / sizeof(T);
  if (count != needed) fail<ShapeError>({"from_vector: ", shape.dims(), " takes ", needed, " values, not ", count});
  Tensor result = allocate<T>("from_vector", shape, device);
  if (count > 0)
    Runtime<Device>::upload(device, *result.storage().get(), result.address(), nullptr, values, count * sizeof(T));
  return result;
}

/// One of a braced list of values. It converts from any number, so that `from_vector<float>({1, 0.1, n}, ...)`
/// compiles.
template <class T>
struct Given {
  T value;
  template <Number N>
  Given(N number)  // NOLINT(google-explicit-constructor)
      : value(static_cast<T>(constant<T>("from_vector", number).value)) {}
};

template <class T, class Values, int Rank, class Device>
Tensor<T, Rank, Device> upload_converted(const Values& values, const Shape<Rank>& shape, Device device) {
  Tensor staged = allocate<T>("from_vector", Shape<1>{{static_cast<Index>(values.size())}}, Host{});
  T* next = staged.address();
  for (const auto& given : values) {
    if constexpr (std::same_as<Values, std::vector<bool>>) {
      *next++ = given;
    } else {
      *next++ = given.value;
    }
  }
  return upload(staged.address(), values.size(), shape, device);
}

}  // namespace detail

/// Its elements are not yet written.
template <class T, int Rank, detail::DeviceTag Device = Host>
Tensor<T, Rank, Device> empty(const Shape<Rank>& shape, Device device = {}) {
  return detail::allocate<T>("empty", shape, device);
}

template <class T, int Rank, detail::Number N, detail::DeviceTag Device = Host>
Tensor<T, Rank, Device> full(const Shape<Rank>& shape, N value, Device device = {}) {
  return detail::filled<T>("full", shape, detail::constant<T>("full", value).value, device);
}

template <class T, int Rank, detail::DeviceTag Device = Host>
Tensor<T, Rank, Device> zeros(const Shape<Rank>& shape, Device device = {}) {
  return detail::filled<T>("zeros", shape, 0, device);
}

template <class T, int Rank, detail::DeviceTag Device = Host>
Tensor<T, Rank, Device> ones(const Shape<Rank>& shape, Device device = {}) {
  return detail::filled<T>("ones", shape, 1, device);
}

/// Uniform on [0, 1).
template <class T, int Rank, detail::DeviceTag Device = Host>
Tensor<T, Rank, Device> rand(const Shape<Rank>& shape, Device device = {}) {
  return detail::sample<T, detail::Uniform<T>>("rand", shape, device);
}

/// Normal, with mean 0 and variance 1.
template <class T, int Rank, detail::DeviceTag Device = Host>
Tensor<T, Rank, Device> randn(const Shape<Rank>& shape, Device device = {}) {
  return detail::sample<T, detail::Normal<T>>("randn", shape, device);
}

/// Copies values given in row-major order.
template <class T, int Rank, detail::DeviceTag Device = Host>
Tensor<T, Rank, Device> from_vector(const std::vector<T>& values, const Shape<Rank>& shape, Device device = {}) {
  if constexpr (std::same_as<T, bool>) {
    return detail::upload_converted<T>(values, shape, device);
  } else {
    return detail::upload(values.data(), values.size(), shape, device);
  }
}

template <class T, int Rank, detail::DeviceTag Device = Host>
Tensor<T, Rank, Device> from_vector(std::initializer_list<detail::Given<T>> values, const Shape<Rank>& shape,
                                    Device device = {}) {
  return detail::upload_converted<T>(values, shape, device);
}

/// Of rank 0.
template <class T, detail::Number N, detail::DeviceTag Device = Host>
Tensor<T, 0, Device> scalar(N value, Device device = {}) {
  return sinter::full<T>(Shape<0>{}, value, device);
}

/// 0, 1, ..., count - 1.
template <class T, detail::DeviceTag Device = Host>
Tensor<T, 1, Device> arange(Index count, Device device = {}) {
  const Shape<1> shape{{count}};
  if (count > 0) detail::constant<T>("arange", count - 1);
  Tensor result = detail::allocate<T>("arange", shape, device);
  result.assign(sinter::cast<T>(detail::positions(shape, Shape<1>{{1}}, device)));
  return result;
}

template <detail::TensorLike X>
detail::TensorOf<X> zeros_like(const X& x) {
  return sinter::zeros<detail::ValueOf<X>>(x.shape(), x.device());
}

template <detail::TensorLike X>
detail::TensorOf<X> ones_like(const X& x) {
  return sinter::ones<detail::ValueOf<X>>(x.shape(), x.device());
}

template <detail::TensorLike X, detail::Number N>
detail::TensorOf<X> full_like(const X& x, N value) {
  using T = detail::ValueOf<X>;
  return detail::filled<T>("full_like", x.shape(), detail::constant<T>("full_like", value).value, x.device());
}

template <detail::TensorLike X>
detail::TensorOf<X> rand_like(const X& x) {
  return sinter::rand<detail::ValueOf<X>>(x.shape(), x.device());
}

template <detail::TensorLike X>
detail::TensorOf<X> randn_like(const X& x) {
  return sinter::randn<detail::ValueOf<X>>(x.shape(), x.device());
}

// The same, for braced shapes.

template <class T, std::size_t Rank, detail::DeviceTag Device = Host>
auto empty(const detail::Extent (&shape)[Rank], Device device = {}) {
  return sinter::empty<T>(detail::to_shape(shape), device);
}
template <class T, std::size_t Rank, detail::DeviceTag Device = Host>
auto zeros(const detail::Extent (&shape)[Rank], Device device = {}) {
  return sinter::zeros<T>(detail::to_shape(shape), device);
}
template <class T, std::size_t Rank, detail::DeviceTag Device = Host>
auto ones(const detail::Extent (&shape)[Rank], Device device = {}) {
  return sinter::ones<T>(detail::to_shape(shape), device);
}
template <class T, std::size_t Rank, detail::DeviceTag Device = Host>
auto rand(const detail::Extent (&shape)[Rank], Device device = {}) {
  return sinter::rand<T>(detail::to_shape(shape), device);
}
template <class T, std::size_t Rank, detail::DeviceTag Device = Host>
auto randn(const detail::Extent (&shape)[Rank], Device device = {}) {
  return sinter::randn<T>(detail::to_shape(shape), device);
}
template <class T, std::size_t Rank, detail::Number N, detail::DeviceTag Device = Host>
auto full(const detail::Extent (&shape)[Rank], N value, Device device = {}) {
  return sinter::full<T>(detail::to_shape(shape), value, device);
}
template <class T, std::size_t Rank, detail::DeviceTag Device = Host>
auto from_vector(const std::vector<T>& values, const detail::Extent (&shape)[Rank], Device device = {}) {
  return sinter::from_vector<T>(values, detail::to_shape(shape), device);
}
template <class T, std::size_t Rank, detail::DeviceTag Device = Host>
auto from_vector(std::initializer_list<detail::Given<T>> values, const detail::Extent (&shape)[Rank],
                 Device device = {}) {
  return sinter::from_vector<T>(values, detail::to_shape(shape), device);
}

// And for the empty one, of rank 0.

template <class T, detail::DeviceTag Device = Host>
auto empty(detail::NoAxes /*shape*/, Device device = {}) {
  return sinter::empty<T>(Shape<0>{}, device);
}
template <class T, detail::DeviceTag Device = Host>
auto zeros(detail::NoAxes /*shape*/, Device device = {}) {
  return sinter::zeros<T>(Shape<0>{}, device);
}
template <class T, detail::DeviceTag Device = Host>
auto ones(detail::NoAxes /*shape*/, Device device = {}) {
  return sinter::ones<T>(Shape<0>{}, device);
}
template <class T, detail::DeviceTag Device = Host>
auto rand(detail::NoAxes /*shape*/, Device device = {}) {
  return sinter::rand<T>(Shape<0>{}, device);
}
template <class T, detail::DeviceTag Device = Host>
auto randn(detail::NoAxes /*shape*/, Device device = {}) {
  return sinter::randn<T>(Shape<0>{}, device);
}
template <class T, detail::Number N, detail::DeviceTag Device = Host>
auto full(detail::NoAxes /*shape*/, N value, Device device = {}) {
  return sinter::full<T>(Shape<0>{}, value, device);
}

}  // namespace sinter
