#include "sinter/data/data.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <numeric>
#include <set>
#include <stdexcept>
#include <thread>

#include "sinter/sinter.hpp"
#include "support/test.hpp"

using namespace sinter;
using namespace sinter::test;
using data::DataLoader;
using data::TensorDataset;
using data::WeightedRandomSampler;

namespace {

using Batches = std::vector<Sizes>;

/// Each batch is the list of its samples' indices.
struct Indices {
  Index count;
  Index size() const { return count; }
  Sizes get_batch(const Sizes& indices) const { return indices; }
};

template <class Loader>
Batches epoch_of(const Loader& loader) {
  Batches batches;
  for (const Sizes& batch : loader) batches.push_back(batch);
  CHECK_EQ(static_cast<Index>(batches.size()), loader.size());
  return batches;
}

Sizes joined(const Batches& batches) {
  Sizes all;
  for (const Sizes& batch : batches) all.insert(all.end(), batch.begin(), batch.end());
  return all;
}

bool has_each_index_once(const Sizes& order) {
  Sizes expected(order.size());
  std::iota(expected.begin(), expected.end(), 0);
  return std::is_permutation(order.begin(), order.end(), expected.begin());
}

Tensor<float, 1, Device> weights_of(const std::vector<float>& weights) {
  return from_vector<float>(weights, {weights.size()}, device);
}

/// Gives a tensor of random numbers and a number for each sample. From `wider_from` on, the tensors are wider.
struct Noise {
  Index wider_from = 100;
  std::size_t size() const { return 7; }
  auto get(Index index) const { return std::pair{rand<float>({index < wider_from ? 2 : 3}, device), index}; }
};

/// Counts its batches, and fails at one of them.
struct Counting {
  Index fails_at = -1;
  mutable std::atomic<Index> fetched{0};
  Index size() const { return 1000; }
  Index get_batch(const Sizes& indices) const {
    ++fetched;
    if (indices[0] == fails_at) throw std::domain_error("unreadable sample");
    return indices[0];
  }
};

}  // namespace

TEST_CASE("a TensorDataset gives matching rows of its tensors, on their own devices") {
  const Tensor xs = from_vector<float>({0, 1, 2, 3, 4, 10, 11, 12, 13, 14}, {2, 5}, device).t();
  const Tensor ys = from_vector<Index>({0, 1, 2, 3, 4}, {5});
  for (const int workers : {0, 2}) {
    Sizes seen;
    // NOLINTNEXTLINE(performance-for-range-copy): the spelling that users write
    for (auto [x, y] : DataLoader(TensorDataset(xs, ys), {.batch_size = 2, .shuffle = true, .workers = workers})) {
      static_assert(std::same_as<decltype(x), Tensor<float, 2, Device>> && std::same_as<decltype(y), Tensor<Index, 1>>);
      Values expected;
      for (const double label : values(y)) expected.insert(expected.end(), {label, label + 10});
      check_equal(x, expected);
      for (const Index label : y.to_vector()) seen.push_back(label);
    }
    CHECK((seen.size() == 5 && has_each_index_once(seen)));
  }
  check_throws<ShapeError>([&] { TensorDataset(xs.t(), ys); }, {"TensorDataset", "[2, 5] and [5]"});
}

TEST_CASE("batches are cut as the options say") {
  CHECK(epoch_of(DataLoader(Indices{3})) == Batches{{0}, {1}, {2}});
  CHECK(epoch_of(DataLoader(Indices{5}, {.batch_size = 2})) == Batches{{0, 1}, {2, 3}, {4}});
  CHECK(epoch_of(DataLoader(Indices{5}, {.batch_size = 2, .drop_last = true})) == Batches{{0, 1}, {2, 3}});
  CHECK(epoch_of(DataLoader(Indices{2}, {.batch_size = INT64_MAX, .workers = 8})) == Batches{{0, 1}});
  CHECK(epoch_of(DataLoader(Indices{2}, {.batch_size = 3, .drop_last = true, .workers = 2})).empty());
  CHECK(epoch_of(DataLoader(Indices{0}, {.shuffle = true})).empty());

  check_throws<ValueError>([] { DataLoader(Indices{1}, {.batch_size = 0}); }, {"batch_size", "not 0"});
  check_throws<ValueError>([] { DataLoader(Indices{1}, {.workers = -1}); }, {"workers", "-1"});
  check_throws<ValueError>([] { DataLoader(Indices{1}, {.rank = 2, .ranks = 2}); }, {"2 of 2"});
  check_throws<IndexError>([] { *DataLoader(Indices{0}).begin(); }, {"no more batches"});
}

TEST_CASE("each epoch has a new order, which depends on the seed alone") {
  const auto two_epochs = [](std::uint64_t seed, int workers) {
    manual_seed(seed);
    const DataLoader loader(Indices{50}, {.batch_size = 4, .shuffle = true, .workers = workers});
    const Sizes first = joined(epoch_of(loader));
    rand<float>({workers + 1}, device);
    return Batches{first, joined(epoch_of(loader))};
  };
  const Batches orders = two_epochs(1, 0);
  CHECK((has_each_index_once(orders[0]) && has_each_index_once(orders[1])));
  CHECK(orders[0] != orders[1]);
  CHECK(orders == two_epochs(1, 3));
  CHECK(orders != two_epochs(2, 0));

  manual_seed(1);
  for (const Sizes& order : orders) CHECK(joined(epoch_of(DataLoader(Indices{50}, {.shuffle = true}))) == order);

  const DataLoader seeded(Indices{50}, {.shuffle = true, .seed = 5});
  const Batches first = epoch_of(seeded);
  CHECK(first != epoch_of(seeded));
  CHECK(first == epoch_of(DataLoader(Indices{50}, {.shuffle = true, .seed = 5})));
}

TEST_CASE("set_epoch goes on where an unbroken run would be") {
  for (const detail::LoaderOptions& options : std::initializer_list<detail::LoaderOptions>{
           {.batch_size = 4, .shuffle = true, .seed = 7},
           {.batch_size = 4, .shuffle = true, .workers = 2},
           {.batch_size = 2, .shuffle = true, .workers = 3, .rank = 1, .ranks = 2}}) {
    manual_seed(1);
    const DataLoader unbroken(Indices{18}, options);
    const std::vector<Batches> epochs{epoch_of(unbroken), epoch_of(unbroken), epoch_of(unbroken)};
    const DataLoader resumed(Indices{18}, options);
    resumed.set_epoch(1);
    CHECK(epoch_of(resumed) == epochs[1]);
    CHECK(epoch_of(resumed) == epochs[2]);
    for (const Index done : {2, 5}) {
      resumed.set_epoch(0, done);
      Batches rest;
      for (const Sizes& batch : resumed) rest.push_back(batch);
      CHECK(rest == Batches(epochs[0].begin() + done, epochs[0].end()));
      CHECK(epoch_of(resumed) == epochs[1]);
    }
  }

  const Counting dataset;
  const DataLoader loader(&dataset, {.workers = 2});
  loader.set_epoch(0, 998);
  check_throws<ValueError>([&] { loader.set_epoch(-1); }, {"set_epoch", "-1"});
  check_throws<ValueError>([&] { loader.set_epoch(0, 1001); }, {"first_batch", "1000, not 1001"});
  for (const Index batch : loader) CHECK_GE(batch, 998);
  CHECK_EQ(dataset.fetched.load(), 2);

  const DataLoader noisy(Noise{}, {.batch_size = 3, .seed = 7});
  const Values second = values(std::get<0>(*++noisy.begin()));
  noisy.set_epoch(0, 1);
  check_equal(std::get<0>(*noisy.begin()), second);
}

TEST_CASE("a shuffle gives every order equally often") {
  const DataLoader loader(Indices{3}, {.batch_size = 3, .shuffle = true, .seed = 1});
  std::map<Sizes, int> counts;
  for (int epoch = 0; epoch < 6000; ++epoch) ++counts[*loader.begin()];
  CHECK_EQ(counts.size(), 6);
  for (const auto& entry : counts) CHECK_LT(std::abs(entry.second - 1000), 120);
}

TEST_CASE("samples are stacked, and what they draw does not depend on the workers") {
  const auto drawn = [](int workers) {
    manual_seed(3);
    Values all;
    for (const auto& [x, index] : DataLoader(Noise{}, {.batch_size = 3, .workers = workers})) {
      CHECK(sizes(x) == Sizes{index.numel(), 2});
      CHECK_EQ(index(0), static_cast<Index>(all.size() / 2));
      for (const double value : values(x)) all.push_back(value);
    }
    return all;
  };
  const Values alone = drawn(0);
  CHECK_EQ(std::set(alone.begin(), alone.end()).size(), 14);
  CHECK(alone == drawn(3));
  check_throws<ShapeError>([] { DataLoader(Noise{2}, {.batch_size = 3}).begin(); }, {"sample 2 has [3]", "has [2]"});

  const auto [none, no_index] = *DataLoader(Noise{}, {.rank = 7, .ranks = 8}).begin();
  CHECK(sizes(none) == Sizes{0, 2});
}

TEST_CASE("ranks share out the batches that one loader would give") {
  manual_seed(4);
  const DataLoader whole(Indices{14}, {.batch_size = 6, .shuffle = true});
  const std::vector<Batches> expected{epoch_of(whole), epoch_of(whole)};

  std::vector<Batches> gathered(2, Batches(3));
  for (int rank = 0; rank < 3; ++rank) {
    const detail::ThreadGenerator own(100 + rank);
    for (Batches& epoch : gathered) {
      const Batches mine =
          epoch_of(DataLoader(Indices{14}, {.batch_size = 2, .shuffle = true, .rank = rank, .ranks = 3}));
      REQUIRE_EQ(mine.size(), 3);
      CHECK_EQ(mine[2].size(), rank < 2 ? 1 : 0);
      for (std::size_t step = 0; step < 3; ++step) epoch[step] = joined({epoch[step], mine[step]});
      if (rank == 0) epoch_of(DataLoader(Indices{3}));  // as for a validation on one rank
    }
  }
  CHECK(gathered == expected);
  CHECK_EQ(DataLoader(Indices{14}, {.batch_size = 2, .drop_last = true, .ranks = 3}).size(), 2);
}

TEST_CASE("a worker's exception reaches the loop at its batch") {
  const auto dataset = std::make_shared<Counting>();
  dataset->fails_at = 5;
  for (const int workers : {0, 3}) {
    Sizes seen;
    const auto loop = [&] {
      for (const Index batch : DataLoader(dataset, {.workers = workers})) seen.push_back(batch);
    };
    check_throws<std::domain_error>(loop, {"unreadable sample"});
    CHECK(seen == Sizes{0, 1, 2, 3, 4});
  }
}

TEST_CASE("workers run a bounded way ahead, and stop when the loop is left") {
  const Counting dataset;
  for (const Index batch : DataLoader(&dataset, {.workers = 3})) {
    while (dataset.fetched < batch + 7) std::this_thread::yield();
    if (batch == 2) break;
  }
  CHECK_EQ(dataset.fetched.load(), 9);
}

TEST_CASE("a sample of weight zero is never drawn") {
  const Tensor tiny = weights_of({0, 1e-35f, 0, 1});
  const WeightedRandomSampler two(tiny, 2, {.replacement = false});
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    manual_seed(seed);
    CHECK(two.indices() == Sizes{3, 1});
  }
  check_throws<ValueError>([&] { WeightedRandomSampler(tiny, 3, {.replacement = false}); }, {"draw 3", "only 2"});

  for (const double scale : {1.0, 5e307, 5e-324}) {
    const WeightedRandomSampler sampler(from_vector<double>({0, scale, 0, 3 * scale, 0}, {5}, device), 100000);
    const Sizes drawn = joined(epoch_of(DataLoader(Indices{5}, sampler, {.batch_size = 4096, .workers = 2})));
    const auto threes = std::count(drawn.begin(), drawn.end(), 3);
    CHECK_EQ(threes + std::count(drawn.begin(), drawn.end(), 1), 100000);
    CHECK_LT(std::abs(threes - 75000), 1000);
  }
}

TEST_CASE("without replacement, each draw is weighted among the samples that are left") {
  manual_seed(5);
  const WeightedRandomSampler sampler(from_vector<float16>({1, 2, 3}, {3}, device), 2, {.replacement = false});
  std::map<Sizes, double> shares;
  for (int epoch = 0; epoch < 20000; ++epoch) shares[sampler.indices()] += 1.0 / 20000;
  CHECK_EQ(shares.size(), 6);
  for (const auto& [pair, share] : shares) {
    const auto first = static_cast<double>(pair[0] + 1);
    CHECK_LT(std::abs(share - first / 6 * static_cast<double>(pair[1] + 1) / (6 - first)), 0.012);
  }
}

TEST_CASE("a sampler refuses what it cannot draw from") {
  for (const double bad : {-1.0, not_a_number, inf}) {
    check_throws<ValueError>([&] { WeightedRandomSampler(weights_of({1, static_cast<float>(bad)}), 1); }, {"weight 1"});
  }
  check_throws<ValueError>([] { WeightedRandomSampler(weights_of({0, 0}), 1); }, {"none of the 2"});
  check_throws<ValueError>([] { WeightedRandomSampler(weights_of({}), 1); }, {"none of the 0"});
  check_throws<ValueError>([] { WeightedRandomSampler(weights_of({1}), 0); }, {"count"});
  const WeightedRandomSampler sampler(weights_of({1, 1}), 4);
  check_throws<ShapeError>([&] { DataLoader(Indices{9}, sampler); }, {"2 weights for 9 samples"});
  check_throws<ValueError>([&] { DataLoader(Indices{2}, sampler, {.shuffle = true}); }, {"shuffle"});
}

TEST_CASE("the user's own sampler sets the order") {
  struct Backwards {
    Index size() const { return 3; }
    Sizes indices() const { return {2, 1, 0}; }
  };
  CHECK(epoch_of(DataLoader(Indices{3}, Backwards{}, {.batch_size = 2})) == Batches{{2, 1}, {0}});
  check_throws<IndexError>([] { DataLoader(Indices{2}, Backwards{}).begin(); }, {"index 2", "2 samples"});
}

TEST_CASE("balanced weights give each class the same total") {
  const Tensor labels = from_vector<Index>({7, -1, 7, 7, 1LL << 40, 7, -1}, {7}, device);
  check_equal(data::balanced_weights(labels), {0.25, 0.5, 0.25, 0.25, 1, 0.25, 0.5});
}

TEST_CASE("a captured body cannot take batches") {
  const auto body = [] { DataLoader(Indices{4}, {.workers = 1}).begin(); };
  check_throws<ValueError>([&] { static_cast<void>(capture(device, body)); }, {"capture", "DataLoader"});
}

#ifdef __CUDACC__
TEST_CASE("workers use the stream of the loop") {
  struct Streams {
    Index size() const { return 4; }
    cudaStream_t get_batch(const Sizes& /*indices*/) const { return current_stream(device); }
  };
  const Stream stream(device);
  const StreamScope scope(stream);
  for (const cudaStream_t used : DataLoader(Streams{}, {.workers = 2}))
    CHECK(used == static_cast<cudaStream_t>(stream));
}

#endif
