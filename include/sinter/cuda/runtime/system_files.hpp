#pragma once

// Reads what Linux says about the hardware and the driver. It is used only to explain a failure that CUDA has reported.

#include <dirent.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <string_view>

#include "sinter/core/text.hpp"

namespace sinter::detail::cuda {

/// A prefix for every path, so that a test can put a folder in place of the machine's own files.
inline const char* system_root = "";

/// The answer to a question about the system. It is `unknown` where a file is missing or unreadable.
enum class Finding { unknown, no, yes };

/// Returns a file's contents, which are empty where it cannot be read.
[[gnu::cold]] inline std::string read_system_file(std::string_view path) {
  std::string content;
  std::FILE* file = std::fopen(text({system_root, path}).c_str(), "rb");
  if (file == nullptr) return content;
  for (int byte = std::fgetc(file); byte != EOF; byte = std::fgetc(file)) content += static_cast<char>(byte);
  std::fclose(file);
  return content;
}

/// Whether `matches(path)` holds for any entry of the folder.
[[gnu::cold]] inline Finding find_in_folder(std::string_view path, bool (*matches)(const std::string&)) {
  DIR* folder = opendir(text({system_root, path}).c_str());
  if (folder == nullptr) return Finding::unknown;
  Finding found = Finding::unknown;
  while (const dirent* entry = readdir(folder)) {
    if (entry->d_name[0] == '.' || found == Finding::yes) continue;
    found = matches(text({path, entry->d_name})) ? Finding::yes : Finding::no;
  }
  closedir(folder);
  return found;
}

/// Returns 0, or the errno that stops this process from using the path.
[[gnu::cold]] inline int access_error(const char* path, int mode) {
  return access(text({system_root, path}).c_str(), mode) == 0 ? 0 : errno;
}

/// WSL reaches the GPU through Windows, so the PCI bus and the module list say nothing there.
inline bool is_wsl() { return access_error("/dev/dxg", F_OK) == 0; }

inline constexpr const char* nvidia_pci_vendor = "0x10de";
inline constexpr const char* display_pci_class = "0x03";

[[gnu::cold]] inline Finding has_nvidia_hardware() {
  if (is_wsl()) return Finding::unknown;
  return find_in_folder("/sys/bus/pci/devices/", [](const std::string& card) {
    return read_system_file(text({card, "/vendor"})).starts_with(nvidia_pci_vendor) &&
           read_system_file(text({card, "/class"})).starts_with(display_pci_class);
  });
}

[[gnu::cold]] inline Finding is_module_loaded(std::string_view name) {
  if (name == "nvidia" && access_error("/proc/driver/nvidia/version", F_OK) == 0) return Finding::yes;
  const std::string modules = read_system_file("/proc/modules");
  if (modules.empty() || is_wsl()) return Finding::unknown;
  return text({"\n", modules}).find(text({"\n", name, " "})) == std::string::npos ? Finding::no : Finding::yes;
}

[[gnu::cold]] inline bool is_secure_boot_on() {
  const auto says_on = [](const std::string& variable) {
    if (variable.find("/SecureBoot-") == std::string::npos) return false;
    constexpr std::size_t attribute_bytes = 4;  // An EFI variable's value follows its attributes.
    const std::string bytes = read_system_file(variable);
    return bytes.size() > attribute_bytes && bytes[attribute_bytes] == 1;
  };
  return find_in_folder("/sys/firmware/efi/efivars/", says_on) == Finding::yes;
}

}  // namespace sinter::detail::cuda
