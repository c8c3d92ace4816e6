#pragma once

// The ways to call a recurrent layer, and what it refuses.

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <string>

#include "modules.hpp"

namespace sinter::test::recurrent {

inline void check_all_close(const std::vector<Values>& actual, const std::vector<Values>& expected, double tolerance) {
  REQUIRE_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) CHECK_EQ(difference(actual[i], expected[i], tolerance), "");
}

TEST_CASE("recurrent layers have PyTorch's names, settings and first values") {
  manual_seed(0);
  const nn::GRU gru(5, 64, device, {.layers = 2, .bidirectional = true});
  std::string listed;
  detail::visit_state(gru, [&](const std::string& name, const auto& entry) {
    if (name.starts_with("weight_ih") || name.ends_with("l0"))
      listed += detail::text({name, entry.shape().dims(), " "});
    const Values drawn = values(entry.value());
    const auto [lowest, highest] = std::minmax_element(drawn.begin(), drawn.end());
    CHECK((-0.125 <= *lowest && *lowest < -0.11 && 0.11 < *highest && *highest <= 0.125));
  });
  CHECK_EQ(listed,
           "weight_ih_l0[192, 5] weight_hh_l0[192, 64] bias_ih_l0[192] bias_hh_l0[192] weight_ih_l0_reverse[192, 5] "
           "weight_ih_l1[192, 128] weight_ih_l1_reverse[192, 128] ");
  std::ostringstream printed;
  printed << gru << nn::LSTM(1, 2, device);
  CHECK_EQ(printed.str(), "GRU(5, 64, num_layers=2, batch_first=True, bidirectional=True)LSTM(1, 2, batch_first=True)");
}

TEST_CASE("the reverse direction starts at the end of its sequence, and padding is never used") {
  const nn::LSTM lstm(1, 1, device, {.bidirectional = true});
  detail::visit_state(lstm, [](const std::string& name, const auto& weight) {
    weight.value().assign(name.starts_with("bias") ? 0.25 : 0.5);
  });
  const Tensor lengths = from_vector<std::int32_t>({3, 1}, {2}, device);
  std::vector<Values> with_zeros;
  for (const float padding : {0.0F, static_cast<float>(not_a_number)}) {
    lstm.zero_grad();
    const auto [outputs, state] =
        lstm(track(from_vector<float>({1, 2, 3, 1, padding, padding}, {2, 3, 1}, device)), lengths);
    const auto [h, c] = state;
    check_close(h, {0.883588, 0.369606, 0.768652, 0.369606});
    check_close(select<0>(outputs.value(), 1), {0.369606, 0.369606, 0, 0, 0, 0});
    Variable(sum(outputs)).backward();
    if (padding == 0) with_zeros = gradients_of(lstm);
    CHECK(gradients_of(lstm) == with_zeros);
  }
}

TEST_CASE("a state carries a sequence on, with its history or without") {
  const nn::LSTM lstm(2, 3, device, {.layers = 2});
  const Tensor x = randn<float>({3, 5, 2}, device);
  const Tensor head = slice<1>(x, 0, 2);
  const Tensor tail = slice<1>(x, 2);
  const Variable whole = slice<1>(std::get<0>(lstm(track(x))), 2);
  Variable(sum(whole) * 3).backward();
  const std::vector<Values> through_all = gradients_of(lstm);

  // A tracked state is enough to record a plain input.
  lstm.zero_grad();
  const auto state = std::get<1>(lstm(track(head)));
  const Variable rest = std::get<0>(lstm(tail, state));
  check_close(rest, values(whole));
  Variable(sum(rest * full<float>({1}, 3, device))).backward();
  check_all_close(gradients_of(lstm), through_all, 1e-5);

  check_throws<ValueError>([&] { Variable(sum(std::get<0>(lstm(tail, state)))).backward(); }, {"earlier backward"});
  // The state is not saved, so a captured step may overwrite it before the backward pass.
  const std::tuple carried = detach(state);
  static_assert(std::same_as<decltype(track(carried)), std::remove_const_t<decltype(state)>>);
  const Variable truncated = std::get<0>(lstm(track(tail), carried));
  std::get<0>(carried).assign(0);
  check_close(truncated, values(whole));
  CHECK_NOTHROW(Variable(sum(truncated)).backward());
}

TEST_CASE("frozen recurrent parameters get no gradient, and pass one on") {
  const nn::GRU gru(2, 3, device, {.bidirectional = true});
  const Variable x = parameter(randn<float>({3, 2, 2}, device));
  const auto train = [&] {
    gru.zero_grad();
    Variable(sum(std::get<0>(gru(x)))).backward();
  };
  train();
  std::vector<Values> expected = gradients_of(gru);
  const Values of_x = values(x.grad());

  nn::freeze(gru.weight_hh[1]);
  train();
  expected[5].assign(expected[5].size(), 0);
  check_all_close(gradients_of(gru), expected, 1e-6);
  nn::freeze(gru);
  train();
  check_close(eval(x.grad() / 3), of_x);
  check_throws<ValueError>([&] { Variable(sum(std::get<0>(gru(track(x.value()))))).backward(); }, {"no parameter"});
}

TEST_CASE("a recurrent layer computes in float, and rounds only its results to 16 bits") {
  const nn::LSTM<bfloat16, Device> narrow(2, 3, device, {.layers = 2});
  const nn::LSTM<float, Device> wide(2, 3, device, {.layers = 2});
  for (std::size_t i = 0; i < 2; ++i) {
    wide.weight_ih[i].value().assign(cast<float>(narrow.weight_ih[i].value()));
    wide.weight_hh[i].value().assign(cast<float>(narrow.weight_hh[i].value()));
    wide.bias_ih[i].value().assign(cast<float>(narrow.bias_ih[i].value()));
    wide.bias_hh[i].value().assign(cast<float>(narrow.bias_hh[i].value()));
  }
  const Tensor x = randn<bfloat16>({3, 4, 2}, device);
  const Variable exact = std::get<0>(wide(track(cast<float>(x))));
  Variable(sum(exact)).backward();
  const std::vector<Values> expected = gradients_of(wide);
  wide.zero_grad();

  const auto train = [&](const auto& lstm, double tolerance) {
    const auto [outputs, state] = lstm(track(x));
    static_assert(
        std::same_as<decltype(state), const std::tuple<Variable<bfloat16, 3, Device>, Variable<bfloat16, 3, Device>>>);
    check_equal(outputs, values(eval(cast<bfloat16>(exact.value()))));
    Variable(sum(outputs)).backward();
    check_all_close(gradients_of(lstm), expected, tolerance);
  };
  train(wide, 1e-6);
  train(narrow, 0x1p-8);
}

TEST_CASE("a recurrent layer refuses parameters that were bound to other shapes") {
  nn::GRU<double, Device> gru(3, 4, device);
  const Tensor x = zeros<double>({2, 5, 3}, device);
  gru.weight_hh[0] = zeros<double>({4, 12}, device);
  check_throws<ShapeError>([&] { gru(x); }, {"weight_hh[0] must be [12, 4], not [4, 12]"});
  gru.bias_ih.clear();
  check_throws<ShapeError>([&] { gru(x); }, {"each list of parameters"});
}

TEST_CASE("recurrent layers refuse wrong sizes and lengths") {
  check_throws<ValueError>([] { nn::GRU(2, 0, device); }, {"GRU", "hidden 0"});
  check_throws<ValueError>([] { nn::LSTM(2, 3, device, {.layers = 0}); }, {"LSTM", "layers 0"});
  check_throws<ValueError>([] { nn::LSTM(-1, 3, device); }, {"LSTM", "negative"});

  const nn::LSTM lstm(2, 3, device);
  const Tensor x = zeros<float>({4, 5, 2}, device);
  const Tensor h = zeros<float>({1, 4, 3}, device);
  const Tensor batch_first = zeros<float>({4, 1, 3}, device);
  check_throws<ShapeError>([&] { lstm(h); }, {"LSTM", "[batch, length, 2]", "[1, 4, 3]"});
  check_throws<ShapeError>([&] { lstm(x, {h, batch_first}); }, {"LSTM", "state", "[1, 4, 3], not [4, 1, 3]"});
  check_throws<ShapeError>([&] { lstm(x, {h, h}, lengths_of({1, 2})); }, {"LSTM", "4 sequences, not 2"});
  for (const Index bad : {-1, 6}) {
    check_throws<IndexError>([&] { values(std::get<0>(lstm(x, {h, h}, lengths_of({5, 0, bad, 1})))); },
                             {"LSTM", detail::text({"from 0 to the 5 steps of the input, not ", bad})});
  }

  const Variable outputs = std::get<0>(lstm(track(x)));
  lstm.weight_hh[0].value() *= 2;
  check_throws<StaleError>([&] { Variable(sum(outputs)).backward(); }, {"LSTM", "[12, 3]"});
}

TEST_CASE("one graph trains a recurrent layer on any lengths, and carries its state") {
  const nn::GRU gru(2, 3, device, {.bidirectional = true});
  optim::SGD optimizer(gru);
  const Tensor x = randn<float>({2, 3, 2}, device);
  const Tensor lengths = lengths_of({3, 3});
  const Tensor replayed = zeros<float>({2, 2, 3}, device);
  const auto step = [&](const Tensor<float, 3, Device>& carried) {
    optimizer.zero_grad();
    const auto [outputs, h] = gru(track(x), carried, lengths);
    carried.assign(detach(h));
    Variable(sum(square(outputs))).backward();
  };
  const auto replay = capture(device, [&] { step(replayed); });
  for (const Sizes& next : {Sizes{1, 3}, Sizes{2, 0}}) {
    lengths.assign(lengths_of(next));
    const Tensor eager = clone(replayed);
    replay();
    const std::vector<Values> gradients = gradients_of(gru);
    step(eager);
    CHECK(gradients == gradients_of(gru));
    check_equal(replayed, values(eager));
  }
}

}  // namespace sinter::test::recurrent
