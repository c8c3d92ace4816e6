#pragma once

#include <cstddef>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "sinter/nn/layers.hpp"
#include "sinter/nn/recurrent_formulas.hpp"
#include "sinter/nn/recurrent_layer.hpp"
#include "sinter/stages/lists.hpp"

namespace sinter {
namespace detail {

struct RecurrentOptions {
  Index layers = 1;
  bool bidirectional = false;
};

struct NoLengths {};

template <class X>
concept IsLengths = TensorLike<X> && !Real<ValueOf<X>>;
template <class X>
concept IsTupleOfTwo = std::tuple_size<X>::value == 2;

/// What LSTM and GRU share. They compute in float or double throughout, and round only what they return.
template <class Derived, class Cell, class T, class Device>
class Recurrent : public nn::Module<Derived> {
  static_assert(Real<T>, "sinter: the parameters of a recurrent layer are floating-point; use float");

 public:
  /// `forward(x[, state][, lengths])` gives a tuple of the outputs and the last state.
  template <TensorLike X, class... Rest>
  auto forward(const X& x, const Rest&... rest) const {
    static_assert(X::rank == 3, "sinter: LSTM and GRU take [batch, length, width]; add axes with unsqueeze");
    static_assert(sizeof...(Rest) <= 2, "sinter: LSTM and GRU take an input, a state and lengths, and no more");
    static_assert(takes<X>,
                  "sinter: LSTM and GRU take the type of their parameters, or 16 bits if that is float; "
                  "convert with cast<T>(x)");
    common_device(Cell::name, x.device(), zero_.device());
    check_parameters();
    if (x.shape()[2] != weight_ih[0].shape()[1]) {
      fail<ShapeError>(
          {Cell::name, ": the input must be [batch, length, ", weight_ih[0].shape()[1], "], not ", x.shape().dims()});
    }
    return with_defaults(x, rest...);
  }

  void visit(auto& visitor) {
    for (std::size_t i = 0; i < weight_ih.size(); ++i) {
      const auto number = static_cast<Index>(i);
      const std::string suffix = text({"_l", number / directions_, number % directions_ == 1 ? "_reverse" : ""});
      visitor("weight_ih" + suffix, weight_ih[i]), visitor("weight_hh" + suffix, weight_hh[i]);
      visitor("bias_ih" + suffix, bias_ih[i]), visitor("bias_hh" + suffix, bias_hh[i]);
    }
  }

  std::string settings() const {
    return text({weight_ih[0].shape()[1], ", ", hidden_, layers_ > 1 ? text({", num_layers=", layers_}) : "",
                 ", batch_first=True", directions_ > 1 ? ", bidirectional=True" : ""});
  }

  // Each has an entry for each direction of each layer, in the order of the state's first axis.
  std::vector<nn::Parameter<T, 2, Device>> weight_ih;
  std::vector<nn::Parameter<T, 2, Device>> weight_hh;
  std::vector<nn::Parameter<T, 1, Device>> bias_ih;
  std::vector<nn::Parameter<T, 1, Device>> bias_hh;

 protected:
  Recurrent(Index in, Index hidden, Device device, RecurrentOptions options)
      : hidden_(hidden),
        layers_(options.layers),
        directions_(options.bidirectional ? 2 : 1),
        zero_(zeros<C>({1, 1, 1}, device)),
        everywhere_(ones<bool>({1, 1, 1}, device)) {
    checked_size(Cell::name, in);
    if (hidden < 1 || layers_ < 1)
      fail<ValueError>({Cell::name, ": needs at least one unit and one layer: hidden ", hidden, ", layers ", layers_});
    // This refuses a size whose multiples would overflow.
    checked_bytes(Cell::name, Shape<3>{{Cell::gates, hidden, hidden}}.dims(), sizeof(T));
    const Index rows = Cell::gates * hidden;
    const double bound = fan_in_bound(hidden);
    for (Index layer = 0; layer < layers_; ++layer) {
      for (Index direction = 0; direction < directions_; ++direction) {
        const Index width = layer == 0 ? in : directions_ * hidden;
        weight_ih.emplace_back(uniform_within<T>(bound, Shape<2>{{rows, width}}, device));
        weight_hh.emplace_back(uniform_within<T>(bound, Shape<2>{{rows, hidden}}, device));
        bias_ih.emplace_back(uniform_within<T>(bound, Shape<1>{{rows}}, device));
        bias_hh.emplace_back(uniform_within<T>(bound, Shape<1>{{rows}}, device));
      }
    }
  }

 private:
  using C = Computed<T>;
  using Mask = Tensor<bool, 3, Device>;

  template <class X>
  static constexpr bool takes = std::same_as<ValueOf<X>, T> || (std::same_as<T, float> && Half<ValueOf<X>>);

  /// Users may bind other tensors to the parameters, and the kernels take their sizes on trust.
  [[gnu::noinline]] void check_parameters() const {
    const auto count = static_cast<std::size_t>(layers_ * directions_);
    if (weight_ih.size() != count || weight_hh.size() != count || bias_ih.size() != count || bias_hh.size() != count)
      fail<ShapeError>({Cell::name, ": each list of parameters must have layers * directions = ", count, " entries"});
    const Index rows = Cell::gates * hidden_;
    for (std::size_t i = 0; i < count; ++i) {
      const auto check = [&](const char* name, const auto& parameter, const auto& shape) {
        common_device(Cell::name, parameter.device(), zero_.device());
        if (parameter.shape() == shape) return;
        fail<ShapeError>(
            {Cell::name, ": ", name, "[", i, "] must be ", shape.dims(), ", not ", parameter.shape().dims()});
      };
      const Index width = static_cast<Index>(i) < directions_ ? weight_ih[0].shape()[1] : directions_ * hidden_;
      check("weight_ih", weight_ih[i], Shape<2>{{rows, width}});
      check("weight_hh", weight_hh[i], Shape<2>{{rows, hidden_}});
      check("bias_ih", bias_ih[i], Shape<1>{{rows}});
      check("bias_hh", bias_hh[i], Shape<1>{{rows}});
    }
  }

  Shape<3> shape_of_state(Index batch) const { return {{layers_ * directions_, batch, hidden_}}; }

  template <class X, class Lengths = NoLengths>
    requires(IsLengths<Lengths> || std::same_as<Lengths, NoLengths>)
  auto with_defaults(const X& x, const Lengths& lengths = {}) const {
    const Tensor<C, 3, Device> zeros(zero_.storage(), zero_.address(), shape_of_state(x.shape()[0]), {}, x.device());
    if constexpr (Cell::states == 2) {
      return run(x, lengths, zeros, zeros);
    } else {
      return run(x, lengths, zeros);
    }
  }

  template <class X, class State, class Lengths = NoLengths>
    requires(!IsLengths<State>)
  auto with_defaults(const X& x, const State& state, const Lengths& lengths = {}) const {
    if constexpr (Cell::states == 2) {
      static_assert(IsTupleOfTwo<State>, "sinter: the state of an LSTM is std::tuple{h, c}, and lengths are integers");
      return run(x, lengths, checked_state(x, std::get<0>(state)), checked_state(x, std::get<1>(state)));
    } else {
      static_assert(TensorLike<State>, "sinter: the state of a GRU is one tensor; pass h");
      return run(x, lengths, checked_state(x, state));
    }
  }

  template <class X, class Part>
  const Part& checked_state(const X& x, const Part& part) const {
    static_assert(Part::rank == 3,
                  "sinter: a state is [layers * directions, batch, hidden], and lengths are integers; "
                  "use unsqueeze or cast");
    static_assert(std::same_as<ValueOf<Part>, ValueOf<X>> || std::same_as<ValueOf<Part>, C>,
                  "sinter: a state has the type of the input, or is float beside 16 bits; convert with cast<T>(h)");
    common_device(Cell::name, x.device(), part.device());
    if (part.shape() != shape_of_state(x.shape()[0])) {
      fail<ShapeError>({Cell::name, ": a state must be [layers * directions, batch, hidden], here ",
                        shape_of_state(x.shape()[0]).dims(), ", not ", part.shape().dims()});
    }
    return part;
  }

  /// [batch, length, 1]: whether a step lies within its sequence.
  template <class Lengths>
  Mask real_steps(Index batch, Index steps, const Lengths& lengths) const {
    static_assert(IsLengths<Lengths> && Integer<ValueOf<Lengths>> && Lengths::rank == 1,
                  "sinter: lengths come last, as a tensor with an integer for each sequence; use from_vector<int64_t>");
    const Device device = common_device(Cell::name, lengths.device(), zero_.device());
    if (lengths.numel() != batch)
      fail<ShapeError>({Cell::name, ": needs a length for each of the ", batch, " sequences, not ", lengths.numel()});
    const Tensor<Index, 1, Device> packed = sinter::cast<Index>(sinter::detach(lengths));
    RecurrenceKernels<Device>::check_lengths(Cell::name, packed, steps);
    return sinter::unsqueeze<1>(arange<Index>(steps, device)) < sinter::reshape(packed, {batch, 1, 1});
  }

  /// The value of x in memory, with elements of type U.
  template <class U, class X>
  static auto converted(const X& x) {
    if constexpr (std::same_as<U, ValueOf<X>>) {
      return sinter::eval(x);
    } else {
      return sinter::eval(sinter::cast<U>(x));
    }
  }

  /// The same in the type of computing, and as a Variable if IsTracked.
  template <bool IsTracked, class X>
  static auto computed(const X& x) {
    if constexpr (IsTracked) {
      return sinter::track(converted<C>(x));
    } else {
      return converted<C>(x);
    }
  }

  /// One kind of parameter of a layer, with the second direction's rows after the first's.
  template <class Parameters, class X>
  auto of_layer(const Parameters& all, Index layer, const X& x) const {
    const auto first = static_cast<std::size_t>(layer * directions_);
    const auto forwards = converted<C>(all[first].like(x));
    return directions_ == 1 ? forwards : sinter::concat<0>(std::vector{forwards, converted<C>(all[first + 1].like(x))});
  }

  template <class X, class Lengths, class... Parts>
  auto run(const X& x, const Lengths& lengths, const Parts&... state) const {
    constexpr bool is_tracked = (Tracked<X> || ... || Tracked<Parts>);
    // Inside a `jvp` or a `grad`, this has the tangents of all the arguments.
    using All = decltype((computed<is_tracked>(x) + ... + computed<is_tracked>(state)));
    using V = std::conditional_t<is_tracked, VariableOf<All>, TensorOf<All>>;
    Sequences<Cell, V> given{computed<is_tracked>(x), {computed<is_tracked>(state)...}};
    Mask is_real = everywhere_;
    if constexpr (!std::same_as<Lengths, NoLengths>) {
      is_real = real_steps(x.shape()[0], x.shape()[1], lengths);
      // Padding may hold anything, and a NaN there would reach the weight's gradient.
      given.values = sinter::where(is_real, given.values, 0);
    }
    const Sequences<Cell, V> result = run_layers(given, is_real);
    const auto rounded = [](const V& value) { return converted<ValueOf<X>>(value); };
    if constexpr (Cell::states == 2) {
      return std::tuple{rounded(result.values), std::tuple{rounded(result.state[0]), rounded(result.state[1])}};
    } else {
      return std::tuple{rounded(result.values), rounded(result.state[0])};
    }
  }

  template <class V>
  Sequences<Cell, V> run_layers(const Sequences<Cell, V>& given, const Mask& is_real) const {
    Sequences<Cell, V> result = given;
    std::vector<V> states[Cell::states];
    for (Index layer = 0; layer < layers_; ++layer) {
      const V& x = result.values;
      auto bias = of_layer(bias_hh, layer, x);
      Sequences<Cell, V> terms;
      if constexpr (Cell::terms_share_gradient) {
        // The two biases then share one sum in the backward pass.
        bias = sinter::eval(bias + of_layer(bias_ih, layer, x));
        terms.values = sinter::linear(x, of_layer(weight_ih, layer, x));
      } else {
        terms.values = sinter::linear(x, of_layer(weight_ih, layer, x), of_layer(bias_ih, layer, x));
      }
      for (int i = 0; i < Cell::states; ++i) {
        const V& all = given.state[i];
        terms.state[i] = layers_ == 1 ? all : V(sinter::slice<0>(all, layer * directions_, (layer + 1) * directions_));
      }
      if constexpr (Perturbed<V>) {
        result = compose_recurrent_layer(terms, of_layer(weight_hh, layer, x), bias, is_real);
      } else {
        result = run_recurrent_layer(terms, of_layer(weight_hh, layer, x), bias, is_real);
      }
      for (int i = 0; i < Cell::states; ++i) states[i].push_back(result.state[i]);
    }
    for (int i = 0; layers_ > 1 && i < Cell::states; ++i) result.state[i] = sinter::concat<0>(states[i]);
    return result;
  }

  Index hidden_;
  Index layers_;
  Index directions_;
  // These stand in for a state and for lengths, so that a call without those launches nothing to make them.
  Tensor<C, 3, Device> zero_;
  Mask everywhere_;
};

}  // namespace detail

/// An LSTM's state with no history.
template <detail::TensorLike H, detail::TensorLike C>
auto detach(const std::tuple<H, C>& state) {
  return std::tuple{sinter::detach(std::get<0>(state)), sinter::detach(std::get<1>(state))};
}

/// The same as Variables, which `state = track(detach(state))` needs.
template <detail::TensorLike H, detail::TensorLike C>
auto track(const std::tuple<H, C>& state) {
  return std::tuple{sinter::track(std::get<0>(state)), sinter::track(std::get<1>(state))};
}

namespace nn {

/// `auto [outputs, state] = lstm(x[, state][, lengths])` on [batch, length, in]. The state is a tuple of h and c.
template <class T = float, class Device = Host>
class LSTM : public detail::Recurrent<LSTM<T, Device>, detail::LstmCell, T, Device> {
 public:
  LSTM(Index in, Index hidden, Device device = {}, detail::RecurrentOptions options = {})
      : detail::Recurrent<LSTM, detail::LstmCell, T, Device>(in, hidden, device, options) {}

  using Module<LSTM>::operator();
  /// For a state in braces: `lstm(x, {h, c})`.
  template <class X, class Part, class... Lengths>
  auto operator()(const X& x, const Part (&state)[2], const Lengths&... lengths) const {
    return (*this)(x, std::tuple{state[0], state[1]}, lengths...);
  }
};

/// `auto [outputs, h] = gru(x[, h][, lengths])` on [batch, length, in].
template <class T = float, class Device = Host>
class GRU : public detail::Recurrent<GRU<T, Device>, detail::GruCell, T, Device> {
 public:
  GRU(Index in, Index hidden, Device device = {}, detail::RecurrentOptions options = {})
      : detail::Recurrent<GRU, detail::GruCell, T, Device>(in, hidden, device, options) {}
};

}  // namespace nn
}  // namespace sinter
