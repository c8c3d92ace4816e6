#pragma once

#include "sinter/core/math.hpp"
#include "sinter/core/pack.hpp"

// One step of one hidden unit, in each pass. Both devices run these formulas. A step that is not `is_real` lies past
// the end of its sequence: it hands on the state, and that state's gradient, as they are.
//
// Forward takes each gate's term from the hidden state, the state, and each gate's term from the input. It gives the
// new state, the gates, the output, the hidden state that it began with, and one more value that Backward needs.
//
// Backward takes those results, with gradients in the places of the state and the output. It gives the gradient of the
// state but for the part through the recurrent weight, and those of the gates' terms: first from the input and then,
// where they differ, from the hidden state.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

struct LstmCell {
  static constexpr const char* name = "LSTM";
  static constexpr int gates = 4;
  static constexpr int states = 2;
  static constexpr bool terms_share_gradient = true;

  struct Forward {
    static constexpr const char* name = "lstm_step";
    template <class T>
    SINTER_FN auto operator()(bool is_real, T hi, T hf, T hg, T ho, T h, T c, T xi, T xf, T xg, T xo) const {
      const T input = math::sigmoid(xi + hi);
      const T forget = math::sigmoid(xf + hf);
      const T candidate = math::tanh(xg + hg);
      const T output = math::sigmoid(xo + ho);
      const T new_c = forget * c + input * candidate;
      const T new_h = output * math::tanh(new_c);
      return pack(math::select(is_real, new_h, h), math::select(is_real, new_c, c), input, forget, candidate, output,
                  math::select(is_real, new_h, T(0)), h, c);
    }
  };

  struct Backward {
    static constexpr const char* name = "lstm_step_pullback";
    template <class T>
    SINTER_FN auto operator()(bool is_real, T dh, T dc, T input, T forget, T candidate, T output, T dy, T /*h*/,
                              T c) const {
      const T squashed = math::tanh(forget * c + input * candidate);
      const T of_h = dh + dy;
      const T of_c = dc + of_h * output * (1 - squashed * squashed);
      return pack(math::select(is_real, T(0), dh), math::select(is_real, of_c * forget, dc),
                  math::select(is_real, of_c * candidate * (input * (1 - input)), T(0)),
                  math::select(is_real, of_c * c * (forget * (1 - forget)), T(0)),
                  math::select(is_real, of_c * input * (1 - candidate * candidate), T(0)),
                  math::select(is_real, of_h * squashed * (output * (1 - output)), T(0)));
    }
  };
};

struct GruCell {
  static constexpr const char* name = "GRU";
  static constexpr int gates = 3;
  static constexpr int states = 1;
  /// The reset gate scales only the candidate's term from the hidden state.
  static constexpr bool terms_share_gradient = false;

  struct Forward {
    static constexpr const char* name = "gru_step";
    template <class T>
    SINTER_FN auto operator()(bool is_real, T hr, T hz, T hn, T h, T xr, T xz, T xn) const {
      const T reset = math::sigmoid(xr + hr);
      const T update = math::sigmoid(xz + hz);
      const T candidate = math::tanh(xn + reset * hn);
      const T new_h = candidate + update * (h - candidate);
      return pack(math::select(is_real, new_h, h), reset, update, candidate, math::select(is_real, new_h, T(0)), h, hn);
    }
  };

  struct Backward {
    static constexpr const char* name = "gru_step_pullback";
    template <class T>
    SINTER_FN auto operator()(bool is_real, T dh, T reset, T update, T candidate, T dy, T h, T hn) const {
      const T of_h = dh + dy;
      const T through_candidate = of_h * (1 - update) * (1 - candidate * candidate);
      const T of_r = math::select(is_real, through_candidate * hn * (reset * (1 - reset)), T(0));
      const T of_z = math::select(is_real, of_h * (h - candidate) * (update * (1 - update)), T(0));
      return pack(math::select(is_real, of_h * update, dh), of_r, of_z, math::select(is_real, through_candidate, T(0)),
                  of_r, of_z, math::select(is_real, through_candidate * reset, T(0)));
    }
  };
};

/// How many values, beside `is_real`, a cell's formulas take and give.
template <class Cell>
struct CellCounts {
  static constexpr int forward_inputs = 2 * Cell::gates + Cell::states;
  static constexpr int forward_results = Cell::states + Cell::gates + 3;
  static constexpr int backward_inputs = forward_results;
  static constexpr int backward_results = Cell::states + (Cell::terms_share_gradient ? 1 : 2) * Cell::gates;
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
