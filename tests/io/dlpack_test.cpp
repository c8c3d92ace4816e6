#include "sinter/dlpack.hpp"

#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "support/test.hpp"

using namespace sinter;
using namespace sinter::test;

namespace {

constexpr DLDeviceType device_type = on_cuda ? kDLCUDA : kDLCPU;

/// Another library's tensor of the floats 1 to 6, as a 2 by 3 matrix.
struct Producer {
  Producer() {
    managed.version = {1, 0};
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensorVersioned* self) { ++static_cast<Producer*>(self->manager_ctx)->deletions; };
    managed.dl_tensor = {memory.data(), {device_type, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 0};
  }
  Tensor<float, 2, Device> import() { return from_dlpack<float, 2, Device>(&managed); }

  Tensor<float, 1, Device> memory = from_vector<float>({1, 2, 3, 4, 5, 6}, {6}, device);
  std::int64_t shape[2] = {2, 3};
  std::int64_t strides[2] = {3, 1};
  DLManagedTensorVersioned managed = {};
  int deletions = 0;
};

template <class T>
void check_type(DLDataTypeCode code, int bits) {
  const Tensor x = from_vector<T>({T(1), T(0)}, {2}, device);
  DLManagedTensorVersioned* managed = to_dlpack(x);
  const DLDataType type = managed->dl_tensor.dtype;
  CHECK_EQ(Sizes{type.code, type.bits, type.lanes}, Sizes{code, bits, 1});
  const Tensor back = from_dlpack<T, 1, Device>(managed);
  CHECK(back.data() == x.data());
  check_equal(back, {1, 0});
}

template <class Kind, class Change>
void check_refused(Change change, std::string_view phrase, int line = __builtin_LINE()) {
  Producer producer;
  change(producer.managed.dl_tensor, producer.managed);
  check_throws<Kind>([&] { producer.import(); }, {"from_dlpack: ", phrase}, __FILE__, line);
  CHECK_EQ(producer.deletions, 1);
}

}  // namespace

TEST_CASE("every element type goes both ways without a copy") {
  check_type<float>(kDLFloat, 32);
  check_type<double>(kDLFloat, 64);
  check_type<float16>(kDLFloat, 16);
  check_type<bfloat16>(kDLBfloat, 16);
  check_type<std::int32_t>(kDLInt, 32);
  check_type<std::int64_t>(kDLInt, 64);
  check_type<std::int8_t>(kDLInt, 8);
  check_type<std::uint8_t>(kDLUInt, 8);
  check_type<bool>(kDLBool, 8);
}

TEST_CASE("an export describes a view, and keeps its memory until the deleter runs on any thread") {
  const Producer producer;
  auto owner = std::make_shared<int>();
  DLManagedTensorVersioned* managed =
      to_dlpack(slice<1>(wrap(producer.memory.data(), {2, 3}, device, owner), 1, 3).t());
  const DLTensor& view = managed->dl_tensor;
  CHECK_EQ(managed->version.major, 1);
  CHECK_EQ(managed->flags, 0);
  CHECK_EQ(Sizes{view.device.device_type, view.device.device_id}, Sizes{device_type, 0});
  CHECK_EQ(Sizes(view.shape, view.shape + view.ndim), Sizes{2, 2});
  CHECK_EQ(Sizes(view.strides, view.strides + view.ndim), Sizes{1, 3});
  CHECK(static_cast<char*>(view.data) + view.byte_offset == static_cast<void*>(producer.memory.data() + 1));
  CHECK_EQ(owner.use_count(), 2);
  std::thread(managed->deleter, managed).join();
  CHECK_EQ(owner.use_count(), 1);
}

TEST_CASE("expressions, scalars, empty tensors and the plain struct go both ways") {
  const Tensor x = from_vector<float>({1, 2}, {2}, device);
  check_equal(from_dlpack<float, 1, Device>(to_dlpack(2 * x + 1)), {3, 5});
  check_equal(from_dlpack<float, 1, Device>(to_dlpack<DLManagedTensor>(x)), {1, 2});
  CHECK_EQ(from_dlpack<float, 0, Device>(to_dlpack(select<0>(x, 1))).item(), 2);
  DLManagedTensorVersioned* nothing = to_dlpack(empty<float>({3, 0}, device));
  CHECK(nothing->dl_tensor.data == nullptr);
  CHECK_EQ(sizes(from_dlpack<float, 2, Device>(nothing)), Sizes{3, 0});
  check_throws<ValueError>([] { (void)to_dlpack(Tensor<float, 1, Device>{}); }, {"to_dlpack", "not bound"});
}

TEST_CASE("an import follows offsets and strides") {
  Producer producer;
  DLTensor& view = producer.managed.dl_tensor;
  SUBCASE("null strides are row-major") {
    view.strides = nullptr;
    check_equal(producer.import(), {1, 2, 3, 4, 5, 6});
  }
  SUBCASE("negative") {
    view.byte_offset = 2 * sizeof(float);
    view.strides[1] = -1;
    check_equal(2 * producer.import() + 1, {7, 5, 3, 13, 11, 9});
  }
  SUBCASE("zero, from a start that is not aligned for vectors") {
    view.byte_offset = sizeof(float);
    view.strides[0] = 0;
    check_equal(2 * producer.import() + 1, {5, 7, 9, 5, 7, 9});
  }
  SUBCASE("in a later minor version, with no deleter") {
    producer.managed.version.minor = 99;
    producer.managed.deleter = nullptr;
    check_equal(producer.import(), {1, 2, 3, 4, 5, 6});
  }
}

TEST_CASE("an import is written in place, and given back once, after its last view") {
  Producer producer;
  {
    const Tensor row = select<0>(producer.import(), 1);
    row += 10;
    CHECK_EQ(producer.deletions, 0);
  }
  CHECK_EQ(producer.deletions, 1);
  check_equal(producer.memory, {1, 2, 3, 14, 15, 16});
}

TEST_CASE("read-only memory stays so in both directions") {
  Producer producer;
  producer.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  const Tensor x = producer.import();
  check_throws<ValueError>([&] { select<0>(x, 1) += 10; }, {"const memory", "clone"});
  check_equal(x, {1, 2, 3, 4, 5, 6});
  DLManagedTensorVersioned* managed = to_dlpack(x.t());
  CHECK_EQ(managed->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  managed->deleter(managed);
  check_throws<ValueError>([&] { (void)to_dlpack<DLManagedTensor>(x); }, {"read-only", "clone"});
}

TEST_CASE("a tensor that is refused is still given back, once") {
  check_refused<ValueError>([](auto& view, auto&) { view.dtype.bits = 64; }, "holds float64, not float32");
  check_refused<ValueError>([](auto& view, auto&) { view.dtype.code = kDLInt; }, "holds int32");
  check_refused<ValueError>([](auto& view, auto&) { view.dtype.lanes = 4; }, "vectors of 4");
  check_refused<ShapeError>([](auto& view, auto&) { view.ndim = 1; }, "has rank 1, not 2");
  check_refused<ShapeError>([](auto& view, auto&) { view.shape[0] = -2; }, "negative");
  check_refused<ShapeError>([](auto& view, auto&) { view.shape[0] = INT64_MAX; }, "too many elements");
  check_refused<ValueError>([](auto& view, auto&) { view.strides[0] = INT64_MIN; }, "too large");
  check_refused<ValueError>([](auto& view, auto&) { view.shape = nullptr; }, "shape is null");
  check_refused<ValueError>([](auto& view, auto&) { view.data = nullptr; }, "null");
  check_refused<ValueError>([](auto& view, auto&) { view.byte_offset = 1; }, "aligned");
  check_refused<ValueError>([](auto& view, auto&) { view.device.device_type = kDLMetal; }, "device type 8");
  check_refused<ValueError>([](auto& view, auto&) { view.device.device_type = on_cuda ? kDLCPU : kDLCUDA; },
                            on_cuda ? "Ask for Host" : "Ask for Cuda");
  check_refused<ValueError>([](auto& view, auto& managed) { view = {}, managed.version.major = 2; }, "version 2.0");
  check_throws<ValueError>([] { from_dlpack<float, 2, Device>(static_cast<DLManagedTensor*>(nullptr)); }, {"null"});
}

#ifdef __CUDACC__
TEST_CASE("memory that is not on the GPU that it claims is refused") {
  float on_host[6] = {};
  check_refused<ValueError>([&](auto& view, auto&) { view.data = on_host; }, "host memory");
}

TEST_CASE("an export is ready on the consumer's stream") {
  const Tensor x = from_vector<float>({1, 2}, {2}, device);
  const Tensor y = 2 * x + 1;
  const Stream consumer(device);
  const StreamScope scope(consumer);
  DLManagedTensorVersioned* managed = to_dlpack(y);
  std::vector<float> seen(2);
  REQUIRE(cudaMemcpyAsync(seen.data(), managed->dl_tensor.data, 8, cudaMemcpyDeviceToHost, consumer) == cudaSuccess);
  REQUIRE(cudaStreamSynchronize(consumer) == cudaSuccess);
  managed->deleter(managed);
  CHECK(seen == std::vector<float>{3, 5});
}

TEST_CASE("an import waits for its producer on any stream, and is finished with before it is given back") {
  Producer producer;
  synchronize(device);
  producer.managed.deleter = [](DLManagedTensorVersioned* self) {
    cudaMemsetAsync(self->dl_tensor.data, 0xFF, 24, nullptr);
    cudaStreamSynchronize(nullptr);
  };
  REQUIRE(cudaMemsetAsync(producer.memory.data(), 0, 12, nullptr) == cudaSuccess);
  Tensor x = producer.import();
  const Stream other(device);
  const StreamScope scope(other);
  const Tensor y = 2 * x + 1;
  x = Tensor<float, 2, Device>{};
  check_equal(y, {1, 1, 1, 9, 11, 13});
}
#endif
