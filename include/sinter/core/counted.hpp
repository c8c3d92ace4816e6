#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "sinter/core/small_vector.hpp"

// Shared ownership. The count lives in the object, so the library can pass plain pointers around and take a reference
// only where it keeps one. That is far less code to compile than std::shared_ptr for each type.

namespace sinter::detail {

class Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  virtual ~Counted() = default;

  void retain() noexcept { references_.fetch_add(1, std::memory_order_relaxed); }
  [[gnu::noinline]] void release() noexcept {
    if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) dispose();
  }
  /// Whether it has more references than the ones that the caller knows of.
  bool is_shared(int known = 1) const noexcept { return references_.load(std::memory_order_acquire) > known; }

 protected:
  /// Runs when the last reference goes, on any thread, perhaps after main has returned.
  virtual void dispose() noexcept { delete this; }

 private:
  std::atomic<std::int64_t> references_{0};
};

/// Takes a reference to an object, unless it is null.
inline Counted* retained(Counted* object) noexcept {
  if (object != nullptr) object->retain();
  return object;
}

/// Gives back one reference to each object that is not null.
[[gnu::noinline]] inline void release_all(Counted* const* objects, int count) noexcept {
  for (int i = 0; i < count; ++i) {
    if (objects[i] != nullptr) objects[i]->release();
  }
}

/// One reference to a Counted object, or null.
template <class T>
class Ref {
 public:
  Ref() = default;
  explicit Ref(T* object) noexcept : object_(object) { retained(object); }
  Ref(const Ref& other) noexcept : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(other.leak()) {}
  Ref& operator=(Ref other) noexcept {
    T* const previous = object_;
    object_ = other.object_;
    other.object_ = previous;
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) object_->release();
  }

  T* get() const noexcept { return object_; }
  T* operator->() const noexcept { return object_; }
  T& operator*() const noexcept { return *object_; }
  explicit operator bool() const noexcept { return object_ != nullptr; }
  bool operator==(const Ref& other) const noexcept { return object_ == other.object_; }

  /// Hands the reference to the caller, who must release it.
  T* leak() noexcept {
    T* const object = object_;
    object_ = nullptr;
    return object;
  }

 private:
  T* object_ = nullptr;
};

/// Keeps objects alive for as long as it lives.
class References {
 public:
  References() = default;
  References(const References&) = delete;
  References& operator=(const References&) = delete;
  ~References() { clear(); }

  /// Takes a new reference, unless the object is null.
  [[gnu::noinline]] void add(Counted* object) {
    if (object == nullptr) return;
    objects_.push_back(object);
    object->retain();
  }

  template <class T>
  [[gnu::noinline]] T* adopt(Ref<T>&& reference) {
    if (reference) objects_.push_back(reference.get());
    return reference.leak();
  }

  int size() const { return objects_.size(); }

  [[gnu::noinline]] void clear() noexcept {
    release_all(objects_.begin(), objects_.size());
    objects_.clear();
  }

 private:
  SmallVector<Counted*, 8> objects_;
};

/// A list of objects that it keeps alive.
template <class T>
class RefList : public SmallVector<T*> {
 public:
  /// Takes a new object.
  T& add(T* object) {
    this->push_back(held_.adopt(Ref(object)));
    return *object;
  }

  void clear() {
    SmallVector<T*>::clear();
    held_.clear();
  }

 private:
  References held_;
};

}  // namespace sinter::detail
