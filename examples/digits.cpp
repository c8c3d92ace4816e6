// Trains a two-layer network and then a convolutional one to read handwritten digits, with gradients written by hand.
//
//   digits [--cpu | --gpu]                              the digits in examples/data
//   digits [--cpu | --gpu] features.npy labels.npy      your own [rows, features] and [rows], of any numeric type

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>

#include "choose_device.hpp"
#include "labelled_data.hpp"
#include "models/digit_filters.hpp"
#include "sinter/sinter.hpp"

using namespace sinter;

constexpr Index hidden_size = 100;
constexpr Index batch_size = 32;
constexpr float rate = 0.05f / batch_size;  // for each row, since the loss is a sum

// scores = relu(x @ w1) @ w2. Device is Host or Cuda: the same source runs on both.
template <class Device>
struct Network {
  using Matrix = Tensor<float, 2, Device>;
  using Scalar = Tensor<float, 0, Device>;

  Matrix w1, w2;

  Network(Index features, Index classes, Device device)
      : w1(0.1 * randn<float>({features, hidden_size}, device)),
        w2(0.1 / std::sqrt(classes) * randn<float>({hidden_size, classes}, device)) {}

  // One step of gradient descent on the squared error. Each right side is a lazy expression, which runs when it is
  // assigned, cut into as few stages as it can be. On a GPU, nothing here waits for a result.
  void step(const Matrix& x, const Matrix& y, const Scalar& loss) {
    Tensor h = relu(matmul(x, w1));  // one GEMM, with ReLU as its epilogue
    Tensor d = matmul(h, w2) - y;    // one GEMM, which subtracts y as it writes
    loss.assign(sum(square(d)));     // one pass over d
    Tensor dh = where(h > 0, 2 * matmul(d, w2.t()), 0);
    w2 -= 2 * rate * matmul(h.t(), d);  // one GEMM in place, with no transpose and no temporary
    w1 -= rate * matmul(x.t(), dh);
  }

  // explain() tells how an expression would run, and does not run it. Given a target, it explains the assignment.
  void print_plan(const Matrix& x, const Matrix& y, const Scalar& loss) const {
    const Tensor h = zeros<float>({x.shape()[0], hidden_size}, x.device());
    const Tensor d = zeros_like(y);
    const Tensor dh = zeros_like(h);
    const auto print = [](const char* line, const auto& plan) { std::cout << line << '\n' << plan << '\n'; };
    std::cout << "\nThe plan of one step:\n\n";
    print("h = relu(matmul(x, w1))", explain(relu(matmul(x, w1))));
    print("d = matmul(h, w2) - y", explain(matmul(h, w2) - y));
    print("loss.assign(sum(square(d)))", explain(loss, sum(square(d))));
    print("dh = where(h > 0, 2 * matmul(d, w2.t()), 0)", explain(where(h > 0, 2 * matmul(d, w2.t()), 0)));
    print("w2 -= 2 * rate * matmul(h.t(), d)", explain(w2, w2 - 2 * rate * matmul(h.t(), d)));
    print("w1 -= rate * matmul(x.t(), dh)", explain(w1, w1 - rate * matmul(x.t(), dh)));
  }

  // An expression owns its operands, so a function can return one.
  auto scores(const Matrix& x) const { return matmul(relu(matmul(x, w1)), w2); }
};

// Comparing a column with a row broadcasts to a matrix, with a 1 in each row at that row's class.
template <class Device>
Tensor<float, 2, Device> one_hot(const examples::LabelledData& data, Device device) {
  const Tensor classes = data.training.classes.to(device);  // Nothing moves between devices by itself.
  return cast<float>(unsqueeze<1>(classes) == arange<std::int64_t>(data.class_count, device));
}

void print_accuracy(const auto& scores, const examples::LabelledData& data) {
  const Tensor guesses = argmax<1>(scores);
  const float accuracy = mean(cast<float>(guesses == data.test.classes.to(scores.device()))).item();
  std::cout << "test accuracy: " << std::fixed << std::setprecision(1) << 100 * accuracy << "%\n";
}

template <class Device>
void train(const examples::LabelledData& data, Device device) {
  const Tensor x = data.training.features.to(device);
  const Tensor y = one_hot(data, device);

  const Index rows = x.shape()[0];
  const Index batches = (rows + batch_size - 1) / batch_size;
  const Index epochs = 10 * std::max<Index>(1, 300 / batches);  // about 3000 steps, or 10 epochs if that is more
  // A slice is a view: it copies nothing.
  const auto batch = [&](const auto& all, Index i) {
    return slice<0>(all, i * batch_size, std::min((i + 1) * batch_size, rows));
  };

  manual_seed(0);
  Network network(x.shape()[1], data.class_count, device);
  const Tensor losses = zeros<float>({batches}, device);  // each step writes one element
  network.print_plan(batch(x, 0), batch(y, 0), select<0>(losses, 0));

  std::cout << std::fixed << std::setprecision(4);
  for (Index epoch = 1; epoch <= epochs; ++epoch) {
    for (Index i = 0; i < batches; ++i) network.step(batch(x, i), batch(y, i), select<0>(losses, i));
    if (epoch % (epochs / 10) != 0) continue;
    const double loss = sum(losses).item() / static_cast<double>(rows);  // item() waits for the device
    if (!std::isfinite(loss)) throw ValueError("training diverged. Clip the features' outliers, or lower `rate`");
    std::cout << "epoch " << std::setw(4) << epoch << " of " << epochs << ": loss " << loss << std::endl;
  }

  print_accuracy(network.scores(data.test.features.to(device)), data);
}

template <class Device>
void train_convolutional(const examples::LabelledData& data, Device device) {
  constexpr Index epochs = 6;
  const auto as_pictures = [&](const examples::Rows& rows) {
    return reshape(slice<1>(rows.features.to(device), 0, 64), {rows.classes.numel(), 1, 8, 8});
  };
  const Tensor pictures = as_pictures(data.training);
  const Tensor y = one_hot(data, device);
  manual_seed(0);
  const examples::DigitFilters network(device);

  // A captured step reads the same memory at each replay, so each batch is copied there.
  const Tensor picture_batch = empty<float>({batch_size, 1, 8, 8}, device);
  const Tensor y_batch = empty<float>({batch_size, data.class_count}, device);
  const Tensor decay = empty<float>({}, device);
  const auto step = capture(device, [&] { network.step(picture_batch, y_batch, decay); });

  std::cout << "\nA convolutional network, after " << epochs << " epochs:" << std::endl;
  for (Index epoch = 0; epoch < epochs; ++epoch) {
    decay.assign(1 - static_cast<float>(epoch) / epochs);
    for (Index first = 0; first + batch_size <= y.shape()[0]; first += batch_size) {
      picture_batch.assign(slice<0>(pictures, first, first + batch_size));
      y_batch.assign(slice<0>(y, first, first + batch_size));
      step();
    }
  }
  print_accuracy(network.scores(as_pictures(data.test)), data);
}

int main(int argc, char** argv) {
  return examples::run_on_chosen_device(argc, argv, [](auto device, examples::Arguments files) {
    const bool has_own_data = !files.empty();
    if (!has_own_data) files = {examples::data_file("digits_images.npy"), examples::data_file("digits_labels.npy")};
    if (files.size() != 2) throw ValueError("usage: digits [--cpu | --gpu] [features.npy labels.npy]");
    const examples::LabelledData data = examples::load_labelled_data(files[0], files[1]);
    std::cout << data.training.classes.numel() << " rows to train on and " << data.test.classes.numel()
              << " held out, in " << data.class_count << " classes.\n";
    train(data, device);
    if (!has_own_data) train_convolutional(data, device);
  });
}
