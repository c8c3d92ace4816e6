#pragma once

// Replacing a file: failures, permissions and links.

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include "io/files_host/refusals.hpp"

namespace sinter::test {
namespace {

/// The wait status of a child process that runs `body`: 0 where it throws a FormatError that holds `phrase`.
template <class Body>
int status_of_failing_child(std::string_view phrase, Body body) {
  const pid_t child = ::fork();
  REQUIRE_GE(child, 0);
  if (child == 0) {
    try {
      body();
    } catch (const FormatError& error) {
      ::_exit(std::string_view(error.what()).find(phrase) == std::string_view::npos ? 2 : 0);
    }
    ::_exit(1);
  }
  int status = -1;
  CHECK_EQ(::waitpid(child, &status, 0), child);
  return status;
}

void limit_file_size(rlim_t bytes, void (*on_excess)(int)) {
  const rlimit limit = {bytes, bytes};
  ::setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, on_excess);
}

TEST_CASE("a save that fails or is killed leaves the old file whole") {
  const Folder folder;
  const Path path = folder.write("the old file");
  const Tensor x = from_vector<float>(std::vector<float>(100'000, 1), {100'000});
  for (const bool as_npy : {true, false}) {
    const auto save_within = [&](rlim_t bytes, void (*on_excess)(int)) {
      return status_of_failing_child("left as it was: File too large. Free some space", [&] {
        limit_file_size(bytes, on_excess);
        as_npy ? save_npy(path, x) : save_safetensors(path, {{"x", x}});
      });
    };
    const std::ptrdiff_t files = folder.file_count();
    for (const rlim_t bytes : {0, 20, 400'000}) CHECK_EQ(save_within(bytes, SIG_IGN), 0);
    CHECK_EQ(folder.file_count(), files);
    const int status = save_within(200'000, [](int /*signal*/) { std::raise(SIGKILL); });
    CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    CHECK_EQ(contents(path), "the old file");
  }
  save_npy(path, x);
  CHECK_EQ(load_npy<float, 1>(path).numel(), 100'000);
}

TEST_CASE("entries that cannot be saved are refused before the file is touched") {
  const Folder folder;
  const Path path = folder.write("the old file");
  const Tensor x = from_vector<float>({1, 2}, {2});
  check_throws<ValueError>([&] { save_safetensors(path, {{"a", x}, {"b", x}, {"a", x}}); }, {"'a' is given twice"});
  check_throws<ValueError>([&] { save_safetensors(path, {{"__metadata__", x}}); }, {"reserved"});
  check_throws<ValueError>([&] { save_safetensors(path, {{"\xE9", x}}); }, {"UTF-8"});
  check_throws<ValueError>([&] { save_safetensors(path, {}, {{"key", "\xE9"}}); }, {"UTF-8"});
  check_throws<ValueError>([&] { save_npy(path, Tensor<float, 0>{}); }, {"not bound"});
  CHECK_EQ(contents(path), "the old file");
  CHECK_EQ(folder.file_count(), 1);
}

TEST_CASE("a save keeps permissions and goes through links") {
  const Folder folder;
  const Tensor x = from_vector<float>({1, 2}, {2});
  const Path old = folder.write("the old file");
  const Path fresh = folder / std::string(255, 'n');
  save_npy(fresh, x);
  CHECK(fs::status(fresh).permissions() == fs::status(old).permissions());

  fs::permissions(old, fs::perms{0660});
  fs::create_directory(folder / "links");
  fs::create_symlink("../file", folder / "links/first");
  fs::create_symlink(folder / "links/first", folder / "second");
  save_npy(folder / "second", x);
  CHECK(fs::is_symlink(folder / "second"));
  CHECK(fs::is_symlink(folder / "links/first"));
  CHECK(fs::status(old).permissions() == fs::perms{0660});
  CHECK_EQ(contents(old), contents(fresh));

  fs::create_symlink("not yet", folder / "dangling");
  save_npy(folder / "dangling", x);
  CHECK_EQ(contents(folder / "not yet"), contents(fresh));
}

TEST_CASE("a write-protected file is not replaced") {
  const Folder folder;
  const Path path = folder.write("the old file");
  fs::permissions(folder.path(), fs::perms::all);
  fs::permissions(path, fs::perms{0444});
  const int status = status_of_failing_child("Permission denied. Check the permissions", [&] {
    constexpr uid_t nobody = 65534;
    if (::geteuid() == 0 && ::seteuid(nobody) != 0) ::_exit(0);  // Root may write anything.
    save_safetensors(path, {});
  });
  CHECK_EQ(status, 0);
  CHECK_EQ(contents(path), "the old file");
}

}  // namespace
}  // namespace sinter::test
