// Every failure of a GPU names its cause and its cure.

#include <cuda_runtime.h>

#include <cstdio>
#include <sinter/sinter.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "cuda/staging.hpp"

namespace sinter::test {
namespace {

Tensor<float, 2, Cuda> square_of_ones(Cuda gpu) {
  const Tensor x = ones<float>({2, 2}, gpu);
  return matmul(x, x);
}

std::string report() {
  std::ostringstream printed;
  printed << diagnose();
  return printed.str();
}

TEST_CASE("a working GPU is reported as usable") {
  REQUIRE_GE(device_count(), 1);
  REQUIRE_FALSE(diagnose().usable.empty());
  CHECK(diagnose().usable[0] == Cuda{0});
  check_phrases(report(), {"Cuda{0} is usable", "architecture", "The driver supports CUDA"});
}

// A GPU that does not start

TEST_CASE("without a GPU" * only_in_child) {
  detail::cuda::system_root = std::getenv("SYSTEM_ROOT");
  CHECK_EQ(device_count(), 0);
  CHECK(diagnose().usable.empty());
  const std::string error = message_of<DeviceError>([] { square_of_ones(device); });
  REQUIRE(error.starts_with("no usable GPU: "));
  check_phrases(report(), {error.substr(1)});
  CHECK_EQ(message_of<DeviceError>([] { synchronize(device); }), error);
  CHECK_EQ(message_of<DeviceError>([] { Stream{device}; }), error);
  CHECK_EQ(message_of<DeviceError>([] { pinned(ones<float>({2})); }), error);
  check_equal(ones<float>({2}) + 1, {2, 2});
  std::puts(error.c_str());
}

// Shell commands that lay out a machine's system files.
std::string pci_card(const std::string& slot, const char* vendor, const char* kind) {
  const std::string card = "sys/bus/pci/devices/" + slot;
  return detail::text(
      {"mkdir -p ", card, "; echo ", vendor, " >", card, "/vendor; echo ", kind, " >", card, "/class;"});
}
std::string module(const char* name) {
  return detail::text({"mkdir -p proc; echo '", name, " 4096 0' >>proc/modules;"});
}
std::string secure_boot(int value) {
  return detail::text({"mkdir -p sys/firmware/efi/efivars; printf '\\6\\0\\0\\0\\", value,
                       "' >sys/firmware/efi/efivars/SecureBoot-8be4df61;"});
}
const std::string no_card = pci_card("0", "0x8086", "0x030000") + pci_card("1", "0x10de", "0x040300") + module("ext4");
const std::string card = no_card + pci_card("2", "0x10de", "0x030200") + module("nvidiafb");
const std::string loaded_card = card + module("nvidia") + module("nvidia_uvm");
const std::string working_card = loaded_card + "mkdir dev; touch dev/nvidiactl dev/nvidia-uvm;";

std::string start_on(const std::string& machine, const std::string& settings) {
  const TemporaryFolder root;
  root.run(machine + "true");
  const std::string output = run_child("without a GPU", settings + " SYSTEM_ROOT=" + root.path());
  check_phrases(output, {}, {"insufficient"});
  return output;
}

TEST_CASE("a missing driver is told apart from missing hardware") {
  if (!can_stage()) return;
  const std::string no_driver = "GPUSIM_DRIVER=0";
  check_phrases(start_on(no_card, no_driver), {"has no NVIDIA GPU", "Host{}"}, {"Install"});
  check_phrases(start_on(no_card, "GPUSIM_DEVICES="), {"has no NVIDIA GPU"});
  check_phrases(start_on(card, no_driver), {"has an NVIDIA GPU, but no NVIDIA driver", "CUDA 13"});
  check_phrases(start_on("", no_driver), {"no NVIDIA driver is installed. If this machine has"});
  check_phrases(start_on(loaded_card, no_driver), {"libcuda.so.1", "--gpus all"});
  check_phrases(start_on(no_card + "mkdir dev; touch dev/dxg;", no_driver), {"WSL", "Windows"}, {"has no NVIDIA GPU"});
}

TEST_CASE("a driver whose module is not loaded") {
  if (!can_stage()) return;
  const std::string none = "GPUSIM_DEVICES=";
  check_phrases(start_on(card + secure_boot(0), none), {"module is not loaded", "modprobe nvidia"}, {"Secure Boot"});
  check_phrases(start_on(card + secure_boot(1), none), {"module is not loaded", "Secure Boot is on", "mokutil"});
  check_phrases(start_on(card + secure_boot(1), "GPUSIM_FAIL=cudaGetDeviceCount:1:999"), {"Secure Boot is on"});
  check_phrases(start_on(card + module("nouveau"), none), {"Blacklist nouveau"});
  check_phrases(start_on(card + module("nvidia"), none), {"modprobe nvidia_uvm"});
}

TEST_CASE("no access to the device files") {
  if (!can_stage()) return;
  const std::string none = "GPUSIM_DEVICES=";
  check_phrases(start_on(loaded_card, none), {"no access", "/dev/nvidiactl is missing", "container", "--gpus all"});
  // A link to itself refuses even root.
  check_phrases(start_on(loaded_card + "mkdir dev; touch dev/nvidiactl; ln -s nvidia-uvm dev/nvidia-uvm;", none),
                {"/dev/nvidia-uvm may not be opened", "group"});
  check_phrases(start_on(working_card, none), {"finds no GPU", "nvidia-smi -L"}, {"no access"});
}

TEST_CASE("the runtime's answer comes before the system's files") {
  if (!can_stage()) return;
  const auto with_code = [](int code) { return detail::text({"GPUSIM_FAIL=cudaGetDeviceCount:1:", code}); };
  check_phrases(start_on(no_card, with_code(34)), {"stub library", "LD_LIBRARY_PATH"});
  check_phrases(start_on(no_card, "GPUSIM_DRIVER=12040"), {"too old", "supports CUDA 12.4", "built with CUDA 13."});
  check_phrases(start_on(card, with_code(803)), {"differ in version", "Reboot"});
  check_phrases(start_on(card, with_code(804)), {"forward-compatibility"});
  check_phrases(start_on(card, with_code(802)), {"nvidia-fabricmanager"});
  check_phrases(start_on(card, with_code(46)), {"exclusive"});
  check_phrases(start_on(card, with_code(2)), {"protect_shadow_gap=0"});
  check_phrases(start_on(working_card, with_code(3)), {"initialization error", "fork"});
}

TEST_CASE("GPUs hidden by CUDA_VISIBLE_DEVICES") {
  check_phrases(start_on(working_card, "CUDA_VISIBLE_DEVICES="), {"CUDA_VISIBLE_DEVICES=\"\" hides every GPU"});
  check_phrases(start_on(no_card, "CUDA_VISIBLE_DEVICES=99"), {"CUDA_VISIBLE_DEVICES=\"99\" hides every GPU", "Unset"});
  check_phrases(start_on(card, "CUDA_VISIBLE_DEVICES=99"), {"module is not loaded", "CUDA_VISIBLE_DEVICES=\"99\""});
}

// One GPU of several

TEST_CASE("using GPU 1" * only_in_child) {
  const std::string error = message_of<DeviceError>([] { square_of_ones(Cuda{1}); });
  std::printf("error: %s\n%s\n", error.c_str(), report().c_str());
  CHECK_EQ(diagnose().usable.size(), 1);
  CHECK_EQ(cudaPeekAtLastError(), cudaSuccess);
  check_equal(square_of_ones(Cuda{0}), {2, 2, 2, 2});
}

TEST_CASE("an ordinal past the count") {
  check_throws<DeviceError>([] { square_of_ones(Cuda{device_count()}); }, {"cannot be used", "number"});
  check_throws<DeviceError>([] { memory_stats(Cuda{-1}); }, {"Cuda{-1} cannot be used"});
  check_phrases(run_child("using GPU 1", "CUDA_VISIBLE_DEVICES=0"),
                {"error: Cuda{1} cannot be used: there is one GPU, and it is number 0", "renumbers"});
  CHECK(holds(detail::cuda::explain_ordinal(4), "there are 4 GPUs, numbered 0 to 3"));
}

TEST_CASE("a program that was not built for one of the cards") {
  if (!can_stage()) return;
  check_phrases(run_child("using GPU 1", "GPUSIM_DEVICES=90,61"),
                {"error: Cuda{1} cannot be used: CUDA 13.", "has dropped", "sm_61", "Cuda{0} is usable"},
                {"CMAKE_CUDA_ARCHITECTURES"});
  std::string built;
#ifdef __CUDA_ARCH_LIST__
  for (const int architecture : {__CUDA_ARCH_LIST__}) built += detail::text({";", architecture / 10});
#endif
  if (built.starts_with(";75")) {
    MESSAGE("SKIPPED: this build runs on every card that the toolkit supports");
    return;
  }
  const std::string output = run_child("using GPU 1", "GPUSIM_DEVICES=90,75");
  check_phrases(output, {"error: Cuda{1} cannot be used", "sm_75), architecture 75), but for " + built.substr(1, 2)});
  CHECK_EQ(count_of(output, "-DCMAKE_CUDA_ARCHITECTURES=\"75" + built + "\""), 2);
}

TEST_CASE("one kernel lacks an image" * only_in_child) {
  check_throws<DeviceError>([] { square_of_ones(device); },
                            {"cannot run on Cuda{0}", "only PTX", "CMAKE_CUDA_ARCHITECTURES"});
  check_equal(square_of_ones(device), {2, 2, 2, 2});
  static const int another_file[] = {1210};
  static const detail::cuda::BuiltFile built(another_file);
  check_phrases(detail::cuda::explain_missing_image(0), {"only some of this program's .cu files", ";121\""});
}

TEST_CASE("a launch that finds no code for its card") {
  if (can_stage()) run_child("one kernel lacks an image", "GPUSIM_FAIL=cudaLaunchKernel:1:222");
}

// fork

TEST_CASE("CUDA in the child of a fork") {
  const auto threaded_sum = [] { return sum(ones<float>({1 << 20}) * 2).item(); };
  set_num_threads(2);
  CHECK_EQ(threaded_sum(), 1 << 21);
  Tensor x = square_of_ones(device);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const std::string error = message_of<DeviceError>([&] { x += 1; });
    const bool explained = holds(error, "fork") && holds(error, "exec") && holds(report(), "made by fork");
    x = Tensor<float, 2, Cuda>();
    _exit((explained ? 0 : 1) + (device_count() == 0 ? 0 : 2) + (threaded_sum() == 1 << 21 ? 0 : 4));
  }
  int status = -1;
  REQUIRE_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
  check_equal(x, {2, 2, 2, 2});
}

// Memory

TEST_CASE("running out of memory leaves the program able to go on") {
  const Tensor held = ones<float>({1 << 18}, device);
  check_throws<OutOfMemory>([] { empty<float>({Index{1} << 40}, device); },
                            {"Cuda{0} is out of memory", "asked for 4398046511104 bytes", "in use", "cached", "free"});
  CHECK_EQ(cudaPeekAtLastError(), cudaSuccess);
  CHECK_EQ(sum(held).item(), 1 << 18);
}

TEST_CASE("in 64 MiB" * only_in_child) {
  const auto mebibytes = [](Index count) { return empty<std::uint8_t>({count << 20}, device); };
  const Stream stream(device);
  {
    const StreamScope scope(stream);
    mebibytes(40);
  }
  CHECK_GE(memory_stats(device).cached, 40 << 20);
  const Tensor held = mebibytes(48);
  check_throws<OutOfMemory>([&] { mebibytes(20); }, {"(20 MiB), with 50331648 bytes (48 MiB) in use, 0 bytes cached",
                                                     "16777216 bytes (16 MiB) free"});
  mebibytes(12);
  const auto graph = capture(device, [&] { mebibytes(14); });
  check_throws<OutOfMemory>([&] { (void)capture(device, [&] { mebibytes(4); }); }, {"(4 MiB)"});
  graph();
}

TEST_CASE("cached memory is given up before an allocation fails") {
  if (can_stage()) run_child("in 64 MiB", "GPUSIM_MEMORY_MB=64");
}

// Faults

__global__ void write_to(float* place) { *place = 1; }

TEST_CASE("own kernel faults before a GEMM" * only_in_child) {
  const Tensor x = square_of_ones(device);
  synchronize(device);
  const std::string error = message_of<DeviceError>([&] {
    const Tensor y = sigmoid(x);
    write_to<<<1, 1>>>(nullptr);
    if (std::getenv("FAULT_IS_SEEN") != nullptr) cudaDeviceSynchronize();
    eval(matmul(y, y)).to_vector();
  });
  check_phrases(error, {"an earlier kernel failed", "illegal memory access", "program's own kernels", "restarts"},
                {"cublas", "cuBLAS"});
  check_throws<DeviceError>([&] { x += 1; }, {"an earlier kernel failed"});
  check_phrases(report(), {"Cuda{0} cannot be used: an earlier kernel failed"});
  std::puts(error.c_str());
}

TEST_CASE("a fault is not blamed on the call that meets it") {
  const char* child = "own kernel faults before a GEMM";
  check_phrases(run_child(child), {"since the last good wait", "sigmoid", "SINTER_SYNC=1"});
  check_phrases(run_child(child, "FAULT_IS_SEEN=1"), {"sigmoid"}, {"gemm"});
  check_phrases(run_child(child, "SINTER_SYNC=1"), {"Sinter launched nothing since the last good wait"}, {"sigmoid"});
  if (!can_stage()) return;
  // The fault is still queued when cuBLAS fails.
  check_phrases(run_child(child, "GPUSIM_LT=on GPUSIM_FAIL=cublasLtMatmul:2:13"), {"sigmoid"}, {"gemm"});
}

TEST_CASE("our kernel reads freed memory" * only_in_child) {
  float* memory = nullptr;
  require_cuda(cudaMalloc(&memory, 4 * sizeof(float)));
  const Tensor freed = wrap(memory, {4}, device);
  require_cuda(cudaFree(memory));
  const Tensor x = ones<float>({4}, device);
  std::puts(message_of<DeviceError>([&] {
              for (int i = 0; i < 20; ++i) x += 1;
              eval(sigmoid(freed));
              x += 1;
              synchronize(device);
            }).c_str());
}

TEST_CASE("SINTER_SYNC finds the exact launch") {
  if (!can_stage()) return;
  const char* child = "our kernel reads freed memory";
  check_phrases(run_child(child), {"an earlier kernel failed", " earlier ones)", "sigmoid"});
  check_phrases(run_child(child, "SINTER_SYNC=1"), {"sigmoid(a): this launch failed on Cuda{0}", "illegal memory"});
}

TEST_CASE("an error that the program has handled is not ours to report") {
  void* memory = nullptr;
  CHECK_EQ(cudaMalloc(&memory, std::size_t{1} << 50), cudaErrorMemoryAllocation);
  check_equal(square_of_ones(device) + 1, {3, 3, 3, 3});
  CHECK_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
}

// Exit

Tensor<float, 2, Cuda> outlives_main;

struct Survivors {
  Tensor<float, 2, Cuda> made_before_main = square_of_ones(device);
  Tensor<float, 1> host = pinned(ones<float>({4}));
  Stream stream{device};
  Event event{stream};
  detail::GraphOn<Cuda> graph = capture(device, [this] { outlives_main = eval(made_before_main + 1); });
  Tensor<float, 1, Cuda> wrapped = wrap(made_before_main.data(), {4}, device, made_before_main);
};

/// Destroyed after CUDA has shut down, since it was made before CUDA started.
std::vector<Survivors> survivors;
const bool made_survivors = std::getenv("SURVIVORS") != nullptr && (survivors.emplace_back(), true);

TEST_CASE("leaving tensors behind" * only_in_child) {
  REQUIRE(made_survivors);
  check_equal(survivors[0].wrapped, {2, 2, 2, 2});
  const StreamScope scope(survivors[0].stream);
  survivors[0].graph();
  check_equal(outlives_main, {3, 3, 3, 3});
  survivors[0].wrapped.assign(survivors[0].host.to(device));
}

TEST_CASE("tensors, streams and graphs that outlive main exit cleanly") {
  const std::string output = run_child("leaving tensors behind", "SURVIVORS=1");
  INFO(output);
  CHECK(output.ends_with("Status: SUCCESS!\n"));
}

// Seeing what runs

TEST_CASE("two stages" * only_in_child) {
  const Tensor x = square_of_ones(device);
  check_equal(sigmoid(x - 2), {0.5, 0.5, 0.5, 0.5});
}

TEST_CASE("SINTER_TRACE prints each stage") {
  check_phrases(run_child("two stages", "SINTER_TRACE=1"), {"gemm", "sigmoid"});
  check_phrases(run_child("two stages"), {}, {"gemm", "sigmoid"});
}

#if __has_include(<nvtx3/nvToolsExt.h>)

std::string ranges;

/// Attaches as a profiler does, through NVTX's table of callbacks.
int attach_profiler(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  const auto set = [&](int id, auto* function) { *table[id] = reinterpret_cast<NvtxFunctionPointer>(function); };
  set(NVTX_CBID_CORE2_DomainCreateA, +[](const char*) { return reinterpret_cast<nvtxDomainHandle_t>(&ranges); });
  set(
      NVTX_CBID_CORE2_DomainRangePushEx, +[](nvtxDomainHandle_t, const nvtxEventAttributes_t* range) {
        ranges += detail::text({"<", range->message.ascii});
        return 0;
      });
  set(NVTX_CBID_CORE2_DomainRangePop, +[](nvtxDomainHandle_t) { return ranges += '>', 0; });
  return 1;
}

TEST_CASE("under a profiler" * only_in_child) {
  InitializeInjectionNvtx2_fnptr = attach_profiler;
  eval(sigmoid(square_of_ones(device) - 2));
  check_phrases(ranges, {"<gemm", "<map sigmoid("});
  CHECK_EQ(count_of(ranges, "<"), count_of(ranges, ">"));
}

TEST_CASE("launches carry NVTX ranges") { run_child("under a profiler"); }

#endif

}  // namespace
}  // namespace sinter::test
