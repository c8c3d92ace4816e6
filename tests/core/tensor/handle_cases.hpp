#pragma once

// Making tensors and sharing them: handles, factories, element types and the user's memory.

#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "core/tensor/small_tensors.hpp"

namespace sinter::test {
namespace {

struct NumberOrTensor {
  static bool is_tensor(double /*number*/) { return false; }
  static bool is_tensor(const Tensor<float, 0, Device>& /*tensor*/) { return true; }
};

TEST_CASE("of overloads for a number and for a tensor, an expression of rank 0 takes the tensor's") {
  static_assert(!std::is_convertible_v<Tensor<float, 0, Device>, double>);
  CHECK(NumberOrTensor::is_tensor(sum(counting(2, 2))));
  CHECK_FALSE(NumberOrTensor::is_tensor(sum(counting(2, 2)).item()));
}

TEST_CASE("a tensor is a shared handle") {
  const Matrix x = counting(2, 2);
  Matrix y = x;
  const Matrix copy = clone(x);
  y += 1;
  check_equal(x, {1, 2, 3, 4});
  y = y + 1;
  check_equal(x, {1, 2, 3, 4});
  check_equal(y, {2, 3, 4, 5});
  check_equal(copy, {0, 1, 2, 3});
  CHECK_EQ(eval(x).data(), x.data());
  CHECK_EQ(x.to(device).data(), x.data());
  CHECK_EQ(reshape(x, {4}).data(), x.data());
  CHECK_NE(reshape(x.t(), {4}).data(), x.data());

  select<1>(x, 0).assign(8);
  x *= select<0>(y, 0);
  x -= 1;
  x.t() /= 2;
  check_equal(x, {7.5, 2.5, 7.5, 5.5});
  const Tensor on_host = x.t().to(Host{});
  CHECK_EQ(on_host(1, -2), 2.5);
  check_equal(on_host.to(device), {7.5, 7.5, 2.5, 5.5});
}

TEST_CASE("factories") {
  const std::vector<float> v{1, 2};
  const Matrix x = zeros<float>({v.size(), 3}, device);
  CHECK(sizes(x) == Sizes{2, 3});
  CHECK(x.strides() == Shape<2>{{3, 1}});
  CHECK_EQ(x.numel(), 6);
  check_equal(x, Values(6, 0));
  check_equal(ones<float>(x.shape(), device), Values(6, 1));
  check_equal(zeros_like(x + 1), Values(6, 0));
  check_equal(full<float>({2}, 0.5, device), {0.5, 0.5});
  check_equal(arange<float>(3, device), {0, 1, 2});
  check_equal(from_vector<float>(v, {2, 1}, device), {1, 2});
  check_equal(from_vector<float>({1, 0.5, v.size(), 4}, {2, 2}, device), {1, 0.5, 2, 4});
  check_equal(from_vector<bool>(std::vector<bool>{true, false}, {2}, device), {1, 0});
  CHECK(sizes(empty<float>({0, 5}, device)) == Sizes{0, 5});
  CHECK_EQ(scalar<float>(7, device).item(), 7);
  CHECK_EQ(zeros<float>({}, device).item(), 0);
  CHECK_EQ(full<float>({}, 3, device).item(), 3);
  CHECK_EQ(reshape(ones<float>({1}, device), {}).item(), 1);
  static_assert(std::same_as<decltype(ones<float>({})), Tensor<float, 0, Host>>);
  static_assert(std::same_as<decltype(randn<double>({5})), Tensor<double, 1, Host>>);
}

TEST_CASE("element types follow the tensor") {
  using Bytes = Tensor<std::uint8_t, 1, Device>;
  using Halves = Tensor<float16, 1, Device>;
  static_assert(std::same_as<decltype(Halves() * 0.5)::value_type, float16>);
  static_assert(std::same_as<decltype(sum(Halves()))::value_type, float16>);
  static_assert(std::same_as<decltype(2 * Bytes())::value_type, std::uint8_t>);
  static_assert(std::same_as<decltype(sum(Bytes()))::value_type, std::int64_t>);
  static_assert(std::same_as<decltype(sum(Vector() > 0))::value_type, std::int64_t>);
  static_assert(std::same_as<decltype(where(Vector() > 0, 1, 0.5))::value_type, float>);
  check_equal(from_vector<float16>({0.1, 0.2}, {2}, device) == 0.1, {1, 0});
  check_equal(cast<std::int32_t>(from_vector<float>({-1.9, 3e9, not_a_number}, {3}, device)),
              {-1, INT32_MIN, INT32_MIN});
}

TEST_CASE("wrap uses the caller's memory, and keeps its owner") {
  const Matrix memory = counting(2, 3);
  float* data = memory.data();
  wrap(data, {2}, device) += 1;
  check_equal(memory, {1, 2, 2, 3, 4, 5});
  check_equal(wrap(data + 5, {2, 2}, {-3, -1}, device), {5, 4, 2, 2});

  const auto owner = std::make_shared<int>();
  Vector view = select<0>(wrap(data, memory.shape(), device, owner), 1);
  CHECK_EQ(owner.use_count(), 2);
  view = Vector();
  synchronize(device);
  CHECK_EQ(owner.use_count(), 1);

  const Vector fixed = wrap(static_cast<const float*>(data), {6}, device);
  check_throws<ValueError>([&] { slice<0>(fixed, 0, 2) += 1; }, {"const memory", "clone"});
  check_equal(fixed + 1, {2, 3, 3, 4, 5, 6});
  check_throws<ValueError>([&] { wrap(static_cast<float*>(nullptr), {2}, device); }, {"wrap: the pointer is null"});
  auto* odd = reinterpret_cast<float*>(reinterpret_cast<char*>(data) + 1);
  check_throws<ValueError>([&] { wrap(odd, {2}, device); }, {"wrap: the pointer must be aligned"});
  check_throws<ValueError>([&] { wrap(data, {3}, {INT64_MAX}, device); }, {"wrap: strides", "too large"});
  CHECK(values(wrap(static_cast<float*>(nullptr), {0}, device) + 1).empty());
}

}  // namespace
}  // namespace sinter::test
