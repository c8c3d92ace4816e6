#pragma once

// What must hold for any group. Each function is one rank's part, so threads and MPI processes run the same ones.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "sinter/distributed.hpp"
#include "sinter/nn.hpp"
#include "support/test.hpp"

namespace sinter::test {

using Group = distributed::Group<Device>;
using Matrix = Tensor<float, 2, Device>;
using Labels = Tensor<std::int64_t, 1, Device>;

inline constexpr Index pixels = 64;

inline auto digits_model(Device place, Index hidden = 100) {
  return nn::Sequential{nn::Linear(pixels, hidden, place), nn::ReLU{}, nn::Linear(hidden, 10, place)};
}
using DigitsModel = decltype(digits_model(device));

/// `first`, `first + step` and so on.
template <class T = float>
Tensor<T, 2, Device> counting(Index rows, Index columns, Device place, Index first = 0, Index step = 1) {
  std::vector<T> elements;
  for (Index i = 0; i < rows * columns; ++i) elements.push_back(static_cast<T>(first + i * step));
  return from_vector<T>(elements, {rows, columns}, place);
}

inline Values counted(Index count, Index first = 0, Index step = 1) {
  Values out;
  for (Index i = 0; i < count; ++i) out.push_back(static_cast<double>(first + i * step));
  return out;
}

template <class Model>
Values state_of(const Model& model) {
  Values all;
  detail::visit_state(model, [&](const std::string& /*name*/, const auto& entry) {
    for (const double value : values(detail::tensor_in(entry))) all.push_back(value);
  });
  return all;
}

/// How many ranks have exactly the values that this one has.
inline int ranks_with(const Group& group, const Values& mine) {
  const Values all = values(group.gather(from_vector<double>(mine, {mine.size()}, group.device())));
  int count = 0;
  for (int rank = 0; rank < group.size(); ++rank) {
    count += std::equal(mine.begin(), mine.end(), all.begin() + static_cast<Index>(mine.size()) * rank) ? 1 : 0;
  }
  return count;
}

inline void backward(const DigitsModel& model, const Matrix& x, const Labels& y) {
  const Variable loss = cross_entropy(model(track(x)), y);
  loss.backward();
}

inline void check_shard_and_gather(const Group& group) {
  for (const Index rows : {30, 31, 2, 0}) {
    const Matrix all = counting(rows, 3, group.device());
    const Matrix mine = group.shard(all);
    Index first = 0;
    const auto rows_of = [&](int rank) { return (rows + group.size() - 1 - rank) / group.size(); };
    for (int rank = 0; rank < group.rank(); ++rank) first += rows_of(rank);
    CHECK_EQ(mine.shape()[0], rows_of(group.rank()));
    check_equal(mine, counted(mine.numel(), 3 * first));
    CHECK(mine.storage().get() == all.storage().get());
    check_equal(group.shard(all.to(Host{})), values(mine));

    const Matrix joined = group.gather(mine);
    CHECK_EQ(joined.shape()[0], rows);
    check_equal(joined, counted(3 * rows));
    check_equal(group.gather(select<1>(mine, 1)), counted(rows, 1, 3));
  }
  const auto flags = from_vector<bool>({group.rank() == 0}, {1}, group.device());
  Values only_first(static_cast<std::size_t>(group.size()));
  only_first[0] = 1;
  check_equal(group.gather(flags), only_first);
}

template <class T>
void check_sum_of(const Group& group, Index columns) {
  const auto x = counting<T>(2, columns, group.device(), group.rank());
  CHECK(group.all_reduce(x).data() == x.data());
  check_equal(x, counted(2 * columns, group.size() * (group.size() - 1) / 2, group.size()));
}

inline void check_all_reduce(const Group& group) {
  for (const Index columns : {0, 1, 2500}) check_sum_of<float>(group, columns);
  check_sum_of<double>(group, 7);
  check_sum_of<std::int32_t>(group, 7);
  check_sum_of<std::int64_t>(group, 7);
  check_equal(group.all_reduce(full<std::int8_t>({1}, -7, group.device())), {-7.0 * group.size()});
  check_sum_of<std::uint8_t>(group, 7);
  check_sum_of<bfloat16>(group, 7);

  const Matrix x = counting(2, 2, group.device(), 1);
  const auto pending = x + x;
  group.all_reduce(select<1>(x, 0));
  const double n = group.size();
  check_equal(x, {n, 2, 3 * n, 4});
  check_equal(group.all_reduce(x + x), {2 * n * n, 4 * n, 6 * n * n, 8 * n});
  if (group.size() > 1) check_throws<StaleError>([&] { eval(pending); }, {});
  check_throws<ValueError>([&] { group.all_reduce(broadcast_to(slice<0>(x, 0, 1), {2, 2})); }, {"share memory"});
  check_throws<ValueError>([&] { group.all_reduce(Matrix()); }, {"all_reduce", "not bound"});
}

inline void check_broadcast(const Group& group) {
  const nn::Sequential model{nn::Linear(3, 5, group.device()), nn::BatchNorm1d(5, group.device())};
  detail::visit_state(model, [&]<class X>(const std::string& /*name*/, const X& entry) {
    using T = detail::ValueOf<X>;
    const auto tensor = detail::tensor_in(entry);
    const std::vector<T> filled(static_cast<std::size_t>(tensor.numel()), static_cast<T>(group.rank() + 1));
    detail::Runtime<Device>::upload(group.device(), *tensor.storage().get(), tensor.data(), nullptr, filled.data(),
                                    filled.size() * sizeof(T));
  });
  group.broadcast(model);
  const Values state = state_of(model);
  CHECK_GE(state.size(), 15 + 5 * 5);  // with the running mean and variance
  CHECK_EQ(std::count(state.begin(), state.end(), 1), state.size());

  const Matrix x = counting(2, 3, group.device(), 10 * group.rank());
  group.broadcast(x.t(), group.size() - 1);
  check_equal(x, counted(6, 10 * (group.size() - 1)));
  check_throws<ValueError>([&] { group.broadcast(x, group.size()); }, {"root must be a rank"});
}

/// A rank with no rows skips `backward` on every other step.
inline void check_training(const Group& group, Index rows) {
  constexpr int steps = 20;
  const Device place = group.device();
  manual_seed(1);
  const Matrix xs = randn<float>({steps * rows, pixels}, place);
  std::vector<std::int64_t> classes;
  for (Index row = 0; row < steps * rows; ++row) classes.push_back(row * 7 % 10);
  const Labels ys = from_vector<std::int64_t>(classes, {classes.size()}, place);

  manual_seed(2);
  const DigitsModel alone = digits_model(place);
  const Values start = state_of(alone);
  manual_seed(2 + group.rank());
  const DigitsModel together = digits_model(place);
  group.broadcast(together);
  const optim::SGD alone_optimizer(alone, {.lr = 0.02, .momentum = 0.9});
  const optim::SGD together_optimizer(together, {.lr = 0.02, .momentum = 0.9});

  for (int step = 0; step < steps; ++step) {
    const Matrix x = slice<0>(xs, step * rows, (step + 1) * rows);
    const Labels y = slice<0>(ys, step * rows, (step + 1) * rows);
    alone_optimizer.zero_grad();
    backward(alone, x, y);
    alone_optimizer.step();

    const Matrix mine = group.shard(x);
    together_optimizer.zero_grad();
    if (mine.shape()[0] > 0 || step % 2 == 0) backward(together, mine, group.shard(y));
    group.average_gradients(together, mine.shape()[0]);
    together_optimizer.step();
  }
  const Values weights = state_of(together);
  CHECK_NE(difference(weights, start, 1e-2), "");
  double largest = 0;
  const Values expected = state_of(alone);
  for (std::size_t i = 0; i < weights.size(); ++i) largest = std::max(largest, std::abs(weights[i] - expected[i]));
  CHECK_LE(largest, 1e-5);
  CHECK_EQ(ranks_with(group, weights), group.size());  // which no NaN would pass
}

template <class T>
void set_gradient(const nn::Parameter<T, 1, Device>& weight, double value) {
  const auto trainable = detail::trainable_of(weight);
  trainable->mark_gradient();
  trainable->flat_gradient().assign(value);
}

struct Mixed : nn::Module<Mixed> {
  explicit Mixed(Device place)
      : single(zeros<float>({5}, place)),
        tied(single),
        wide(zeros<double>({3}, place)),
        narrow(zeros<float16>({3}, place)),
        rare(zeros<float>({2}, place)),
        unused(zeros<float>({2}, place)) {}
  void visit(auto& visitor) {
    visitor("single", single), visitor("tied", tied), visitor("wide", wide), visitor("narrow", narrow);
    visitor("rare", rare), visitor("unused", unused);
  }

  nn::Parameter<float, 1, Device> single, tied;
  nn::Parameter<double, 1, Device> wide;
  nn::Parameter<float16, 1, Device> narrow;
  nn::Parameter<float, 1, Device> rare, unused;
};

/// Rank 0 has no rows and NaN for gradients. Rank r has 1000 r rows and the gradient 100 r, whose product no float16
/// holds. Only the last rank uses `rare`.
inline void check_weighting(const Group& group) {
  const Mixed model(group.device());
  const double gradient = group.rank() == 0 ? not_a_number : 100 * group.rank();
  set_gradient(model.single, gradient);
  set_gradient(model.wide, gradient);
  set_gradient(model.narrow, gradient);
  if (group.rank() == group.size() - 1) set_gradient(model.rare, 6);
  if (group.rank() == 0) set_gradient(model.unused, 7);  // left over from an earlier step
  group.average_gradients(model, 1000 * group.rank());

  const double means[] = {0, 100, 500 / 3.0};
  const double rare_means[] = {0, 6, 4};
  check_close(model.single.grad(), Values(5, means[group.size() - 1]), 1e-6);
  check_close(model.wide.grad(), Values(3, means[group.size() - 1]), 1e-14);
  check_close(model.narrow.grad(), Values(3, means[group.size() - 1]), 1e-3);
  check_close(model.rare.grad(), Values(2, rare_means[group.size() - 1]), 1e-6);
  if (group.size() > 1) CHECK(!detail::trainable_of(model.unused)->has_gradient());

  set_gradient(model.single, not_a_number);
  group.average_gradients(model, 0);
  check_equal(model.single.grad(), Values(5, 0));
  check_throws<ValueError>([&] { group.average_gradients(model, -1); }, {"negative"});

  const std::vector list{parameter(zeros<float>({2}, group.device()))};
  detail::trainable_of(list[0])->mark_gradient();
  list[0].grad().assign(group.rank());
  group.average_gradients(list, 4);
  check_close(list[0].grad(), Values(2, (group.size() - 1) / 2.0));
}

struct Numbers {
  Index size() const { return 31; }
  std::vector<Index> get_batch(const std::vector<Index>& indices) const { return indices; }
};

/// Must be the first to seed or draw in its group.
inline void check_randomness(const Group& group) {
  const auto noise = [&] { return values(randn<float>({4, 16}, group.device())); };
  CHECK_EQ(ranks_with(group, noise()), 1);
  manual_seed(3);
  CHECK_EQ(ranks_with(group, noise()), group.size());
  CHECK_EQ(ranks_with(group, values(dropout(counting(4, 16, group.device(), 1), 0.5))), 1);

  manual_seed(group.rank());
  const data::DataLoader loader(Numbers{},
                                {.batch_size = 5, .shuffle = true, .rank = group.rank(), .ranks = group.size()});
  Values mine;
  for (const std::vector<Index>& batch : loader) mine.insert(mine.end(), batch.begin(), batch.end());
  Values all = values(group.gather(from_vector<double>(mine, {mine.size()}, group.device())));
  CHECK(!std::is_sorted(mine.begin(), mine.end()));
  std::sort(all.begin(), all.end());
  CHECK(all == counted(31));
}

/// Every rank gets the error, and the group goes on.
inline void check_disagreements(const Group& group) {
  const bool is_odd_one = group.rank() == 1;
  const DigitsModel model = digits_model(group.device(), is_odd_one ? 50 : 100);
  const char* difference = "rank 0 has 0.weight as float [100, 64] where rank 1 has 0.weight as float [50, 64]";
  check_throws<ShapeError>([&] { group.broadcast(model); }, {"broadcast", difference, "same model"});
  check_throws<ShapeError>([&] { group.average_gradients(model, 1); }, {"average_gradients", difference});

  const std::vector<Matrix> list(is_odd_one ? 2 : 1, counting(1, 1, group.device()));
  check_throws<ShapeError>([&] { group.broadcast(list); }, {"rank 0 has nothing more where rank 1 has 1 as float"});

  manual_seed(group.rank());
  const DigitsModel unsent = digits_model(group.device());
  check_throws<ValueError>([&] { group.average_gradients(unsent, 1); }, {"weights differ", "broadcast(model)"});

  const Matrix x = counting(2, is_odd_one ? 3 : 4, group.device());
  check_throws<ShapeError>([&] { group.all_reduce(x); }, {"all_reduce", "float [2, 4]", "float [2, 3]"});
  check_throws<ShapeError>([&] { group.gather(x); }, {"gather", "rows of float [4]", "rows of float [3]"});
  check_throws<ValueError>([&] { is_odd_one ? group.gather(x) : group.all_reduce(x); },
                           {"rank 0 calls all_reduce while rank 1 calls gather"});
  check_throws<ValueError>([&] { group.broadcast(list[0], group.rank()); }, {"root is 0 on rank 0, but 1 on rank 1"});
  check_sum_of<float>(group, 3);
}

inline void check_everything(const Group& group) {
  check_randomness(group);
  check_shard_and_gather(group);
  check_all_reduce(group);
  if (group.size() > 1) check_disagreements(group);
  check_broadcast(group);
  check_weighting(group);
  for (const Index rows : {30, 31, 2}) check_training(group, rows);
}

/// Takes warm steps of the digits model, between calls of `mark()`.
template <class Mark>
void take_warm_steps(const Group& group, int steps, Mark mark) {
  const DigitsModel model = digits_model(group.device());
  const optim::SGD optimizer(model, {.lr = 0.1});
  const Matrix x = randn<float>({15, pixels}, group.device());
  const Labels y = from_vector<std::int64_t>(std::vector<std::int64_t>(15, 3), {15}, group.device());
  group.broadcast(model);
  for (int step = -2; step < steps; ++step) {  // The first step keeps some blocks, which the second replaces.
    if (step == 0) mark();
    optimizer.zero_grad();
    backward(model, x, y);
    group.average_gradients(model, 15);
    optimizer.step();
  }
  mark();
}

}  // namespace sinter::test
