#pragma once

#include <cstddef>
#include <cstring>
#include <new>

namespace sinter::detail {

/// A copy on the heap of a value that needs no destructor.
class PlainCopy {
 public:
  PlainCopy() = default;
  PlainCopy(const PlainCopy&) = delete;
  PlainCopy& operator=(const PlainCopy&) = delete;
  ~PlainCopy() { reset(); }

  [[gnu::noinline]] void set(const void* value, std::size_t size, std::size_t alignment) {
    alignment_ = std::align_val_t{alignment};
    data_ = std::memcpy(::operator new(size, alignment_), value, size);
  }
  void reset() noexcept {
    if (data_ != nullptr) ::operator delete(data_, alignment_);
    data_ = nullptr;
  }
  const void* get() const { return data_; }

 private:
  void* data_ = nullptr;
  std::align_val_t alignment_{};
};

}  // namespace sinter::detail
