// The speed-up of training in all of mpirun's processes over training in one, on the same batch:
//
//   mpirun -n 2 sinter-scaling
//
// Each process computes on one thread. Steps alone and steps together take turns, so that both meet the same machine.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

#include "sinter/mpi.hpp"
#include "sinter/nn.hpp"

using namespace sinter;

namespace {

constexpr Index batch_size = 2048;
constexpr Index width = 512;
constexpr int rounds = 21;

class Training {
 public:
  Training(distributed::Group<Host> group, const Tensor<float, 2>& x, const Tensor<float, 2>& y)
      : group_(std::move(group)), x_(group_.shard(x)), y_(group_.shard(y)) {
    group_.broadcast(model_);
  }

  double seconds_for_step() {
    const double start = MPI_Wtime();
    const Variable loss = mse_loss(model_(track(x_)), y_);
    optimizer_.zero_grad();
    loss.backward();
    group_.average_gradients(model_, x_.shape()[0]);
    optimizer_.step();
    return MPI_Wtime() - start;
  }

 private:
  using Layer = nn::Linear<float, Host>;

  distributed::Group<Host> group_;
  Tensor<float, 2> x_, y_;
  nn::Sequential<Layer, nn::ReLU, Layer, nn::ReLU, Layer> model_{
      Layer(width, width, Host{}), nn::ReLU{}, Layer(width, width, Host{}), nn::ReLU{}, Layer(width, width, Host{})};
  optim::SGD optimizer_{model_, {.lr = 1e-3}};
};

/// A barrier that leaves the core idle, since spinning would slow the process that works alone.
void rest_until_all_are_here() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  set_num_threads(1);
  const Tensor x = randn<float>({batch_size, width});
  const Tensor y = randn<float>({batch_size, width});
  const distributed::Group world = distributed::mpi_group(MPI_COMM_WORLD);
  Training alone(distributed::mpi_group(MPI_COMM_SELF), x, y);
  Training together(world, x, y);

  std::vector<double> times_alone, times_together;
  for (int round = -2; round < rounds; ++round) {  // two to warm up
    const double time_alone = world.rank() == 0 ? alone.seconds_for_step() : 0;
    rest_until_all_are_here();
    const double time_together = together.seconds_for_step();
    if (round >= 0) times_alone.push_back(time_alone), times_together.push_back(time_together);
  }

  if (world.rank() == 0) {
    const double one = median(times_alone), all = median(times_together);
    std::printf("Three layers of %ld x %ld, a batch of %ld, the median of %d steps\n", static_cast<long>(width),
                static_cast<long>(width), static_cast<long>(batch_size), rounds);
    std::printf("1 process:   %.1f ms\n%d processes: %.1f ms\nspeed-up:    %.2f\n", 1e3 * one, world.size(), 1e3 * all,
                one / all);
  }
  MPI_Finalize();
}
