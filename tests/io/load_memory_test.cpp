// How much resident memory a load takes, as Linux counts it, and what happens when there is too little.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "sinter/npy.hpp"
#include "sinter/safetensors.hpp"

#ifdef __GLIBC__
#include <malloc.h>

namespace sinter::test {
namespace {

/// AddressSanitizer keeps freed memory resident, and reserves far more addresses than any limit allows.
bool is_sanitized() { return !detail::host::caches_memory(); }

/// A size from /proc/self/status, in bytes.
std::size_t process_bytes(const std::string& label) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != label) {
  }
  std::size_t kibibytes = 0;
  status >> kibibytes;
  REQUIRE_GT(kibibytes, 0);
  return kibibytes << 10U;
}

/// How far resident memory rises while `load` runs, mapped pages included, as a share of `loaded_bytes`.
template <class Load>
double peak_growth_once(std::size_t loaded_bytes, Load load) {
  // Memory that earlier tests have freed would otherwise be used again without showing.
  empty_cache(Host{});
  ::malloc_trim(0);
  constexpr const char* reset_peak = "5";
  REQUIRE((std::ofstream("/proc/self/clear_refs") << reset_peak << std::flush).good());
  const std::size_t before = process_bytes("VmHWM:");
  load();
  synchronize(device);
  return (static_cast<double>(process_bytes("VmHWM:")) - static_cast<double>(before)) /
         static_cast<double>(loaded_bytes);
}

/// The least of three loads. The system can add to one, by reading back pages of the program that it has dropped.
template <class Load>
double peak_growth(std::size_t loaded_bytes, Load load) {
  return std::min({peak_growth_once(loaded_bytes, load), peak_growth_once(loaded_bytes, load),
                   peak_growth_once(loaded_bytes, load)});
}

using Matrices = std::vector<Tensor<float, 2, Device>>;
constexpr Index matrix_width = 256;

/// Matrices whose memory is resident already.
Matrices matrices_of(float value, Index count, Index rows) {
  const std::vector<float> elements(rows * matrix_width, value);
  Matrices all;
  while (std::ssize(all) < count) all.push_back(from_vector(elements, {rows, matrix_width}, device));
  synchronize(device);
  return all;
}

template <class Stored>
void save_twos(const Path& path, Index count, Index rows) {
  const Tensor twos = from_vector(std::vector<Stored>(rows * matrix_width, Stored(2)), {rows, matrix_width});
  save_state(path, std::vector(count, twos));
}

bool is_all_twos(const Tensor<float, 2, Device>& x) { return x.to_vector() == std::vector<float>(x.numel(), 2); }

template <class Stored>
void check_load_memory(Index count, Index rows) {
  INFO(count, " tensors of ", rows, " KiB, from elements of ", sizeof(Stored), " bytes");
  const Folder folder;
  save_twos<Stored>(folder / "model", count, rows);
  const std::size_t bytes = count * rows * matrix_width * sizeof(float);

  const Matrices model = matrices_of(0, count, rows);
  CHECK_LE(1 + peak_growth(bytes, [&] { load_state(folder / "model", model, {.convert = true}); }), 1.2);
  CHECK(is_all_twos(model.back()));

  const auto read_all = [&] {
    Matrices read;
    read.reserve(count);
    const Safetensors file(folder / "model");
    for (const std::string& name : file.names()) read.push_back(file.get<float, 2>(name, device, {.convert = true}));
    return read;
  };
  CHECK_LE(peak_growth(bytes, read_all), 1.2);
  CHECK(is_all_twos(read_all().back()));
}

TEST_CASE("a load takes at most 1.2 times the size of its tensors in resident memory" * doctest::skip(is_sanitized())) {
  check_load_memory<float>(1, 32768);
  check_load_memory<double>(2, 16384);
  check_load_memory<bfloat16>(32, 1024);
  if (!on_cuda) check_load_memory<float>(8192, 4);  // The simulator keeps records of its own for each copy.
}

TEST_CASE("tied weights, strided buffers and .npy files take no more memory" *
          doctest::skip(is_sanitized() || on_cuda)) {
  const Folder folder;
  constexpr Index rows = 32768;
  constexpr std::size_t bytes = rows * matrix_width * sizeof(float);
  save_twos<float>(folder / "model", 2, rows);
  const Tensor strided = from_vector(std::vector<float>(rows * matrix_width), {matrix_width, rows}, device).t();
  const Matrices tied{strided, strided};
  synchronize(device);
  CHECK_LE(1 + peak_growth(bytes, [&] { load_state(folder / "model", tied); }), 1.2);
  CHECK(is_all_twos(strided));

  save_npy(folder / "array", strided.t());
  CHECK_LE(peak_growth(bytes, [&] { load_npy<float, 2>(folder / "array", device); }), 1.2);
}

/// Leaves the process only a few MiB to allocate, however much it has freed before.
void leave_little_memory() {
  rlimit limit = {};
  ::getrlimit(RLIMIT_AS, &limit);
  limit.rlim_cur = process_bytes("VmSize:");
  ::setrlimit(RLIMIT_AS, &limit);
  // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the process ends soon
  for (void* volatile taken = &limit; taken != nullptr;) taken = std::malloc(16 << 10);
  limit.rlim_cur += 4 << 20;
  ::setrlimit(RLIMIT_AS, &limit);
}

TEST_CASE("a header too large for the memory gets our own error" * doctest::skip(is_sanitized() || on_cuda)) {
  const Folder folder;
  std::string json = "{";
  for (int i = 0; i < 1'500'000; ++i) {
    json.append("\"").append(std::to_string(i)).append(R"(":{"dtype":"U8","shape":[0],"data_offsets":[0,0]},)");
  }
  json.back() = '}';
  const Path path = folder.write(safetensors(json));
  const auto is_named = [](auto open) {
    try {
      open();
    } catch (const OutOfMemory& error) {
      return std::string_view(error.what()).find("has more entries") != std::string_view::npos;
    } catch (...) {
      return false;
    }
    return false;
  };
  const pid_t child = ::fork();
  REQUIRE_GE(child, 0);
  if (child == 0) {
    leave_little_memory();
    ::_exit(is_named([&] { Safetensors{path}; }) && is_named([&] { load_state(path, Matrices{}); }) ? 0 : 1);
  }
  int status = -1;
  CHECK_EQ(::waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
}

}  // namespace
}  // namespace sinter::test
#endif
