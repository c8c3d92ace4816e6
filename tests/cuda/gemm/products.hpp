#pragma once

// Matrix products with any layout and epilogue, which check their own results.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "cuda/staging.hpp"
#include "sinter/cuda/gemm.hpp"
#include "support/test.hpp"

namespace sinter::test {
namespace {

using detail::Activation;
using detail::GemmCall;
using detail::GemmRemainder;
using detail::Matrices;
using detail::StorageRef;
namespace gpu = detail::cuda;
namespace blas = gpu::blas;

/// An element type as values, so that the tests need not be templates.
struct Type {
  const char* name;
  std::size_t size;
  double epsilon;
  void (*store)(char*, double);
  double (*load)(const char*);
  GemmRemainder (*gemm)(Cuda, const GemmCall&);
  GemmRemainder (*describe)(Cuda, const GemmCall&, std::string&);
};

template <class T>
Type type_of(int mantissa_bits) {
  using Wide = detail::Computed<T>;
  return {detail::element_name<T>(),
          sizeof(T),
          std::ldexp(1.0, -mantissa_bits),
          [](char* to, double value) { *reinterpret_cast<T*>(to) = static_cast<T>(static_cast<Wide>(value)); },
          [](const char* from) { return double{static_cast<Wide>(*reinterpret_cast<const T*>(from))}; },
          gpu::gemm<T>,
          gpu::describe_gemm<T>};
}

const Type f32 = type_of<float>(23), f64 = type_of<double>(52), f16 = type_of<float16>(10), bf16 = type_of<bfloat16>(7);
const Type all_types[] = {f32, f64, f16, bf16};

struct Random {
  std::mt19937 bits;
  Index between(Index low, Index high) { return low + static_cast<Index>(bits() % (high - low + 1)); }
  bool one_in(Index count) { return between(1, count) == 1; }
  /// Quarters, whose products and sums are exact in float, so only the stored result is rounded.
  Values quarters(Index count) {
    Values out(count);
    for (double& value : out) value = static_cast<double>(between(-8, 8)) / 4;
    return out;
  }
};

/// A batch of matrices somewhere in a buffer, which lies on the host as doubles and on the GPU as elements.
struct Operand {
  Matrices view;
  Index start = 0;
  Values host;
  StorageRef memory;

  void upload(const Type& type) {
    std::vector<char> bytes(host.size() * type.size);
    for (std::size_t i = 0; i < host.size(); ++i) type.store(&bytes[i * type.size], host[i]);
    memory = detail::cuda::allocate(detail::cuda::current_queue(device), bytes.size(), detail::cuda::Purpose::tensor);
    detail::Runtime<Cuda>::upload(device, *memory.get(), memory->data, nullptr, bytes.data(), bytes.size());
    view.data = static_cast<char*>(memory->data) + start * type.size;
  }

  Values download(const Type& type) const {
    std::vector<char> bytes(host.size() * type.size);
    detail::Runtime<Cuda>::download(device, *memory.get(), memory->data, bytes.data(), bytes.size());
    Values out(host.size());
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = type.load(&bytes[i * type.size]);
    return out;
  }

  Index position(const Sizes& batch_shape, Index batch, Index row, Index column) const {
    Index at = start + row * view.row_stride + column * view.column_stride;
    for (auto axis = batch_shape.size(); axis-- > 0; batch /= batch_shape[axis]) {
      at += batch % batch_shape[axis] * view.batch_strides[axis];
    }
    return at;
  }
};

/// Lays out axes numbered as in [batch..., rows, columns], the first of `order` innermost. An axis that `order` lacks
/// gets a stride of 0.
Operand lay_out(Random& random, const Sizes& shape, const Sizes& order, Index padding = 0, Index start = 0) {
  Sizes strides(shape.size());
  Index span = 1;
  for (const Index axis : order) {
    strides[axis] = span;
    span = span * shape[axis] + (axis == order[0] ? padding : 0);
  }
  Operand x{{nullptr, strides.end()[-2], strides.back()}, start, random.quarters(start + span), {}};
  std::copy(strides.begin(), strides.end() - 2, x.view.batch_strides);
  return x;
}

Sizes row_major(std::size_t rank) {
  Sizes order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

enum class Addend { none, separate, in_place };

struct Product {
  Type type;
  Sizes batch;
  Index m, n, k;
  Operand a, b, c, d, bias;
  double alpha = 1;
  double beta = 0;
  Addend addend = Addend::none;
  Activation activation = Activation::none;

  /// Packed and row-major, with no epilogue.
  Product(Random& random, const Type& element, const Sizes& batch_shape, Index rows, Index columns, Index inner)
      : type(element), batch(batch_shape), m(rows), n(columns), k(inner) {
    a = lay_out(random, shape(m, k), row_major(batch.size() + 2));
    b = lay_out(random, shape(k, n), row_major(batch.size() + 2));
    c = lay_out(random, shape(m, n), row_major(batch.size() + 2));
    d = lay_out(random, shape(m, n), row_major(batch.size() + 2));
  }

  Sizes shape(Index rows, Index columns) const {
    Sizes whole = batch;
    whole.insert(whole.end(), {rows, columns});
    return whole;
  }

  void add(Addend kind, double factor) { addend = kind, beta = factor; }
  void add_bias(Random& random, Index start = 0) { bias = lay_out(random, {1, n}, {1}, 0, start); }

  GemmCall upload() {
    // What d holds must not matter unless it is added.
    if (addend != Addend::in_place) d.host.assign(d.host.size(), not_a_number);
    for (Operand* x : {&a, &b, &c, &d, &bias}) {
      if (!x->host.empty()) x->upload(type);
    }
    const Matrices added = addend == Addend::none ? Matrices{} : addend == Addend::separate ? c.view : d.view;
    GemmCall call{m, n, k, static_cast<int>(batch.size()), {}, a.view, b.view, added, d.view, alpha, beta};
    std::copy(batch.begin(), batch.end(), call.batch_shape);
    call.bias = bias.view.data;
    call.activation = activation;
    return call;
  }

  double expected(GemmRemainder left, Index matrix, Index i, Index j) const {
    double x = 0;
    for (Index p = 0; p < k; ++p)
      x += a.host[a.position(batch, matrix, i, p)] * b.host[b.position(batch, matrix, p, j)];
    x *= alpha;
    const Operand& added = addend == Addend::separate ? c : d;
    if (addend != Addend::none && !left.addend) x += beta * added.host[added.position(batch, matrix, i, j)];
    if (!bias.host.empty() && !left.bias) x += bias.host[bias.start + j];
    if (left.activation || activation == Activation::none) return x;
    if (activation == Activation::relu) return std::max(x, 0.0);
    return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  }

  /// Empty where d holds the product, less what was `left`, and the gaps between its rows are as they were.
  std::string mistake(GemmRemainder left) const {
    if (left.addend && addend != Addend::separate) return "left an addend that is absent or d itself";
    if ((left.addend || left.bias) && activation != Activation::none && !left.activation) return "activated too early";
    Values wanted = d.host;
    const Index count = std::accumulate(batch.begin(), batch.end(), Index{1}, std::multiplies{});
    for (Index e = 0; e < count * m * n; ++e) {
      wanted[d.position(batch, e / (m * n), e / n % m, e % n)] = expected(left, e / (m * n), e / n % m, e % n);
    }
    // The epilogue may use the GPU's approximate tanh, which is good to 11 bits.
    const bool approximate = activation == Activation::gelu_tanh && !left.activation;
    return difference(d.download(type), wanted, type.epsilon + (approximate ? 0x1p-10 : 0));
  }

  /// Runs and checks the product, and returns its note.
  std::string check() {
    const GemmCall call = upload();
    std::string note;
    GemmRemainder foretold = type.describe(device, call, note);
    const GemmRemainder left = type.gemm(device, call);
    // NVIDIA's cuBLASLt may refuse to run an algorithm that it has proposed, and only then is the plan final.
    if (!is_simulated()) foretold = type.describe(device, call, note);
    INFO(std::string(type.name), ", ", note);
    CHECK_EQ(mistake(left), "");
    CHECK((foretold.addend == left.addend && foretold.bias == left.bias && foretold.activation == left.activation));
    return note;
  }
};

/// The note of a product that cuBLASLt can take, unless the simulator was told to make it find nothing.
std::string if_lt(const char* note) {
  const char* setting = std::getenv("GPUSIM_LT");
  return setting != nullptr && std::strcmp(setting, "off") == 0 ? "classic cuBLAS (cuBLASLt found no algorithm)" : note;
}

/// The axes of [batch, heads, length, width] in memory that holds [batch, length, heads, width], and its transpose.
const Sizes heads_inside{3, 1, 2, 0}, transposed_heads_inside{2, 1, 3, 0};

}  // namespace
}  // namespace sinter::test
