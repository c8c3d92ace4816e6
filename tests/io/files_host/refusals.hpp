#pragma once

// Checks that a reader refuses a file, and the smallest contents that it accepts.

#include <string>

#include "io/files.hpp"
#include "sinter/npy.hpp"
#include "sinter/safetensors.hpp"

namespace sinter::test {
namespace {

using namespace std::string_literals;
namespace fs = std::filesystem;

using Phrases = std::initializer_list<std::string_view>;

template <class T = float>
Tensor<T, 1> converted(const std::string& file) {
  return load_npy<T, 1>(Folder().write(file), {.convert = true});
}

void npy_is_refused(const std::string& file, Phrases phrases, int line = __builtin_LINE()) {
  check_throws<FormatError>([&] { load_npy<float, 1>(Folder().write(file)); }, phrases, __FILE__, line);
}

void safetensors_is_refused(const std::string& file, Phrases phrases, int line = __builtin_LINE()) {
  check_throws<FormatError>([&] { Safetensors{Folder().write(file)}; }, phrases, __FILE__, line);
}

std::string repeated(const std::string& words, int times) {
  std::string out;
  for (int i = 0; i < times; ++i) out += words;
  return out;
}

const std::string two_floats = bytes_of<float>({1, 2});
const std::string one_tensor = entry("x", "F32", "[2]", "[0,8]");

}  // namespace
}  // namespace sinter::test
