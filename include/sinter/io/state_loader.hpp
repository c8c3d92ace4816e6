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
#include "sinter/io/quantised_weights.hpp"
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

  const Checkpoint& file() const { return file_; }
  const LoadOptions& options() const { return options_; }

  /// Writes nothing until every check that could refuse the file has passed.
  void load() const { check(), write(); }

  /// The two halves of `load`, for an owner that has checks of its own to put between them.
  void check() const {
    check_fit();
    for (const MatchedEntry& entry : matched_) entry.target->check(entry.stored->subject(), entry.stored->array());
    check_ties(file_.subject(), matched_);
    file_.check_unchanged();
  }
  void write() const {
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
    // The dot that starts it may be the one that ends the prefix.
    const std::size_t earliest = options_.prefix.empty() ? 0 : options_.prefix.size() - 1;
    for (std::size_t position = 0; position < file_.entries().size(); ++position) {
      std::string_view rest = file_.entries()[position]->name;
      std::string plain;
      for (auto at = rest.find(wrapper, earliest); at != std::string_view::npos; at = rest.find(wrapper)) {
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

  /// The 8-bit entries that go into floats. Without its factor, each would have wrong values.
  QuantisedWeights quantised_weights() const {
    QuantisedWeights weights;
    for (const MatchedEntry& entry : matched_) {
      const std::optional<Dtype> dtype = entry.stored->dtype();
      if (dtype && facts(*dtype).size == 1 && is_real(entry.target->dtype())) weights.add(entry.stored->name);
    }
    return weights;
  }

  /// Says what is wrong where the names that are missing point to a wrong prefix or a wrong file, and else nothing.
  /// allow_missing excuses neither, or a file of which nothing is loaded would seem to have been.
  std::string advice_on(const NameList& missing, bool has_extra) const {
    const std::size_t found = matched_.size() + of_other_shape_.size();
    if (missing.empty() || (options_.allow_missing && found != 0 && !has_extra)) return {};
    std::string advice = prefix_advice(file_, options_.prefix, missing, found);
    if (!advice.empty() || found != 0) return advice;
    return text({"The file has none of the ", owner_,
                 "'s names. Check that it is the right file, and use the names that it was saved with."});
  }

  void check_fit() const {
    const NameList missing_from_file = missing_names();
    const QuantisedWeights weights = quantised_weights();
    FaultList missing("missing");
    FaultList quantised("quantised");
    FaultList extra("extra");
    for (std::size_t i = 0; i < is_claimed_.size(); ++i) {
      if (is_claimed_[i]) continue;
      const std::string_view name = file_.entries()[i]->name;
      if (const std::optional<std::string_view> weight = weights.scaled_by(name)) {
        quantised.add(*weight, {" needs its factor '", excerpt(name), "'"});
      } else if (!options_.allow_extra) {
        extra.add(name);
      }
    }
    const std::string advice = advice_on(missing_from_file, !extra.empty());
    if (!options_.allow_missing || !advice.empty()) {
      for (const std::string_view name : missing_from_file) missing.add(text({options_.prefix, name}));
    }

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
    // With a wrong prefix or file, the other cures would only lead to loading nothing.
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
