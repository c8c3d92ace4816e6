#pragma once

// Loads a file into tensors that exist already: either every entry is loaded, or none.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "sinter/io/read_tensor.hpp"
#include "sinter/io/safetensors_reader.hpp"
#include "sinter/lower/eval.hpp"

namespace sinter::detail {

struct LoadOptions {
  /// Pass over entries of the file that the model or the optimizer does not have.
  bool allow_extra = false;
  /// Accept any type of number in the file. A float target rounds; an integer or bool one must hold each value.
  bool convert = false;
};

/// What one entry of a file is to be loaded into.
struct StateEntry {
  std::string name;
  Dtype dtype;
  std::vector<Index> shape;
  /// Throws where a value cannot be converted.
  void (*check)(const std::string& subject, const StoredArray&);
  std::function<void(const std::string& subject, const StoredArray&)> load;
  /// Where not null, entries with the same address and shape are one tensor, which the file may hold under any name.
  const void* address = nullptr;
  bool is_optional = false;
  bool always_converts = false;
};

template <class T>
void check_convertible(const std::string& subject, const StoredArray& array) {
  if constexpr (!Real<T>) decode_in_pieces<T>(subject, array, [](std::size_t, const void*, std::size_t) {});
}

template <class T, class Device>
void load_in_place(const std::string& subject, const StoredArray& array, const Operand& target, Device device) {
  if (target.shape.count() == 0) return;
  Evaluation<Device> evaluation(device);
  const bool is_dense = is_row_major(target.shape.dims(), target.strides.dims());
  const Operand dense = is_dense ? target : evaluation.temporary(target.shape, sizeof(T));
  decode_to_device<T>(subject, array, device, *dense.storage, dense.address());
  if (!is_dense) evaluation.copy(target, dense, "copy, to a strided buffer");
  target.storage->count_write();
}

template <class T, int Rank, class Device>
StateEntry entry_for(const std::string& name, const Tensor<T, Rank, Device>& target) {
  const Operand operand = operand_of(target);
  check_target(text({"load_state, '", name, "'"}).c_str(), operand, Rank, {nullptr, 0});
  return {.name = name,
          .dtype = dtype_of<T>,
          .shape = {target.shape().begin(), target.shape().end()},
          .check = &check_convertible<T>,
          .load = [operand, held = target.storage(), device = target.device()](
                      const std::string& subject,
                      const StoredArray& array) { load_in_place<T>(subject, array, operand, device); },
          .address = target.data()};
}

/// Compares a file with what it is to be loaded into, and says all that is wrong at once.
class Mismatches {
 public:
  Mismatches(const SafetensorsReader& file, const std::vector<StateEntry>& entries, LoadOptions options) {
    std::set<std::string_view> wanted;
    for (const StateEntry& entry : entries) {
      wanted.insert(entry.name);
      if (const SafetensorsEntry* stored = file.find(entry.name)) {
        compare(*stored, entry, options.convert || entry.always_converts);
      } else if (!entry.is_optional && !is_under_other_name(file, entries, entry)) {
        missing_ += text({"\n  missing: '", entry.name, "'"});
      }
    }
    for (const SafetensorsEntry& stored : file.entries()) {
      if (!options.allow_extra && !wanted.contains(stored.name)) {
        extra_ += text({"\n  extra: '", excerpt(stored.name), "'"});
      }
    }
  }

  void throw_if_any(const std::string& subject, const char* target) const {
    if (missing_.empty() && misshapen_.empty() && mistyped_.empty() && extra_.empty()) return;
    fail<FormatError>(
        {subject, " does not fit the ", target, ", so nothing was loaded:", missing_, misshapen_, mistyped_, extra_,
         missing_.empty() && misshapen_.empty() ? "" : "\nUse the names and sizes that it was saved with.",
         mistyped_.empty() ? "" : "\nPass {.convert = true} to convert the types.",
         extra_.empty() ? "" : "\nPass {.allow_extra = true} to pass over extra entries."});
  }

 private:
  static bool is_under_other_name(const SafetensorsReader& file, const std::vector<StateEntry>& entries,
                                  const StateEntry& entry) {
    return entry.address != nullptr && std::any_of(entries.begin(), entries.end(), [&](const StateEntry& other) {
             return other.address == entry.address && other.shape == entry.shape && file.find(other.name) != nullptr;
           });
  }

  void compare(const SafetensorsEntry& stored, const StateEntry& entry, bool converts) {
    if (stored.shape != entry.shape) {
      misshapen_ += text({"\n  wrong shape: '", entry.name, "' is ", dims_of(stored.shape), " in the file, not ",
                          dims_of(entry.shape)});
    }
    if (!converts && SafetensorsReader::dtype_of(stored) != entry.dtype) {
      mistyped_ += text({"\n  wrong type: '", entry.name, "' is ", excerpt(stored.dtype), " in the file, not ",
                         facts(entry.dtype).safetensors});
    }
  }

  std::string missing_, misshapen_, mistyped_, extra_;
};

/// Loads the entries. It writes nothing until every check that could refuse the file has passed.
inline void load_entries(const std::string& subject, const SafetensorsReader& file, const char* target,
                         const std::vector<StateEntry>& entries, LoadOptions options) {
  Mismatches(file, entries, options).throw_if_any(subject, target);
  for (const StateEntry& entry : entries) {
    if (const SafetensorsEntry* stored = file.find(entry.name)) {
      entry.check(file.subject_of(*stored), file.array(*stored));
    }
  }
  for (const StateEntry& entry : entries) {
    if (const SafetensorsEntry* stored = file.find(entry.name)) {
      entry.load(file.subject_of(*stored), file.array(*stored));
    }
  }
}

}  // namespace sinter::detail
