// Writes the files of this folder into the current directory. Build it against the headers of release 1466fc8.

#include <cstdint>
#include <filesystem>
#include <vector>

#include "runs.hpp"
#include "sinter/npy.hpp"
#include "sinter/safetensors.hpp"

int main() {
  using namespace release_1466fc8;
  manual_seed(2024);
  const Tensor<std::int64_t, 2> tokens = cast<std::int64_t>(rand<float>({sequences, length}) * vocabulary);
  save_npy("tokens.npy", tokens);

  for_each_run(Host{}, [&](const std::filesystem::path& run, auto& model, const auto& optimizer) {
    std::filesystem::create_directory(run);
    train_epoch(model, optimizer, tokens);
    save_state(run / "model.safetensors", model);
    save_state(run / "optimizer.safetensors", optimizer);

    const std::vector<double> losses = train_epoch(model, optimizer, tokens);
    save_npy(run / "later_losses.npy", from_vector<double>(losses, {losses.size()}));
    save_state(run / "later_model.safetensors", model);
    save_state(run / "later_optimizer.safetensors", optimizer);
  });
}
