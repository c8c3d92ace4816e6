#pragma once

// Layouts, epilogues and pointer tables.

#include <algorithm>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "cuda/gemm/products.hpp"
#include "cuda/observed_calls.hpp"
#include "cuda/staging.hpp"

namespace sinter::test {
namespace {

enum class Role { factor, addend, result };

Operand random_layout(Random& random, const Sizes& shape, Role role) {
  Sizes order = row_major(shape.size());
  if (role == Role::factor && random.one_in(2)) std::swap(order[0], order[1]);
  if (random.one_in(3)) std::shuffle(order.begin() + 1, order.end(), random.bits);
  const auto batch_rank = static_cast<Index>(shape.size()) - 2;
  if (role != Role::result && batch_rank > 0 && random.one_in(4)) std::erase(order, random.between(0, batch_rank - 1));
  const Index padding = random.one_in(3) ? random.between(1, 8) : 0;
  return lay_out(random, shape, order, padding, random.one_in(4) ? random.between(1, 8) : 0);
}

Product random_product(Random& random) {
  const auto extent = [&] { return random.one_in(2) ? 8 * random.between(1, 2) : random.between(1, 7); };
  Sizes batch(random.between(0, 3));
  for (Index& size : batch) size = random.between(1, 3);
  const Index m = extent(), n = extent(), k = extent();
  Product p(random, all_types[random.between(0, 3)], batch, m, n, k);
  p.a = random_layout(random, p.shape(m, k), Role::factor);
  p.b = random_layout(random, p.shape(k, n), Role::factor);
  p.c = random_layout(random, p.shape(m, n), Role::addend);
  p.d = random_layout(random, p.shape(m, n), Role::result);
  p.alpha = random.one_in(2) ? 1 : -0.25;
  if (random.one_in(2)) p.add(random.one_in(2) ? Addend::separate : Addend::in_place, random.one_in(2) ? 1 : -0.5);
  if (random.one_in(2)) p.add_bias(random, random.one_in(4) ? random.between(1, 8) : 0);
  p.activation = static_cast<Activation>(random.between(0, 2));
  return p;
}

const std::string by_table = "classic cuBLAS, pointer table (the batch has no single stride)";

TEST_CASE("random shapes, layouts, alignments, batches, epilogues and types") {
  int tabled = 0, split = 0;
  for (unsigned seed = 0; seed < 1500; ++seed) {
    INFO("seed ", seed);
    Random random{std::mt19937(seed)};
    const std::string note = random_product(random).check();
    tabled += note.find("pointer table") != std::string::npos;
    split += note.find("calls") != std::string::npos;
  }
  CHECK_GT(tabled, 100);
  CHECK_GT(split, 100);
}

/// Checks the results of a product with one epilogue after another, and returns how each ran.
std::vector<std::string> check_epilogues() {
  Random random;
  Product p(random, f32, {3}, 16, 16, 16);
  std::vector notes{p.check()};
  p.add_bias(random);
  p.activation = Activation::relu;
  notes.push_back(p.check());
  p.add(Addend::separate, -1);
  p.activation = Activation::gelu_tanh;
  notes.push_back(p.check());
  p.add_bias(random, 1);
  notes.push_back(p.check());
  p.c.view.batch_strides[0] = 0;
  notes.push_back(p.check());
  return notes;
}

TEST_CASE("each epilogue is right, and cuBLASLt is not given what it cannot take") {
  const std::vector notes = check_epilogues();
  check_phrases(notes[3], {}, {"+ bias", "epilogue bias", "gelu_tanh"});
  check_phrases(notes[4], {}, {"epilogue"});
}

// NVIDIA does not promise that the heuristic accepts any epilogue.
TEST_CASE("the epilogue is fused as far as it can be" * only_on_simulator) {
  const std::vector notes = check_epilogues();
  CHECK_EQ(notes[0], if_lt("cuBLASLt"));
  CHECK_EQ(notes[1], if_lt("cuBLASLt, epilogue bias + relu"));
  CHECK_EQ(notes[2], if_lt("cuBLASLt, epilogue addend + bias + gelu_tanh"));
  CHECK_EQ(notes[3], if_lt("cuBLASLt, epilogue addend (the bias is not 16-byte aligned)"));
  CHECK_EQ(notes[4], if_lt("cuBLASLt (the addend has no single batch stride)"));
}

TEST_CASE("cuBLAS gets 16-byte aligned pointer arrays for an odd batch and for a second call") {
  Random random;
  pointer_table_calls = 0;
  Product first(random, f32, {3, 3}, 4, 4, 8), second(random, f32, {5, 3}, 4, 4, 8);
  first.a = lay_out(random, first.shape(4, 8), heads_inside);
  second.a = lay_out(random, second.shape(4, 8), heads_inside);
  GemmCall calls[] = {first.upload(), second.upload()};
  const StorageRef table = gpu::make_pointer_table(device, calls[1], sizeof(float));
  CHECK_EQ(first.mistake(f32.gemm(device, calls[0])), "");
  {
    gpu::Launch launch(device, {"gemm"});
    blas::Handle* const handle = gpu::BlasContext::of(launch, device).handle();
    gpu::run_classic(launch, handle, calls[1], gpu::gemm_types<float>(), {.batches = 9});
  }
  CHECK_EQ(second.mistake({}), "");
  CHECK_EQ(pointer_table_calls.load(), 3);
  CHECK_EQ(pointer_table_bits % 16, 0);
}

TEST_CASE("a table is made only where it is needed and safe") {
  Random random;
  Product p(random, f32, {2, 3}, 4, 4, 8);
  GemmCall packed = p.upload();
  CHECK_FALSE(gpu::needs_pointer_table(packed));
  CHECK_FALSE(gpu::make_pointer_table(device, packed, sizeof(float)));
  CHECK_EQ(packed.prepared, nullptr);

  p.a = lay_out(random, p.shape(4, 8), heads_inside);
  CHECK_EQ(p.check(), by_table);
  p.a = lay_out(random, p.shape(4, 8), heads_inside, 0, 1);
  CHECK_EQ(p.check(), "classic cuBLAS, 2 calls (the batch has no single stride)");

  Product backwards(random, f32, {3}, 4, 4, 8);
  backwards.a.start = 2 * 4 * 8;
  backwards.a.view.batch_strides[0] = -4 * 8;
  CHECK_EQ(backwards.check(), by_table);
}

}  // namespace
}  // namespace sinter::test
