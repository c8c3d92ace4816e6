// Trains on the digits with each batch split between ranks. One body serves a laptop, all GPUs of a machine and a
// cluster.
//
//   data_parallel [--cpu | --gpu]              a rank for each GPU, or one on the CPU
//   data_parallel [--cpu | --gpu] --ranks 3    three GPUs, or three threads on the CPU
//   mpirun -n 2 data_parallel [--cpu | --gpu]  a rank in each process

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "choose_device.hpp"
#include "labelled_data.hpp"
#include "sinter/distributed.hpp"
#include "sinter/nn.hpp"

#ifdef SINTER_EXAMPLE_MPI
#include "sinter/mpi.hpp"
#endif

using namespace sinter;

constexpr Index batch_size = 30;  // of all ranks together
constexpr int epochs = 10;

std::string name_of(Host /*device*/) { return "the CPU"; }
std::string name_of(Cuda device) { return "GPU " + std::to_string(device.ordinal); }

// What every rank runs. With one rank, the group's calls do nothing.
template <class Device>
void train(const distributed::Group<Device>& group, const examples::LabelledData& digits) {
  const Device device = group.device();
  const Index samples = digits.training.classes.numel();
  nn::Sequential model{nn::Linear(digits.training.features.shape()[1], 100, device), nn::ReLU{}, nn::Dropout(0.1),
                       nn::Linear(100, digits.class_count, device)};
  group.broadcast(model);  // Each rank drew its own weights, and now has those of rank 0.
  optim::Adam optimizer(model, {.lr = 5e-3});
  const data::DataLoader loader(  // gives this rank its part of each batch
      data::TensorDataset(digits.training.features.to(device), digits.training.classes.to(device)),
      {.batch_size = (batch_size + group.size() - 1) / group.size(),
       .shuffle = true,
       .rank = group.rank(),
       .ranks = group.size()});

  bool is_first = true;
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const Tensor total = scalar<float>(0, device);
    for (const auto& [x, y] : loader) {
      const Index rows = x.shape()[0];  // In an epoch's last batch, this may differ between ranks, or be 0.
      if (std::exchange(is_first, false)) {
        std::printf("rank %d of %d on %s: input [%ld, %ld]\n", group.rank(), group.size(), name_of(device).c_str(),
                    static_cast<long>(rows), static_cast<long>(x.shape()[1]));
        std::fflush(stdout);
      }
      optimizer.zero_grad();
      if (rows > 0) {
        const Variable loss = cross_entropy(model(track(x)), y);
        loss.backward();
        total += loss.value() * rows;
      }
      group.average_gradients(model, rows);
      optimizer.step();
    }
    const double loss = group.all_reduce(total).item() / static_cast<double>(samples);
    if (group.rank() == 0) std::printf("epoch %2d of %d: loss %.4f\n", epoch, epochs, loss);
  }

  model.eval();
  const Tensor guesses = group.gather(argmax<1>(model(group.shard(digits.test.features))));
  const float accuracy = mean(cast<float>(guesses == digits.test.classes.to(device))).item();
  if (group.rank() == 0) std::printf("test accuracy: %.1f%%\n", 100 * accuracy);
}

// `count` devices of this kind, or with 0 the usual number.
std::vector<Host> devices_like(Host /*kind*/, int count) { return std::vector<Host>(count > 0 ? count : 1); }
#ifdef __CUDACC__
std::vector<Cuda> devices_like(Cuda /*kind*/, int count) {
  std::vector<Cuda> gpus = diagnose().usable;
  if (count > std::ssize(gpus)) {
    examples::refuse(count, " ranks on this machine need a GPU each, but it has ", gpus.size(), ". Start fewer");
  }
  if (count > 0) gpus.resize(count);
  return gpus;
}
#endif

// The device of one of `count` processes on this machine, which leaves the other GPUs untouched.
Host device_of_process(Host kind, int /*rank*/, int /*count*/) { return kind; }
#ifdef __CUDACC__
Cuda device_of_process(Cuda /*kind*/, int rank, int count) {
  if (count > device_count()) {
    examples::refuse(count, " ranks on this machine need a GPU each, but it has ", device_count(), ". Start fewer");
  }
  return Cuda{rank};
}
#endif

int requested_ranks(const examples::Arguments& arguments) {
  if (arguments.empty()) return 0;
  char* end = nullptr;
  const long count =
      arguments.size() == 2 && arguments[0] == "--ranks" ? std::strtol(arguments[1].c_str(), &end, 10) : 0;
  if (count < 1 || count > 256 || *end != '\0') {
    throw ValueError("usage: data_parallel [--cpu | --gpu] [--ranks N], where N is from 1 to 256");
  }
  return static_cast<int>(count);
}

template <class Device>
void train_in_processes([[maybe_unused]] Device kind, [[maybe_unused]] const examples::LabelledData& digits) {
#ifdef SINTER_EXAMPLE_MPI
  // If this throws, the process ends without MPI_Finalize, and mpirun ends the others.
  MPI_Init(nullptr, nullptr);
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  int local_rank = 0, local_size = 0;
  MPI_Comm_rank(machine, &local_rank);
  MPI_Comm_size(machine, &local_size);
  MPI_Comm_free(&machine);
  train(distributed::mpi_group(MPI_COMM_WORLD, device_of_process(kind, local_rank, local_size)), digits);
  MPI_Finalize();
#else
  throw ValueError("this program was built without MPI. Install one (libopenmpi-dev), or run it without mpirun");
#endif
}

int main(int argc, char** argv) {
  // Open MPI, MPICH and Slurm each leave one of these.
  const bool under_mpirun = std::getenv("OMPI_COMM_WORLD_SIZE") || std::getenv("PMI_SIZE") || std::getenv("PMIX_RANK");
  const auto run = [&](auto kind, const examples::Arguments& arguments) {
    const int ranks = requested_ranks(arguments);
    if (under_mpirun && ranks > 0) throw ValueError("mpirun sets the number of ranks. Leave out --ranks");
    const examples::LabelledData digits = examples::load_labelled_data(examples::data_file("digits_images.npy"),
                                                                       examples::data_file("digits_labels.npy"));
    if (under_mpirun) return train_in_processes(kind, digits);
    distributed::launch(devices_like(kind, ranks), [&](const auto& group) { train(group, digits); });
  };
  using examples::GpuSearch;
  return examples::run_on_chosen_device(argc, argv, run, under_mpirun ? GpuSearch::count : GpuSearch::try_each);
}
