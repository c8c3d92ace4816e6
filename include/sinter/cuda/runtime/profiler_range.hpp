#pragma once

// NVTX ranges, which show Sinter's launches by name in a profiler.

#include <string>

#include "sinter/core/formula.hpp"

#if __has_include(<nvtx3/nvToolsExt.h>)
// NVTX puts a hundred stubs into every file, which run once at most. Optimising them takes g++ most of a second.
#if defined(__clang__) || defined(__CUDA_ARCH__)
#include <nvtx3/nvToolsExt.h>
#else
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675  // nvcc does not know these pragmas, but passes them on.
#pragma GCC push_options
#pragma GCC optimize("O0")
#include <nvtx3/nvToolsExt.h>
#pragma GCC pop_options
#pragma nv_diagnostic pop
#endif
#endif

namespace sinter::detail::cuda {

#if __has_include(<nvtx3/nvToolsExt.h>)

/// Names a launch in Nsight's timeline. With no profiler attached it costs one test.
class ProfilerRange {
 public:
  explicit ProfilerRange(Label label) : domain_(domain()) {
    if (domain_ != nullptr) push(label);
  }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() {
    if (domain_ != nullptr) nvtxDomainRangePop(domain_);
  }

 private:
  static nvtxDomainHandle_t domain() {
    static auto* const null_without_profiler = nvtxDomainCreateA("sinter");
    return null_without_profiler;
  }

  [[gnu::cold]] void push(Label label) const {
    const std::string name = describe(label);
    nvtxEventAttributes_t attributes{};
    attributes.version = NVTX_VERSION;
    attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
    attributes.message.ascii = name.c_str();
    nvtxDomainRangePushEx(domain_, &attributes);
  }

  nvtxDomainHandle_t domain_;
};

#else

struct ProfilerRange {
  explicit ProfilerRange(Label /*label*/) {}
};

#endif

}  // namespace sinter::detail::cuda
