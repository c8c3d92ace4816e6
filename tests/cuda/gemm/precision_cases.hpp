#pragma once

// The precision in which products accumulate.

#include <string>

#include "cuda/gemm/products.hpp"

namespace sinter::test {
namespace {

TEST_CASE("16-bit products accumulate in float") {
  for (const Type& type : {f16, bf16}) {
    Random random;
    Product p(random, type, {}, 8, 8, 8192);
    // The sum passes float16's range, and each term is below half an ulp of it in either type.
    p.a.host.assign(p.a.host.size(), 4);
    p.b.host.assign(p.b.host.size(), 4);
    p.alpha = 0x1p-10;
    p.check();
  }
}

TEST_CASE("TF32 is off until it is allowed") {
  Random random;
  Product p(random, f32, {}, 16, 16, 16);
  p.a.host.assign(p.a.host.size(), 1 + 0x1p-14);
  p.b.host.assign(p.b.host.size(), 1);
  CHECK_EQ(p.check().find("TF32"), std::string::npos);

  allow_tf32(true);
  p.type.epsilon = 0x1p-10;
  CHECK_NE(p.check().find("TF32"), std::string::npos);
  CHECK_EQ(Product(random, f64, {}, 16, 16, 16).check().find("TF32"), std::string::npos);

  allow_tf32(false);
  p.type = f32;
  CHECK_EQ(p.check().find("TF32"), std::string::npos);
}

}  // namespace
}  // namespace sinter::test
