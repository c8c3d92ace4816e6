#include "plugin.hpp"

#include <memory>

const sinter::test::Plugin* sinter_test_plugin() {
  using namespace sinter;  // NOLINT(google-build-using-namespace)
  using test::Plugin;
  static constexpr test::PluginDevice on{};
  static const Plugin plugin{
      .draw = [] { return Plugin::Vector(rand<float>({4}, on)); },
      .seed = [](std::uint64_t seed) { manual_seed(seed); },
      .set_threads = [](int count) { set_num_threads(count); },
      .add_one = [](const Plugin::Vector& x) { x += 1; },
      .add_one_by_rebinding = [](Plugin::Vector& x) { x = eval(x + 1); },
      .square_matrix = [](const Plugin::Matrix& x) { return Plugin::Matrix(matmul(x, x)); },
      .square_tracked = [](const Plugin::Tracked& x) { return Plugin::Tracked(square(x)); },
      .wrap_own_memory =
          [] {
            const auto owner = std::make_shared<float>(7.0F);
            return wrap(owner.get(), {1}, Host{}, owner);
          },
      .add_wrong_shapes = [] { empty<float>({2}, on) += empty<float>({3}, on); },
#ifdef __CUDACC__
      .stream = [] { return cudaStream_t(current_stream(on)); },
      .blas_handle = []() -> const void* {
        detail::cuda::Launch launch(on, {"gemm"});
        return detail::cuda::BlasContext::of(launch, on).handle();
      },
      .uses_tf32 = [] { return detail::cuda::gemm_types<float>().compute == detail::cuda::blas::Compute::tf32; },
      .pin = [](const Tensor<float, 1>& x) { return pinned(x); },
#endif
  };
  return &plugin;
}
