#pragma once

#include <atomic>

#include "sinter/core/process_state.hpp"
#include "sinter/cuda/gemm/plan.hpp"

namespace sinter::detail::cuda {

/// One thread's cuBLAS handle and plans for one GPU, so that neither needs a lock. It passes to another thread when
/// its own ends, and is never destroyed: that would wait for the GPU, or call CUDA after main.
class BlasContext {
 public:
  /// The calling thread's context for `device`, which `launch` has made current.
  static BlasContext& of(Launch& launch, Cuda device) {
    BlasContext* context = *owned_;
    while (context != nullptr && context->device_ != device) context = context->next_owned_;
    if (context == nullptr) context = take(device);
    if (!context->ready_) context->open(launch);
    return *context;
  }

  blas::Handle* handle() const { return handle_; }
  PlanCache& plans() { return plans_; }

 private:
  struct ReleaseAtThreadExit {
    ~ReleaseAtThreadExit() {
      while (BlasContext* context = *owned_) {
        *owned_ = context->next_owned_;
        context->taken_.store(false, std::memory_order_release);
      }
    }
  };

  explicit BlasContext(Cuda device) : device_(device) {}

  static BlasContext* take(Cuda device) {
    // cuBLAS launches some kernels through the driver, which binds no context to a new thread as the runtime does.
    check(cudaSetDevice(device.ordinal), "cudaSetDevice");
    static thread_local const ReleaseAtThreadExit release;
    BlasContext* context = all_->load(std::memory_order_acquire);
    while (context != nullptr && (context->device_ != device || context->taken_.exchange(true))) {
      context = context->next_;
    }
    if (context == nullptr) {
      context = new BlasContext(device);
      while (!all_->compare_exchange_weak(context->next_, context)) {
      }
    }
    context->next_owned_ = *owned_;
    return *owned_ = context;
  }

  void open(Launch& launch) {
    if (handle_ == nullptr) {
      blas::Handle* created = nullptr;
      check_blas(launch, "cublasCreate", blas::create(&created));
      handle_ = created;
    }
    // Without this mode, cuBLAS may add the partial sums of a split k in 16 bits, where they can overflow.
    check_blas(launch, "cublasSetMathMode",
               blas::set_math_mode(handle_, blas::MathMode::no_reduced_precision_reduction));
    ready_ = true;
  }

  static inline constinit ProcessWide<std::atomic<BlasContext*>> all_{"cuBLAS contexts"};
  /// This thread's contexts. It is a plain pointer, so that a product in a destructor that runs after
  /// ReleaseAtThreadExit still finds a valid list.
  static inline constinit thread_local PerThread<BlasContext*> owned_{"cuBLAS contexts of a thread"};

  const Cuda device_;
  BlasContext* next_ = nullptr;
  BlasContext* next_owned_ = nullptr;
  std::atomic<bool> taken_{true};
  blas::Handle* handle_ = nullptr;
  bool ready_ = false;
  PlanCache plans_;
};

}  // namespace sinter::detail::cuda
