#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#endif

#include "sinter/core/errors.hpp"
#include "sinter/core/float_mode.hpp"
#include "sinter/core/process_state.hpp"
#include "sinter/host/tuning.hpp"

namespace sinter {
namespace detail::host {

using TaskFunction = void (*)(const void* body, Index task);

/// The tasks of one parallel_for. Each thread starts on a contiguous share, so that it finds the same data in its
/// cache from one loop to the next, and then helps with the others.
///
/// Its atomics also order the caller's memory with the threads'. OpenMP does that already, but in a library where
/// ThreadSanitizer cannot see it.
class Job {
 public:
  Job(TaskFunction function, const void* body, Index tasks, int threads)
      : function_(function), body_(body), tasks_(tasks), share_count_(threads < max_shares ? threads : max_shares) {
    for (int share = 0; share < share_count_; ++share) {
      shares_[share].next.store(tasks * share / share_count_, std::memory_order_relaxed);
      shares_[share].end = tasks * (share + 1) / share_count_;
    }
    handovers_.store(1, std::memory_order_release);
  }

  [[gnu::noinline]] void work(int thread, int team) noexcept {
    static_cast<void>(handovers_.load(std::memory_order_acquire));
    const FloatModeScope callers_mode(float_mode_);
    try {
      // With a thread for each task there is nothing to share out, which would move cache lines between cores.
      if (tasks_ <= team && thread < tasks_) function_(body_, thread);
      for (int step = 0; tasks_ > team && step < share_count_; ++step) drain(shares_[(thread + step) % share_count_]);
    } catch (...) {
      if (!failed_.exchange(true, std::memory_order_relaxed)) failure_ = std::current_exception();
    }
    handovers_.fetch_add(1, std::memory_order_release);
  }

  /// Once every thread has left work(): throws what a task threw.
  void finish() const {
    static_cast<void>(handovers_.load(std::memory_order_acquire));
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static constexpr int max_shares = 16;

  struct alignas(64) Share {
    std::atomic<Index> next;
    Index end = 0;
  };

  void drain(Share& share) const {
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const Index task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end) function_(body_, task);
    }
  }

  Share shares_[max_shares];
  TaskFunction function_;
  const void* body_;
  Index tasks_;
  int share_count_;
  /// All threads compute as the caller does, or a result would depend on which of them took a task.
  unsigned float_mode_ = FloatModeScope::current();
  std::atomic<int> handovers_;
  std::atomic<bool> failed_;
  std::exception_ptr failure_;
};

/// Where threads come from. Files of one program may differ in whether they have OpenMP, so those that do put theirs
/// here for all to use.
struct Team {
  /// The threads to use now, given the number that the user asked for, or 0.
  int (*size)(int requested);
  void (*run)(Job* job, int threads);
};

inline constinit ProcessWide<std::atomic<const Team*>> registered_team{"team"};
inline constinit ProcessWide<std::atomic<int>> requested_threads{"requested threads"};
/// On a rank's thread: how many ranks of this process share the cores.
inline constinit thread_local PerThread<int> sharing_ranks{"sharing ranks", 1};

/// Keeps this thread's work on this thread for the length of a scope, without a call into OpenMP.
class OneThread {
 public:
  /// So many ranks that each has one thread, however many there are.
  static constexpr int ranks = INT32_MAX;

  explicit OneThread(bool is_on) : sharing_(*sharing_ranks), previous_(sharing_) {
    if (is_on) sharing_ = ranks;
  }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { sharing_ = previous_; }

 private:
  int& sharing_;
  int previous_;
};

/// The threads that a parallel_for would use here: 1 without OpenMP, inside a parallel region, and after a fork.
inline int thread_count() {
  if (*sharing_ranks == OneThread::ranks) return 1;
  const Team* team = registered_team->load(std::memory_order_acquire);
  const int all = team != nullptr ? team->size(requested_threads->load(std::memory_order_relaxed)) : 1;
  return all > *sharing_ranks ? all / *sharing_ranks : 1;
}

[[gnu::noinline]] inline void run_tasks(Index tasks, TaskFunction function, const void* body) {
  const int available = tasks > 1 ? thread_count() : 1;
  if (available == 1) {
    for (Index task = 0; task < tasks; ++task) function(body, task);
    return;
  }
  // Always the whole team: OpenMP ends the threads that a smaller one leaves out, and must start them again.
  Job job(function, body, tasks, tasks < available ? static_cast<int>(tasks) : available);
  registered_team->load(std::memory_order_acquire)->run(&job, available);
  job.finish();
}

/// Calls `body(task)` for each task below `tasks`, in any order. If one throws, so does this, once the rest stop.
template <class F>
void parallel_for(Index tasks, const F& body) {
  run_tasks(tasks, [](const void* erased, Index task) { (*static_cast<const F*>(erased))(task); }, &body);
}

#ifdef _OPENMP
namespace openmp {

inline int team_size(int requested) {
  if (omp_in_parallel() != 0) return 1;
  return requested > 0 ? requested : omp_get_max_threads();
}

// The sanitizer would report OpenMP's own passing of `job`.
__attribute__((no_sanitize("thread"))) inline void run_team(Job* job, int threads) {
#pragma omp parallel num_threads(threads) default(none) firstprivate(job)
  job->work(omp_get_thread_num(), omp_get_num_threads());
}

inline constexpr Team team{team_size, run_team};

/// The child of a fork has none of the parent's threads, and OpenMP would wait for them for ever.
inline constexpr Team team_after_fork{[](int /*requested*/) { return 1; }, nullptr};

/// The first team stays, so that a library that is loaded later neither starts a second OpenMP nor undoes a fork's.
inline bool register_team() noexcept {
  const Team* none = nullptr;
  if (!registered_team->compare_exchange_strong(none, &team)) return false;
  pthread_atfork(nullptr, nullptr, [] { registered_team->store(&team_after_fork, std::memory_order_relaxed); });
  return true;
}

inline const bool is_registered = register_team();

}  // namespace openmp
#endif

}  // namespace detail::host

/// Sets how many threads work on Host tensors. The default is OpenMP's; without OpenMP there is always one.
inline void set_num_threads(int count) {
  if (count < 1) detail::fail<ValueError>({"set_num_threads: needs at least 1 thread, not ", count});
  detail::host::requested_threads->store(count, std::memory_order_relaxed);
}

}  // namespace sinter
