#pragma once

#include <cstddef>
#include <cstring>
#include <new>
#include <type_traits>

namespace sinter::detail {

/// The part of SmallVector that does not depend on its elements.
class VectorBase {
 public:
  VectorBase(const VectorBase&) = delete;
  VectorBase& operator=(const VectorBase&) = delete;

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  void clear() { size_ = 0; }

 protected:
  VectorBase(void* room, int capacity) : data_(room), capacity_(capacity) {}
  ~VectorBase() {
    if (is_on_heap_) ::operator delete(data_);
  }

  [[gnu::noinline]] void append(const void* element, std::size_t element_size) {
    const std::size_t used = static_cast<std::size_t>(size_) * element_size;
    void* const old = data_;
    const bool grows = size_ == capacity_;
    if (grows) data_ = std::memcpy(::operator new(4 * used), old, used);
    std::memcpy(static_cast<char*>(data_) + used, element, element_size);
    ++size_;
    if (!grows) return;
    capacity_ *= 4;
    if (is_on_heap_) ::operator delete(old);
    is_on_heap_ = true;
  }

  void* data_;
  int size_ = 0;
  int capacity_;
  bool is_on_heap_ = false;
};

/// A list of plain values, of which the first few take no allocation. It stands in for std::vector in code that every
/// program compiles, where each kind of std::vector would cost some fifty function templates.
template <class T, int InPlace = 4>
class SmallVector : public VectorBase {
  static_assert(std::is_trivially_copyable_v<T> && InPlace > 0);

 public:
  SmallVector() : VectorBase(room_, InPlace) {}

  T* begin() const { return static_cast<T*>(data_); }
  T* end() const { return begin() + size_; }
  T& operator[](int position) const { return begin()[position]; }

  void push_back(const T& element) {
    if (element_size > sizeof(void*) || size_ == capacity_) return append(&element, element_size);
    std::memcpy(static_cast<void*>(begin() + size_++), &element, element_size);
  }
  T pop_back() { return begin()[--size_]; }

 private:
  static constexpr std::size_t element_size = sizeof(T);  // NOLINT(bugprone-sizeof-expression): T may be a pointer

  alignas(T) char room_[InPlace * element_size];
};

}  // namespace sinter::detail
