// Parameter groups, schedules and their files. tests/reference/groups.py prints the numbers from PyTorch.

#include <cmath>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "sinter/nn.hpp"
#include "sinter/safetensors.hpp"
#include "support/test.hpp"

namespace sinter::test::groups {
namespace {

struct Factor : nn::Module<Factor> {
  explicit Factor(const Values& initial) : weight(from_vector<double>(initial, {initial.size()}, device)) {}
  void visit(auto& visitor) { visitor("weight", weight); }

  nn::Parameter<double, 1, Device> weight;
};

/// The parameters of its two parts have the same name.
struct Product : nn::Module<Product> {
  void visit(auto& visitor) { visitor("a", a), visitor("b", b); }

  void pass_back() const {
    zero_grad();
    const Variable tracked = track(a.weight.value());
    Variable(sum(square(a.weight.like(tracked) * b.weight.like(tracked) - 1))).backward();
  }
  Values weights() const {
    Values all;
    nn::for_each_parameter(*this, [&](const auto& weight) {
      for (const double value : values(weight.value())) all.push_back(value);
    });
    return all;
  }

  Factor a{{1, -2}};
  Factor b{{0.5, 3}};
};

double schedule(Index step) { return optim::warmup(step, 2, 0.25) * optim::cosine_decay(step - 2, 4); }

struct SgdRun {
  void change_options() const {
    auto options = second.options();
    options.momentum = 0.5, options.nesterov = true;
    second.set_options(options);
  }

  static constexpr double lr = 0.01;
  static inline const Values expected{1.008073382207601, -1.8941328884890567, 0.6955058497964063, -0.6617843115536077};
  Product model;
  optim::SGD optimizer{model.a, {.lr = lr}};
  decltype(optimizer.group(0)) second = optimizer.add_group(model.b, {.lr = 0.03, .momentum = 0.9});
};

struct AdamRun {
  void change_options() const { second.set_options({.beta1 = 0.5, .beta2 = 0.9, .eps = 0.1}); }

  static constexpr double lr = 0.1;
  static inline const Values expected{1.1724015800847944, -1.8225828583094383, 0.5764698547448879, 2.7418409303064424};
  Product model;
  optim::AdamW optimizer{model.a, {.lr = lr}};
  decltype(optimizer.group(0)) second = optimizer.add_group(model.b, {.lr = 0.03, .weight_decay = 0.5});
};

template <class Run>
void train_until(const Run& run, Index end) {
  for (Index step = run.optimizer.steps(); step < end; ++step) {
    if (step == 1) nn::freeze(run.model.a);
    if (step == 3) nn::unfreeze(run.model.a), run.change_options();
    run.optimizer.set_lr(Run::lr * schedule(step));
    run.model.pass_back();
    run.optimizer.step();
  }
}

TEST_CASE_TEMPLATE("groups under a schedule follow PyTorch, and resume bit for bit from any step", Run, SgdRun,
                   AdamRun) {
  const Run whole;
  train_until(whole, 6);
  CHECK_EQ(difference(whole.model.weights(), Run::expected, 1e-13), "");
  const Folder folder;
  for (Index stop = 0; stop < 6; ++stop) {
    CAPTURE(stop);
    const Run first;
    train_until(first, stop);
    save_state(folder / "model", first.model);
    save_state(folder / "optimizer", first.optimizer);
    // A run that has gone on and is frozen otherwise must be taken back too.
    train_until(first, 6);
    nn::freeze(first.model.b);
    for (const Run& resumed : {Run{}, first}) {
      load_state(folder / "model", resumed.model);
      load_state(folder / "optimizer", resumed.optimizer);
      CHECK_EQ(resumed.optimizer.steps(), stop);
      train_until(resumed, 6);
      CHECK(resumed.model.weights() == whole.model.weights());
    }
  }
}

TEST_CASE("schedules have PyTorch's values, and hold still outside their steps") {
  const auto first_seven = [](auto factor) {
    Values factors;
    for (Index step = 0; step < 7; ++step) factors.push_back(factor(step));
    return factors;
  };
  CHECK_EQ(difference(first_seven(schedule), {0.25, 0.625, 1, 0.853553, 0.5, 0.146447, 0}, 1e-6), "");
  CHECK(first_seven([](Index step) { return optim::linear_decay(step - 1, 4, 0.5); }) ==
        Values{1, 1, 0.875, 0.75, 0.625, 0.5, 0.5});
  CHECK(first_seven([](Index step) { return optim::step_decay(step - 2, 2, 0.5); }) ==
        Values{1, 1, 1, 1, 0.5, 0.5, 0.25});
  CHECK_EQ(optim::cosine_decay(100, 4, 0.1), 0.1);
  CHECK_EQ(optim::warmup(0, 5), 0);
  CHECK_EQ(optim::warmup(0, 0), 1);
  check_throws<ValueError>([] { optim::warmup(0, -1); }, {"warmup", "length", "-1"});
  check_throws<ValueError>([] { optim::cosine_decay(0, 1, not_a_number); }, {"cosine_decay", "end"});
  check_throws<ValueError>([] { optim::step_decay(0, 0); }, {"step_decay", "period", "0"});
}

TEST_CASE("a refused group or option changes nothing") {
  const Product model;
  const optim::SGD optimizer(model.a, {.lr = 0.5});
  check_throws<ValueError>([&] { optimizer.add_group({model.b, model.a}); }, {"'1.weight'", "group 0", "'weight'"});
  check_throws<ValueError>([&] { optimizer.add_group({parameter(model.a.weight.value())}); }, {"share memory"});
  check_throws<ValueError>([&] { optimizer.add_group(model.b, {.lr = -1}); }, {"lr", "-1"});
  check_throws<ValueError>([&] { optimizer.add_group(std::vector<Factor>{}); }, {"no parameters"});
  check_throws<IndexError>([&] { optimizer.group(1); }, {"no group 1"});
  check_throws<ValueError>([&] { optimizer.group(0).set_options({.momentum = 0.9}); }, {"momentum_buffer"});
  CHECK_EQ(optimizer.group_count(), 1);
  model.pass_back();
  optimizer.step();
  CHECK(model.weights() == Values{1.25, 19, 0.5, 3});

  CHECK_EQ(optimizer.add_group(model.b, {.weight_decay = 0}).lr(), 0.5);
  optimizer.zero_grad();
  Variable(sum(model.a.weight.variable())).backward();
  check_throws<ValueError>([&] { optimizer.step(); }, {"'weight'", "in group 1", "no gradient"});
  CHECK_EQ(optimizer.steps(), 1);
  optimizer.group(1).set_options({.allow_unused = true});
  optimizer.step();
  CHECK(model.weights() == Values{0.75, 18.5, 0.5, 3});
}

TEST_CASE("set_lr keeps the proportions that the groups were made with, and clipping takes in all groups") {
  const SgdRun run;
  run.optimizer.set_lr(0);
  run.second.set_lr(7);
  CHECK_EQ(run.optimizer.lr(), 0);
  CHECK_EQ(run.second.options().lr, 7);
  run.optimizer.set_lr(2);
  CHECK(is_close(run.second.lr(), 6, 1e-15));
  check_throws<ValueError>([&] { run.optimizer.set_lr(1e308); }, {"lr", "inf"});
  CHECK_EQ(run.optimizer.lr(), 2);
  run.model.pass_back();
  CHECK(is_close(run.optimizer.clip_grad_norm(1).item(), std::sqrt(0.25 + 42 * 42 + 1 + 28 * 28), 1e-14));

  const optim::SGD from_zero(run.model.a, {.lr = 0});
  from_zero.add_group(run.model.b, {.lr = 1});
  check_throws<ValueError>([&] { from_zero.set_lr(1); }, {"group(i).set_lr"});
}

TEST_CASE("a file keeps the first release's entries where it can, and one with other groups is refused") {
  const Folder folder;
  const Product model;
  const optim::SGD optimizer(model.a, {.lr = 0.5, .weight_decay = 0.25, .allow_unused = true});
  optimizer.step();
  save_state(folder / "plain", optimizer);
  CHECK(Safetensors(folder / "plain").names() == std::vector<std::string>{"generator", "lr"});
  optimizer.group(0).set_options({.weight_decay = 0.125});
  save_state(folder / "changed", optimizer);

  const optim::SGD other(model.a, {.weight_decay = 0.75});
  load_state(folder / "changed", other);
  CHECK_EQ(other.group(0).options().weight_decay, 0.125);
  load_state(folder / "plain", other);
  CHECK_EQ(other.group(0).options().weight_decay, 0.75);
  CHECK_EQ(other.steps(), 1);

  other.add_group(model.b);
  check_throws<FormatError>([&] { load_state(folder / "changed", other); }, {"missing: 'groups.1.lr'"});
  save_safetensors(folder / "bad", {{"lr", scalar<double>(3)}, {"nesterov", scalar<bool>(true)}});
  check_throws<FormatError>([&] { load_state(folder / "bad", optimizer); }, {"nesterov needs a momentum"});
  save_safetensors(folder / "bad", {{"lr", scalar<double>(3)}}, {{"sinter_steps", "-2"}});
  check_throws<FormatError>([&] { load_state(folder / "bad", optimizer); }, {"'-2'", "no count of steps"});
  CHECK_EQ(optimizer.lr(), 0.5);
}

TEST_CASE("a file without a count of steps gives that of its parameters, and leaves them frozen") {
  const Folder folder;
  const Product model;
  const optim::Adam optimizer(model.a);
  save_safetensors(folder / "old", {{"state.weight.step", scalar<float>(12)},
                                    {"state.weight.exp_avg", ones<double>({2})},
                                    {"state.weight.exp_avg_sq", ones<double>({2})}});
  nn::freeze(model.a);
  load_state(folder / "old", optimizer);
  CHECK_EQ(optimizer.steps(), 12);
  model.pass_back();
  check_equal(model.a.weight.grad(), {0, 0});
}

TEST_CASE("for_each_parameter gives a tied parameter once, and zero_grad reaches all") {
  std::vector<Product> models(2);
  models[1].a.weight = models[0].b.weight;
  std::string names;
  nn::for_each_parameter(models, [&](const std::string& name, const auto& /*parameter*/) { names += name + " "; });
  CHECK_EQ(names, "0.a.weight 0.b.weight 1.b.weight ");
  models[0].pass_back();
  check_equal(models[0].b.weight.grad(), {-1, 28});
  models[0].zero_grad();
  check_equal(models[0].b.weight.grad(), {0, 0});
}

TEST_CASE_TEMPLATE("a captured step follows its groups' rates and options, and is counted", Run, SgdRun, AdamRun) {
  const Run plain, replayed;
  const auto take_step = [](const Run& run) { run.model.pass_back(), run.optimizer.step(); };
  const auto replay = capture(device, [&] { take_step(replayed); });
  for (Index step = 0; step < 5; ++step) {
    for (const Run& run : {plain, replayed}) {
      if (step == 2) run.change_options();
      run.optimizer.set_lr(Run::lr * schedule(run.optimizer.steps()));
    }
    take_step(plain);
    replay();
  }
  CHECK_EQ(replayed.optimizer.steps(), 5);
  CHECK(replayed.model.weights() == plain.model.weights());
  const auto refused = [&](auto inside) { static_cast<void>(capture(device, inside)); };
  check_throws<ValueError>([&] { refused([&] { plain.change_options(); }); }, {"set_options", "between replays"});
  const Factor third({1});
  check_throws<ValueError>([&] { refused([&] { plain.optimizer.add_group(third); }); }, {"beforehand"});
}

}  // namespace
}  // namespace sinter::test::groups
