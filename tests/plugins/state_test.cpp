// A program that exports nothing, and plugins that hide everything, have one state.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <thread>
#include <tuple>

#include "plugins/plugin.hpp"
#include "support/test.hpp"

namespace sinter::test {
namespace {

/// Opens the library that an environment variable names, and closes it at the end of the scope.
class OpenPlugin {
 public:
  explicit OpenPlugin(const char* variable = "FIRST_PLUGIN") {
    const char* path = std::getenv(variable);
    REQUIRE_MESSAGE(path != nullptr, "ctest sets ", std::string(variable));
    library_ = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    REQUIRE_MESSAGE(library_ != nullptr, std::string(dlerror()));
    table_ = reinterpret_cast<decltype(&sinter_test_plugin)>(dlsym(library_, "sinter_test_plugin"))();
  }
  OpenPlugin(const OpenPlugin&) = delete;
  OpenPlugin& operator=(const OpenPlugin&) = delete;
  ~OpenPlugin() { dlclose(library_); }

  const Plugin* operator->() const { return table_; }

 private:
  void* library_ = nullptr;
  const Plugin* table_ = nullptr;
};

Values draw_in_program() { return values(Plugin::Vector(rand<float>({4}, device))); }

// This case comes first, so that its dlclose is the library's first.
TEST_CASE("what a plugin made outlives its dlclose") {
  const Plugin::Tracked weights = parameter(full<float>({2}, 3, device));
  const auto [drawn, wrapped, squares] = [&] {
    const OpenPlugin plugin("SECOND_PLUGIN");
    return std::tuple(plugin->draw(), plugin->wrap_own_memory(), plugin->square_tracked(weights));
  }();
  CHECK_EQ(values(drawn).size(), 4);
  check_equal(wrapped, {7});
  const Variable loss = sum(squares);
  loss.backward();
  check_equal(weights.grad(), {6, 6});
}

TEST_CASE("a program and its plugins draw from one sequence") {
  manual_seed(3);
  const Values expected[] = {draw_in_program(), draw_in_program(), draw_in_program()};
  const OpenPlugin first, second("SECOND_PLUGIN");
  first->seed(3);
  CHECK(values(second->draw()) == expected[0]);
  CHECK(draw_in_program() == expected[1]);
  CHECK(values(first->draw()) == expected[2]);
  std::thread([&] {
    const detail::ThreadGenerator own(3);
    CHECK(values(first->draw()) == expected[0]);
  }).join();
}

TEST_CASE("a plugin's tensors come from the program's pool") {
  const OpenPlugin plugin;
  const std::size_t before = memory_stats(device).in_use;
  {
    const Plugin::Vector drawn = plugin->draw();
    CHECK_GT(memory_stats(device).in_use, before);
  }
  CHECK_EQ(memory_stats(device).in_use, before);
}

TEST_CASE("a plugin sets the program's threads") {
  const OpenPlugin plugin;
  plugin->set_threads(3);
  CHECK_EQ(detail::host::requested_threads->load(), 3);
}

TEST_CASE("a plugin's exception is caught by its type") {
  check_throws<ShapeError>(OpenPlugin()->add_wrong_shapes, {"[2]", "[3]"});
}

TEST_CASE("a process with plugins can fork") {
  const OpenPlugin first, second("SECOND_PLUGIN");
  first->draw();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      second->draw();
    } catch (const DeviceError& error) {
      _exit(on_cuda && std::string(error.what()).find("made by fork") != std::string::npos ? 0 : 1);
    }
    _exit(on_cuda ? 2 : 0);
  }
  int status = -1;
  REQUIRE_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
}

#ifdef __CUDACC__

TEST_CASE("a plugin's work is captured, on a thread that has no cuBLAS handle yet") {
  const OpenPlugin plugin;
  std::thread([&] {
    Plugin::Vector count = full<float>({2}, 0, device);
    const Plugin::Matrix x = full<float>({2, 2}, 1, device);
    Plugin::Matrix product;
    const auto step = capture(device, [&] {
      plugin->add_one(count);
      product = plugin->square_matrix(x);
    });
    check_equal(count, {0, 0});
    step();
    step();
    check_equal(count, {2, 2});
    check_equal(product, {2, 2, 2, 2});
    check_throws<ValueError>([&] { (void)capture(device, [&] { plugin->add_one_by_rebinding(count); }); }, {"rebinds"});
  }).join();
}

TEST_CASE("a plugin follows the program's stream and TF32") {
  const OpenPlugin plugin;
  const Stream stream(device);
  const StreamScope scope(stream);
  CHECK(plugin->stream() == cudaStream_t(stream));
  allow_tf32(true);
  CHECK(plugin->uses_tf32());
  allow_tf32(false);
  CHECK_FALSE(plugin->uses_tf32());
}

TEST_CASE("plugins share cuBLAS handles and pinned memory") {
  const OpenPlugin first, second("SECOND_PLUGIN");
  CHECK_EQ(first->blas_handle(), second->blas_handle());
  const Tensor x = empty<float>({1 << 16});
  const float* const freed = first->pin(x).data();
  CHECK_EQ(second->pin(x).data(), freed);
}

#endif

}  // namespace
}  // namespace sinter::test
