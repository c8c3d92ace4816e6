#pragma once

// Files are read and never mapped, since mapped pages would be resident beside the tensors that they were copied to.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>

#include "sinter/io/file.hpp"

namespace sinter::detail {

/// A regular file, open for reading. Threads may read it at once.
class InputFile {
 public:
  InputFile(const char* operation, const std::filesystem::path& path) : subject_(file_subject(operation, path)) {
    // Without O_NONBLOCK, opening a pipe would wait for its writer.
    file_ = FileDescriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!file_ || ::fstat(file_.get(), &status_) != 0) fail_with_system_error(subject_, "cannot be read", errno, path);
    if (!S_ISREG(status_.st_mode)) fail_as_irregular(subject_, S_ISDIR(status_.st_mode));
  }
  // A FileRange points to its file, which therefore stays where it is.
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::string& subject() const { return subject_; }
  std::uint64_t size() const { return static_cast<std::uint64_t>(status_.st_size); }

  /// Reads exactly `bytes` bytes, which lay within the file when it was opened.
  void read(std::uint64_t at, void* to, std::size_t bytes) const {
    constexpr std::size_t most_at_once = std::size_t{1} << 30;  // macOS refuses to read 2 GiB in one call.
    for (std::size_t done = 0; done < bytes;) {
      const ssize_t got = ::pread(file_.get(), static_cast<char*>(to) + done, std::min(bytes - done, most_at_once),
                                  static_cast<off_t>(at + done));
      if (got == 0) fail_as_changed();
      if (got > 0) {
        done += static_cast<std::size_t>(got);
      } else if (errno != EINTR) {
        fail_with_system_error(subject_, "cannot be read", errno, {});
      }
    }
  }

  /// Returns as much of the file's start as it takes to tell its kind, and to hold the header of an .npy file.
  std::string start() const {
    constexpr std::uint64_t start_bytes = 16 << 10;
    std::string bytes(std::min(size(), start_bytes), '\0');
    read(0, bytes.data(), bytes.size());
    return bytes;
  }

  /// Throws where the file was rewritten in place, so that its header no longer holds. A file that was renamed over,
  /// or deleted, stays readable.
  void check_unchanged() const {
    struct stat now = {};
    const bool known = ::fstat(file_.get(), &now) == 0;
    if (!known || now.st_size != status_.st_size || written_at(now) != written_at(status_)) fail_as_changed();
  }

 private:
  [[noreturn]] void fail_as_changed() const {
    fail<FormatError>({subject_, " has changed since it was opened. Open it again"});
  }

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
};

/// Consecutive bytes of a file, which must outlive the range.
struct FileRange {
  const InputFile* file = nullptr;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - begin; }
  void read(std::uint64_t at, void* to, std::size_t bytes) const { file->read(begin + at, to, bytes); }
};

}  // namespace sinter::detail
