#pragma once

// Which GPUs the program was built for, and what to set when one is left out.

#include <cuda_runtime.h>

#include <atomic>
#include <cstddef>
#include <cstring>
#include <string>

#include "sinter/cuda/runtime/startup.hpp"

namespace sinter::detail::cuda {

/// CUDA 13 compiles for nothing older, and the kernels are written for nothing older.
inline constexpr int oldest_architecture = 75;

/// The architectures that one .cu file was compiled for. Files may be compiled with different lists, while an inline
/// function must be the same in all of them, so each file registers its list when the program starts.
class BuiltFile {
 public:
  template <std::size_t Count>
  explicit BuiltFile(const int (&architectures)[Count]) noexcept : begin_(architectures), end_(architectures + Count) {
    std::atomic<BuiltFile*>* link = &*first;
    for (BuiltFile* other = nullptr; !link->compare_exchange_strong(other, this); other = nullptr) {
      if (other->end_ - other->begin_ == Count && std::memcmp(other->begin_, begin_, sizeof architectures) == 0) return;
      link = &other->next_;
    }
  }

  static bool any_has(int architecture) {
    for (const BuiltFile* file = *first; file != nullptr; file = file->next_) {
      for (const int* built = file->begin_; built != file->end_; ++built) {
        if (*built / 10 == architecture) return true;
      }
    }
    return false;
  }

  /// Whether all .cu files have the same architectures. Files with equal lists share one entry.
  static bool all_agree() { return *first == nullptr || first->load()->next_ == nullptr; }

 private:
  static inline constinit ProcessWide<std::atomic<BuiltFile*>> first{"built architectures"};
  const int* begin_;
  const int* end_;
  mutable std::atomic<BuiltFile*> next_{nullptr};
};

#ifdef __CUDA_ARCH_LIST__
template <int... Architectures>
inline constexpr int architecture_list[] = {Architectures...};
template <int... Architectures>
inline const BuiltFile built_file{architecture_list<Architectures...>};
[[maybe_unused]] static const BuiltFile& this_file = built_file<__CUDA_ARCH_LIST__>;
#endif

/// Lists the architectures that the program was built for, and `also`, in ascending order.
[[gnu::cold]] inline std::string list_architectures(const char* separator, int also = 0) {
  constexpr int beyond_any = 1000;
  std::string list;
  for (int architecture = 1; architecture < beyond_any; ++architecture) {
    if (architecture != also && !BuiltFile::any_has(architecture)) continue;
    list += text({list.empty() ? "" : separator, architecture});
  }
  return list;
}

/// Returns a GPU's compute capability as one number, such as 90, or 0 where the driver does not report it.
inline int architecture_of(int ordinal) {
  int major = 0;
  int minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, ordinal);
  return major * 10 + minor;
}

[[gnu::cold]] inline std::string describe_card(int ordinal) {
  cudaDeviceProp properties{};
  cudaGetDeviceProperties(&properties, ordinal);
  return text({properties.name, ", architecture ", architecture_of(ordinal)});
}

inline bool is_missing_image(cudaError_t code) {
  return code == cudaErrorNoKernelImageForDevice || code == cudaErrorUnsupportedPtxVersion ||
         code == cudaErrorJitCompilerNotFound || code == cudaErrorJitCompilationDisabled;
}

[[gnu::cold]] inline std::string explain_missing_image(int ordinal) {
  const int architecture = architecture_of(ordinal);
  const std::string card = text({"this GPU (", describe_card(ordinal), ")"});
  if (architecture < oldest_architecture) {
    const std::string dropper = CUDART_VERSION >= 13000 ? text({"CUDA ", describe_version(CUDART_VERSION)}) : "Sinter";
    return text({dropper, " has dropped ", card, ": it needs architecture ", oldest_architecture,
                 " or later. Use another GPU, or Host{}"});
  }
  std::string cause = text({"this program was not built for ", card, ", but for ", list_architectures(", ")});
  if (BuiltFile::any_has(architecture)) {
    cause = BuiltFile::all_agree() ? text({"this program has only PTX for ", card, ", which the driver cannot compile"})
                                   : text({"only some of this program's .cu files were built for ", card});
  }
  return text({cause, ". Rebuild with -DCMAKE_CUDA_ARCHITECTURES=\"", list_architectures(";", architecture),
               "\", or give nvcc -gencode arch=compute_", architecture, ",code=sm_", architecture});
}

template <class = void>
__global__ void probe_kernel() {}

/// Loads one of Sinter's kernels on the current GPU.
[[gnu::cold]] inline cudaError_t load_a_kernel() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, probe_kernel<>);
}

}  // namespace sinter::detail::cuda
