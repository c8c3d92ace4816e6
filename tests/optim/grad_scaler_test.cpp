// tests/reference/groups.py prints the numbers from PyTorch.

#include <vector>

#include "io/files.hpp"
#include "sinter/nn.hpp"
#include "sinter/safetensors.hpp"
#include "support/test.hpp"

namespace sinter::test::scaling {
namespace {

template <class T = float>
Variable<T, 1, Device> parameter_of(const std::vector<T>& elements) {
  return parameter(from_vector<T>(elements, {elements.size()}, device));
}

/// One pass whose unscaled gradient is `slopes`.
void pass_back(const optim::GradScaler<Device>& scaler, const Variable<float, 1, Device>& w,
               const std::vector<float>& slopes) {
  scaler.scale(sum(w * from_vector<float>(slopes, {slopes.size()}, device))).backward();
}

struct ClippedRun {
  void step() const {
    optimizer.zero_grad();
    scaler.scale(sum(square(cast<double>(cast<float16>(w))))).backward();
    scaler.unscale(optimizer);
    optimizer.clip_grad_norm(4);
    scaler.step(optimizer);
    scaler.update();
  }

  /// Takes the steps from `first` on.
  void check_follows_pytorch(std::size_t first, const auto& take_step) const {
    const Values scales{8192, 16384, 16384, 32768, 16384, 16384, 32768, 16384, 16384, 32768};
    for (std::size_t i = first; i < scales.size(); ++i) {
      take_step();
      CHECK_EQ(scaler.get_scale(), scales[i]);
    }
    check_close(w, {0.22972143939612216, -1.2076883693460845}, 1e-13);
    CHECK_EQ(optimizer.steps(), 8);
  }

  Variable<double, 1, Device> w = parameter_of<double>({1, -2});
  optim::Adam optimizer{{w}, {.lr = 0.1}};
  optim::GradScaler<Device> scaler{device, {.init_scale = 8192, .growth_interval = 2}};
};

TEST_CASE("GradScaler follows PyTorch's, and resumes from any step") {
  const Folder folder;
  for (const std::size_t stop : {0U, 3U, 5U}) {
    const ClippedRun first, resumed;
    for (std::size_t i = 0; i < stop; ++i) first.step();
    save_state(folder / "optimizer.safetensors", first.optimizer);
    save_state(folder / "scaler.safetensors", first.scaler);
    resumed.w.value().assign(first.w.value());
    load_state(folder.path(), resumed.optimizer);
    load_state(folder.path(), resumed.scaler);
    for (const ClippedRun& run : {first, resumed}) run.check_follows_pytorch(stop, [&] { run.step(); });
    CHECK(values(resumed.w) == values(first.w));
  }
  const optim::GradScaler scaler(device);
  save_safetensors(folder / "bad", {{"scale", scalar<float>(0)}, {"_growth_tracker", scalar<Index>(1)}});
  check_throws<FormatError>([&] { load_state(folder / "bad", scaler); }, {"scale", "positive", "not 0"});
  CHECK_EQ(scaler.get_scale(), 65536);
}

TEST_CASE("a skipped step is not counted, and changes no moment") {
  const Variable w = parameter_of<float>({1});
  const optim::Adam optimizer({w}, {.lr = 0.1});
  const optim::GradScaler scaler(device);
  for (const Index steps : {0, 1}) {
    optimizer.zero_grad();
    scaler.scale(cast<float>(cast<float16>(w))).backward();
    scaler.step(optimizer);
    scaler.update();
    check_close(w, {1 - 0.1 * static_cast<double>(steps)}, 1e-7);
    CHECK_EQ(optimizer.steps(), steps);
    CHECK_EQ(scaler.get_scale(), 32768);
  }
}

TEST_CASE("the scale becomes neither infinite nor zero, and a large gradient is no overflow") {
  const Variable w = parameter_of<float>({0});
  const optim::SGD optimizer({w}, {.lr = 1});
  const auto take_three_steps = [&](double scale, float slope) {
    const optim::GradScaler scaler(device, {.init_scale = scale, .growth_interval = 1});
    for (int i = 0; i < 3; ++i)
      optimizer.zero_grad(), pass_back(scaler, w, {slope}), scaler.step(optimizer), scaler.update();
    return scaler.get_scale();
  };
  CHECK_EQ(take_three_steps(0x1p126, 1), 0x1p127);
  check_equal(w, {-3});
  CHECK_EQ(take_three_steps(0x1p-125, static_cast<float>(inf)), 0x1p-126);
  check_equal(w, {-3});
  CHECK_EQ(take_three_steps(1, 0x1p100F), 8);
  check_equal(w, {-3 * 0x1p100});
}

TEST_CASE("an overflow anywhere skips all groups of its optimizer, and no other optimizer") {
  constexpr std::size_t count = 20000;
  for (const std::size_t position : {std::size_t{0}, count / 2, count - 1}) {
    const Variable first = parameter_of<float>({1}), other = parameter_of<float>({1});
    const Variable second = parameter_of(std::vector<float>(count));
    const optim::SGD skipped({first}, {.lr = 1}), taken({other}, {.lr = 1});
    skipped.add_group({second});
    const optim::GradScaler scaler(device);
    std::vector<float> slopes(count, 1);
    slopes[position] = static_cast<float>(position == 0 ? not_a_number : -inf);
    pass_back(scaler, first, {3}), pass_back(scaler, second, slopes), pass_back(scaler, other, {3});
    scaler.step(taken), scaler.step(skipped), scaler.update();
    check_equal(first, {1});
    check_equal(second, Values(count));
    check_equal(other, {-2});
    CHECK_EQ(scaler.get_scale(), 32768);
  }
}

TEST_CASE("a GradScaler that is not enabled changes nothing, and misuse is refused") {
  const Variable w = parameter_of<float>({1});
  const optim::SGD optimizer({w}, {.lr = 1});
  const optim::GradScaler off(device, {.enabled = false});
  pass_back(off, w, {3}), off.unscale(optimizer), off.step(optimizer), off.update();
  check_equal(w, {-2});
  CHECK_EQ(off.get_scale(), 1);

  const optim::GradScaler scaler(device);
  optimizer.zero_grad();
  check_throws<ValueError>([&] { scaler.update(); }, {"step(optimizer) before"});
  check_throws<ValueError>([&] { scaler.step(optimizer); }, {"no gradient"});
  pass_back(scaler, w, {3});
  scaler.unscale(optimizer);
  check_throws<ValueError>([&] { scaler.unscale(optimizer); }, {"unscale has been called"});
  scaler.step(optimizer);
  check_throws<ValueError>([&] { scaler.step(optimizer); }, {"step has been called"});
  check_equal(w, {-5});

  check_throws<ValueError>([&] { scaler.unscale(optim::SGD({parameter_of<float16>({1})})); }, {"'0' is float16"});
  check_throws<ValueError>([&] { optim::GradScaler(device, {.init_scale = 1e39}); }, {"init_scale"});
  check_throws<ValueError>([&] { optim::GradScaler(device, {.growth_factor = 1}); }, {"growth_factor"});
  check_throws<ValueError>([&] { optim::GradScaler(device, {.backoff_factor = 1}); }, {"backoff_factor"});
  check_throws<ValueError>([&] { optim::GradScaler(device, {.growth_interval = 0}); }, {"growth_interval"});
}

TEST_CASE("a captured step scales, skips and counts as a plain one does") {
  const ClippedRun run;
  run.check_follows_pytorch(0, capture(device, [&] { run.step(); }));
  if (on_cuda) check_throws<ValueError>([&] { optim::GradScaler<Host>().unscale(run.optimizer); }, {"scaler's device"});
}

TEST_CASE("a GradScaler outlives a failed capture, and may be updated between replays") {
  const Variable w = parameter_of<float>({1});
  const optim::SGD optimizer({w}, {.lr = 1});
  const optim::GradScaler scaler(device, {.init_scale = 4, .growth_interval = 1});
  const auto step = [&] {
    optimizer.zero_grad();
    scaler.scale(sum(w)).backward();
    scaler.step(optimizer);
  };
  check_throws<ValueError>([&] { return capture(device, [&] { step(), scaler.get_scale(); }); }, {"capture"});
  step(), scaler.update();
  const auto replay = capture(device, step);
  for (int i = 0; i < 2; ++i) replay(), scaler.update();
  check_equal(w, {-2});
  CHECK_EQ(scaler.get_scale(), 32);

  const auto only_unscales = capture(device, [&] { scaler.unscale(optimizer); });
  check_throws<ValueError>([&] { scaler.step(optimizer); }, {"both or neither"});
}

}  // namespace
}  // namespace sinter::test::scaling
