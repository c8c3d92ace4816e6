#pragma once

// Lets clang 19 parse CUDA 13, for the linters. It includes this header before each file, and the toolkit dropped it.

#include <type_traits>

// nvcc lets a kernel name host functions inside decltype, and clang does not.
namespace std {
template <class T>
__attribute__((device)) add_rvalue_reference_t<T> declval() noexcept;
}

// An intrinsic that clang lacks.
template <class T>
__attribute__((device)) void __stwb(T* address, T value);
