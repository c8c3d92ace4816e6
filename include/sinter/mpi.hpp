#pragma once

// Training in several processes, started by mpirun. It needs MPI and, under nvcc, NCCL.

#if !__has_include(<mpi.h>)
#error "sinter: sinter/mpi.hpp needs MPI; install one (libopenmpi-dev), and link sinter::mpi or compile with mpicxx"
#endif

#include "sinter/core/headers_begin.hpp"

#include <memory>

#include "sinter/distributed.hpp"
#include "sinter/distributed/mpi_communicator.hpp"

#ifdef __CUDACC__
#include "sinter/distributed/mpi_nccl.hpp"
#endif

namespace sinter::distributed {

/// The group of a communicator's processes, all of which call this after MPI_Init. It talks on a communicator of its
/// own. A process leaves the group when its last handle goes, or at MPI_Finalize; a collective that it has missed then
/// throws on the others.
template <detail::DeviceTag Device = Host>
Group<Device> mpi_group(MPI_Comm communicator, Device device = {}) {
  if (detail::ranks::checked_size(communicator) == 1) return {device, nullptr};
  return {device, detail::ranks::MpiTransport<Device>::connect(communicator, device)};
}

}  // namespace sinter::distributed

#include "sinter/core/headers_end.hpp"
