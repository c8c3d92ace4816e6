#pragma once

#include <string>
#include <utility>

#include "sinter/autograd/pooling_rules.hpp"
#include "sinter/autograd/recorder.hpp"
#include "sinter/nn/module.hpp"

// These take their input as it comes, so that the map before them joins their stage.

namespace sinter {
namespace detail {

/// As Python prints it: one number, or a pair where the two differ.
inline std::string pool_size_text(WindowSize<2> size) {
  return size[0] == size[1] ? text({size[0]}) : text({"(", size[0], ", ", size[1], ")"});
}

template <class Options>
std::string pool_settings(WindowSize<2> kernel, const Options& options) {
  return text({"kernel_size=", pool_size_text(kernel), ", stride=", pool_size_text(options.stride.or_else(kernel)),
               ", padding=", pool_size_text(options.padding)});
}

}  // namespace detail

namespace nn {

class MaxPool2d : public Module<MaxPool2d> {
 public:
  static constexpr bool takes_expressions = true;

  explicit MaxPool2d(WindowSize<2> kernel, detail::MaxPoolOptions<2> options = {})
      : kernel_(kernel), options_(options) {
    detail::check_pool_options("MaxPool2d", kernel, options);
  }

  template <detail::TensorLike X>
  auto forward(X&& x) const {
    return sinter::max_pool2d(std::forward<X>(x), kernel_, options_);
  }

  std::string settings() const {
    return detail::text(
        {detail::pool_settings(kernel_, options_), ", dilation=1, ceil_mode=", options_.ceil_mode ? "True" : "False"});
  }

 private:
  WindowSize<2> kernel_;
  detail::MaxPoolOptions<2> options_;
};

class AvgPool2d : public Module<AvgPool2d> {
 public:
  static constexpr bool takes_expressions = true;

  explicit AvgPool2d(WindowSize<2> kernel, detail::AvgPoolOptions<2> options = {})
      : kernel_(kernel), options_(options) {
    detail::check_pool_options("AvgPool2d", kernel, options);
  }

  template <detail::TensorLike X>
  auto forward(X&& x) const {
    return sinter::avg_pool2d(std::forward<X>(x), kernel_, options_);
  }

  std::string settings() const { return detail::pool_settings(kernel_, options_); }

 private:
  WindowSize<2> kernel_;
  detail::AvgPoolOptions<2> options_;
};

class AdaptiveAvgPool2d : public Module<AdaptiveAvgPool2d> {
 public:
  static constexpr bool takes_expressions = true;

  explicit AdaptiveAvgPool2d(WindowSize<2> size) : size_(size) {
    detail::check_window_size("AdaptiveAvgPool2d", "size", size.dims(), 0);
  }

  template <detail::TensorLike X>
  auto forward(X&& x) const {
    return sinter::adaptive_avg_pool2d(std::forward<X>(x), size_);
  }

  std::string settings() const { return detail::text({"output_size=", detail::pool_size_text(size_)}); }

 private:
  WindowSize<2> size_;
};

}  // namespace nn
}  // namespace sinter
