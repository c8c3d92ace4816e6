#pragma once

// Variables of which a process, or each of its threads, has exactly one. A plain inline variable or function static is
// not enough, since a shared library may get a copy of its own.
//
//   inline constinit ProcessWide<std::atomic<int>> chosen_isa{"instruction set", -1};
//   inline constinit thread_local PerThread<int> sharing_ranks{"sharing ranks", 1};
//
// Both are used like pointers. Each library holds a copy of the value, and all use the copy that was used first.

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "sinter/core/libraries.hpp"

namespace sinter::detail {

/// Libraries share state only where this number is equal. Raise it in a release that changes the layout or the meaning
/// of any shared value, or of anything that one points to.
inline constexpr std::size_t state_layout = 2;

/// A link in a list of values, which only grows and so needs no lock. All releases walk the same lists, so none may
/// change this struct.
struct StateLink {
  const char* name = "";
  std::size_t bytes = 0;
  std::size_t layout = 0;
  void* next = nullptr;
};

/// Returns the link that stands for the same value as `own`, after appending `own` if there is none.
[[gnu::cold, gnu::noinline]] inline StateLink* find_or_append(StateLink& list, StateLink& own) noexcept {
  StateLink* link = &list;
  while (link->layout != own.layout || link->bytes != own.bytes || std::strcmp(link->name, own.name) != 0) {
    link = static_cast<StateLink*>(libraries::settle(link->next, &own));
  }
  return link;
}

/// `List()` gives the head of the list that the value belongs to.
template <class T, StateLink& (*List)()>
class SharedState {
  static_assert(std::is_trivially_destructible_v<T>, "sinter: state must outlast main; hold this through a pointer");

 public:
  /// No two variables may have the same `name`.
  template <class... Arguments>
  constexpr explicit SharedState(const char* name, Arguments... initial)
      : own_{{name, sizeof(Copy), state_layout}, T(initial...)} {}
  SharedState(const SharedState&) = delete;
  SharedState& operator=(const SharedState&) = delete;

  T& operator*() noexcept { return *operator->(); }
  T* operator->() noexcept {
    T* const value = __atomic_load_n(&in_use_, __ATOMIC_ACQUIRE);
    return __builtin_expect(value != nullptr, 1) ? value : find();
  }

 private:
  struct Copy : StateLink {
    T value;
  };

  [[gnu::cold, gnu::noinline]] T* find() noexcept {
    T* const value = &static_cast<Copy*>(find_or_append(List(), own_))->value;
    __atomic_store_n(&in_use_, value, __ATOMIC_RELEASE);
    return value;
  }

  T* in_use_ = nullptr;
  Copy own_;
};

/// The loader is asked only once, so that the first use of a value in the child of a fork takes none of its locks.
[[gnu::cold]] inline StateLink& list_of_process() {
  static constinit StateLink own;
  static constinit void* agreed = nullptr;
  void* const list = __atomic_load_n(&agreed, __ATOMIC_ACQUIRE);
  return *static_cast<StateLink*>(list != nullptr ? list : libraries::settle(agreed, libraries::agree_on(&own)));
}

template <class T>
using ProcessWide = SharedState<T, list_of_process>;

inline StateLink& own_list_of_thread() {
  static constinit thread_local StateLink own;
  return own;
}

/// One library keeps the heads of all threads' lists.
inline constinit ProcessWide<StateLink& (*)()> thread_lists{"lists of threads", &own_list_of_thread};

inline StateLink& list_of_thread() { return (*thread_lists)(); }

/// A variable of this type must be `thread_local`.
template <class T>
using PerThread = SharedState<T, list_of_thread>;

}  // namespace sinter::detail
