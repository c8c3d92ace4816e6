// The cases that hold a product. Those near a crossover run on both of its sides, at the same sizes when counted and
// timed.

#include "tensors.hpp"

namespace bench {
namespace {

using namespace sinter;
using detail::cuda::ProductSide;

constexpr int read_threads = 256;
constexpr int reads_in_flight = 4;

/// Reads every vector, and writes nothing for the benchmark's values.
__global__ void read_by_hand(const uint4* from, Index count, unsigned* never) {
  const Index first = Index{blockIdx.x} * read_threads * reads_in_flight + threadIdx.x;
  uint4 vectors[reads_in_flight] = {};
#pragma unroll
  for (int i = 0; i < reads_in_flight; ++i) {
    if (first + i * read_threads < count) vectors[i] = from[first + i * read_threads];
  }
  unsigned bits = 0;
#pragma unroll
  for (const uint4& vector : vectors) bits |= vector.x & vector.y & vector.z & vector.w;
  if (bits == ~0U) *never = bits;
}

Work on_side(ProductSide side, const Work& work) {
  return [side, work] {
    const ProductSide before = detail::cuda::product_side();
    detail::cuda::forced_side->store(side);
    work();
    detail::cuda::forced_side->store(before);
  };
}

/// Measures work as Sinter chooses and on each side. Where it is timed it is captured too, which leaves out the host.
void measure_sides(Case entry, const Work& work, const std::vector<Contender>& peers) {
  const std::vector<Contender> sides{{fused_name, work},
                                     {"our kernel", on_side(ProductSide::fused, work)},
                                     {"cuBLAS and stages", on_side(ProductSide::cublas, work)}};
  entry.contenders = sides;
  entry.contenders.insert(entry.contenders.end(), peers.begin(), peers.end());
  measure(entry);
  if (chosen_scale() == Scale::counted) return;
  const int calls = chosen_scale() == Scale::timed ? 16 : 2;
  entry.name += ", captured";
  entry.contenders.clear();
  for (const Contender& side : sides) {
    const auto repeated = [&] {
      for (int call = 0; call < calls; ++call) side.work();
    };
    entry.contenders.push_back({side.name, capture(gpu, repeated), true, calls});
  }
  measure(entry);
}

/// The operands of a product of rows x inputs x outputs.
class Layer {
 public:
  explicit Layer(const Sizes& sizes) : rows_(sizes[0]), inputs_(sizes[1]), outputs_(sizes[2]) {}

  void bare() const { run("linear(x, w)", y, linear(x, w), 1, bytes_of(w), true); }
  void rectified() const { run("relu(linear(x, w, b))", y, relu(linear(x, w, b)), 1, bytes_of(w)); }
  void exact_gelu() const { run("gelu(linear(x, w, b))", y, gelu(linear(x, w, b)), 2); }

  void masked() const {
    run("where(h > 0, linear(x, w), 0)", y, where(input(4, rows_, outputs_) > 0, linear(x, w), 0), 2);
  }

  void gated() const {
    const Floats<2> v = weights(4, outputs_, inputs_);
    run("silu(linear(x, w)) * linear(x, v)", y, silu(linear(x, w)) * linear(x, v), 3);
  }

  void cast_weights() const {
    const Tensor narrow = cast<bfloat16>(w);
    run("linear(x, cast<float>(w))", y, linear(x, cast<float>(narrow)), 2, bytes_of(narrow));
  }

  void quantized() const {
    // Each 32 bytes have a float for their scale.
    run("linear(x, quantize(w))", y, linear(x, quantize(w)), 2, w.numel() / 32 * 36);
  }
  void normalised() const {
    run("linear(rms_norm(x, g), w)", y, linear(rms_norm(x, input(4, inputs_), 1e-5), w), 2, bytes_of(w));
  }
  void classified() const { run("log_softmax(linear(x, w, b))", y, log_softmax(linear(x, w, b)), 2); }

  void loss() const {
    run("mean(square(linear(x, w) - y))", empty<float>({1}, gpu),
        mean(square(linear(x, w) - input(4, rows_, outputs_))), 2);
  }

  void chain() const {
    const Floats<2> v = weights(4, outputs_, outputs_);
    const Floats<2> u = weights(5, outputs_, outputs_);
    run("three layers", y, linear(tanh(linear(relu(linear(x, w, b)), v, b)), u, b), 4);
  }

  void in_other_types() const {
    const auto in = [&]<class T>(T /*type*/, const char* name) {
      const Tensor result = empty<T>({rows_, outputs_}, gpu);
      run(name, result, gelu(linear(eval(cast<T>(x)), eval(cast<T>(w)), eval(cast<T>(b)))), 2);
    };
    in(bfloat16{}, "gelu(linear(x, w, b)) in bfloat16");
    in(double{}, "gelu(linear(x, w, b)) in double");
  }

 private:
  static Floats<2> weights(int seed, Index outputs, Index inputs) { return seeded(gpu, seed, 0.125F, outputs, inputs); }

  template <class T>
  static Index bytes_of(const Tensor<T, 2, Cuda>& matrix) {
    return matrix.numel() * Index{sizeof(T)};
  }

  /// With a few rows, a plain read of `weight_bytes` runs too.
  template <class Result, class Expression>
  void run(const char* name, const Result& result, const Expression& expression, int most_launches,
           Index weight_bytes = 0, bool is_bare = false) const {
    Case entry{name, {rows_, inputs_, outputs_}, most_launches};
    if constexpr (std::same_as<typename Result::value_type, float>) {
      entry.result = result.data();
      entry.result_count = result.numel();
    }
    std::vector<Contender> peers{bare_cublas(x.data(), w.data(), y.data(), {1, rows_, inputs_, outputs_})};
    peers[0].gives_result = is_bare;
    if (weight_bytes > 0 && rows_ <= detail::cuda::most_few_rows) peers.push_back(reading(weight_bytes));
    measure_sides(entry, [&] { result.assign(expression); }, peers);
  }

  Contender reading(Index bytes) const {
    const Index count = bytes / Index{sizeof(uint4)};
    const auto blocks = static_cast<unsigned>(detail::divide_up(count, Index{read_threads} * reads_in_flight));
    const auto* from = reinterpret_cast<const uint4*>(w.data());
    auto* never = reinterpret_cast<unsigned*>(y.data());
    return {"read", [=] { read_by_hand<<<blocks, read_threads>>>(from, count, never); }, false};
  }

  Index rows_;
  Index inputs_;
  Index outputs_;
  Floats<2> x = input(1, rows_, inputs_);
  Floats<2> w = weights(2, outputs_, inputs_);
  Floats<1> b = input(3, outputs_);
  Floats<2> y = empty<float>({rows_, outputs_}, gpu);
};

struct Family {
  void (Layer::*measure)() const;
  /// The first is small enough for a rehearsal.
  std::vector<Sizes> sizes;
};

const Family families[] = {
    {&Layer::bare,
     {{64, 64, 64}, {1, 1024, 1024}, {4, 1024, 1024}, {8, 2048, 2048}, {16, 1024, 1024}, {1, 2048, 4096}}},
    {&Layer::rectified, {{1, 64, 64}, {640, 100, 16}}},
    {&Layer::exact_gelu, {{64, 64, 64}, {256, 128, 256}, {32, 384, 1536}, {512, 256, 512}}},
    {&Layer::in_other_types, {{64, 64, 64}}},
    {&Layer::masked, {{64, 10, 100}}},
    {&Layer::gated, {{32, 64, 128}, {1, 576, 1536}, {256, 256, 512}}},
    {&Layer::cast_weights, {{32, 64, 64}, {1, 2048, 2048}, {4, 2048, 2048}, {128, 1024, 512}}},
    {&Layer::quantized, {{32, 64, 64}, {1, 2048, 2048}, {128, 1024, 512}}},
    {&Layer::normalised, {{32, 64, 64}, {1, 1024, 1024}, {4, 2048, 2048}, {128, 1024, 512}}},
    {&Layer::classified, {{64, 64, 10}, {256, 128, 100}, {256, 256, 1000}}},
    {&Layer::loss, {{64, 100, 10}, {512, 256, 512}}},
    {&Layer::chain, {{1, 16, 64}, {1024, 32, 64}, {8192, 64, 64}}},
};

/// Batches, rows, inputs and outputs.
void measure_batched(const Sizes& sizes, bool has_sides) {
  if (!begin_part("batched products", sizes)) return;
  const Floats<3> x = input(1, sizes[0], sizes[1], sizes[2]);
  const Floats<3> w = input(2, sizes[0], sizes[3], sizes[2]);
  const Floats<3> y = empty<float>({sizes[0], sizes[1], sizes[3]}, gpu);
  const Work work = [&] { y.assign(matmul(x, transpose<1, 2>(w))); };
  const Contender bare = bare_cublas(x.data(), w.data(), y.data(), sizes);
  const Case entry{"batched matmul", sizes, 1, 0, y.data(), y.numel(), {{fused_name, work}, bare}};
  if (has_sides) return measure_sides(entry, work, {bare});
  measure(entry);
}

void measure_products(Scale scale) {
  for (const auto& [measure_layer, all_sizes] : families) {
    for (const Sizes& sizes : all_sizes) {
      if (begin_part("products", sizes)) (Layer(sizes).*measure_layer)();
      if (scale == Scale::tiny) break;
    }
  }
  measure_batched({256, 3, 3, 3}, true);
  if (scale != Scale::tiny) {
    for (const Sizes& sizes : {Sizes{1024, 8, 8, 8}, Sizes{256, 16, 16, 16}}) measure_batched(sizes, true);
  }
  if (scale != Scale::timed) return;
  for (const Sizes& sizes :
       {Sizes{1, 4096, 4096, 4096}, Sizes{1, 65536, 1024, 16}, Sizes{1, 1, 8192, 8192}, Sizes{384, 128, 64, 128}})
    measure_batched(sizes, false);
}

const Suite products(measure_products);

}  // namespace
}  // namespace bench
