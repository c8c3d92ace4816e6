#pragma once

#include <unistd.h>
#include <new>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "sinter/core/errors.hpp"

namespace sinter::detail {

/// Owns an open file.
class FileDescriptor {
 public:
  explicit FileDescriptor(int number = -1) : number_(number) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~FileDescriptor() { close(); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  /// Closes the file. Returns false on failure, which is how a network file system may report a lost write.
  bool close() noexcept { return number_ < 0 || ::close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

/// How every message about a file starts: `load_npy: 'x.npy'`.
inline std::string file_subject(const char* operation, const std::filesystem::path& path) {
  return text({operation, ": '", path.native(), "'"});
}

/// Returns `work()`, and names the file where its lists of entries do not fit in memory.
template <class Work>
auto naming_lack_of_memory(const char* operation, const std::filesystem::path& path, const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    fail<OutOfMemory>({file_subject(operation, path), " has more entries or metadata than there is memory to list. ",
                       "Raise the process's limit on memory, or keep fewer and larger tensors"});
  }
}

/// Returns text from a file, shortened and without control characters, so that a message can quote it.
inline std::string excerpt(std::string_view words) {
  constexpr std::size_t longest = 160;
  std::string out;
  for (const char letter : words.substr(0, longest)) out += static_cast<unsigned char>(letter) < ' ' ? '?' : letter;
  return words.size() > longest ? out + "..." : out;
}

inline std::string cure_for_system_error(int code, const std::filesystem::path& path) {
  std::error_code ignored;
  switch (code) {
    case ENOENT:
    case ENOTDIR:
      if (path.is_absolute()) return ". Check the path";
      return text({". Check the path, which is relative to '", std::filesystem::current_path(ignored).native(), "'"});
    case EACCES:
    case EPERM:
    case EROFS: return ". Check the permissions of the file and its directory";
    case ENOSPC:
    case EDQUOT:
    case EFBIG: return ". Free some space, or save elsewhere";
    case EMFILE: return ". Close some files, or raise the limit with `ulimit -n`";
    default: return "";
  }
}

[[noreturn]] inline void fail_with_system_error(const std::string& subject, const char* what, int code,
                                                const std::filesystem::path& path) {
  fail<FormatError>(
      {subject, " ", what, ": ", std::generic_category().message(code), cure_for_system_error(code, path)});
}

/// Throws for a directory, pipe or device, which can be neither read at any offset nor replaced.
[[noreturn]] inline void fail_as_irregular(const std::string& subject, bool is_directory) {
  if (is_directory) fail<FormatError>({subject, " is a directory. Name a file inside it"});
  fail<FormatError>({subject, " is a pipe, socket or device. Name a regular file"});
}

}  // namespace sinter::detail
