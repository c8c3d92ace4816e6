#pragma once

// Loads a file into tensors that exist already: either every entry is loaded, or none.

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sinter/io/checkpoint.hpp"
#include "sinter/io/prefix_advice.hpp"
#include "sinter/io/tied_entries.hpp"

namespace sinter::detail {

struct LoadOptions {
  /// Pass over entries of the file that the model or the optimizer does not have.
  bool allow_extra = false;
  /// Accept any type of number in the file. A float target rounds; an integer or bool one must hold each value.
  bool convert = false;
  /// Leave as it is whatever the file has no entry for.
  bool allow_missing = false;
  /// What the file has in front of each name, such as "module.".
  std::string prefix = {};
};

/// What one entry is excused from, whatever the options.
struct Leniency {
  bool may_be_absent = false;
  bool always_converts = false;
};

/// The faults of one kind, of which a message shows only the first few.
class FaultList {
 public:
  explicit FaultList(const char* kind) : kind_(kind) {}

  void add(std::string_view name, std::initializer_list<Phrase> details = {}) {
    if (++count_ <= most_shown) shown_ += text({"\n  ", kind_, ": '", excerpt(name), "'", text(details)});
  }
  bool empty() const { return count_ == 0; }
  std::string lines() const {
    return count_ <= most_shown ? shown_ : text({shown_, "\n  ", kind_, ": ", count_ - most_shown, " more"});
  }

 private:
  static constexpr std::size_t most_shown = 10;

  const char* kind_;
  std::string shown_;
  std::size_t count_ = 0;
};

/// Pairs targets with the entries of a file as they are added, and then loads them all or says all that is wrong.
class StateLoader {
 public:
  /// `owner` is what messages call the whole: "model".
  StateLoader(const Checkpoint& file, const char* owner, const LoadOptions& options)
      : file_(file), owner_(owner), options_(options), is_claimed_(file.entries().size()) {
    list_compiled_names();
  }

  void add(const std::string& name, Dims shape, std::unique_ptr<StateTarget> target, Leniency leniency = {}) {
    std::vector<Index> sizes(shape.values, shape.values + shape.rank);
    const SafetensorsEntry* stored = claim(options_.prefix + name);
    if (stored == nullptr) {
      if (!leniency.may_be_absent) absent_.push_back({name, std::move(sizes), std::move(target)});
      return;
    }
    if (!stored->dtype()) {
      unreadable_.add(stored->name, {" is ", excerpt(*stored->type_name)});
    } else if (stored->dtype() != target->dtype() && !options_.convert && !leniency.always_converts) {
      mistyped_.add(stored->name,
                    {" is ", *stored->type_name, " in the file, not ", facts(target->dtype()).safetensors});
    }
    if (*stored->shape == sizes) {
      matched_.push_back({stored, std::move(target)});
    } else {
      misshapen_.add(stored->name, {" is ", dims_of(*stored->shape), " in the file, not ", shape});
      of_other_shape_.push_back({name, std::move(sizes), std::move(target)});
    }
  }

  /// Writes nothing until every check that could refuse the file has passed.
  void load() const {
    check_fit();
    for (const MatchedEntry& entry : matched_) entry.target->check(entry.stored->subject(), entry.stored->array());
    check_ties(file_.subject(), matched_);
    file_.check_unchanged();
    for (const MatchedEntry& entry : matched_) entry.target->load(entry.stored->subject(), entry.stored->array());
    file_.check_unchanged();
  }

 private:
  struct Unmatched {
    std::string name;
    std::vector<Index> shape;
    std::unique_ptr<StateTarget> target;

    std::optional<Operand> elements() const { return target->elements(dims_of(shape)); }
  };

  /// torch.compile of a submodule puts `_orig_mod.` into the middle of its names, where no prefix reaches.
  void list_compiled_names() {
    constexpr std::string_view wrapper = "._orig_mod.";
    const std::size_t after_prefix = options_.prefix.size();
    for (std::size_t position = 0; position < file_.entries().size(); ++position) {
      std::string_view rest = file_.entries()[position]->name;
      std::string plain;
      for (auto at = rest.find(wrapper, after_prefix); at != std::string_view::npos; at = rest.find(wrapper)) {
        plain += rest.substr(0, at);
        rest.remove_prefix(at + wrapper.size() - 1);
      }
      if (rest.size() < file_.entries()[position]->name.size()) compiled_names_.emplace(plain.append(rest), position);
    }
  }

  /// Returns the entry with this name, which is then not extra, or null where there is none.
  const SafetensorsEntry* claim(const std::string& name) {
    std::size_t position = file_.position_of(name);
    if (position == file_.entries().size()) {
      const auto compiled = compiled_names_.find(name);
      if (compiled == compiled_names_.end()) return nullptr;
      position = compiled->second;
    }
    is_claimed_[position] = true;
    return file_.entries()[position];
  }

  /// The names that the file lacks, but for those whose memory it fills under another name.
  NameList missing_names() const {
    if (absent_.empty()) return {};
    const LoadedMemory loaded([&](const auto& add_tensor) {
      const auto add_all = [&](const auto& entries) {
        for (const auto& entry : entries) {
          if (const std::optional<Operand> tensor = entry.elements()) add_tensor(*tensor);
        }
      };
      add_all(matched_);
      add_all(of_other_shape_);
    });
    NameList names;
    for (const Unmatched& entry : absent_) {
      const std::optional<Operand> tensor = entry.elements();
      if (!tensor || !loaded.covers(*tensor)) names.push_back(entry.name);
    }
    return names;
  }

  /// Quantised checkpoints keep a factor beside each 8-bit weight. Without it, the converted weight would be wrong.
  FaultList ignored_scales() const {
    FaultList faults("quantised");
    for (const MatchedEntry& entry : matched_) {
      const std::optional<Dtype> dtype = entry.stored->dtype();
      if (!dtype || facts(*dtype).size != 1 || !is_real(entry.target->dtype())) continue;
      for (const char* ending : {"_scale", "_scale_inv"}) {
        const std::size_t scale = file_.position_of(text({entry.stored->name, ending}));
        if (scale == is_claimed_.size() || is_claimed_[scale]) continue;
        faults.add(entry.stored->name, {" needs its factor '", excerpt(file_.entries()[scale]->name), "'"});
      }
    }
    return faults;
  }

  void check_fit() const {
    const NameList missing_from_file = missing_names();
    const std::size_t found = matched_.size() + of_other_shape_.size();
    FaultList missing("missing");
    FaultList extra("extra");
    for (std::size_t i = 0; !options_.allow_extra && i < is_claimed_.size(); ++i) {
      if (!is_claimed_[i]) extra.add(file_.entries()[i]->name);
    }
    // allow_missing does not excuse a wrong prefix, or a file of which nothing is loaded would seem to have been.
    const bool may_be_prefix = !missing_from_file.empty() && (!options_.allow_missing || found == 0 || !extra.empty());
    const std::string advice = may_be_prefix ? prefix_advice(file_, options_.prefix, missing_from_file, found) : "";
    if (!options_.allow_missing || !advice.empty()) {
      for (const std::string_view name : missing_from_file) missing.add(text({options_.prefix, name}));
    }
    const FaultList quantised = ignored_scales();

    std::string faults;
    std::string cures;
    const auto report = [&](const FaultList& list, std::initializer_list<Phrase> cure) {
      faults += list.lines();
      if (!list.empty()) cures += text({"\n", text(cure)});
    };
    report(missing, {"Use the names that it was saved with, or pass {.allow_missing = true} to keep what is missing."});
    report(misshapen_, {"Use the sizes that it was saved with."});
    report(mistyped_, {"Pass {.convert = true} to convert the types."});
    report(unreadable_, {"Convert what is unreadable to float32 or bfloat16 in Python."});
    report(quantised, {"Multiply each quantised weight by its factor in Python, or give the ", owner_,
                       " a buffer of that name and multiply there."});
    report(extra, {"Pass {.allow_extra = true} to pass over extra entries."});
    if (faults.empty()) return;
    // Under a wrong prefix, the other cures would only lead to loading nothing.
    fail<FormatError>({file_.subject(), " does not fit the ", owner_, ", so nothing was loaded:", faults,
                       advice.empty() ? cures : "\n" + advice});
  }

  const Checkpoint& file_;
  const char* owner_;
  const LoadOptions& options_;
  /// For each entry of the file, whether a target has asked for it.
  std::vector<bool> is_claimed_;
  /// The positions of entries with `_orig_mod.` inside, by their names without it.
  std::map<std::string, std::size_t> compiled_names_;
  std::deque<MatchedEntry> matched_;
  std::deque<Unmatched> absent_;
  std::deque<Unmatched> of_other_shape_;
  FaultList misshapen_{"wrong shape"};
  FaultList mistyped_{"wrong type"};
  FaultList unreadable_{"unreadable"};
};

}  // namespace sinter::detail
