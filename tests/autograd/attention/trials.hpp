#pragma once

// Attentions of random shapes, layouts and options, with all their gradients, against the reference.

#include <cstdlib>
#include <random>

#include "reference.hpp"
#include "sinter/nn.hpp"

namespace sinter::test::attending {

/// Gemma's soft cap, in a window of positions.
struct CappedWindow {
  template <class T>
  SINTER_FN T operator()(T score, Index query, Index key) const {
    return key + window < query ? static_cast<T>(-inf) : score / (1 + (score < 0 ? -score : score) / 4);
  }
  template <class T>
  SINTER_FN T derivative(T score, Index /*query*/, Index /*key*/) const {
    const T denominator = 1 + (score < 0 ? -score : score) / 4;
    return 1 / (denominator * denominator);
  }
  Index window;
};

/// Rounding errors are relative to the largest terms, and so is this check.
inline void check_within(const Values& actual, const Values& expected, double tolerance) {
  double size = 1;
  for (const double value : expected) size = std::max(size, std::abs(value));
  Values errors = actual;
  for (std::size_t i = 0; i < std::min(errors.size(), expected.size()); ++i)
    errors[i] = (actual[i] - expected[i]) / size;
  CHECK_EQ(difference(errors, Values(expected.size()), tolerance), "");
}

/// A few roundings of the result, and of the weights and gradients that tensor cores take.
template <class T>
inline constexpr double tolerance_of = std::same_as<T, double>    ? 1e-13
                                       : std::same_as<T, float>   ? 1e-5
                                       : std::same_as<T, float16> ? 0x1p-9
                                                                  : 0x1p-6;

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  Index below(Index end) { return static_cast<Index>(engine_() % static_cast<unsigned>(end)); }
  bool one_in(Index count) { return below(count) == 0; }
  Index among(std::initializer_list<Index> choices) {
    return choices.begin()[below(static_cast<Index>(choices.size()))];
  }
  Index or_one(Index size) { return one_in(3) ? 1 : size; }

  /// Multiples of 1/16 within (-2, 2), which every element type holds.
  template <class T, int Rank>
  Tensor<T, Rank, Device> tensor(const Shape<Rank>& shape) {
    std::vector<T> elements(static_cast<std::size_t>(detail::element_count(shape.dims())));
    for (T& element : elements) element = T(static_cast<float>(below(63) - 31) / 16);
    return from_vector<T>(elements, shape, device);
  }

 private:
  std::mt19937 engine_;
};

/// A view of a parameter, in one of the layouts that heads come in.
template <class T>
class Input {
 public:
  Input(Dice& dice, Shape<4> shape) : layout_(dice.below(6)) {
    if (layout_ == heads_inside) std::swap(shape.values[1], shape.values[2]);
    if (layout_ == transposed) std::swap(shape.values[2], shape.values[3]);
    if (layout_ == unaligned) shape.values[3] += 1;
    if (layout_ == strided) shape.values[3] *= 2;
    const Tensor elements = dice.tensor<T>(shape);
    is_trained_ = !dice.one_in(5);
    whole_ = is_trained_ ? parameter(elements) : track(elements);
  }

  /// The elements that the view leaves out must have no gradient.
  void check_gradient(const char* name, const Array& expected, double passes) const {
    if (!is_trained_) return;
    INFO("the gradient of ", std::string(name), ", in layout ", layout_);
    const Values places = values(viewed(eval(reshape(arange<Index>(whole_.numel()), whole_.shape()))));
    Values scattered(static_cast<std::size_t>(whole_.numel()));
    for (std::size_t i = 0; i < places.size(); ++i)
      scattered[static_cast<std::size_t>(places[i])] = passes * expected.gradient[i];
    check_within(values(whole_.grad()), scattered, tolerance_of<T>);
  }

  bool is_trained() const { return is_trained_; }

  Variable<T, 4, Device> view() const { return viewed(whole_); }

 private:
  static constexpr Index heads_inside = 0, transposed = 1, unaligned = 2, strided = 3;

  template <class X>
  X viewed(const X& x) const {
    if (layout_ == heads_inside) return transpose<1, 2>(x);
    if (layout_ == transposed) return transpose<2, 3>(x);
    if (layout_ != unaligned && layout_ != strided) return x;
    return slice<3>(x, 1, x.shape()[3], layout_ == strided ? 2 : 1);
  }

  Index layout_;
  bool is_trained_;
  Variable<T, 4, Device> whole_;
};

/// Sizes on both sides of each tile, of which only one is large at a time.
struct Dimensions {
  explicit Dimensions(Dice& dice) {
    const Index large = dice.below(4);
    batch = dice.among({1, 1, 2});
    key_heads = dice.among({1, 2});
    heads = key_heads * dice.among({1, 1, 3});
    queries = large == 0 ? dice.among({64, 65, 97, 200}) : dice.among({1, 1, 2, 5, 16, 17});
    keys = large == 1 ? dice.among({129, 256, 290, 600}) : dice.among({0, 1, 3, 16, 33, 64, 70});
    width = large == 2 ? dice.among({64, 80, 128, 136, 256, 300}) : dice.among({0, 1, 3, 8, 16, 24, 40});
    value_width = dice.one_in(2) ? width : large == 2 ? dice.among({5, 64, 200}) : dice.among({1, 4, 33});
  }

  Index batch, key_heads, heads, queries, keys, width, value_width;
};

template <class T>
class Trial {
 public:
  explicit Trial(unsigned seed)
      : dice(seed),
        size(dice),
        q(dice, {{size.batch, size.heads, size.queries, size.width}}),
        k(dice, {{dice.or_one(size.batch), size.key_heads, size.keys, size.width}}),
        v(dice, {{dice.or_one(size.batch), dice.or_one(size.key_heads), size.keys, size.value_width}}),
        reference{array_of(detach(q.view())), array_of(detach(k.view())), array_of(detach(v.view()))},
        seed_(seed) {
    reference.is_causal = dice.one_in(2);
    reference.is_from_end = reference.is_causal && dice.one_in(2);
    if (dice.one_in(2)) reference.scale *= dice.one_in(2) ? 0.5 : -1;
    if (size.keys > 0 && dice.one_in(3)) find_kept_weights();
  }

  Shape<4> broadcasting_to_scores() {
    return {{dice.or_one(size.batch), dice.or_one(size.heads), dice.or_one(size.queries), dice.or_one(size.keys)}};
  }

  /// Returns how often it has added the gradients.
  template <class... Options>
  double check(const Options&... options) {
    INFO("q ", q.view().shape(), ", k ", k.view().shape(), ", v ", v.view().shape(), ", causal ", reference.is_causal,
         ", from the end ", reference.is_from_end, ", dropout ", dropout_);
    const auto attend = [&]() -> Variable<T, 4, Device> {
      manual_seed(seed_);
      const auto scale = scaled_by(reference.scale);
      if (reference.is_from_end)
        return attention(q.view(), k.view(), v.view(), causal_from_end, as_option(options)..., scale,
                         dropped(dropout_));
      return attention(q.view(), k.view(), v.view(), dropped(dropout_), scale, as_option(options)...,
                       reference.is_causal);
    };
    const Shape<4> shape{{size.batch, size.heads, size.queries, size.value_width}};
    const bool is_uniform = dice.one_in(4);
    const Tensor cotangent = is_uniform ? ones<T>(shape, device) : dice.tensor<T>(shape);
    const Values expected = reference.run(array_of(cotangent));
    const Values first = values(attend());
    check_within(first, expected, tolerance_of<T>);
    if (!q.is_trained() && !k.is_trained() && !v.is_trained()) return 0;
    // The second pass adds to the first.
    for (const double factor : {1.0, 0.5}) {
      const Variable result = attend();
      CHECK(values(result) == first);
      (is_uniform ? eval(sum(result) * factor) : eval(sum(result * cotangent) * factor)).backward();
    }
    q.check_gradient("q", reference.q, 1.5);
    k.check_gradient("k", reference.k, 1.5);
    v.check_gradient("v", reference.v, 1.5);
    return 1.5;
  }

  Dice dice;
  Dimensions size;
  Input<T> q, k, v;
  Reference reference;

 private:
  /// A view is taken again for each backward pass.
  static auto as_option(const Input<T>& bias) { return biased_by(bias.view()); }
  static auto as_option(const auto& option) { return option; }

  /// With equal scores and the identity for values, the result shows which weights the same seed drops.
  void find_kept_weights() {
    dropout_ = 0.25;
    const Tensor zero = zeros<T>({1, 1, 1, 1}, device);
    std::vector<T> identity(static_cast<std::size_t>(size.keys * size.keys), T(0));
    for (std::size_t i = 0; i < identity.size(); i += static_cast<std::size_t>(size.keys) + 1) identity[i] = T(1);
    manual_seed(seed_);
    reference.kept = array_of(attention(
        broadcast_to(zero, {size.batch, size.heads, size.queries, 1}), broadcast_to(zero, {1, 1, size.keys, 1}),
        from_vector<T>(identity, {1, 1, size.keys, size.keys}, device), dropped(dropout_)));
    for (double& factor : reference.kept.elements) factor = factor != 0 ? 1 / (1 - dropout_) : 0;
  }

  unsigned seed_;
  double dropout_ = 0;
};

template <class T>
void try_without_operands(unsigned seed) {
  Trial<T>(seed).check();
}

template <class T>
void try_with_all_options(unsigned seed) {
  Trial<T> trial(seed);
  Dice& dice = trial.dice;
  Reference& reference = trial.reference;
  const Tensor noise = dice.tensor<float>(trial.broadcasting_to_scores());
  const float threshold = dice.one_in(3) ? 1.9F : -1;
  const Input<T> bias(dice, trial.broadcasting_to_scores());
  const Shape<2> heads{{dice.or_one(trial.size.batch), dice.or_one(trial.size.heads)}};
  std::vector<std::int32_t> counts(static_cast<std::size_t>(heads[0] * heads[1]));
  for (std::int32_t& count : counts)
    count = static_cast<std::int32_t>(dice.one_in(2) ? trial.size.keys : dice.below(trial.size.keys + 1));
  const Tensor count = from_vector<std::int32_t>(counts, heads, device);
  const CappedWindow functor{dice.among({2, 40, 1000})};

  reference.mask = array_of(noise);
  for (double& keeps : reference.mask.elements) keeps = keeps > threshold ? 1 : 0;
  reference.bias = array_of(detach(bias.view()));
  reference.counts = array_of(count);
  reference.through = [&](double score, Index query, Index key) {
    return std::array<double, 2>{key < query - functor.window ? -inf : 4 * score / (4 + std::abs(score)),
                                 16 / std::pow(4 + std::abs(score), 2)};
  };
  const double passes = trial.check(scores_through(functor), key_count(count), noise > threshold, bias);
  if (passes > 0) bias.check_gradient("the bias", reference.bias, passes);
}

/// SINTER_TRIALS asks for another number.
inline void run_trials(void (*trial)(unsigned seed), unsigned first_seed, unsigned count) {
  if (const char* wanted = std::getenv("SINTER_TRIALS"))
    count = static_cast<unsigned>(std::stoul(wanted));  // NOLINT(concurrency-mt-unsafe)
  for (unsigned seed = first_seed; seed < first_seed + count; ++seed) {
    INFO("seed ", seed);
    trial(seed);
  }
}

}  // namespace sinter::test::attending
