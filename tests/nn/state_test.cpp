#include <cmath>
#include <cstdint>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "sinter/nn.hpp"
#include "sinter/safetensors.hpp"

using namespace sinter;
using namespace sinter::test;

namespace {

using Names = std::vector<std::string>;

template <class T>
Tensor<T, 1, Device> vector_of(const std::vector<T>& given) {
  return from_vector<T>(given, {given.size()}, device);
}

/// A tied weight, a strided buffer and a whole number.
struct Odd : nn::Module<Odd> {
  nn::Parameter<float, 1, Device> weight;
  Tensor<float, 2, Device> table;
  Tensor<Index, 1, Device> count;

  explicit Odd(float x)
      : weight(vector_of<float>({x, x + 1})),
        table(reshape(vector_of<float>({x, 2 * x, 3 * x, 4 * x}), {2, 2}).t()),
        count(vector_of<Index>({static_cast<Index>(x)})) {}
  void visit(auto& visitor) {
    visitor("weight", weight), visitor("tied", weight), visitor("table", table), visitor("count", count);
  }
};

template <class Model>
Values all_values(const Model& model) {
  Values all;
  detail::visit_state(model, [&](const std::string& /*name*/, const auto& state) {
    for (const double value : values(detail::tensor_in(state))) all.push_back(value);
  });
  return all;
}

/// Entries that fit an Odd.
std::vector<NamedTensor> odd_entries() {
  return {{"weight", vector_of<float>({7, 8})},
          {"table", reshape(vector_of<float>({1, 2, 3, 4}), {2, 2})},
          {"count", vector_of<Index>({9})}};
}

/// Buffers under any names.
struct Buffers : nn::Module<Buffers> {
  std::map<std::string, Tensor<float, 2, Device>> tensors;

  Buffers(std::initializer_list<decltype(tensors)::value_type> given) : tensors(given) {}
  void visit(auto& visitor) {
    for (auto& [name, tensor] : tensors) visitor(name, tensor);
  }
};

Tensor<float, 2, Device> rows_of_two(const std::vector<float>& given) {
  return from_vector<float>(given, {given.size() / 2, 2}, device);
}

template <class Body>
std::string refusal_of(Body body) {
  try {
    body();
  } catch (const FormatError& error) {
    return error.what();
  }
  return "nothing was thrown";
}

auto make_model() { return nn::Sequential{nn::Linear(3, 4, device), nn::Dropout(0.25)}; }

}  // namespace

TEST_CASE("a model is saved under PyTorch's names, and loaded in place") {
  const Folder folder;
  save_state(folder / "model", nn::Sequential{nn::Linear(2, 3, device), nn::ReLU{}, nn::BatchNorm1d(3, device)});
  const Safetensors file(folder / "model");
  CHECK(file.names() ==
        Names{"0.bias", "0.weight", "2.bias", "2.num_batches_tracked", "2.running_mean", "2.running_var", "2.weight"});
  CHECK(file.shape("0.weight") == Sizes{3, 2});
  CHECK_EQ(file.metadata().at("sinter_state_version"), "1");

  save_state(folder / "odd", std::vector{Odd(1), Odd(5)});
  check_equal(Safetensors(folder / "odd").get<float, 2>("1.table"), {5, 15, 10, 20});
  const std::vector loaded{Odd(0), Odd(0)};
  const Tensor held = loaded[1].weight.value();
  const auto before = held + 1;
  load_state(folder / "odd", loaded);
  CHECK(all_values(loaded) == Values{1, 2, 1, 2, 1, 3, 2, 4, 1, 5, 6, 5, 6, 5, 15, 10, 20, 5});
  check_equal(held, {5, 6});
  check_throws<StaleError>([&] { eval(before); }, {});
}

TEST_CASE("a file that does not fit is refused with all its faults, and changes nothing") {
  const Folder folder;
  const Path path = folder / "model";
  const std::vector model{Odd(1), Odd(2)};
  const Values before = all_values(model);
  save_safetensors(path, {{"0.weight", vector_of<float>({7, 8})},
                          {"0.table", vector_of<float>({1, 2, 3, 4})},
                          {"0.count", vector_of<double>({1})},
                          {"1.tied", vector_of<double>({1})},
                          {"head", vector_of<float>({1})}});
  check_throws<FormatError>([&] { load_state(path, model); },
                            {"load_state", "missing: '1.table'", "missing: '1.count'",
                             "'0.table' is [4] in the file, not [2, 2]", "'0.count' is F64 in the file, not I64",
                             "'1.tied' is [1]", "'1.tied' is F64", "extra: 'head'", ".convert", ".allow_extra"});
  CHECK(all_values(model) == before);

  std::vector<NamedTensor> entries = odd_entries();
  entries.back() = {"count", vector_of<double>({1.5})};
  save_safetensors(path, entries);
  check_throws<FormatError>([&] { load_state(path, model[0], {.convert = true}); }, {"'count'", "1.5"});
  save_safetensors(path, odd_entries(), {{"sinter_state_version", "2"}});
  check_throws<FormatError>([&] { load_state(path, model[0]); }, {"format version 2", "newer Sinter"});
  CHECK(all_values(model) == before);
}

TEST_CASE("extra entries and other types load when asked for, and a tied weight needs only one name") {
  const Folder folder;
  std::vector<NamedTensor> entries = odd_entries();
  entries.front() = {"weight", vector_of<bfloat16>({7, 0.5})};
  entries.emplace_back("head", vector_of<float>({1}));
  save_safetensors(folder / "model", entries);
  const Odd model(0);
  check_throws<FormatError>([&] { load_state(folder / "model", model, {.allow_extra = true}); }, {"BF16"});
  check_throws<FormatError>([&] { load_state(folder / "model", model, {.convert = true}); }, {"extra: 'head'"});
  load_state(folder / "model", model, {.allow_extra = true, .convert = true});
  CHECK(all_values(model) == Values{7, 0.5, 7, 0.5, 1, 2, 3, 4, 9});
}

TEST_CASE("a prefix is passed over when it is given, and named when it is not") {
  const Folder folder;
  const Path path = folder / "model";
  for (const std::string prefix : {"_orig_mod.", "module.", "module._orig_mod.", "model/"}) {
    std::vector<NamedTensor> entries = odd_entries();
    for (NamedTensor& named : entries) named.name.insert(0, prefix);
    save_safetensors(path, entries);
    const Odd model(1);
    const Values before = all_values(model);
    for (const detail::LoadOptions& options : std::initializer_list<detail::LoadOptions>{
             {}, {.allow_extra = true}, {.allow_extra = true, .allow_missing = true}, {.prefix = "module"}}) {
      const std::string message = refusal_of([&] { load_state(path, model, options); });
      CHECK(message.ends_with("Pass {.prefix = \"" + prefix + "\"}."));
      CHECK_EQ(message.find(".allow_"), std::string::npos);
    }
    CHECK(all_values(model) == before);
    load_state(path, model, {.prefix = prefix});
    CHECK(all_values(model) == Values{7, 8, 7, 8, 1, 2, 3, 4, 9});
  }

  save_safetensors(path, odd_entries());
  check_throws<FormatError>([&] { load_state(path, Odd(1), {.prefix = "module."}); }, {"Leave out .prefix"});
  check_throws<FormatError>([&] { load_state(path, std::vector{Odd(1)}); }, {"without '0.'", "that member"});

  const Buffers part{{"a.b", rows_of_two({0, 0})}};
  save_safetensors(path, {{"bert.a._orig_mod.b", rows_of_two({1, 2})}, {"cls.b", rows_of_two({3, 4})}});
  check_throws<FormatError>([&] { load_state(path, part, {.prefix = "bert."}); }, {"extra: 'cls.b'", ".allow_extra"});
  check_throws<FormatError>(
      [&] { load_state(path, part, {.allow_extra = true, .allow_missing = true, .prefix = "bret."}); },
      {"No name in the file starts with 'bret.'"});
  load_state(path, part, {.allow_extra = true, .prefix = "bert."});
  CHECK(all_values(part) == Values{1, 2});

  save_safetensors(path, {{"module._orig_mod.a.b", rows_of_two({5, 6})}});
  load_state(path, part, {.prefix = "module."});
  CHECK(all_values(part) == Values{5, 6});
}

TEST_CASE("a file that has none of the model's names is refused, whatever the options") {
  const Folder folder;
  const Path path = folder / "model";
  save_safetensors(path, {{"unrelated", vector_of<float>({7, 8})}});
  for (const bool allows : {false, true}) {
    const std::string message =
        refusal_of([&] { load_state(path, Odd(1), {.allow_extra = allows, .allow_missing = allows}); });
    CHECK(message.find("The file has none of the model's names") != std::string::npos);
    CHECK(message.find(".allow_") == std::string::npos);
  }
}

TEST_CASE("what a file lacks is kept when asked for, and a count of batches always") {
  const Folder folder;
  const Path path = folder / "model";
  save_safetensors(path, {{"tied", vector_of<float>({7, 8})}});
  const Odd model(1);
  check_throws<FormatError>([&] { load_state(path, model); }, {"missing: 'table'", "{.allow_missing = true}"});
  load_state(path, model, {.allow_missing = true});
  CHECK(all_values(model) == Values{7, 8, 7, 8, 1, 3, 2, 4, 1});
  save_safetensors(path, {{"tied", vector_of<float>({7})}});
  check_throws<FormatError>([&] { load_state(path, model, {.allow_missing = true}); }, {"wrong shape: 'tied'"});

  const nn::BatchNorm1d norm(1, device);
  save_safetensors(path, {{"weight", vector_of<float>({2})},
                          {"bias", vector_of<float>({3})},
                          {"running_mean", vector_of<float>({4})},
                          {"running_var", vector_of<float>({5})}});
  load_state(path, norm);
  CHECK(all_values(norm) == Values{2, 3, 4, 5, 0});
}

TEST_CASE("8-bit floats load with convert, but not without the factor that belongs to them") {
  const Folder folder;
  const std::string weight = entry("weight", "F8_E4M3", "[1,2]", "[0,2]");
  const Buffers model{{"weight", rows_of_two({0, 0})}};
  const Path scaled =
      folder.write(safetensors("{" + weight + "," + entry("weight_scale", "F32", "[1,2]", "[2,10]") + "}",
                               "\x38\xFE" + bytes_of<float>({3, 3})),
                   "scaled");
  check_throws<FormatError>([&] { load_state(scaled, model, {.allow_extra = true, .convert = true}); },
                            {"'weight' needs its factor 'weight_scale'"});
  CHECK(all_values(model) == Values{0, 0});
  const Buffers with_factor{{"weight", rows_of_two({0, 0})}, {"weight_scale", rows_of_two({0, 0})}};
  load_state(scaled, with_factor, {.convert = true});
  CHECK(all_values(with_factor) == Values{1, -448, 3, 3});

  const Path plain = folder.write(safetensors("{" + weight + "}", "\x38\xFE"));
  check_throws<FormatError>([&] { load_state(plain, model); }, {"F8_E4M3", "{.convert = true}"});
  load_state(plain, model, {.convert = true});
  CHECK(all_values(model) == Values{1, -448});

  folder.write(safetensors("{" + entry("weight", "C64", "[1,2]", "[0,16]") + "}", std::string(16, '\0')));
  const std::string message = refusal_of([&] { load_state(plain, model); });
  CHECK(message.ends_with("unreadable: 'weight' is C64\nConvert what is unreadable to float32 or bfloat16 in Python."));
}

TEST_CASE("the factor of an 8-bit weight is not passed over, whatever it is called") {
  const Folder folder;
  const Buffers model{{"fc.weight", rows_of_two({0, 0})}};
  const auto file_with = [&](const std::string& name) {
    const std::string weight = entry("fc.weight", "F8_E4M3", "[1,2]", "[0,2]");
    return folder.write(
        safetensors("{" + weight + "," + entry(name, "F32", "[]", "[2,6]") + "}", "\x38\xFE" + bytes_of<float>({3})));
  };
  for (const std::string name : {"fc.weight_scale_inv", "fc.scale_weight", "fc.scale", "fc.SCB", "fc.weight._scale"}) {
    const Path path = file_with(name);
    for (const bool allows : {false, true}) {
      const std::string message =
          refusal_of([&] { load_state(path, model, {.allow_extra = allows, .convert = true}); });
      CHECK(message.find("'fc.weight' needs its factor '" + name + "'") != std::string::npos);
      CHECK(message.find("allow_extra") == std::string::npos);
    }
  }
  CHECK(all_values(model) == Values{0, 0});
  for (const std::string name : {"logit_scale", "fc.norm.scale", "fc.bias"}) {
    load_state(file_with(name), model, {.allow_extra = true, .convert = true});
    CHECK(all_values(model) == Values{1, -448});
  }
}

TEST_CASE("a tied weight gets one value, or the file is refused") {
  const Folder folder;
  const Path path = folder / "model";
  const Tensor shared = rows_of_two({0, 0, 0, 0});
  const Buffers tied{{"a", rows_of_two({0, 0})}, {"embedding", shared}, {"head", shared}};
  const auto save = [&](const auto& head) {
    save_safetensors(path, {{"a", rows_of_two({5, 6})}, {"embedding", rows_of_two({1, 2, 3, NAN})}, {"head", head}});
  };
  save(rows_of_two({1, 2, 9, NAN}));
  check_throws<FormatError>([&] { load_state(path, tied); }, {"different values for 'embedding' and 'head'", "tied"});
  const Buffers untied{
      {"a", rows_of_two({5, 6})}, {"embedding", rows_of_two({1, 2, 3, 4})}, {"head", rows_of_two({1, 2, 9, 4})}};
  check_throws<ValueError>([&] { nn::copy_state(untied, tied); },
                           {"\"embedding\" and \"head\" are tied in the target"});
  CHECK(all_values(tied) == Values(10, 0));
  save(from_vector<double>({1, 2, 3, NAN}, {2, 2}));
  load_state(path, tied, {.convert = true});
  check_equal(shared, {1, 2, 3, not_a_number});

  nn::copy_state(tied, untied);
  shared.assign(0);
  nn::copy_state(untied, tied);
  check_equal(shared, {1, 2, 3, not_a_number});
}

TEST_CASE("views of one tensor must agree where they overlap") {
  const Folder folder;
  const Path path = folder / "model";
  constexpr Index rows = 50'000;  // This is more than is compared, or copied to a strided buffer, at once.
  std::vector<float> counting(2 * rows);
  std::iota(counting.begin(), counting.end(), 0.0F);
  const auto views_of = [](const Tensor<float, 2, Device>& x) {
    return Buffers{{"last", slice<0>(x, rows - 1, rows)}, {"matrix", x}, {"transposed", x.t()}};
  };
  const Tensor saved = rows_of_two(counting);
  const Tensor loaded = rows_of_two(std::vector<float>(2 * rows));
  counting.back() = -1;
  const Tensor other = rows_of_two(counting);
  for (const char* name : {"last", "matrix", "transposed"}) {
    Buffers mixed = views_of(saved);
    mixed.tensors.at(name) = views_of(other).tensors.at(name);
    save_state(path, mixed);
    check_throws<FormatError>([&] { load_state(path, views_of(loaded)); }, {"different values", name});
  }
  CHECK(values(loaded) == Values(2 * rows, 0));
  save_state(path, views_of(saved));
  load_state(path, views_of(loaded));
  CHECK(values(loaded) == values(saved));

  save_safetensors(path, {{"transposed", other.t()}});
  load_state(path, views_of(loaded));
  CHECK(values(loaded) == values(other));

  // These two start at one address and have one shape, but are not one tensor.
  const Tensor square = rows_of_two({0, 0, 0, 0});
  save_safetensors(path, {{"row", rows_of_two({1, 2})}});
  const Buffers crossing{{"row", slice<0>(square, 0, 1)}, {"column", slice<0>(square.t(), 0, 1)}};
  check_throws<FormatError>([&] { load_state(path, crossing); }, {"missing: 'column'"});
}

TEST_CASE("a message stays short however many names are wrong" * doctest::skip(on_cuda)) {
  const Folder folder;
  std::vector<Tensor<float, 1, Device>> model;
  std::vector<NamedTensor> entries;
  for (int i = 0; i < 100'000; ++i) model.push_back(empty<float>({1}, device));
  for (int i = 0; i < 1000; ++i) {
    entries.emplace_back(std::to_string(i), vector_of<double>({1, 2}));
    entries.emplace_back(std::to_string(i) + std::string(1000, 'x'), model[0]);
  }
  save_safetensors(folder / "model", entries);
  const auto load = [&] { load_state(folder / "model", model); };
  const std::string message = refusal_of(load);
  CHECK_LT(message.size(), 4000);
  for (const char* line : {"missing: '1000'", "missing: 98990 more", "wrong shape: 990 more", "extra: 990 more"}) {
    CHECK_NE(message.find(line), std::string::npos);
  }
}

TEST_CASE("a load holds no second copy of the weights") {
  const Folder folder;
  constexpr Index count = 3 << 20;
  save_safetensors(folder / "half", {{"0", from_vector(std::vector<float16>(count, 2), {count})}});
  const std::vector model{empty<float>({count}, device)};
  const auto ballast = empty<std::uint8_t>({memory_stats(device).peak_in_use}, device);  // makes this the peak
  const std::size_t before = memory_stats(device).in_use;
  load_state(folder / "half", model, {.convert = true});
  CHECK_EQ(memory_stats(device).peak_in_use, before);
  CHECK(model[0].to_vector() == std::vector<float>(count, 2));
}

TEST_CASE("training that is saved and resumed goes on bit for bit") {
  const Folder folder;
  manual_seed(1);
  const data::TensorDataset dataset(randn<float>({10, 3}, device), randn<float>({10, 4}, device));
  const auto train_epoch = [&](auto& model, const detail::Optimizer& optimizer) {
    for (const auto& [x, y] : data::DataLoader(dataset, {.batch_size = 4, .shuffle = true, .workers = 2})) {
      const Variable loss = mse_loss(model(track(x)), y);
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
    }
    optimizer.set_lr(optimizer.lr() / 2);
  };
  const auto check_resumes = [&](auto make_optimizer, const Names& names) {
    auto model = make_model();
    const auto optimizer = make_optimizer(model);
    train_epoch(model, optimizer);
    save_state(folder / "model", model);
    save_state(folder / "optimizer", optimizer);
    CHECK(Safetensors(folder / "optimizer").names() == names);
    train_epoch(model, optimizer);

    manual_seed(99);
    auto resumed = make_model();
    const auto resumed_optimizer = make_optimizer(resumed);
    load_state(folder / "model", resumed);
    load_state(folder / "optimizer", resumed_optimizer);
    CHECK(all_values(resumed) != all_values(model));
    train_epoch(resumed, resumed_optimizer);
    CHECK(all_values(resumed) == all_values(model));
  };
  check_resumes([](const auto& model) { return optim::SGD(model, {.lr = 0.1, .momentum = 0.9}); },
                {"generator", "lr", "state.0.bias.momentum_buffer", "state.0.weight.momentum_buffer"});
  check_resumes([](const auto& model) { return optim::Adam(model, {.lr = 0.1}); },
                {"generator", "lr", "state.0.bias.exp_avg", "state.0.bias.exp_avg_sq", "state.0.bias.step",
                 "state.0.weight.exp_avg", "state.0.weight.exp_avg_sq", "state.0.weight.step"});

  const Safetensors file(folder / "optimizer");
  CHECK(file.shape("state.0.weight.exp_avg") == Sizes{4, 3});
  CHECK_EQ(file.get<Index, 0>("state.0.weight.step").item(), 3);
  const optim::SGD other(make_model(), {.lr = 7, .momentum = 0.5});
  check_throws<FormatError>([&] { load_state(folder / "optimizer", other); },
                            {"the optimizer", "missing: 'state.0.bias.momentum_buffer'", "extra: 'state.0.bias.step'"});
  CHECK_EQ(other.lr(), 7);
}

TEST_CASE("an optimizer's file with impossible numbers is refused") {
  const Folder folder;
  const optim::Adam optimizer(Odd(1));
  const auto load = [&](double step, double lr) {
    save_safetensors(folder / "optimizer", {{"state.weight.exp_avg", vector_of<float>({1, 1})},
                                            {"state.weight.exp_avg_sq", vector_of<float>({1, 1})},
                                            {"state.weight.step", reshape(vector_of<double>({step}), Shape<0>{})},
                                            {"lr", reshape(vector_of<double>({lr}), Shape<0>{})}});
    load_state(folder / "optimizer", optimizer);
  };
  check_throws<FormatError>([&] { load(-1, 0.5); }, {"state.weight.step", "no count of steps"});
  check_throws<FormatError>([&] { load(1, not_a_number); }, {"no learning rate"});
  load(1, 0.5);
  CHECK_EQ(optimizer.lr(), 0.5);
}

TEST_CASE("a model and its optimizer load from one folder") {
  const Folder folder;
  const Odd saved(5);
  save_state(folder / "model.safetensors", saved);
  save_state(folder / "optimizer.safetensors", optim::Adam(saved, {.lr = 0.25}));
  const Odd model(1);
  const optim::Adam optimizer(model);
  load_state(folder.path(), model);
  load_state(folder.path(), optimizer);
  CHECK(all_values(model) == Values{5, 6, 5, 6, 5, 15, 10, 20, 5});
  CHECK_EQ(optimizer.lr(), 0.25);
}

TEST_CASE("a captured step goes on from a loaded state") {
  const Folder folder;
  const Odd model(1);
  const optim::Adam optimizer(model, {.lr = 0.1});
  const auto step = capture(device, [&] {
    optimizer.zero_grad();
    Variable(sum(square(model.weight.variable()))).backward();
    optimizer.step();
  });
  for (int i = 0; i < 3; ++i) step();
  save_state(folder / "model", model);
  save_state(folder / "optimizer", optimizer);
  CHECK_EQ(Safetensors(folder / "optimizer").get<Index, 0>("state.weight.step").item(), 3);
  step();
  const Values expected = all_values(model);
  step();
  load_state(folder / "model", model);
  load_state(folder / "optimizer", optimizer);
  step();
  CHECK(all_values(model) == expected);
}

TEST_CASE("a Variable is saved as its value") {
  const Folder folder;
  const Variable w = parameter(from_vector<float>({1, 2}, {2}, device));
  save_safetensors(folder / "w.safetensors", {{"w", w}, {"twice", w + w}});
  const Safetensors file(folder / "w.safetensors");
  check_equal(file.get<float, 1>("w"), {1, 2});
  check_equal(file.get<float, 1>("twice"), {2, 4});
}
