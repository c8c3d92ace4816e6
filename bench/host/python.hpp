#pragma once

// A peer that runs in Python, in a process of its own. serving.py is the other end.

#include <sys/types.h>

#include <cstdio>
#include <map>
#include <memory>

#include "cases.hpp"

namespace bench {

/// The interpreter that SINTER_REFERENCE_PYTHON names. If there is none, it notes that `peer` is skipped.
std::string reference_python(const char* peer);

/// It is stopped between requests, so that its spinning threads take no time from the other contenders.
class Python : public std::enable_shared_from_this<Python> {
 public:
  using Environment = std::map<std::string, std::string>;

  /// `script` is a file of this folder.
  Python(const std::string& program, const std::string& script, const Environment& environment = {});
  Python(const Python&) = delete;
  Python& operator=(const Python&) = delete;
  ~Python();

  /// The library and its version, or nothing if it is not installed.
  std::string describe();
  /// `mode` is one of the script's ways to run a case.
  Run prepare(const std::string& mode, const Case& task, int threads);

 private:
  template <class T>
  std::vector<T> ask(const std::string& request);

  std::string script_;
  pid_t process_ = 0;
  std::FILE* requests_ = nullptr;
  std::FILE* answers_ = nullptr;
};

}  // namespace bench
