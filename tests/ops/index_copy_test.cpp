// index_copy: against a plain loop that writes in order.

#include "support/mirrored.hpp"
#include "support/trials.hpp"

#ifdef __CUDACC__
#include <cuda_profiler_api.h>

#include "cuda/staging.hpp"
#endif

namespace sinter::test::index_copy_cases {
namespace {

plain::Array copied(plain::Array target, int axis, const plain::Array& indices, const plain::Array& given) {
  Sizes shape = target.shape;
  const Index length = shape[axis];
  const Index inner = target.layout().strides[axis];
  const Index count = std::ssize(indices.cells);
  shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(), indices.shape.end());
  const plain::Array all = broadcast_to(given, shape);
  for (Index i = 0; i < std::ssize(all.cells); ++i) {
    const Index place = (static_cast<Index>(indices.cells[i / inner % count].value) + length) % length;
    target.cells[(i / inner / count * length + place) * inner + i % inner] = all.cells[i];
  }
  return target;
}

template <class T, class I>
void check_middle_axis(Trial& t) {
  const auto [l, count, n] = t.sizes<3>(0.3);
  const Index length = 1 + t.below(count + 3);
  const auto picks = t.indices<I>(length, count);
  const auto given = t.input<T>(t.or_one(l), t.or_one(count), t.or_one(n));
  const auto target = t.writable<T>({0, 2, 1}, l, length, n);
  t.run([x = t.tensor(target), i = t.tensor(picks), v = t.tensor(given)] { index_copy<1>(x, i, v); });
  t.verify(target, copied(t.read(target), 1, t.read(picks), t.read(given)));
}

TEST_CASE("index_copy of any layout: the last of repeated indices wins") {
  trials("index_copy of float", check_middle_axis<float, Index>);
  trials("index_copy of bool", check_middle_axis<bool, std::uint8_t>);
  trials("index_copy of a map in bfloat16, at indices of two axes", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>(0.3);
    const Index length = 1 + t.below(m * n + 3);
    const auto picks = t.indices<std::int32_t>(length, m, n);
    const auto a = t.input<bfloat16>(l, m, n);
    const auto b = t.input<bfloat16>(n);
    const auto target = t.writable<bfloat16>({0, 2, 1}, l, length);
    t.run([x = t.tensor(target), i = t.tensor(picks), v = t.tensor(a) * t.tensor(b)] { index_copy<-1>(x, i, v); });
    t.verify(target, copied(t.read(target), 1, t.read(picks), t.read(a) * t.read(b)));
  });
}

TEST_CASE("index_copy of many indices, on both sides of what one launch takes") {
  for (const Index count : {4096, 4097, 30'000}) {
    std::vector<Index> picks(count);
    for (Index i = 0; i < count; ++i) picks[i] = i * i % 9001 - 4000;
    const Tensor indices = from_vector<Index>(picks, {count}, device);
    const Tensor given = reshape(arange<float>(2 * count, device), {count, 2});
    const Tensor target = full<float>({6000, 2}, -1, device);
    const Values expected = values_of(copied(mirror(target), 0, mirror(indices), mirror(given)));
    check_equal(index_copy<0>(target, indices, given), expected);
  }
}

TEST_CASE("index_copy reads its values and its indices before it writes") {
  const Tensor x = arange<float>(600, device);
  const Tensor reversed = eval(599 - arange<Index>(600, device));
  check_equal(index_copy<0>(x, reversed, x), values(reversed));

  const Tensor rows = reshape(arange<float>(6, device), {3, 2});
  check_equal(index_copy<0>(rows, scalar<Index>(0, device), slice<0>(select<1>(rows, 0), 0, 2) + 10),
              {10, 12, 2, 3, 4, 5});

  const Tensor order = from_vector<Index>({2, 0, 1}, {3}, device);
  check_equal(index_copy<0>(order, order, arange<Index>(3, device)), {1, 2, 0});
  check_equal(index_copy<0>(order, slice<0>(order, 0, 2), 7), {1, 7, 7});
}

TEST_CASE("index_copy computes a rope into a slice of a cache") {
  const Tensor caches = zeros<float>({2, 2, 3, 8}, device);
  const Tensor keys = select<0>(caches, 1);
  const Tensor qkv = reshape(arange<float>(48, device), {6, 1, 8});
  const Tensor position = zeros<Index>({1}, device);
  const auto step = [&] {
    index_copy<-2>(keys, position, rope(slice<0>(qkv, 2, 4), position));
    position += 1;
  };
  const auto replay = capture(device, step);
  for (int i = 0; i < 3; ++i) replay();
  check_close(keys, values(rope(broadcast_to(slice<0>(qkv, 2, 4), {2, 3, 8}), arange<Index>(3, device))), 1e-6);
  check_equal(select<0>(caches, 0), Values(48, 0));

  const Values before = values(caches);
  check_throws<IndexError>([&] { replay(), values(caches); }, {"index 3", "size 3"});
  check_equal(caches, before);
}

TEST_CASE("one bad index keeps index_copy from writing anything") {
  for (const Index count : {3, 5000}) {
    const Tensor target = zeros<float>({5000}, device);
    const Tensor indices = arange<Index>(count, device);
    select<0>(indices, -1).assign(-5001);
    const Tensor given = ones<float>({count}, device);
    check_throws<IndexError>([&] { values(index_copy<0>(target, indices, given)); }, {"index -5001", "size 5000"});
    check_equal(target, Values(5000, 0));
  }
}

TEST_CASE("index_copy refuses what it cannot write") {
  const Tensor x = zeros<float>({4}, device);
  const Tensor indices = arange<Index>(2, device);
  check_throws<ShapeError>([&] { index_copy<0>(x, indices, x); }, {"index_copy", "[4] to [2]"});
  const Tensor repeated = broadcast_to(slice<0>(x, 0, 1), {2});
  check_throws<ValueError>([&] { index_copy<0>(repeated, indices, 1); }, {"index_copy", "share memory"});
}

#ifdef __CUDACC__
TEST_CASE("ropes of 1 and of 4096 keys into a cache" * only_in_child) {
  const Tensor cache = zeros<float>({2, 4096, 8}, device);
  const Tensor keys = transpose<0, 1>(slice<1>(ones<float>({4096, 6, 8}, device), 2, 4));
  const Tensor positions = arange<Index>(4096, device);
  const auto store = [&](Index count) {
    index_copy<-2>(cache, slice<0>(positions, 0, count), rope(slice<1>(keys, 0, count), slice<0>(positions, 0, count)));
  };
  store(1);
  cudaProfilerStart();
  store(1), store(4096);
  cudaProfilerStop();
  check_close(cache, values(rope(keys, positions)), 1e-6);
}

TEST_CASE("index_copy of a rope is one launch and no wait" * only_on_simulator) {
  const Trace trace("ropes of 1 and of 4096 keys into a cache");
  CHECK_EQ(trace.count("kernel"), 2);
  CHECK_EQ(trace.count("copy") + trace.count("fill") + trace.count("wait") + trace.allocations(), 0);
}
#endif

}  // namespace
}  // namespace sinter::test::index_copy_cases
