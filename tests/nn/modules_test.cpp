// Modules against plain loops and finite differences. The tests of the losses share this program.

#include <sstream>

#include "autograd/finite_differences.hpp"
#include "nn/loss_cases.hpp"
#include "nn/small_inputs.hpp"

namespace sinter::test {
namespace {

using Linear = nn::Linear<double, Device>;
using BatchNorm = nn::BatchNorm1d<double, Device>;

/// Rows of x times the transposed rows `first` to `first + out` of w, plus the same of b.
Values affine(const Values& x, const Values& w, const Values& b, std::size_t in, std::size_t out,
              std::size_t first = 0) {
  Values y;
  for (std::size_t row = 0; row < x.size() / in; ++row) {
    for (std::size_t o = first; o < first + out; ++o) {
      y.push_back(b.empty() ? 0 : b[o]);
      for (std::size_t i = 0; i < in; ++i) y.back() += x[row * in + i] * w[o * in + i];
    }
  }
  return y;
}

template <class Model>
std::string names_in(const Model& model) {
  std::string names;
  detail::visit_state(model, [&](const std::string& name, const auto& /*entry*/) { names += name + " "; });
  return names;
}

template <class Place>
struct Stack : nn::Module<Stack<Place>> {
  std::vector<nn::Linear<double, Place>> layers;
  nn::Dropout dropout{0.25};
  Tensor<double, 1, Place> offset;
  nn::Parameter<double, 1, Place> gain;

  Stack(int depth, Index width, Place place)
      : offset(randn<double>({width}, place)), gain(randn<double>({width}, place)) {
    for (int i = 0; i < depth; ++i) layers.emplace_back(width, width, place);
  }
  void visit(auto& visitor) {
    visitor("layers", layers), visitor("dropout", dropout), visitor("offset", offset), visitor("gain", gain);
  }
};

/// Not a template, so that the base's eval() is in scope.
struct Residual : nn::Module<Residual> {
  Linear layer{2, 2, device};
  auto forward(auto x) { return eval(x + layer(x)); }
  void visit(auto& visitor) { visitor("layer", layer); }
};

TEST_CASE("Linear starts as PyTorch's, and records only for a tracked input") {
  const Linear wide(100, 50, device);
  double largest = 0;
  double squares = 0;
  for (const double w : values(wide.weight.value())) largest = std::max(largest, std::abs(w)), squares += w * w;
  CHECK_LE(largest, 0.1);
  CHECK(is_close(squares / 5000 * 300, 1, 0.03));

  const Doubles x = sample({4, 3});
  const Linear layer(3, 2, device);
  const Linear bare(3, 2, device, {.bias = false});
  static_assert(std::same_as<decltype(eval(layer(x))), Doubles>);
  check_close(eval(layer(x)), affine(values(x), values(layer.weight.value()), values(layer.bias.value()), 3, 2), 1e-12);
  check_close(eval(bare(track(x))), affine(values(x), values(bare.weight.value()), {}, 3, 2), 1e-12);
  CHECK_EQ(names_in(bare), "weight ");
  check_gradients(inputs(layer.weight, layer.bias), [&] { return layer(track(x)); });
  check_throws<ShapeError>([&] { layer(x.t()); }, {"linear", "[3, 4]"});
  check_throws<ValueError>([] { Linear(-1, 2, device); }, {"Linear", "-1"});
}

TEST_CASE("an activation extends the stage before it, and any other module evaluates its input") {
  const Doubles x = sample({4, 2});
  const nn::Sequential model{Linear(2, 2, device), nn::ReLU{}, Linear(2, 2, device), nn::ReLU{}};
  static_assert(stage_count<decltype(model(x))> == 1);
  Values expected = values(x);
  for (const Linear& layer : {model.get<0>(), model.get<2>()}) {
    expected = affine(expected, values(layer.weight.value()), values(layer.bias.value()), 2, 2);
    for (double& value : expected) value = std::max(value, 0.0);
  }
  check_close(eval(model(x)), expected, 1e-12);

  const nn::Sequential activations{nn::LeakyReLU(0.2), nn::ELU{},      nn::GELU{}, nn::GELUTanh{},
                                   nn::SiLU{},         nn::Softplus{}, nn::Tanh{}, nn::Sigmoid{}};
  check_equal(activations(x), values(sigmoid(tanh(softplus(silu(gelu_tanh(gelu(elu(leaky_relu(x, 0.2))))))))));

  Residual residual;
  check_gradients(inputs(residual.layer.weight), [&] { return residual(model.get<0>()(track(x))); });
}

TEST_CASE("BatchNorm1d keeps the unbiased variance, and refuses a single value") {
  const BatchNorm trained(1, device);
  const auto pending = trained(column({1, 3}));
  check_close(trained.running_mean, {0.2});
  check_close(trained.running_var, {1.1});
  check_equal(trained.num_batches_tracked, {1});
  trained(column({4, 8}));
  check_close(eval(pending), {-0.999995, 0.999995}, 1e-8);

  BatchNorm fresh(1, device);
  check_throws<ValueError>([&] { fresh(column({5})); }, {"more than one value", "[1, 1]", "eval()"});
  check_throws<ShapeError>([&] { fresh(sample({2, 3})); }, {"1 channels", "[2, 3]"});
  check_equal(fresh.running_mean, {0});
  check_equal(fresh.running_var, {1});
  fresh.eval();
  check_close(eval(fresh(column({5}))), {4.999975}, 1e-8);
  check_equal(fresh.num_batches_tracked, {0});
}

TEST_CASE("BatchNorm1d normalises each channel of sequences, and has gradients in both modes") {
  BatchNorm layer(3, device, {.eps = 0.01, .momentum = 0.5});
  layer.weight.value().assign(sample({3}));
  layer.bias.value().assign(sample({3}));
  const Variable x = weights({2, 3, 2});
  const Values given = values(x);
  Values expected = given;
  for (int channel = 0; channel < 3; ++channel) {
    const int places[] = {2 * channel, 2 * channel + 1, 2 * channel + 6, 2 * channel + 7};
    double mean = 0;
    double variance = 0;
    for (const int i : places) mean += given[i] / 4;
    for (const int i : places) variance += (given[i] - mean) * (given[i] - mean) / 4;
    for (const int i : places) {
      expected[i] = (given[i] - mean) / std::sqrt(variance + 0.01) * values(layer.weight.value())[channel] +
                    values(layer.bias.value())[channel];
    }
  }
  check_close(eval(layer(x)), expected, 1e-12);
  for (const bool training : {true, false}) {
    layer.train(training);
    check_gradients(inputs(x, layer.weight, layer.bias), [&] { return layer(x); });
  }
}

TEST_CASE("LayerNorm and RMSNorm start as plain normalisations") {
  const Doubles x = column({1, 3}).t();
  check_close(nn::LayerNorm<double, Device>(2, device, {.eps = 3})(x), {-0.5, 0.5}, 1e-12);
  check_close(nn::RMSNorm<double, Device>(2, device, {.eps = 4})(x), {1.0 / 3, 1}, 1e-12);
}

TEST_CASE("Dropout acts only in training") {
  nn::Dropout layer(0.25);
  const Doubles x = ones<double>({64, 64}, device);
  double kept = 0;
  for (const double value : values(layer(x))) {
    REQUIRE((value == 0 || value == 1 / 0.75));
    kept += value > 0 ? 1 : 0;
  }
  CHECK(is_close(kept / 4096, 0.75, 0.02));
  layer.eval();
  CHECK_EQ(layer(x).data(), x.data());
  nn::Sequential holder{layer, nn::ReLU{}};
  holder.train();
  CHECK(layer.is_training());  // a copy shares the mode
  check_throws<ValueError>([] { nn::Dropout(1.5); }, {"probability", "1.5"});
}

TEST_CASE("Embedding refuses a bad id, and works afterwards") {
  const nn::Embedding<double, Device> table(4, 2, device);
  const Linear layer(2, 2, device, {.bias = false});
  table.weight.value().assign(1);
  layer.weight.value().assign(1);
  const auto result = [&](const std::vector<Index>& ids) { return values(eval(layer(table(track(labels(ids)))))); };
  check_throws<IndexError>([&] { result({0, 4}); }, {"index 4", "size 4"});
  check_throws<IndexError>([&] { result({0, -1}); }, {"index -1", "size 4"});
  CHECK_EQ(result({0, 3}), Values{2, 2, 2, 2});
  check_gradients(inputs(table.weight), [&] { return table(track(labels({3, 1, 3}))); });
}

/// One example, with two heads of width 2.
Values attended(const nn::MultiheadAttention<double, Device>& mha, const Values (&given)[3], const Values& keeps) {
  Values parts[3];
  for (std::size_t i = 0; i < 3; ++i)
    parts[i] = affine(given[i], values(mha.in_proj_weight.value()), values(mha.in_proj_bias.value()), 4, 4, 4 * i);
  const auto& [q, k, v] = parts;
  Values mixed(q.size());
  for (std::size_t at = 0; at < q.size(); ++at) {
    const std::size_t head = at % 4 / 2 * 2;
    const std::size_t query = at / 4;
    double total = 0;
    for (std::size_t key = 0; key <= query && key < keeps.size(); ++key) {
      const double score = q[4 * query + head] * k[4 * key + head] + q[4 * query + head + 1] * k[4 * key + head + 1];
      const double weight = keeps[key] * std::exp(score / std::sqrt(2.0));
      total += weight;
      mixed[at] += weight * v[4 * key + at % 4];
    }
    mixed[at] /= total;
  }
  return affine(mixed, values(mha.out_proj.weight.value()), values(mha.out_proj.bias.value()), 4, 4);
}

TEST_CASE("MultiheadAttention, with a mask for each example") {
  const nn::MultiheadAttention<double, Device> mha(4, 2, device);
  CHECK_EQ(names_in(mha), "in_proj_weight in_proj_bias out_proj.weight out_proj.bias ");
  check_equal(mha.in_proj_bias.value(), Values(12));
  check_equal(mha.out_proj.bias.value(), Values(4));
  mha.in_proj_bias.value().assign(sample({12}));
  const Tensor mask = from_vector<bool>({1, 1, 0, 1, 0, 1}, {2, 1, 3}, device);
  const Variable x = weights({2, 3, 4});
  const Variable y = weights({2, 3, 4});
  const Variable other = track(sample({2, 3, 4}));
  for (const auto& [k, v] : {std::pair{x, x}, {y, y}, {other, y}}) {
    const auto f = [&, &keys = k, &contents = v] { return mha(x, keys, contents, mask, causal); };
    Values expected;
    for (const Index i : {0, 1}) {
      const auto example = [i](const auto& all) { return values(select<0>(detach(all), i)); };
      for (const double value : attended(mha, {example(x), example(k), example(v)}, example(mask)))
        expected.push_back(value);
    }
    check_close(eval(f()), expected, 1e-12);
    check_gradients(inputs(v, mha.in_proj_weight, mha.in_proj_bias), f);
  }
  check_throws<ValueError>([] { nn::MultiheadAttention<double, Device>(4, 3, device); }, {"width 4", "heads 3"});
}

TEST_CASE("names, modes and printing follow from visit") {
  nn::Sequential model{Stack<Device>(2, 3, device), BatchNorm(3, device)};
  CHECK_EQ(names_in(model),
           "0.gain 0.offset 0.layers.0.weight 0.layers.0.bias 0.layers.1.weight 0.layers.1.bias "
           "1.weight 1.bias 1.running_mean 1.running_var 1.num_batches_tracked ");
  model.eval();
  CHECK_FALSE((model.is_training() || model.get<0>().layers[1].is_training() || model.get<1>().is_training()));
  model.train();
  CHECK(model.get<0>().dropout.is_training());
  std::ostringstream out;
  out << model;
  CHECK_EQ(out.str(),
           "Sequential(\n"
           "  (0): Stack(\n"
           "    (layers): ModuleList(\n"
           "      (0): Linear(in_features=3, out_features=3, bias=True)\n"
           "      (1): Linear(in_features=3, out_features=3, bias=True)\n"
           "    )\n"
           "    (dropout): Dropout(p=0.25)\n"
           "    (offset): buffer double [3]\n"
           "    (gain): parameter double [3]\n"
           "  )\n"
           "  (1): BatchNorm1d(3, eps=1e-05, momentum=0.1)\n"
           ")");
}

TEST_CASE("copy_state goes across devices, and writes nothing to a model that differs") {
  const Stack<Host> source(2, 3, Host{});
  const Stack<Device> target(2, 3, device);
  const Values before = values(target.gain.value());
  check_throws<ValueError>([&] { nn::copy_state(Stack<Host>(1, 3, Host{}), target); }, {"source", "layers.1.weight"});
  check_throws<ShapeError>([&] { nn::copy_state(Stack<Host>(2, 4, Host{}), target); }, {"gain", "[4]", "[3]"});
  check_equal(target.gain.value(), before);
  nn::copy_state(source, target);
  check_equal(target.offset, values(source.offset));
  check_equal(target.layers[1].weight.value(), values(source.layers[1].weight.value()));
  CHECK_NE(target.offset.data(), source.offset.data());
}

enum class Mode { fast, exact };

TEST_CASE("the base of a module hides no type of the user's") {
  struct Net : nn::Module<Net> {
    Mode mode = Mode::exact;
  };
  CHECK(Net().mode != Mode::fast);
}

}  // namespace
}  // namespace sinter::test
