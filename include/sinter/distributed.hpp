#pragma once

// Training on several devices of one machine. Under nvcc it needs NCCL.

#include "sinter/core/headers_begin.hpp"

#include "sinter/distributed/host_threads.hpp"
#include "sinter/distributed/launch.hpp"
#include "sinter/sinter.hpp"

#ifdef __CUDACC__
#if !__has_include(<nccl.h>)
#error \
    "sinter: in a .cu file, sinter/distributed.hpp needs NCCL; install it (libnccl-dev), and link sinter::distributed"
#endif
#include "sinter/distributed/nccl_threads.hpp"
#endif

#include "sinter/core/headers_end.hpp"
