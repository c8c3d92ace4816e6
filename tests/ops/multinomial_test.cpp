// multinomial: its frequencies, its refusals, and sampling from logits as a decoder does.

#include <algorithm>

#include "sinter/sinter.hpp"
#include "support/test.hpp"

namespace sinter::test::multinomial_cases {
namespace {

/// Checks that each position was drawn within five standard deviations of its share, which for a share of 0 is never.
void check_shares(const Values& draws, const Values& shares) {
  const auto count = static_cast<double>(draws.size());
  for (std::size_t position = 0; position < shares.size(); ++position) {
    const double share = shares[position];
    const auto hits = static_cast<double>(std::count(draws.begin(), draws.end(), static_cast<double>(position)));
    INFO("position ", position);
    CHECK_LE(std::abs(hits - share * count), 5 * std::sqrt(share * (1 - share) * count));
  }
}

template <class T>
void check_frequencies(double scale) {
  const Tensor weights = from_vector<T>({0, scale, 2 * scale, -0.0, 5 * scale}, {5}, device);
  const Tensor draws = multinomial(broadcast_to(weights, {2, 4000, 5}));
  CHECK_EQ(sizes(draws), Sizes{2, 4000});
  check_shares(values(draws), {0, 0.125, 0.25, 0, 0.625});
}

TEST_CASE("draws follow the weights, however small or large") {
  manual_seed(1);
  check_frequencies<float>(1);
  check_frequencies<float>(0x1p-149);
  check_frequencies<float>(0x1p125);
  check_frequencies<double>(1e-300);
}

TEST_CASE("a weight of zero is never drawn") {
  constexpr Index count = on_cuda ? 300 : 20'000;
  manual_seed(2);
  const Tensor weights = zeros<float16>({4096}, device);
  select<0>(weights, 1).assign(1);
  select<0>(weights, 4000).assign(3);
  const Values draws = values(multinomial(broadcast_to(weights, {count, 4096})));
  CHECK_EQ(std::count(draws.begin(), draws.end(), 1) + std::count(draws.begin(), draws.end(), 4000), count);
  check_shares(draws, {0, 0.25});
}

TEST_CASE("weights that give no draw are refused") {
  const auto draw_with = [](float first, float second) {
    return [=] { values(multinomial(from_vector<float>({1, 1, first, second}, {2, 2}, device))); };
  };
  check_throws<ValueError>(draw_with(0, 0), {"multinomial", "all are zero in row 1"});
  for (const double bad : {-1.0, -0x1p-149, inf, -inf, not_a_number}) {
    check_throws<ValueError>(draw_with(1, static_cast<float>(bad)),
                             {"multinomial", "finite and not negative", "row 1"});
  }
  check_throws<ShapeError>([] { multinomial(ones<float>({2, 0}, device)); }, {"multinomial", "empty"});
  CHECK_EQ(sizes(multinomial(ones<float>({0, 2}, device))), Sizes{0});
#ifdef __CUDACC__
  const Tensor draws = multinomial(from_vector<float>({0, 1, 1, -1}, {2, 2}, device));
  check_throws<ValueError>([] { synchronize(device); }, {"row 1", "still usable"});
  check_equal(draws, {1, 0});
#endif
}

TEST_CASE("top-k and top-p sampling draws anew at each step, and follows the seed") {
  // At a temperature of 2, the best four have probabilities 0.4, 0.3, 0.2 and 0.1. The first three reach 0.8.
  const Tensor logits = from_vector<float>({0, 2 * std::log(3), -1, 2 * std::log(2), 2 * std::log(4)}, {5}, device);
  constexpr Index sequences = 500;
  const Tensor tokens = zeros<Index>({sequences, 1}, device);
  const auto body = [&] {
    const auto best = topk<-1>(broadcast_to(logits, {sequences, 5}), 4);
    const Tensor p = softmax(best.values / 2);
    tokens.assign(take_along<-1>(best.indices, unsqueeze<-1>(multinomial(where(cumsum<-1>(p) - p < 0.8, p, 0)))));
  };
  const auto step = capture(device, body);
  const auto next = [&] { return step(), values(tokens); };
  manual_seed(3);
  const Values first = next();
  check_shares(first, {0, 3.0 / 9, 0, 2.0 / 9, 4.0 / 9});
  CHECK(next() != first);
  manual_seed(3);
  CHECK(next() == first);
}

}  // namespace
}  // namespace sinter::test::multinomial_cases
