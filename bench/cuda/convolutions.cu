// The cases that hold a convolution. Sizes are the batch, the input and output channels, the side of the input, the
// kernel, the stride and the groups. The padding is half the kernel.

#include "tensors.hpp"

namespace bench {
namespace {

using namespace sinter;

class ConvolutionLayer {
 public:
  explicit ConvolutionLayer(const Sizes& sizes)
      : sizes_(sizes), inputs_(sizes[1]), outputs_(sizes[2]), kernel_(sizes[4]), stride_(sizes[5]), groups_(sizes[6]) {}

  void bare() const {
    if (const char* name = "conv2d(x, w)"; begin_part(name, sizes_)) run(name, convolved());
  }

  void residual() const {
    const char* name = "relu(conv2d(x, w) + b + r)";
    if (!begin_part(name, sizes_)) return;
    const auto sums = convolved();
    const auto& shape = sums.shape();
    run(name, relu(sums + input(3, outputs_, 1, 1) + input(4, shape[0], shape[1], shape[2], shape[3])));
  }

  void transposed() const {
    const char* name = "conv_transpose2d(x, w)";
    if (!begin_part(name, sizes_)) return;
    run(name, conv_transpose2d(images(), input(2, inputs_, outputs_ / groups_, kernel_, kernel_),
                               {.stride = stride_, .padding = kernel_ / 2, .groups = groups_}));
  }

 private:
  Floats<4> images() const { return input(1, sizes_[0], inputs_, sizes_[3], sizes_[3]); }

  decltype(conv2d(Floats<4>(), Floats<4>())) convolved() const {
    return conv2d(images(), input(2, outputs_, inputs_ / groups_, kernel_, kernel_),
                  {.stride = stride_, .padding = kernel_ / 2, .groups = groups_});
  }

  template <class Expression>
  void run(const char* name, const Expression& expression) const {
    const Floats<4> y = empty<float>(expression.shape(), gpu);
    measure({name, sizes_, 1, 0, y.data(), y.numel(), {{fused_name, [&] { y.assign(expression); }}}});
  }

  Sizes sizes_;
  Index inputs_, outputs_, kernel_, stride_, groups_;
};

void measure_convolutions(Scale scale) {
  using Layer = ConvolutionLayer;
  if (scale == Scale::tiny) {
    Layer({1, 8, 40, 8, 3, 2, 1}).bare();
    Layer({2, 8, 8, 8, 3, 1, 8}).residual();
    Layer({1, 8, 40, 8, 3, 2, 2}).transposed();
    return;
  }
  for (const Index batch : scale == Scale::timed ? Sizes{1, 32} : Sizes{1}) {
    Layer({batch, 3, 64, 224, 7, 2, 1}).bare();
    Layer({batch, 64, 64, 56, 3, 1, 1}).residual();
    Layer({batch, 128, 128, 28, 3, 1, 1}).bare();
    Layer({batch, 512, 512, 7, 3, 1, 1}).residual();
    Layer({batch, 512, 128, 28, 1, 1, 1}).bare();
    Layer({batch, 144, 144, 56, 3, 1, 144}).bare();
    Layer({batch, 128, 64, 28, 3, 2, 1}).transposed();
  }
  Layer({4, 64, 128, 32, 3, 1, 1}).bare();  // The smallest that gives each multiprocessor a whole tile.
}

const Suite convolutions(measure_convolutions);

}  // namespace
}  // namespace bench
