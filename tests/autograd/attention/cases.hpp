#pragma once

// Inputs that other libraries got wrong, what is refused, and what attention promises of memory.

#include "trials.hpp"

namespace sinter::test::attending {

template <class T = float, std::size_t Rank>
auto given(const std::vector<float>& elements, const detail::Extent (&shape)[Rank]) {
  return from_vector<T>(std::vector<T>(elements.begin(), elements.end()), shape, device);
}

inline Tensor<Index, 0, Device> count_of(Index keys) { return reshape(full<Index>({1}, keys, device), Shape<0>{}); }

TEST_CASE("attention skips tiles that are wholly masked, and a query may see none") {
  const Variable q = parameter(ones<float>({2, 1}, device));
  const Variable k = parameter(zeros<float>({130, 1}, device));
  const Variable v = parameter(eval(reshape(arange<float>(130, device), {130, 1})));
  std::vector<bool> keeps(260);
  keeps[128] = keeps[129] = true;
  const Variable result = attention(q, k, v, from_vector<bool>(keeps, {2, 130}, device));
  check_close(result, {128.5, 0});
  Variable(sum(result)).backward();
  const auto last_two = [](double first, double second) {
    Values all(128);
    all.insert(all.end(), {first, second});
    return all;
  };
  check_close(k.grad(), last_two(-0.25, 0.25));
  check_close(v.grad(), last_two(0.5, 0.5));
  check_equal(q.grad(), {0, 0});
}

TEST_CASE("a key head serves neighbouring heads of the queries") {
  const Variable v = parameter(given({1, 3, 10, 30}, {2, 2, 1}));
  const Variable result = attention(zeros<float>({4, 1, 1}, device), zeros<float>({2, 2, 1}, device), v);
  check_close(result, {2, 2, 20, 20});
  Variable(sum(result * given({1, 2, 3, 4}, {4, 1, 1}))).backward();
  check_close(v.grad(), {1.5, 1.5, 3.5, 3.5});
}

TEST_CASE("queries at the end of a cache see its past, and nothing beyond its count") {
  const Tensor q = zeros<float>({2, 1}, device);
  check_close(attention(q, zeros<float>({4, 1}, device), given({1, 2, 6, 11}, {4, 1}), causal_from_end), {3, 5});

  const auto unwritten = static_cast<float>(not_a_number);
  const Variable k = parameter(given({0, 0, 0, 0, unwritten, unwritten}, {6, 1}));
  const Variable v = parameter(given({1, 2, 6, 11, unwritten, unwritten}, {6, 1}));
  const Variable result = attention(q, k, v, key_count(count_of(4)), causal_from_end);
  check_close(result, {3, 5});
  Variable(sum(result)).backward();
  check_close(v.grad(), {7.0 / 12, 7.0 / 12, 7.0 / 12, 0.25, 0, 0});
  check_equal(k.grad(), Values(6));
  check_equal(attention(q, detach(k), detach(v), key_count(count_of(0))), {0, 0});
}

TEST_CASE("scores of any size give a mean of the values, and its gradient") {
  // Masks that add the lowest float leave a row of equal scores, whose log-sum-exp no float holds.
  const Variable v = parameter(given({1, 2, 6}, {3, 1}));
  const Tensor zero = zeros<float>({3, 1}, device);
  const Variable result = attention(slice<0>(zero, 0, 1), zero, v, biased_by(full<float>({1, 3}, -3.4e38, device)));
  check_close(result, {3});
  result.backward();
  check_close(v.grad(), {1.0 / 3, 1.0 / 3, 1.0 / 3});

  check_equal(attention(given({1e15F}, {1, 1}), given({3e15F, -3e15F, 1e15F}, {3, 1}), detach(v)), {1});
  check_equal(attention(given<float16>({1}, {1, 1}), given<float16>({0, -0.00024F, -0.0002F}, {3, 1}),
                        full<float16>({3, 1}, 65504, device)),
              {65504});
  check_close(
      attention(ones<float>({1, 1}, device), given({0, static_cast<float>(not_a_number), 1}, {3, 1}), detach(v)),
      {not_a_number});
}

TEST_CASE("dropout keeps each weight with its probability, and draws nothing where it drops none") {
  const Tensor zero = zeros<float>({4, 64, 1}, device);
  const Tensor one = ones<float>({4, 64, 1}, device);
  manual_seed(3);
  const Values kept = values(attention(zero, zero, one, dropped(0.3)));
  double mean = 0, variance = 0;
  for (const double share : kept) {
    mean += share / 256;
    variance += (share - 1) * (share - 1) / 256;
  }
  // Each result is a mean of 64 draws of variance 0.3 / 0.7. Both bounds are four deviations.
  CHECK_LT(std::abs(mean - 1), 0.021);
  CHECK_LT(std::abs(variance / (0.3 / 0.7 / 64) - 1), 0.36);
  check_equal(attention(zero, zero, one, dropped(1)), Values(256));

  manual_seed(3);
  check_close(attention(zero, zero, one, dropped(0)), Values(256, 1));
  check_equal(attention(zero, zero, one, dropped(0.3)), kept);
}

TEST_CASE("a rope of the queries, a bias from positions and two masks are computed on the way") {
  Dice dice(1);
  const Tensor q = dice.tensor<float>(Shape<4>{{1, 2, 5, 8}});
  const Tensor kv = dice.tensor<float>(Shape<4>{{1, 1, 70, 8}});
  const Tensor queries = arange<Index>(5, device) + 65;
  const Tensor keys = arange<Index>(70, device);
  const auto distance = unsqueeze<1>(queries) - keys;
  const auto bias = given({-0.5, -0.25}, {2, 1, 1}) * cast<float>(distance);
  const auto mixed = attention(rope(q, queries), kv, kv, biased_by(bias), distance < 20, keys != 60, causal_from_end);
  if (on_cuda) CHECK_EQ(explain(mixed).find("\n2. "), std::string::npos);

  Reference reference{array_of(rope(q, queries)), array_of(kv), array_of(kv)};
  reference.bias = array_of(unsqueeze<0>(bias));
  reference.mask = array_of(reshape(eval(distance < 20 && keys != 60), {1, 1, 5, 70}));
  reference.is_causal = reference.is_from_end = true;
  check_close(mixed, reference.run(array_of(q)));
}

TEST_CASE("gradients that share memory add up") {
  Dice dice(2);
  const Variable x = parameter(dice.tensor<float>(Shape<4>{{1, 2, 40, 6}}));
  // Thirds of one projection, two that overlap, and one value for all.
  for (const auto& first : {std::array<Index, 3>{0, 2, 4}, {0, 1, 4}, {3, 3, 3}}) {
    const auto part = [&](std::size_t i) { return eval(slice<3>(x, first[i], first[i] + 2)); };
    Reference reference{array_of(detach(part(0))), array_of(detach(part(1))), array_of(detach(part(2)))};
    const Tensor cotangent = dice.tensor<float>(Shape<4>{{1, 2, 40, 2}});
    reference.run(array_of(cotangent));
    Values expected(480);
    const Array* parts[] = {&reference.q, &reference.k, &reference.v};
    for (std::size_t i = 0; i < 480; ++i)
      expected[i % 160 / 2 * 6 + static_cast<std::size_t>(first[i / 160]) + i % 2] += parts[i / 160]->gradient[i % 160];
    detail::trainable_of(x)->clear_gradient();
    Variable(sum(attention(part(0), part(1), part(2)) * cotangent)).backward();
    check_close(x.grad(), expected);
  }
}

TEST_CASE("the target of an attention may be an operand, or wider than its result") {
  for (std::size_t written = 0; written < 3; ++written) {
    Dice dice(3);
    const Shape<4> shape{{1, 1, 140, 2}};
    const Tensor<float, 4, Device> x[] = {dice.tensor<float>(shape), dice.tensor<float>(shape),
                                          dice.tensor<float>(shape)};
    const Values expected = Reference{array_of(x[0]), array_of(x[1]), array_of(x[2])}.run(array_of(x[0]));
    check_close(select<0>(empty<float>({2, 1, 140, 2}, device).assign(attention(x[0], x[1], x[2])), 1), expected);
    check_close(x[written].assign(attention(x[0], x[1], x[2])), expected);
  }
}

TEST_CASE("a tracked attention and its views are row-major, however its heads lie") {
  const Variable x = transpose<1, 2>(parameter(Dice(7).tensor<float>(Shape<4>{{2, 5, 3, 4}})));
  const Values expected = values(attention(detach(x), detach(x), detach(x)));
  const Variable whole = attention(x, x, x);
  const Variable viewed = unsqueeze<0>(attention(x, x, x));
  CHECK_EQ(whole.value().strides(), Shape<4>{{60, 20, 4, 1}});
  CHECK_EQ(select<0>(viewed.value(), 0).strides(), Shape<4>{{60, 20, 4, 1}});
  check_equal(whole, expected);
  check_equal(viewed, expected);
}

TEST_CASE("an attention may have no examples, queries, keys or values") {
  for (const auto& size : {std::array<Index, 4>{0, 2, 3, 4}, {2, 0, 3, 4}, {2, 2, 0, 4}, {2, 2, 3, 0}}) {
    const Variable q = parameter(ones<float>({size[0], size[1], 4}, device));
    const Variable k = parameter(ones<float>({size[0], size[2], 4}, device));
    const Variable result = attention(q, k, ones<float>({size[0], size[2], size[3]}, device), causal);
    CHECK_EQ(sizes(result), Sizes{size[0], size[1], size[3]});
    check_equal(result, Values(static_cast<std::size_t>(result.numel())));
    Variable(sum(result)).backward();
    check_equal(q.grad(), Values(static_cast<std::size_t>(q.numel())));
    check_equal(k.grad(), Values(static_cast<std::size_t>(k.numel())));
  }
}

TEST_CASE("attention refuses what it cannot mean") {
  const Tensor q = ones<float>({2, 6, 3, 4}, device);
  const Tensor kv = ones<float>({2, 2, 5, 4}, device);
  const Tensor four_heads = ones<float>({2, 4, 5, 4}, device);
  check_throws<ShapeError>([&] { attention(q, four_heads, four_heads); },
                           {"4 heads of k and v", "do not divide the 6"});
  check_throws<ShapeError>([&] { attention(q, kv, kv, biased_by(kv)); }, {"bias", "[2, 2, 5, 4] to [2, 6, 3, 5]"});
  check_throws<ShapeError>([&] { attention(q, kv, kv, key_count(ones<Index>({2}, device))); },
                           {"[2] to [2, 6]", "[batch, 1]"});
  const Tensor endless = broadcast_to(ones<float>({4}, device), {Index{1} << 31, 4});
  check_throws<ShapeError>([&] { attention(q, endless, endless); }, {"2^30 keys"});
  check_throws<ValueError>([] { dropped(1.5); }, {"from 0 to 1", "1.5"});
  check_throws<ValueError>([] { scaled_by(inf); }, {"finite"});
  const Tensor target = full<float>(q.shape(), 7, device);
  for (const Index count : {-1, 6}) {
    check_throws<IndexError>([&] { values(target.assign(attention(q, kv, kv, key_count(count_of(count))))); },
                             {"key count must be from 0 to the 5 keys", count < 0 ? "not -1" : "not 6"});
  }
  check_equal(target, Values(144, 7));
  check_close(attention(q, kv, kv, key_count(count_of(5))), Values(144, 1));

  const Tensor mask = ones<bool>({5}, device);
  const Variable loss = sum(attention(parameter(q), kv, kv, mask));
  mask.assign(false);
  check_throws<StaleError>([&] { loss.backward(); }, {"[5] that attention saved"});
}

TEST_CASE("the memory of both passes grows with the length, not with its square") {
  // A simulator takes too long over more.
  constexpr Index length = on_cuda ? 512 : 4096;
  constexpr Index heads = on_cuda ? 1 : 8;
  constexpr Index width = on_cuda ? 8 : 64;
  const auto leaf = [] { return parameter(ones<float>({heads, length, width}, device)); };
  const Variable q = leaf(), k = leaf(), v = leaf();
  const Variable of_keys = parameter(zeros<float>({length}, device));
  // The peak is that of the whole program, so this brings what is in use up to it.
  const MemoryStats stats = memory_stats(device);
  const Tensor ballast = empty<std::uint8_t>({stats.peak_in_use - stats.in_use}, device);
  const std::size_t before = memory_stats(device).in_use;
  Variable(sum(attention(q, k, v, biased_by(of_keys), causal))).backward();
  // The result, its gradient and those of q, k and v, and little more: at the larger size, 50 MB.
  CHECK_LT(memory_stats(device).peak_in_use - before, 6 * heads * length * width * sizeof(float) + 16384);
  check_close(sum(v.grad()), {heads * length * width}, 1e-4);
}

TEST_CASE("MultiheadAttention takes a padding mask or lengths, and drops weights only in training") {
  manual_seed(4);
  nn::MultiheadAttention<float, Device> mha(8, 2, device, {.dropout = 0.5});
  CHECK_EQ(mha.settings(), "embed_dim=8, num_heads=2, dropout=0.5");
  // As many examples as queries, so that a plain mask of two axes would mean something else.
  const Tensor x = Dice(4).tensor<float>(Shape<3>{{3, 3, 8}});
  const Tensor lengths = given<Index>({3, 1, 2}, {3});
  const Tensor keeps = arange<Index>(3, device) < unsqueeze<1>(lengths);
  const Values in_training = values(mha(x, x, x, nn::key_mask(keeps)));
  mha.eval();
  Values expected;
  for (const Index example : {0, 1, 2}) {
    const Tensor whole = slice<0>(x, example, example + 1);
    const Tensor unpadded = slice<1>(whole, 0, select<0>(lengths, example).item());
    for (const double value : values(mha(whole, unpadded, unpadded))) expected.push_back(value);
  }
  check_close(mha(x, x, x, nn::key_mask(keeps)), expected);
  check_close(mha(x, x, x, key_count(lengths)), expected);
  check_close(mha(x, x, x, key_count(eval(unsqueeze<1>(lengths)))), expected);
  CHECK_NE(difference(in_training, expected, 0.01), "");
  check_throws<ValueError>([] { nn::MultiheadAttention<float, Device>(8, 2, device, {.dropout = 2}); }, {"not 2"});
}

TEST_CASE("one graph serves every length of a cache, and drops other weights at each replay") {
  Dice dice(5);
  const Tensor q = dice.tensor<float>(Shape<4>{{1, 2, 1, 8}});
  const Tensor cache = dice.tensor<float>(Shape<4>{{1, 1, 700, 8}});
  const Tensor count = count_of(1);
  const Tensor result = zeros_like(q), thinned = zeros_like(q);
  const auto replay = capture(device, [&] {
    result.assign(attention(q, cache, cache, key_count(count)));
    thinned.assign(attention(q, cache, cache, dropped(0.5)));
  });
  Values earlier;
  for (const Index keys : {1, 700, 129, 64, 385}) {
    count.assign(keys);
    replay();
    Reference reference{array_of(q), array_of(cache), array_of(cache)};
    reference.counts = everywhere(static_cast<double>(keys));
    check_close(result, reference.run(array_of(q)));
    CHECK(values(thinned) != earlier);
    earlier = values(thinned);
  }
}

}  // namespace sinter::test::attending
