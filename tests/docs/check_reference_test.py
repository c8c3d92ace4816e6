"""The check of the reference, on small headers and pages."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import check_reference
from check_reference import differences
from declarations import parse
from signatures import signatures

SLICE = """
template <int Axis, detail::TensorLike X>
auto slice(X&& x, Index begin, Index step = 1) {
  if (step < 1) fail("}; // not a comment");
}
"""
SLICE_LINE = "slice<int Axis>(x, Index begin, Index step = 1)"

OPTIMIZER = """
namespace detail {
template <bool Decays>
struct Options {
  double lr = 1e-3;
  double decay = Decays ? 1e-2 : 0;
  void check() const {}
};
class Base {
 public:
  Base(const Base&) = default;
  void step() const {}
  /// For the library.
  int state() const { return 0; }
  int more_state() const { return 0; }

  double lr() const { return 0; }

 protected:
  void hidden() {}
};
template <class Method>
struct With : Base {
  explicit With(List<Method> parameters, const Method& options = {}) : Base{{parameters}}, copy_{options} {}
};
template <class Method>
class List {};
}  // namespace detail
namespace optim {
struct AdamW : detail::With<detail::Options<true>> {
  using With::With;
};
}  // namespace optim
"""


def header(text: str) -> str:
    return f"#pragma once\nnamespace sinter {{\n{text}\n}}  // namespace sinter\n"


def page(*lines: str) -> str:
    return "\n".join(["# Title", "```cpp api", *lines, "```", "```cpp", "not_a_signature(x);", "```"])


def lines(text: str) -> list[str]:
    return signatures(parse(header(text)))


def compare(text: str, *documented: str) -> list[str]:
    return differences([header(text)], {"page.md": page(*documented)})


class Comparison(unittest.TestCase):
    def test_a_matching_page_passes(self) -> None:
        self.assertEqual(compare(SLICE, "// A heading", SLICE_LINE + "  // What it does (or not"), [])
        self.assertEqual(compare(SLICE, "slice<int Axis>(x, Index begin,", "      Index step = 1)"), [])

    def test_a_missing_function_is_printed_as_the_line_to_add(self) -> None:
        self.assertEqual(compare(SLICE), [f"Add to a `cpp api` block:  {SLICE_LINE}"])

    def test_a_function_that_the_headers_lack_is_printed_with_its_place(self) -> None:
        self.assertEqual(compare(SLICE, SLICE_LINE, "flip(x)"), ["page.md:4: not in the headers:  flip(x)"])

    def test_a_signature_that_is_never_closed_is_not_lost(self) -> None:
        self.assertEqual(len(compare(SLICE, SLICE_LINE, "flip(x")), 1)

    def test_each_part_of_a_signature_counts(self) -> None:
        changes = [("slice", "cut"), ("int Axis", "int Axis = 0"), ("begin", "first"), ("Index step", "int step")]
        for old, new in [*changes, ("= 1", "= 2"), (" = 1", ""), (", Index begin", "")]:
            with self.subTest(old=old, new=new):
                self.assertEqual(len(compare(SLICE.replace(old, new), SLICE_LINE)), 2)
                self.assertEqual(len(compare(SLICE, SLICE_LINE.replace(old, new))), 2)

    def test_alternatives_stand_for_each_class(self) -> None:
        text = "namespace nn {\nstruct A {\n  void f();\n};\nstruct B {};\n}"
        found = compare(text, "class nn::{A, B}", "nn::{A, B}::f()")
        self.assertEqual(found, ["page.md:4: not in the headers:  nn::B::f()"])

    def test_the_exit_status_follows_the_verdict(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            (root / "include").mkdir()
            (root / "docs").mkdir()

            def status() -> int:
                command = [sys.executable, "-B", check_reference.__file__, folder]
                return subprocess.run(command, capture_output=True, check=False).returncode

            self.assertEqual(status(), 1)  # There are no headers.
            (root / "include/a.hpp").write_text(header(SLICE))
            self.assertEqual(status(), 1)
            (root / "docs/a.md").write_text(page(SLICE_LINE))
            self.assertEqual(status(), 0)


class Signatures(unittest.TestCase):
    def test_internal_bases_and_options_are_listed_under_the_public_class(self) -> None:
        self.assertEqual(
            lines(OPTIMIZER),
            [
                "class optim::AdamW",
                "optim::AdamW(parameters, options = {.lr = 1e-3, .decay = 1e-2})",
                "optim::AdamW::step()",
                "optim::AdamW::lr() -> double",
            ],
        )

    def test_renaming_internals_changes_nothing(self) -> None:
        renamed = OPTIMIZER + SLICE
        for name in ["Options", "Base", "With", "List", "Method", "TensorLike", "Decays"]:
            renamed = renamed.replace(name, f"Other{name}")
        self.assertEqual(lines(renamed), lines(OPTIMIZER + SLICE))

    def test_aliases_and_results_lead_to_internal_classes(self) -> None:
        text = """
namespace detail {
template <class Device>
class QueueOn {};
template <>
class QueueOn<Cuda> {
 public:
  void wait(const QueueOn& other) const;
};
template <class Device>
struct Recorded {
  static Recorded record() { return {}; }
  void operator()() const {}
};
struct Node {
  static constexpr bool is_tensor_like = true;
  float item() const { return 0; }
  int children;
};
}  // namespace detail
using Stream = detail::QueueOn<Cuda>;
template <class Device = Cuda>
[[nodiscard]] auto capture(Device device = {}) {
  return detail::Recorded<Device>::record();
}
"""
        expected = ["class Stream", "Stream::wait(Stream other)", "capture(device = Cuda{})"]
        self.assertEqual(lines(text), [*expected, "capture(...)::operator()()", "expression::item() -> float"])

    def test_constraints_and_unused_parameters_do_not_hide_a_function(self) -> None:
        text = """
template <class A, class B>
  requires detail::Operands<A, B> && (sizeof(A) > 1)
auto operator<(A&& a, B&& b) { return 0; }
template <int... Axes, class X>
  requires requires(X x) { x.size(); }
auto sum(X&& x, detail::Keep /*keepdims*/ = {}) { return 1'000; }
"""
        self.assertEqual(lines(text), ["operator<(a, b)", "sum<int... Axes>(x, keepdims = {})"])

    def test_what_users_cannot_call_is_left_out(self) -> None:
        text = """
namespace detail::host {
void inner() {}
}
template <class T = float>
class Box;
template <class T>
class Box {
  void first() {}

 public:
  Box(Box&&) = default;
  Box(int size) = delete;
  ~Box() {}
  void refused() { static_assert(detail::never<T>, "sinter: no"); }
  T value = 1;

 private:
  void last() {}
};
template <class T>
Box(T) -> Box<T>;
"""
        self.assertEqual(lines(text), ["class Box<T = float>", "T Box::value = 1"])


if __name__ == "__main__":
    unittest.main()
