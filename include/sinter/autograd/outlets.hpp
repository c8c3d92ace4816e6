#pragma once

#include <vector>

#include "sinter/autograd/pullback.hpp"

namespace sinter::detail {

/// Where the results of a Pullback go. A kernel has one for each operand that is a Variable, but only now is it known
/// which are the same, which are broadcast and which want no gradient. A result that is not needed repeats one that
/// is, to the same address, and so costs no memory.
template <class T, class Device>
class Outlets {
 public:
  [[gnu::noinline]] Outlets(History<T, Device>* const* inputs, int count, const WideShape& shape, Device device,
                            Outlet<Computed<T>>* outlets)
      : chosen_(static_cast<std::size_t>(count)) {
    const bool merges = count <= most_merged;
    for (int i = 0; i < count; ++i) {
      if (inputs[i] == nullptr && merges) continue;
      std::size_t place = 0;
      while (place < places_.size() && !(places_[place].input == inputs[i] && (merges || inputs[i] == nullptr)))
        ++place;
      if (place == places_.size()) add_place(inputs[i], shape, device);
      if (merges) places_[place].merged |= 1U << i;
      chosen_[i] = place;
    }
    for (int i = 0; i < count; ++i) outlets[i] = {weight_of((*this)[i].previous), places_[chosen_[i]].merged};
  }
  Outlets(const Outlets&) = delete;
  Outlets& operator=(const Outlets&) = delete;
  [[gnu::noinline]] ~Outlets() = default;

  const Opened<T, Device>& operator[](int i) const { return places_[chosen_[i]].opened; }

  /// After the kernel: hands over what could not be written in place.
  [[gnu::noinline]] void finish() const {
    for (const Place& place : places_) {
      if (place.is_temporary) give(place.input, {place.opened.target});
    }
  }

 private:
  struct Place {
    History<T, Device>* input;
    bool is_temporary;
    Opened<T, Device> opened;
    unsigned merged = 0;
  };

  void add_place(History<T, Device>* input, const WideShape& shape, Device device) {
    bool is_temporary = input == nullptr || input->shape != shape;
    for (const Place& place : places_) {
      is_temporary = is_temporary || (!place.is_temporary && keeper_of(place.input) == keeper_of(input));
    }
    places_.push_back({input, is_temporary, is_temporary ? open_temporary<T>(shape, device) : detail::open(*input)});
  }

  std::vector<Place> places_;
  std::vector<std::size_t> chosen_;
};

}  // namespace sinter::detail
