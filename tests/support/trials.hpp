#pragma once

// Runs an expression tree on random shapes, layouts and targets, against the plain evaluator.
// SINTER_TRIALS sets the number of trials of each tree, and SINTER_FIRST_TRIAL the number of the first.

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "sinter/sinter.hpp"
#include "support/plain_reductions.hpp"
#include "support/test.hpp"

namespace sinter::test {

/// What the cells of a memory are drawn from: `(low + k) * unit` for k below `count`. All element types hold them.
struct Domain {
  Index low = -64;
  Index count = 129;
  double unit = 1.0 / 16;
  bool has_specials = false;
  friend bool operator==(const Domain&, const Domain&) = default;
};

/// Cells that the plain evaluator and the device both hold.
struct Memory {
  std::string element;
  Domain domain;
  Values cells;
  detail::StorageRef storage;
};

struct Placement {
  std::shared_ptr<Memory> memory;
  plain::Layout layout;
  bool is_wrapped = false;
};

template <class T, int Rank>
struct Input : Placement {};

/// The random choices of one trial, and all of its work that does not depend on types.
class Dice {
 public:
  explicit Dice(std::uint64_t seed)
      : state_(seed), is_tidy_(one_in(3)), has_specials_(one_in(4)), budget_(one_in(8) ? large_budget : 3000) {}

  Index below(Index limit) {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;  // SplitMix64
    bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27U) * 0x94d049bb133111eb;
    return static_cast<Index>((bits ^ bits >> 31U) % static_cast<std::uint64_t>(limit));
  }
  bool one_in(Index chances) { return below(chances) == 0; }
  /// Sometimes 1, for an axis that may broadcast.
  Index or_one(Index size) { return one_in(4) ? 1 : size; }
  void without_specials() { has_specials_ = false; }
  void without_empty_axes() { allows_empty_ = false; }

  /// Sizes around those at which planning changes its mind, with a product of about `share` budgets.
  template <int Count>
  std::array<Index, Count> sizes(double share = 1) {
    std::array<Index, Count> chosen{};
    double room = static_cast<double>(budget_) * share;
    for (int i = 0; i < Count; ++i) {
      chosen[i] = size_within(room, i == Count - 1 && budget_ == large_budget);
      room /= static_cast<double>(std::max<Index>(chosen[i], 1));
      std::swap(chosen[i], chosen[below(i + 1)]);
    }
    return chosen;
  }

 protected:
  [[gnu::noinline]] Placement place_input(const char* element, Domain domain, const Sizes& shape) {
    domain.has_specials = domain.has_specials && has_specials_;
    for (const Placement& earlier : inputs_) {
      const Memory& memory = *earlier.memory;
      if (memory.element == element && memory.domain == domain && earlier.layout.shape == shape && one_in(4)) {
        return earlier;
      }
    }
    return inputs_.emplace_back(place(fresh_memory(element, domain), shape, true));
  }

  /// A target of its own, or with `may_overlap` one that lies over an input, in step with it or not.
  [[gnu::noinline]] Placement place_target(const char* element, Sizes shape, bool may_overlap) {
    for (Index& size : shape) size = size == 1 && may_overlap && one_in(8) ? 3 : size;
    const Placement& input = inputs_[below(std::ssize(inputs_))];
    if (!may_overlap || input.memory->element != element || one_in(2)) {
      return place(fresh_memory(element, {0, 2, 1}), shape, false);
    }
    const Sizes& strides = input.layout.strides;
    const bool repeats = std::find(strides.begin(), strides.end(), 0) != strides.end();
    return input.layout.shape == shape && !repeats && !one_in(3) ? input : place(input.memory, shape, false);
  }

  [[gnu::noinline]] static plain::Array read(const Placement& input) {
    std::vector<plain::Number> numbers;
    for (const Index position : input.layout.positions()) numbers.push_back({input.memory->cells.at(position), 0});
    return {input.layout.shape, numbers};
  }

  /// Compares all of the target's memory, so that a write outside the target shows too.
  [[gnu::noinline]] void compare(const Placement& target, const Values& actual, const plain::Array& result) const {
    std::vector<plain::Number> expected;
    for (const double value : target.memory->cells) expected.push_back({value, 0});
    const plain::Array written = plain::broadcast_to(result, target.layout.shape);
    const plain::Number* next = written.cells.data();
    for (const Index position : target.layout.positions()) expected[position] = *next++;
    std::string problem;
    for (std::size_t i = 0; i < expected.size() && problem.empty(); ++i) {
      if (plain::distance(actual[i], expected[i].value) <= expected[i].error) continue;
      problem = detail::text({"cell ", i, " is ", actual[i], ", not ", expected[i].value, " within ", expected[i].error,
                              "\ntarget ", describe(target)});
      for (const Placement& input : inputs_) {
        problem += (input.memory == target.memory ? "\ninput in the same memory " : "\ninput ") + describe(input);
      }
    }
    CHECK_EQ(problem, "");
  }

  static constexpr Index large_budget = on_cuda ? 40000 : 150000;

  Index size_within(double room, bool fills) {
    static constexpr Index edges[] = {1,   1,   2,   2,    3,    4,    5,    7,    8,    9,     12,    16,    24,
                                      31,  32,  33,  48,   63,   64,   65,   96,   100,  128,   129,   255,   256,
                                      300, 512, 768, 1000, 1024, 2049, 4100, 8192, 9001, 17000, 33000, 70001, 140000};
    if (allows_empty_ && one_in(40)) return 0;
    Index fitting = 1;
    while (fitting < std::ssize(edges) && static_cast<double>(edges[fitting]) <= room) ++fitting;
    return edges[fills ? fitting - 1 : below(fitting)];
  }

  static std::shared_ptr<Memory> fresh_memory(const char* element, Domain domain) {
    return std::make_shared<Memory>(Memory{element, domain, {}, {}});
  }

  Placement place(std::shared_ptr<Memory> memory, const Sizes& shape, bool may_repeat) {
    const auto odd = [&](Index chances) { return !is_tidy_ && one_in(chances); };
    std::vector<std::size_t> order(shape.size());
    const bool is_permuted = odd(3);
    for (std::size_t i = 0; i < order.size(); ++i) {
      order[i] = order.size() - 1 - i;
      if (is_permuted) std::swap(order[i], order[below(static_cast<Index>(i) + 1)]);
    }
    plain::Layout layout{shape, Sizes(shape.size()), odd(4) ? below(9) : 0};
    Index span = 1;
    Index end = layout.offset + 3;
    for (const std::size_t axis : order) {
      if (may_repeat && odd(16)) continue;
      const Index steps = std::max<Index>(shape[axis] - 1, 0);
      const Index stride = odd(10) ? 2 * span : odd(10) && span > 1 ? span + 1 + below(4) : span;
      const bool is_reversed = odd(12);
      layout.strides[axis] = is_reversed ? -stride : stride;
      layout.offset += is_reversed ? steps * stride : 0;
      end += steps * stride;
      span = stride * (steps + 1);
    }
    while (std::ssize(memory->cells) < end) memory->cells.push_back(draw(memory->domain, end));
    return {std::move(memory), layout, odd(4)};
  }

  double draw(const Domain& domain, Index cells) {
    constexpr double specials[] = {not_a_number, inf, -inf, -inf};
    if (domain.has_specials && one_in(cells / 2 + 2)) return specials[below(4)];
    return static_cast<double>(domain.low + below(domain.count)) * domain.unit;
  }

 private:
  static std::string describe(const Placement& placed) {
    const plain::Layout& layout = placed.layout;
    const auto rank = static_cast<int>(layout.shape.size());
    return detail::text({detail::Dims{layout.shape.data(), rank}, " strides ",
                         detail::Dims{layout.strides.data(), rank}, " offset ", layout.offset});
  }

  std::uint64_t state_;
  /// Every layout is row-major and aligned, for the fast paths.
  bool is_tidy_;
  bool has_specials_;
  bool allows_empty_ = true;
  Index budget_;
  std::vector<Placement> inputs_;
};

class Trial : public Dice {
 public:
  explicit Trial(std::uint64_t seed) : Dice(seed) { plain::rounding = {}; }

  template <class T = float, class... Extents>
  Input<T, sizeof...(Extents)> input(Extents... shape) {
    if constexpr (detail::Real<T>) return drawn_from<T>({.has_specials = true}, shape...);
    return drawn_from<T>({std::is_signed_v<T> ? -9 : 0, std::same_as<T, bool> ? 2 : 19, 1}, shape...);
  }

  /// Valid indices for an axis of `size`, negative ones too.
  template <class T = Index, class... Extents>
  Input<T, sizeof...(Extents)> indices(Index size, Extents... shape) {
    const Domain bytes{0, std::min<Index>(size, 256), 1};
    return drawn_from<T>(std::is_signed_v<T> ? Domain{-size, 2 * size, 1} : bytes, shape...);
  }

  template <class T, class... Extents>
  Input<T, sizeof...(Extents)> drawn_from(Domain domain, Extents... shape) {
    allow_for<T>();
    return {place_input(detail::element_name<T>(), domain, {static_cast<Index>(shape)...})};
  }

  /// An input that repeats no element.
  template <class T, class... Extents>
  Input<T, sizeof...(Extents)> writable(Domain domain, Extents... shape) {
    return {place(fresh_memory(detail::element_name<T>(), domain), {shape...}, false)};
  }

  /// Widens the tolerance to that of T.
  template <class T>
  static void allow_for() {
    plain::Rounding own;
    if (std::same_as<T, double>) own = {0x1p-51, 0x1p-52, 0x1p-1022};
    if (std::same_as<T, float>) own = {0x1p-23, 0x1p-23, 0x1p-126};
    if (std::same_as<T, float16>) own = {0x1p-11, 0x1p-23, 0x1p-24};
    if (std::same_as<T, bfloat16>) own = {0x1p-8, 0x1p-23, 0x1p-126};
    if (own.stored > plain::rounding.stored) plain::rounding = own;
  }

  /// Assigns `tree(inputs...)`, an expression or a tuple of them, and compares.
  template <class Tree, class... Inputs>
  void check(Tree tree, const Inputs&... inputs) {
    using Result = decltype(tree(tensor(inputs)...));
    const auto expected = tree(read(inputs)...);
    if constexpr (detail::TensorLike<Result>) {
      const auto target = target_for<Result>(expected, true);
      const Tensor written = tensor(target);
      const auto expression = tree(tensor(inputs)...);
      run([&] { written.assign(expression); });
      verify(target, expected);
    } else {
      const auto first = target_for<std::tuple_element_t<0, Result>>(std::get<0>(expected), true);
      const auto second = target_for<std::tuple_element_t<1, Result>>(std::get<1>(expected), false);
      const std::tuple written{tensor(first), tensor(second)};
      const auto expressions = tree(tensor(inputs)...);
      run([&] { assign(written, std::get<0>(expressions), std::get<1>(expressions)); });
      verify(first, std::get<0>(expected));
      verify(second, std::get<1>(expected));
    }
  }

  using Dice::read;

  template <class T, int Rank>
  [[gnu::noinline]] static Tensor<T, Rank, Device> tensor(const Input<T, Rank>& input) {
    const Tensor all = whole<T>(*input.memory);
    Shape<Rank> shape;
    Shape<Rank> strides;
    std::copy(input.layout.shape.begin(), input.layout.shape.end(), shape.values);
    std::copy(input.layout.strides.begin(), input.layout.strides.end(), strides.values);
    T* first = all.data() + input.layout.offset;
    if (input.is_wrapped) return wrap(first, shape, strides, device);
    return {all.storage(), first, shape, strides, device};
  }

  template <class T, int Rank>
  void verify(const Input<T, Rank>& target, const plain::Array& expected) const {
    compare(target, values(whole<T>(*target.memory)), expected);
  }

  /// Every other trial records the work and replays it.
  template <class Body>
  void run(Body body) {
    run_erased(&body, [](void* erased) { (*static_cast<Body*>(erased))(); });
  }

 private:
  void run_erased(void* body, void (*call)(void*)) {
    if (one_in(2)) return capture(device, [&] { call(body); })();
    call(body);
  }

  template <class E>
  Input<typename E::value_type, E::rank> target_for(const plain::Array& expected, bool may_overlap) {
    return {place_target(detail::element_name<typename E::value_type>(), expected.shape, may_overlap)};
  }

  template <class T>
  [[gnu::noinline]] static Tensor<T, 1, Device> whole(Memory& memory) {
    const Shape<1> shape{{std::ssize(memory.cells)}};
    if (!memory.storage) {
      std::vector<T> elements;
      for (const double value : memory.cells) elements.push_back(static_cast<T>(value));
      memory.storage = from_vector<T>(elements, shape, device).storage();
    }
    return {memory.storage, static_cast<T*>(memory.storage->data), shape, Shape<1>{{1}}, device};
  }
};

#if defined(__CUDACC__)
inline constexpr Index default_trials = 24;
#elif defined(__OPTIMIZE__)
inline constexpr Index default_trials = 100;
#else
inline constexpr Index default_trials = 12;
#endif

inline Index setting(const char* name, Index otherwise) {
  const char* given = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return given != nullptr ? std::strtoll(given, nullptr, 10) : otherwise;
}

/// Each trial is seeded by the name of the tree and its own number.
[[gnu::noinline]] inline void trials(const std::string& tree, void (*body)(Trial&)) {
  std::uint64_t seed = 0;
  for (const char letter : tree) seed = seed * 131 + static_cast<unsigned char>(letter);
  const Index first = setting("SINTER_FIRST_TRIAL", 0);
  for (Index number = first; number < first + setting("SINTER_TRIALS", default_trials); ++number) {
    INFO(tree, ", trial ", number);
    Trial trial(seed + static_cast<std::uint64_t>(number));
    CHECK_NOTHROW(body(trial));
  }
}

}  // namespace sinter::test
