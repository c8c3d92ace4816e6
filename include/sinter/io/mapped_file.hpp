#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "sinter/io/file.hpp"

namespace sinter::detail {

/// A whole file, mapped for reading.
class MappedFile {
 public:
  MappedFile(std::string subject, const std::filesystem::path& path) : subject_(std::move(subject)) {
    // Without O_NONBLOCK, opening a pipe would wait for its writer.
    file_ = FileDescriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!file_ || ::fstat(file_.get(), &status_) != 0) fail_with_system_error(subject_, "cannot be read", errno, path);
    if (!S_ISREG(status_.st_mode)) fail_as_irregular(subject_, S_ISDIR(status_.st_mode));
    if (status_.st_size == 0) return;
    const auto size = static_cast<std::size_t>(status_.st_size);
    const void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file_.get(), 0);
    if (start == MAP_FAILED) fail_with_system_error(subject_, "cannot be mapped into memory", errno, path);
    bytes_ = {static_cast<const char*>(start), size};
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() {
    if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  }

  const std::string& subject() const { return subject_; }
  std::string_view bytes() const { return bytes_; }

  /// Throws where the file was rewritten in place: its header no longer holds, and a page past its new end would
  /// raise SIGBUS. A file that was renamed over, or deleted, stays readable.
  void check_unchanged() const {
    struct stat now = {};
    const bool known = ::fstat(file_.get(), &now) == 0;
    if (known && now.st_size == status_.st_size && written_at(now) == written_at(status_)) return;
    fail<FormatError>({subject_, " has changed since it was opened. Open it again"});
  }

 private:
  static std::pair<std::int64_t, std::int64_t> written_at(const struct stat& status) {
#ifdef __APPLE__
    return {status.st_mtimespec.tv_sec, status.st_mtimespec.tv_nsec};
#else
    return {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
#endif
  }

  std::string subject_;
  FileDescriptor file_;
  struct stat status_ = {};
  std::string_view bytes_;
};

}  // namespace sinter::detail
