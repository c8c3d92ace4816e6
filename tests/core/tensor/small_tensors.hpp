#pragma once

// The tensor types that these tests use.

#include "sinter/sinter.hpp"
#include "support/test.hpp"

namespace sinter::test {
namespace {

using Vector = Tensor<float, 1, Device>;
using Matrix = Tensor<float, 2, Device>;

Matrix counting(Index rows, Index columns) { return reshape(arange<float>(rows * columns, device), {rows, columns}); }

}  // namespace
}  // namespace sinter::test
