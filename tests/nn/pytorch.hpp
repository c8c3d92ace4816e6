#pragma once

// The examples' own models, against what tests/reference/training.py recorded from PyTorch.

#include <cstdint>
#include <string>

#include "../../examples/models/autoencoder.hpp"
#include "../../examples/models/graph_network.hpp"
#include "../../examples/models/transformer.hpp"
#include "sinter/safetensors.hpp"
#include "support/test.hpp"

namespace sinter::test {

inline constexpr Index steps = 10;

/// What PyTorch started from and arrived at, for one model.
struct Reference {
  std::string prefix;
  Safetensors file{SINTER_TEST_DIR "/reference/training.safetensors"};

  template <class T, int Rank>
  Tensor<T, Rank, Device> get(const std::string& name) const {
    return file.get<T, Rank>(prefix + name, device, {.convert = true});
  }

  template <class T, int Rank>
  Tensor<T, Rank, Device> batch(const std::string& name, Index step) const {
    const Tensor batches = get<T, Rank + 1>("data." + name);
    return select<0>(batches, step % batches.shape()[0]);
  }

  Index count(const std::string& group) const {
    Index found = 0;
    for (const std::string& name : file.names()) found += name.starts_with(prefix + group) ? 1 : 0;
    return found;
  }

  void compare(const std::string& name, const Values& actual, const Values& expected, double absolute,
               double relative) const {
    INFO(prefix, name);
    REQUIRE_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) {
      if (std::abs(actual[i] - expected[i]) <= absolute + relative * std::abs(expected[i])) continue;
      FAIL_CHECK(detail::text({"element ", i, " is ", actual[i], ", not ", expected[i]}));
      return;
    }
  }

  template <class T, int Rank>
  void check(const std::string& name, const Tensor<T, Rank, Device>& actual) const {
    const Tensor expected = get<T, Rank>(name);
    CHECK(actual.shape() == expected.shape());
    compare(name, values(actual), values(expected), 1e-8, 1e-6);
  }
};

template <class T>
struct EncoderCase {
  examples::Autoencoder<T, Device> model{12, 10, 4, 0, device};

  auto loss(const Reference& reference, Index step) {
    const Tensor images = reference.batch<T, 2>("images", step);
    return mse_loss(model(track(images)), images);
  }
};

template <class T>
struct TransformerCase {
  examples::Transformer<T, Device> model{
      {.tokens = 7, .positions = 6, .width = 8, .heads = 2, .hidden = 10, .depth = 2}, device};

  auto loss(const Reference& reference, Index step) {
    return model.loss(track(reference.batch<std::int64_t, 2>("source", step)),
                      reference.batch<std::int64_t, 2>("target", step));
  }
};

template <class T>
struct MoleculesCase {
  examples::GraphNetwork<T, Device> model{{.atom_features = 5, .bond_features = 3, .width = 6, .depth = 2}, 0, device};

  auto loss(const Reference& reference, Index step) {
    const examples::Structure<T, Device> structure{reference.batch<bool, 2>("mask", step),
                                                   reference.batch<T, 2>("bonds", step),
                                                   reference.batch<std::int64_t, 3>("neighbour_atoms", step),
                                                   reference.batch<std::int64_t, 3>("neighbour_bonds", step)};
    return mse_loss(model(track(reference.batch<T, 3>("atoms", step)), structure),
                    reference.batch<T, 2>("values", step));
  }
};

template <class Model>
void load_start(const Reference& reference, Model& model) {
  detail::visit_state(model, [&]<class Entry>(const std::string& name, const Entry& entry) {
    detail::tensor_in(entry).assign(reference.get<typename Entry::value_type, Entry::rank>("start." + name));
  });
}

template <class Case, class Optimizer>
void check_run(const Reference& reference, const std::string& run, Case& subject, Optimizer optimizer) {
  load_start(reference, subject.model);
  Values losses;
  for (Index step = 0; step < steps; ++step) {
    const Variable loss = subject.loss(reference, step);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    losses.push_back(loss.item());
  }
  if constexpr (std::same_as<detail::ValueOf<decltype(subject.loss(reference, 0))>, float>) {
    reference.compare(run + "float_losses", losses, values(reference.get<float, 1>(run + "float_losses")), 1e-4, 0);
  } else {
    reference.compare(run + "losses", losses, values(reference.get<double, 1>(run + "losses")), 1e-8, 1e-6);
    Index checked = 0;
    detail::visit_state(subject.model, [&](const std::string& name, const auto& entry) {
      reference.check(run + "end." + name, detail::tensor_in(entry));
      ++checked;
    });
    CHECK_EQ(checked, reference.count(run + "end."));
  }
}

template <class Case>
void check_training(const Reference& reference) {
  Case subject;
  check_run(reference, "sgd.", subject, optim::SGD(subject.model, {.lr = 0.02, .momentum = 0.9}));
  check_run(reference, "adam.", subject, optim::Adam(subject.model, {.lr = 0.01}));
  check_run(reference, "adamw.", subject, optim::AdamW(subject.model, {.lr = 0.01, .weight_decay = 0.1}));
}

}  // namespace sinter::test
