#pragma once

// A GPU that does not start, on machines staged with missing hardware, drivers and permissions.

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "cuda/diagnosis/probes.hpp"

namespace sinter::test {
namespace {

TEST_CASE("a working GPU is reported as usable") {
  REQUIRE_GE(device_count(), 1);
  REQUIRE_FALSE(diagnose().usable.empty());
  CHECK(diagnose().usable[0] == Cuda{0});
  check_phrases(report(), {"Cuda{0} is usable", "architecture", "The driver supports CUDA"});
}

TEST_CASE("the cases that need the simulator are skipped only on a GPU") {
  CHECK_EQ(is_simulated(), holds(report(), "gpusim"));
}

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

TEST_CASE("a missing driver is told apart from missing hardware" * only_on_simulator) {
  const std::string no_driver = "GPUSIM_DRIVER=0";
  check_phrases(start_on(no_card, no_driver), {"has no NVIDIA GPU", "Host{}"}, {"Install"});
  check_phrases(start_on(no_card, "GPUSIM_DEVICES="), {"has no NVIDIA GPU"});
  check_phrases(start_on(card, no_driver), {"has an NVIDIA GPU, but no NVIDIA driver", "CUDA 13"});
  check_phrases(start_on("", no_driver), {"no NVIDIA driver is installed. If this machine has"});
  check_phrases(start_on(loaded_card, no_driver), {"libcuda.so.1", "--gpus all"});
  check_phrases(start_on(no_card + "mkdir dev; touch dev/dxg;", no_driver), {"WSL", "Windows"}, {"has no NVIDIA GPU"});
}

TEST_CASE("a driver whose module is not loaded" * only_on_simulator) {
  const std::string none = "GPUSIM_DEVICES=";
  check_phrases(start_on(card + secure_boot(0), none), {"module is not loaded", "modprobe nvidia"}, {"Secure Boot"});
  check_phrases(start_on(card + secure_boot(1), none), {"module is not loaded", "Secure Boot is on", "mokutil"});
  check_phrases(start_on(card + secure_boot(1), "GPUSIM_FAIL=cudaGetDeviceCount:1:999"), {"Secure Boot is on"});
  check_phrases(start_on(card + module("nouveau"), none), {"Blacklist nouveau"});
  check_phrases(start_on(card + module("nvidia"), none), {"modprobe nvidia_uvm"});
}

TEST_CASE("no access to the device files" * only_on_simulator) {
  const std::string none = "GPUSIM_DEVICES=";
  check_phrases(start_on(loaded_card, none), {"no access", "/dev/nvidiactl is missing", "container", "--gpus all"});
  // A link to itself refuses even root.
  check_phrases(start_on(loaded_card + "mkdir dev; touch dev/nvidiactl; ln -s nvidia-uvm dev/nvidia-uvm;", none),
                {"/dev/nvidia-uvm may not be opened", "group"});
  check_phrases(start_on(working_card, none), {"finds no GPU", "nvidia-smi -L"}, {"no access"});
}

TEST_CASE("the runtime's answer comes before the system's files" * only_on_simulator) {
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

}  // namespace
}  // namespace sinter::test
