#pragma once

#include <memory>
#include <string>

#include "sinter/io/number_class.hpp"
#include "sinter/io/state_loader.hpp"

namespace sinter::detail {

/// One number, finite and not negative, which is read into a variable while the file is checked. The variable's owner
/// may judge it further, and puts it to use once the file is accepted.
template <class T>
class NumberTarget final : public TargetOf<T> {
 public:
  /// `meaning` is for messages: "learning rate".
  NumberTarget(T& number, const char* meaning) : number_(&number), meaning_(meaning) {}

  void check(const std::string& subject, const StoredArray& array) const override {
    decode(subject, array, 0, 1, number_);
    const auto number = static_cast<double>(*number_);
    if (NumberClass(number).is_finite() && number >= 0) return;
    fail<FormatError>({subject, " is ", number, ", which is no ", meaning_, ". Correct the file"});
  }
  void load(const std::string& /*subject*/, const StoredArray& /*array*/) const override {}

 private:
  T* number_;
  const char* meaning_;
};

enum class Presence { required, optional };

template <class T>
void add_number_target(StateLoader& loader, const std::string& name, T& number, const char* meaning,
                       Presence presence) {
  loader.add(name, {nullptr, 0}, std::make_unique<NumberTarget<T>>(number, meaning),
             {.may_be_absent = presence == Presence::optional, .always_converts = true});
}

/// Runs `check` on such numbers, and blames the file for a value that it refuses.
template <class Check>
void check_stored_numbers(const StateLoader& loader, const Check& check) {
  try {
    check();
  } catch (const ValueError& error) {
    fail<FormatError>(
        {loader.file().subject(), " holds a value that is refused, so nothing was loaded. ", error.what()});
  }
}

}  // namespace sinter::detail
