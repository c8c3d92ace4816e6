// The cases that are one map, reduce or row stage.

#include <optional>
#include <sinter/cuda/list.hpp>

#include "hand_written.hpp"
#include "tensors.hpp"

namespace bench {
namespace {

using namespace sinter;

template <class Result, class Expression>
Contender assigning(const char* name, const Result& result, const Expression& expression) {
  return {name, [result, expression] { result.assign(expression); }};
}

/// A copy that moves as many bytes as a case. Where work is counted it is a kernel, as only those have a modelled time.
Contender copying(Scale scale, Index bytes_moved) {
  if (scale != Scale::counted) return device_copy(bytes_moved);
  constexpr int threads = 256;
  const Index vectors = bytes_moved / Index{2 * sizeof(float4)};
  const Floats<2> both = empty<float>({2, 4 * vectors}, gpu);
  const auto copy = [both, vectors] {
    auto* from = reinterpret_cast<float4*>(both.data());
    copy_by_hand<<<static_cast<unsigned>(vectors / threads + 1), threads>>>(from, from + vectors, vectors);
  };
  return {"copy", copy, false};
}

/// The operands of the map, reduce and row stages at one size.
class Matrices {
 public:
  Matrices(Scale scale, Index rows, Index columns) : scale_(scale), rows_(rows), columns_(columns) {}

  void measure_maps() const {
    const auto chain_in_steps = [&] { out.assign(sigmoid(eval(eval(a * b) + c))); };
    run("sigmoid(a * b + c)", 3 * a.numel(), out, sigmoid(a * b + c), {{stepwise_name, chain_in_steps}});
    const Floats<2> column = input(6, rows_, 1);
    const auto broadcast_in_steps = [&] { out.assign(eval(a * column) + bias); };
    run("a * column + row", a.numel() + rows_ + columns_, out, a * column + bias,
        {{stepwise_name, broadcast_in_steps}});
    measure_transpose();
  }

  void measure_transpose() const {
    const Floats<2> turned = reshape(b, {columns_, rows_}).t();
    run("a + b.t()", 2 * a.numel(), out, a + turned);
  }

  void measure_reductions() const {
    const Floats<1> total = empty<float>({1}, gpu);
    const Floats<1> of_columns = empty<float>({columns_}, gpu);
    const Floats<1> of_rows = empty<float>({rows_}, gpu);
    const Floats<2> positive = square(a);
    run("sum(a)", a.numel(), total, sum(positive), {cub_sum(positive.data(), a.numel(), total.data())});
    const auto distance_in_steps = [&] { total.assign(sum(eval(square(eval(a - b))))); };
    run("sum(square(a - b))", 2 * a.numel(), total, sum(square(a - b)), {{stepwise_name, distance_in_steps}});
    run("sum<0>(a)", a.numel(), of_columns, sum<0>(positive));
    run("sum<1>(a)", a.numel(), of_rows, sum<1>(positive),
        {cub_row_sums(positive.data(), rows_, columns_, of_rows.data())});
    if (has_hand_written())
      run("cosine similarity", 2 * a.numel(), of_rows, sum<-1>(a * b) / (norm<-1>(a) * norm<-1>(b)));
  }

  void measure_softmax() const {
    const auto in_steps = [&] {
      const Tensor e = exp(eval(a - eval(max<-1>(a, keepdims))));
      out.assign(e / eval(sum<-1>(e, keepdims)));
    };
    const auto by_hand = [&] { softmax_by_hand<<<blocks(), hand_block>>>(a.data(), out.data(), rows_, columns_); };
    const auto e = exp(a - max<-1>(a, keepdims));
    run_rows("softmax", 0, softmax(a), e / sum<-1>(e, keepdims), in_steps, by_hand, by_hand);
  }

  void measure_norms() const {
    const auto scaled_in_steps = [&](const Floats<2>& x) {
      const Tensor scale = rsqrt(eval(eval(mean<-1>(eval(square(x)), keepdims)) + eps));
      return eval(x * scale) * weight;
    };
    const auto* weights = reinterpret_cast<const float4*>(weight.data());
    const auto* biases = reinterpret_cast<const float4*>(bias.data());
    const auto layer_norm_with = [&](auto* kernel) -> Work {
      return [&, kernel] {
        kernel<<<blocks(), hand_block>>>(a.data(), weights, biases, out.data(), rows_, columns_, eps);
      };
    };
    const auto rms_norm_with = [&](auto* kernel) -> Work {
      return [&, kernel] { kernel<<<blocks(), hand_block>>>(a.data(), weights, out.data(), rows_, columns_, eps); };
    };
    const auto centred = a - mean<-1>(a, keepdims);
    run_rows(
        "layer_norm", 2, layer_norm(a, weight, bias, eps),
        centred * rsqrt(mean<-1>(square(centred), keepdims) + eps) * weight + bias,
        [&] { out.assign(eval(scaled_in_steps(a - eval(mean<-1>(a, keepdims)))) + bias); },
        layer_norm_with(&layer_norm_by_hand<false>), layer_norm_with(&layer_norm_by_hand<true>));
    run_rows(
        "rms_norm", 1, rms_norm(a, weight, eps), a * rsqrt(mean<-1>(square(a), keepdims) + eps) * weight,
        [&] { out.assign(scaled_in_steps(a)); }, rms_norm_with(&rms_norm_by_hand<false>),
        rms_norm_with(&rms_norm_by_hand<true>));
    if (has_hand_written())
      run("layer_norm(a + b)", 2 * a.numel() + 2 * columns_, out, layer_norm(a + b, weight, bias, eps));
  }

  void measure_sixteen_bits() const {
    const Tensor logits = cast<bfloat16>(a);
    run_uncompared("softmax in bfloat16", 2 * 2 * a.numel(),
                   assigning(fused_name, zeros_like(logits), softmax(logits)));
    const Tensor x = cast<float16>(a);
    const Tensor y = cast<float16>(b);
    const Tensor z = cast<float16>(c);
    const Tensor result = zeros_like(x);
    run_uncompared("a * b + c in float16", 4 * 2 * a.numel(), assigning(fused_name, result, x * y + z));
    const auto cut = [&](const auto& matrix) { return slice<1>(matrix, 1, columns_); };
    run_uncompared("a * b + c in float16, unaligned", 4 * 2 * rows_ * (columns_ - 1),
                   assigning(fused_name, cut(result), cut(x) * cut(y) + cut(z)));
  }

  void measure_softmax_alone() const { run("softmax", a.numel(), out, softmax(a)); }

  /// Reductions with more work than one wave of blocks does at once.
  void measure_waves() const {
    const Floats<2> positive = square(a);
    run("sum<0>(a)", a.numel(), empty<float>({columns_}, gpu), sum<0>(positive));
    const Tensor norm = empty<double>({2}, gpu);
    const detail::ListEntry entry{nullptr, a.data(), a.numel(), nullptr, nullptr};
    const auto measure_norm = [&] {
      detail::ListStages<Cuda>::norm<float>(gpu, {&entry, 1}, reinterpret_cast<detail::ListNorm*>(norm.data()), false);
    };
    run_uncompared("gradient norm", 4 * a.numel(), {fused_name, measure_norm});
  }

 private:
  static constexpr float eps = 1e-5F;
  static inline const dim3 hand_block{32, 4};

  bool has_hand_written() const { return columns_ == 1024; }
  unsigned blocks() const { return static_cast<unsigned>((rows_ + hand_block.y - 1) / hand_block.y); }

  template <class Result, class Expression>
  void run(const std::string& name, Index elements_read, const Result& result, const Expression& expression,
           std::vector<Contender> contenders = {}) const {
    const Index bytes = (elements_read + result.numel()) * Index{sizeof(float)};
    contenders.insert(contenders.begin(), assigning(fused_name, result, expression));
    contenders.push_back(copying(scale_, bytes));
    measure({name, {rows_, columns_}, 1, bytes, result.data(), result.numel(), contenders});
  }

  /// For a result that is not in floats.
  void run_uncompared(const std::string& name, Index bytes, const Contender& contender) const {
    measure({name, {rows_, columns_}, 1, bytes, nullptr, 0, {contender, copying(scale_, bytes)}});
  }

  /// A row operation by its name, and as a user would write it out.
  template <class Named, class Written>
  void run_rows(const std::string& name, Index vectors_read, const Named& named, const Written& written,
                const Work& in_steps, const Work& by_hand, const Work& rounding_each) const {
    const Index elements_read = a.numel() + vectors_read * columns_;
    if (!has_hand_written()) return run(name, elements_read, out, named, {{stepwise_name, in_steps}});
    run(name, elements_read, out, named, {{stepwise_name, in_steps}, {"by hand", by_hand}});
    run(name + " written out", elements_read, out, written, {{"by hand", rounding_each}});
  }

  Scale scale_;
  Index rows_;
  Index columns_;
  Floats<2> a = input(1, rows_, columns_);
  Floats<2> b = input(2, rows_, columns_);
  Floats<2> c = input(3, rows_, columns_);
  Floats<1> weight = input(4, columns_);
  Floats<1> bias = input(5, columns_);
  Floats<2> out = empty<float>({rows_, columns_}, gpu);
};

/// Square, tall, wide and odd, and rows of 1,024 where those are not the square's.
std::vector<Sizes> matrix_sizes(Scale scale) {
  if (scale == Scale::tiny) return {{4, 1024}, {33, 35}};
  if (scale == Scale::counted) return {{1024, 1024}, {65536, 16}, {16, 65536}, {1001, 1003}};
  return {{8192, 8192}, {4194304, 16}, {16, 4194304}, {8191, 8189}, {65536, 1024}};
}

void measure_matrices(Scale scale, const Sizes& sizes) {
  std::optional<Matrices> made;  // Only inside a part, so that a failure to make them has one to blame.
  const auto matrices = [&]() -> const Matrices& { return made ? *made : made.emplace(scale, sizes[0], sizes[1]); };
  if (begin_part("maps", sizes)) matrices().measure_maps();
  if (begin_part("reductions", sizes)) matrices().measure_reductions();
  if (begin_part("softmax", sizes)) matrices().measure_softmax();
  if (begin_part("norms", sizes)) matrices().measure_norms();
}

/// The cases that need one size each.
void measure_single_sizes(Scale scale) {
  const auto part = [&](const char* name, const Sizes& counted, const Sizes& timed,
                        void (Matrices::*measure_part)() const) {
    const Sizes sizes = scale == Scale::tiny ? Sizes{4, 1024} : scale == Scale::counted ? counted : timed;
    if (begin_part(name, sizes)) (Matrices(scale, sizes[0], sizes[1]).*measure_part)();
  };
  part("16 bits", {1024, 1024}, {65536, 1024}, &Matrices::measure_sixteen_bits);
  part("a vocabulary", {32, 50257}, {1024, 50257}, &Matrices::measure_softmax_alone);
  part("ten classes", {65536, 10}, {4194304, 10}, &Matrices::measure_softmax_alone);
  part("thin transpose", {4, 262144}, {4, 16777216}, &Matrices::measure_transpose);
  part("waves", {4096, 1024}, {32768, 2048}, &Matrices::measure_waves);
}

void measure_stages(Scale scale) {
  for (const Sizes& sizes : matrix_sizes(scale)) measure_matrices(scale, sizes);
  measure_single_sizes(scale);
}

const Suite stages(measure_stages);

}  // namespace
}  // namespace bench
