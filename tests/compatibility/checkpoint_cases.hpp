#pragma once

// Checkpoints that earlier releases wrote load whole, and training goes on from them as it did in that release.

#include <cstdint>
#include <string>

#include "compatibility/1466fc8/runs.hpp"
#include "io/files.hpp"
#include "sinter/npy.hpp"
#include "sinter/safetensors.hpp"

namespace sinter::test {
namespace {

Values stored_values(const Safetensors& file, const std::string& name) {
  const std::size_t rank = file.shape(name).size();
  if (rank == 0) return values(file.get<double, 0>(name, {.convert = true}));
  if (rank == 1) return values(file.get<double, 1>(name, {.convert = true}));
  return values(file.get<double, 2>(name, {.convert = true}));  // This throws for any other rank.
}

/// Checks that a model or an optimizer holds every entry of a release's file, with its type, shape and values.
template <class State>
void check_holds(const State& state, const Path& released_file, double tolerance) {
  const Folder folder;
  save_state(folder / "now", state);
  const Safetensors now(folder / "now");
  const Safetensors released(released_file);
  CHECK_FALSE(released.names().empty());
  for (const std::string& name : released.names()) {
    INFO(released_file.filename().string(), ", entry ", name);
    REQUIRE(now.contains(name));
    CHECK_EQ(now.dtype(name), released.dtype(name));
    CHECK(now.shape(name) == released.shape(name));
    CHECK_EQ(difference(stored_values(now, name), stored_values(released, name), tolerance), "");
  }
}

/// Resumes the run whose files are in `folder`. `train_epoch()` returns the losses of one more epoch.
template <class Model, class Optimizer, class Train>
void check_resumes(const Path& folder, const Model& model, const Optimizer& optimizer, const Train& train_epoch) {
  INFO(folder.string());
  const Values later_losses = values(load_npy<double, 1>(folder / "later_losses.npy"));

  // The weights alone must not be enough, or the comparison below would say nothing about the optimizer's file.
  load_state(folder / "model.safetensors", model);
  CHECK_NE(difference(train_epoch(), later_losses, Model::tolerance), "");

  load_state(folder / "model.safetensors", model);
  load_state(folder / "optimizer.safetensors", optimizer);
  check_holds(model, folder / "model.safetensors", 0);
  check_holds(optimizer, folder / "optimizer.safetensors", 0);

  CHECK_EQ(difference(train_epoch(), later_losses, Model::tolerance), "");
  check_holds(model, folder / "later_model.safetensors", Model::tolerance);
  check_holds(optimizer, folder / "later_optimizer.safetensors", Model::tolerance);
}

TEST_CASE("checkpoints that release 1466fc8 wrote resume") {
  const Path release = SINTER_TEST_DIR "/compatibility/1466fc8";
  const Tensor tokens = load_npy<std::int64_t, 2>(release / "tokens.npy", device);
  manual_seed(1);  // The files were made with another seed, which loading must bring back.
  release_1466fc8::for_each_run(device, [&](const char* run, auto& model, const auto& optimizer) {
    check_resumes(release / run, model, optimizer,
                  [&] { return release_1466fc8::train_epoch(model, optimizer, tokens); });
  });
}

}  // namespace
}  // namespace sinter::test
