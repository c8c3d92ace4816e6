// Each optional target must bring the headers and the library that it stands on.

#include <dlpack/dlpack.h>
#include <mpi.h>

#include <cstdio>
#include <nlohmann/json_fwd.hpp>
#include <sinter/core/device.hpp>

int main() {
  int started = 1;
  MPI_Initialized(&started);
  std::printf("parts %d %d %d\n", DLPACK_MAJOR_VERSION, NLOHMANN_JSON_VERSION_MAJOR, started);
}
