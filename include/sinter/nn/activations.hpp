#pragma once

#include <string>
#include <utility>

#include "sinter/autograd/recorder.hpp"
#include "sinter/nn/module.hpp"
#include "sinter/ops/activations.hpp"
#include "sinter/ops/random.hpp"
#include "sinter/ops/rows.hpp"

namespace sinter {
namespace detail {

/// A module that only extends the stage that computes its input, so that Linear and then ReLU is one GEMM.
template <class Derived, class Op>
class ActivationModule : public nn::Module<Derived> {
 public:
  static constexpr bool takes_expressions = true;

  ActivationModule() = default;
  explicit ActivationModule(Op op) : op_(op) {}

  template <TensorLike X>
  auto forward(X&& x) const {
    return apply_real(op_, std::forward<X>(x));
  }

 protected:
  const Op& op() const { return op_; }

 private:
  Op op_;
};

}  // namespace detail

namespace nn {

struct ReLU : detail::ActivationModule<ReLU, detail::Relu> {};
struct Sigmoid : detail::ActivationModule<Sigmoid, detail::Sigmoid> {};
struct Tanh : detail::ActivationModule<Tanh, detail::Tanh> {};
struct SiLU : detail::ActivationModule<SiLU, detail::Silu> {};
struct Softplus : detail::ActivationModule<Softplus, detail::Softplus> {};
struct GELU : detail::ActivationModule<GELU, detail::Gelu> {};
/// PyTorch's GELU(approximate="tanh").
struct GELUTanh : detail::ActivationModule<GELUTanh, detail::GeluTanh> {};

struct LeakyReLU : detail::ActivationModule<LeakyReLU, detail::LeakyRelu> {
  LeakyReLU() : LeakyReLU(0.01) {}
  explicit LeakyReLU(double negative_slope)
      : ActivationModule(detail::LeakyRelu{detail::Coefficient(negative_slope)}) {}
  std::string settings() const { return detail::text({"negative_slope=", op().negative_slope.wide}); }
};

struct ELU : detail::ActivationModule<ELU, detail::Elu> {
  ELU() : ELU(1) {}
  explicit ELU(double alpha) : ActivationModule(detail::Elu{detail::Coefficient(alpha)}) {}
  std::string settings() const { return detail::text({"alpha=", op().alpha.wide}); }
};

template <int Axis = -1>
struct Softmax : Module<Softmax<Axis>> {
  static constexpr bool takes_expressions = true;

  template <detail::TensorLike X>
  auto forward(X&& x) const {
    return sinter::softmax<Axis>(std::forward<X>(x));
  }
  std::string settings() const { return detail::text({"dim=", Axis}); }
};

/// Joins all axes after the first.
struct Flatten : Module<Flatten> {
  static constexpr bool takes_expressions = true;

  template <detail::TensorLike X>
  auto forward(X&& x) const {
    constexpr int rank = detail::rank_of<X>;
    static_assert(rank >= 2, "sinter: Flatten joins the axes after the batch, so it needs two; add one with unsqueeze");
    const Shape<2> shape{{x.shape().values[0], detail::element_count({x.shape().values + 1, rank - 1})}};
    return sinter::reshape(std::forward<X>(x), shape);
  }
  std::string settings() const { return "start_dim=1, end_dim=-1"; }
};

/// In training, zeroes each element with probability p and scales up the others. Otherwise it draws no random numbers.
class Dropout : public Module<Dropout> {
 public:
  static constexpr bool takes_expressions = true;

  Dropout() = default;
  explicit Dropout(double p) : p_(detail::checked_probability(p)) {}

  /// Runs the stage that it extends, since the result's type cannot depend on the mode.
  template <detail::TensorLike X>
  auto forward(const X& x) const {
    return is_training() && p_ > 0 ? sinter::eval(sinter::dropout(x, p_)) : sinter::eval(x);
  }

  std::string settings() const { return detail::text({"p=", p_}); }

 private:
  double p_ = 0.5;
};

}  // namespace nn
}  // namespace sinter
