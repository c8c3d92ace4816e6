// Every process that mpirun starts runs all the cases.

#define DOCTEST_CONFIG_IMPLEMENT
#include "sinter/mpi.hpp"

#include <memory>
#include <optional>
#include <string_view>

#include "distributed/cases.hpp"

#ifdef __CUDACC__
#include "distributed/nccl_calls.hpp"
#endif

using namespace sinter;
using namespace sinter::test;
using distributed::mpi_group;

namespace {

int world_rank = 0;
int world_size = 0;
int mpi_collectives = 0;

/// With several processes, Cuda can only be tested where each has a GPU.
bool shares_a_gpu() {
#ifdef __CUDACC__
  return world_size > device_count();
#else
  return false;
#endif
}

Device own_device() {
#ifdef __CUDACC__
  return Cuda{world_rank};
#else
  return Host{};
#endif
}

/// For a single process too, which `mpi_group` would not connect.
Group connected_group() {
  return {own_device(), detail::ranks::MpiTransport<Device>::connect(MPI_COMM_WORLD, own_device())};
}

bool can_run(int least_size = 1) {
  if (shares_a_gpu()) MESSAGE("SKIPPED: this needs a GPU for each process");
  if (world_size < least_size) MESSAGE("SKIPPED: this needs ", least_size, " processes");
  return !shares_a_gpu() && world_size >= least_size;
}

}  // namespace

// MPI's profiling interface counts the collectives.
extern "C" {

int MPI_Allreduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  return ++mpi_collectives, PMPI_Allreduce(from, to, count, type, op, comm);
}
int MPI_Bcast(void* data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  return ++mpi_collectives, PMPI_Bcast(data, count, type, root, comm);
}
int MPI_Allgather(const void* from, int sent, MPI_Datatype from_type, void* to, int received, MPI_Datatype to_type,
                  MPI_Comm comm) {
  return ++mpi_collectives, PMPI_Allgather(from, sent, from_type, to, received, to_type, comm);
}
int MPI_Iallgather(const void* from, int sent, MPI_Datatype from_type, void* to, int received, MPI_Datatype to_type,
                   MPI_Comm comm, MPI_Request* request) {
  return ++mpi_collectives, PMPI_Iallgather(from, sent, from_type, to, received, to_type, comm, request);
}
}

TEST_CASE("the processes are one group") {
  if (!can_run()) return;
  const Group group = mpi_group(MPI_COMM_WORLD, own_device());
  CHECK_EQ(group.rank(), world_rank);
  CHECK_EQ(group.size(), world_size);
  check_everything(world_size > 1 ? group : connected_group());
}

TEST_CASE("a step makes two collective calls, and none in a single process") {
  if (!can_run()) return;
  const auto calls_in_five_steps = [](const Group& group) {
    int calls = 0;
    take_warm_steps(group, 5, [&] {
#ifdef __CUDACC__
      calls = mpi_collectives + nccl_calls.collectives - calls;
#else
      calls = mpi_collectives - calls;
#endif
    });
    return calls;
  };
  CHECK_EQ(calls_in_five_steps(connected_group()), 10);
#ifdef __CUDACC__
  nccl_calls.starts = 0;
#endif
  CHECK_EQ(calls_in_five_steps(mpi_group(MPI_COMM_SELF, own_device())), 0);
#ifdef __CUDACC__
  CHECK_EQ(nccl_calls.starts, 0);
#endif
}

TEST_CASE("an exception in one process stops the others, which name it") {
  if (!can_run(2)) return;
  for (const int after : {0, 2}) {
    int completed = 0;
    const auto body = [&] {
      const Group group = mpi_group(MPI_COMM_WORLD, own_device());
      for (;; ++completed) {
        if (group.rank() == 1 && completed == after) throw FormatError("no such file");
        check_sum_of<float>(group, 3);
      }
    };
    if (world_rank == 1) check_throws<FormatError>(body, {"no such file"});
    if (world_rank != 1) check_throws<Error>(body, {"all_reduce: rank 1 has stopped with an exception"});
    CHECK_EQ(completed, after);
  }
}

TEST_CASE("a process that returns early stops the others, for good") {
  if (!can_run(2)) return;
  const Group group = mpi_group(MPI_COMM_WORLD, own_device());
  if (group.rank() == 0) return;
  const Matrix x = counting(1, 1, group.device());
  check_throws<ValueError>([&] { group.gather(x); }, {"gather: rank 0 has left the group"});
  check_throws<ValueError>([&] { group.all_reduce(x); }, {"all_reduce: rank 0 has left the group"});
}

TEST_CASE("a null communicator is refused") {
  check_throws<ValueError>([] { mpi_group(MPI_COMM_NULL, device); }, {"MPI_COMM_NULL"});
}

#ifdef __CUDACC__

TEST_CASE("two processes on one GPU are refused, and so is a GPU that one of them lacks") {
  if (world_size == 1) return;
  check_throws<ValueError>([] { mpi_group(MPI_COMM_WORLD, Cuda{0}); }, {"ranks 0 and 1 have the same GPU"});
  check_throws<Error>([] { mpi_group(MPI_COMM_WORLD, Cuda{world_rank == 1 ? 99 : 0}); },
                      {world_rank == 1 ? "Cuda{99} cannot be used" : "mpi_group: rank 1 has stopped"});
}

__global__ void write_to(int* address) { *address = 1; }

// CMake runs this alone, and expects MPI_Abort.
TEST_CASE("a fault ends the job" * doctest::skip()) {
  static const Group lives_until_mpi_ends = connected_group();
  write_to<<<1, 1>>>(nullptr);
}

#else

TEST_CASE("leaving does not wait for processes that are in MPI calls of their own") {
  std::optional group = mpi_group(MPI_COMM_WORLD);
  if (world_rank == 0) group.reset();
  CHECK_EQ(MPI_Barrier(MPI_COMM_WORLD), MPI_SUCCESS);
}

TEST_CASE("what is too long for one call of MPI travels in pieces") {
  const Group group(device, std::make_shared<detail::ranks::HostMpiCommunicator>(MPI_COMM_WORLD, 24));
  check_shard_and_gather(group);
  check_all_reduce(group);
  check_broadcast(group);
}

#endif

namespace {

template <class Body>
bool is_refused(Body body, std::string_view phrase) try {
  body();
  return false;
} catch (const ValueError& error) {
  return std::string_view(error.what()).find(phrase) != std::string_view::npos;
}

/// Rank 0 ends MPI with its group alive, while the others make one more call.
bool ends_well() {
  const distributed::Group<Host> group = mpi_group(MPI_COMM_WORLD);
  const auto add_up = [&] { group.all_reduce(from_vector<float>({1}, {1})); };
  const bool heard = world_rank == 0 || is_refused(add_up, "rank 0 has left");
  MPI_Finalize();
  return heard && (world_size == 1 || is_refused(add_up, "MPI has ended"));
}

}  // namespace

int main(int argc, char** argv) {
  const bool starts_well = is_refused([] { mpi_group(MPI_COMM_WORLD); }, "MPI_Init");
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world_size);
  const int status = doctest::Context(argc, argv).run();
  if (ends_well() && starts_well) return status;
  std::fputs("mpi_group went wrong before MPI_Init or at MPI_Finalize\n", stderr);
  return 1;
}
