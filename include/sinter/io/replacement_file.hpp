#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "sinter/io/file.hpp"

namespace sinter::detail {

/// Writes a temporary file beside the target, which replaces the target only on `commit`. Until then the old file stays
/// whole, whatever happens.
class ReplacementFile {
 public:
  ReplacementFile(std::string subject, const std::filesystem::path& path)
      : subject_(std::move(subject)), target_(path) {
    if (path.empty()) fail_to_write(ENOENT);
    follow_links();
    inspect_old_file();
    create_temporary();
  }
  ReplacementFile(const ReplacementFile&) = delete;
  ReplacementFile& operator=(const ReplacementFile&) = delete;
  ~ReplacementFile() {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
  }

  void write(std::string_view bytes) {
    if (pending_.size() + bytes.size() > batch_size) flush();
    if (bytes.size() > batch_size) {
      write_through(bytes);
    } else {
      pending_ += bytes;
    }
  }

  void commit() {
    flush();
    if (old_file_) inherit_permissions(*old_file_);
    if (::fsync(file_.get()) != 0 || !file_.close()) fail_to_write(errno);
    if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_to_write(errno);
    temporary_.clear();
    // Syncing the directory makes the new name survive a power cut. Not every file system can do that, and the file is
    // in place either way.
    const FileDescriptor parent(::open(directory().c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY));
    if (parent) ::fsync(parent.get());
  }

 private:
  /// Small writes are gathered up to this many bytes, to save system calls.
  static constexpr std::size_t batch_size = std::size_t{1} << 18;
  /// Linux gives up on a chain of symbolic links at this length too.
  static constexpr int max_links = 40;

  [[noreturn]] void fail_to_write(int code) const {
    fail_with_system_error(subject_, "cannot be written, and is left as it was", code, target_);
  }

  std::filesystem::path directory() const { return target_.has_parent_path() ? target_.parent_path() : "."; }

  /// The file that a link names is replaced, not the link, also where that file does not exist yet.
  void follow_links() {
    for (int links = 0; links < max_links; ++links) {
      std::error_code not_a_link;
      const std::filesystem::path next = std::filesystem::read_symlink(target_, not_a_link);
      if (not_a_link) return;
      target_ = directory() / next;
    }
    fail_to_write(ELOOP);
  }

  void inspect_old_file() {
    struct stat status = {};
    if (::stat(target_.c_str(), &status) != 0) {
      if (errno != ENOENT) fail_to_write(errno);
      return;
    }
    if (!S_ISREG(status.st_mode)) fail_as_irregular(subject_, S_ISDIR(status.st_mode));
    // The permission is checked here, because a rename would replace even a write-protected file.
    if (::faccessat(AT_FDCWD, target_.c_str(), W_OK, AT_EACCESS) != 0) fail_to_write(errno);
    old_file_ = status;
  }

  void create_temporary() {
    static std::atomic<unsigned> count{0};
    // A replacement is private until it gets the old file's permissions.
    const mode_t mode = old_file_ ? 0600 : 0666;
    while (!file_) {
      temporary_ = directory() / text({".sinter-", ::getpid(), "-", count++, ".tmp"});
      file_ = FileDescriptor(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
      if (!file_ && errno != EEXIST) fail_to_write(errno);
    }
  }

  /// Gives the new file the old one's owner, group and permissions, as far as this user and this file system allow.
  void inherit_permissions(const struct stat& old) const {
    const bool same_group = ::fchown(file_.get(), old.st_uid, old.st_gid) == 0 ||
                            ::fchown(file_.get(), static_cast<uid_t>(-1), old.st_gid) == 0;
    // If the group could not be kept, the new group gets no more access than everyone had.
    const mode_t allowed = same_group ? 0777 : 0707 | ((old.st_mode & 07) << 3);
    ::fchmod(file_.get(), old.st_mode & allowed);
  }

  void flush() {
    write_through(pending_);
    pending_.clear();
  }

  void write_through(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) fail_to_write(errno);
      if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  std::string subject_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  std::optional<struct stat> old_file_;
  FileDescriptor file_;
  std::string pending_;
};

}  // namespace sinter::detail
