#pragma once

// Products that are too large for one cuBLAS call.

#include <random>
#include <string>

#include "cuda/gemm/products.hpp"

namespace sinter::test {
namespace {

TEST_CASE("batches past 65,535") {
  Random random;
  Product p(random, f32, {65537}, 2, 2, 2);
  p.add(Addend::in_place, 1);
  p.check();
  p.a.view.batch_strides[0] = 0;
  CHECK_EQ(p.check(), "classic cuBLAS, pointer table, 2 calls (the batch has no single stride)");
}

TEST_CASE("a product past the limits of one call is cut into pieces within them") {
  const gpu::GemmLimits limits{.leading_bytes = 47, .columns = 6, .batches = 2};
  for (unsigned seed = 0; seed < 40; ++seed) {
    INFO("seed ", seed);
    Random random{std::mt19937(seed)};
    Product p = random_product(random);
    p.type = f64;
    const GemmCall call = p.upload();
    bool within = true;
    gpu::for_each_piece(call, sizeof(double), limits, [&](const GemmCall& piece) {
      for (const gpu::ColumnMajor& x : {gpu::layout_of_a(piece), gpu::layout_of_b(piece), gpu::layout_of_d(piece)}) {
        within = within && x.leading * 8 <= limits.leading_bytes && x.columns <= limits.columns;
      }
      within = within && piece.batch_count() <= limits.batches && !gpu::needs_pointer_table(piece);
    });
    CHECK(within);
    {
      gpu::Launch launch(device, {"gemm"});
      gpu::run_classic(launch, gpu::BlasContext::of(launch, device).handle(), call, gpu::gemm_types<double>(), limits);
    }
    CHECK_EQ(p.mistake(gpu::whole_epilogue(call)), "");
  }
}

TEST_CASE("sizes past the range of int are cut") {
  const auto note_for = [](Index m, Index n, Index k, Index row_stride_of_a) {
    void* const address = reinterpret_cast<void*>(256);
    std::string note;
    f32.describe(device, {m, n, k, 0, {}, {address, row_stride_of_a, 1}, {address, n, 1}, {}, {address, n, 1}}, note);
    return note;
  };
  CHECK_EQ(note_for(Index{3} << 30, 2, 2, 2), "classic cuBLAS, 2 calls (too large for one call)");
  CHECK_EQ(note_for(1, 1, Index{3} << 28, Index{3} << 28), "classic cuBLAS, 2 calls (too large for one call)");
  CHECK_EQ(note_for(3, 8, 8, Index{1} << 29), "classic cuBLAS, 3 calls (too large for one call)");
}

}  // namespace
}  // namespace sinter::test
