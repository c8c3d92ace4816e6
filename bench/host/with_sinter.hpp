#pragma once

#include "../operands.hpp"
#include "cases.hpp"

namespace bench {

template <class... Extents>
auto input(int seed, float scale, Extents... extents) {
  return seeded(sinter::Host{}, seed, scale, extents...);
}

template <class X>
std::vector<float> floats_of(const X& x) {
  const auto elements = x.to_vector();
  return {elements.begin(), elements.end()};
}

/// Times a step that writes `out`, as it is and as a replay.
template <class Out, class Step>
Run writing(const Out& out, const Step& step) {
  const auto run_of = [out](const auto& work) {
    return Run{timing(work), [=] { return out.assign(0), work(), floats_of(out); }};
  };
  Run run = run_of(step);
  run.captured = [=] { return run_of(sinter::capture(sinter::Host{}, step)); };
  return run;
}

/// Times assigning `expression()` to a tensor that exists already.
template <class Expression>
Run assigning(Expression expression) {
  const auto out = sinter::zeros_like(expression());
  return writing(out, [=] { out.assign(expression()); });
}

/// Times the steps of `make(false)`, which returns a pointer to something that trains. The result is the first losses
/// of `make(true)`.
template <class Make>
Run training(Make make) {
  const auto run_of = [make](const auto& prepared) {
    return Run{timing(prepared([timed = make(false)] { timed->step(); })), [=] {
                 const sinter::Tensor loss = sinter::zeros<float>({1});
                 const auto step = prepared([loss, checked = make(true)] { loss.assign(checked->step()); });
                 std::vector<float> losses(4);
                 for (float& each : losses) each = (step(), loss.item());
                 return losses;
               }};
  };
  using Step = std::function<void()>;
  Run run = run_of([](const Step& step) { return step; });
  run.captured = [=] { return run_of([](const Step& step) -> Step { return sinter::capture(sinter::Host{}, step); }); };
  return run;
}

/// Times a function that makes a new tensor.
template <class Function>
Run giving(Function function) {
  return {timing(function), [=] { return function().to_vector(); }};
}

Run sinter_matrix_case(const Case& task, bool is_stepwise);
Run sinter_product_case(const Case& task, bool is_stepwise);
Run sinter_network_case(const Case& task, bool is_stepwise);
Run sinter_policy_case(const Case& task);
Run sinter_physics_case(const Case& task);
Run sinter_precision_case(const Case& task);
Run sinter_language_case(const Case& task);
Run sinter_convolution_case(const Case& task, bool is_stepwise);

}  // namespace bench
