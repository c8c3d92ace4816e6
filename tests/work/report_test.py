"""The GPU report goes on past programs that fail, crash, hang or are missing. The programs here are shell scripts."""

import contextlib
import io
import json
import os
import select
import tempfile
import time
import unittest
from pathlib import Path

import cuda_tests
import report
from builds import Builder, Programs
from case_sections import Measurements
from report_file import Report, Section

NO_PYTHON = "/bin/false"
# The name of each part is its number, and it has one case. BEFORE_CASE may end or stall the program.
CASES = """
echo '{"gpu": "Fake"}'
[ "$1" = describe ] && exit
for part in 0 1 2; do
  [ $part -lt "$2" ] && continue
  peer=5
  echo '{"part": '$part', "name": "part '$part'", "sizes": [2, 3]}'
  BEFORE_CASE
  echo '{"name": "case '$part'", "sizes": [2, 3], "most_launches": 1, "least_bytes": 0, "runs": {' \\
    '"Sinter": {"fingerprint": 5, "seconds": 123e-6}, "CUB": {"fingerprint": '$peer', "seconds": 1e-6}}}'
done
"""
GOOD = {
    "sinter-doctor": "echo a kernel works",
    "digits": "echo test accuracy: 97.5%",
    "sinter-gpu-agreement": "echo all agree",
    "sinter-gpu-steps": CASES.replace("BEFORE_CASE", ""),
    "sinter-gpu-stages": CASES.replace("BEFORE_CASE", ""),
}


class WithReport(unittest.TestCase):
    def setUp(self) -> None:
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        self.report = Report(self.folder / "report.md", seconds=300)

    def script(self, name: str, body: str) -> str:
        path = self.folder / name
        path.write_text(f"#!/bin/sh\nulimit -c 0\n{body}\n")
        path.chmod(0o755)
        return str(path)

    def conclude(self, note: str = "") -> tuple[int, str]:
        return self.report.conclude(note), self.report.path.read_text()


class Sections(WithReport):
    def run_all(self, changes: dict[str, str | None], launcher: tuple[str, ...] = ()) -> tuple[int, str]:
        paths = {name: self.script(name, body) if body else "/absent" for name, body in (GOOD | changes).items()}
        report.run_programs(self.report, Programs(paths, list(launcher)), NO_PYTHON)
        return self.conclude()

    def test_programs_that_work_pass_and_are_timed(self) -> None:
        status, text = self.run_all({})
        self.assertEqual(status, 0)
        self.assertEqual(text.count("| passed |"), 5)
        self.assertIn("| Beside PyTorch | left out |", text)
        self.assertIn("| `case 2` | 2 x 3 | 123.0 |", text)

    def test_a_launcher_gives_no_times(self) -> None:
        status, text = self.run_all({}, launcher=("env",))
        self.assertEqual(status, 0)
        self.assertIn("times mean nothing", text)
        self.assertNotIn("123", text)

    def test_each_failure_is_recorded_and_the_rest_go_on(self) -> None:
        status, text = self.run_all(
            {
                "sinter-doctor": "echo no driver >&2; exit 3",
                "digits": "echo test accuracy: 10.0%",
                "sinter-gpu-agreement": None,
                "sinter-gpu-steps": "echo not JSON",
            }
        )
        self.assertEqual(status, 1)
        self.assertEqual(text.count("| **failed** |"), 4)
        for message in ["status 3", "no driver", "Wrong result", "10.0%", "`sinter-gpu-agreement` was not built"]:
            self.assertIn(message, text)
        self.assertIn("| Single expressions | passed |", text)

    def test_a_section_is_in_the_file_before_the_next_starts(self) -> None:
        self.run_all({"digits": f"cp '{self.report.path}' '{self.folder}/seen'"})
        seen = (self.folder / "seen").read_text()
        self.assertTrue(seen.endswith("a kernel works\n```\n\n## Demo\n\n"), seen)

    def test_the_deadline_stops_a_program_and_its_children(self) -> None:
        os.mkfifo(self.folder / "pipe")
        reader = os.open(self.folder / "pipe", os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, reader)
        self.report.deadline = time.monotonic() + 3
        status, text = self.run_all({"sinter-doctor": f"sleep 60 >'{self.folder}/pipe' & wait"})
        self.assertEqual(status, 1)
        self.assertIn("was stopped after", text)
        self.assertIn("the time was up", text)
        # The pipe becomes readable only when the child that holds its other end has gone.
        self.assertEqual(select.select([reader], [], [], 10)[0], [reader])


class Cases(WithReport):
    def fail_part_1(self, how: str, silence: float = 60) -> tuple[list[str], str]:
        program = self.script("cases", CASES.replace("BEFORE_CASE", f"if [ $part = 1 ]; then {how}; fi"))
        measurements = Measurements(self.report, has_launcher=False, silence=silence)
        with self.report.section("Cases") as section:
            measurements.run_program(section, [program])
        status, text = self.conclude()
        self.assertEqual(status, 1)
        return [case.name for case in measurements.cases], text

    def test_a_new_process_resumes_after_a_crash(self) -> None:
        names, text = self.fail_part_1("echo illegal address >&2; kill -SEGV $$")
        self.assertEqual(names, ["case 0", "case 2"])
        self.assertIn("In `part 1`, 2 x 3, the program crashed: Segmentation fault.\n\n```text\nillegal address", text)

    def test_a_new_process_resumes_after_a_hang(self) -> None:
        names, text = self.fail_part_1("sleep 60", silence=3)
        self.assertEqual(names, ["case 0", "case 2"])
        self.assertIn("In `part 1`, 2 x 3, the program was stopped after 3 s without output", text)

    def test_a_wrong_result_is_named(self) -> None:
        names, text = self.fail_part_1("peer=6")
        self.assertEqual(len(names), 3)
        self.assertIn("Wrong result. case 1, 2 x 3: CUB gives 6 where Sinter gives 5", text)


class Builds(WithReport):
    def whole(self, programs: list[str], build: str = "", tests: str = "echo this build needs doctest; exit 1") -> str:
        """The whole report, from a CMake that runs `build` after writing the programs, and `tests` for the tests."""
        built = self.folder / "programs"
        built.mkdir()
        paths = {name: str(built / name) for name in programs}
        (built / "programs.json").write_text(json.dumps({"paths": paths}))
        sources = " ".join(f"'{self.script(name, GOOD[name])}'" for name in programs)
        cmake = f"""case "$*" in
          *gpu-report-programs*) cp {sources} '{built}'; cd '{built}'; {build};;
          *SINTER_BUILD_TESTS*) {tests};;
        esac"""
        return report.whole_report(Builder(self.report, self.script("cmake", cmake), Path("unused"), 1), NO_PYTHON)

    def test_a_program_that_does_not_compile_leaves_the_others(self) -> None:
        status, text = self.conclude(self.whole(list(GOOD), "rm digits; echo 'digits.cpp(3): error: no'; exit 1"))
        self.assertEqual(status, 1)
        for line in ["digits.cpp(3): error: no", "| Build | **failed**", "| Demo | **failed**", "| Networks | passed"]:
            self.assertIn(line, text)

    def test_doctest_is_not_needed(self) -> None:
        status, text = self.conclude(self.whole(list(GOOD)))
        self.assertEqual(status, 0)
        self.assertIn("Left out: doctest is not installed", text)

    def test_no_gpu_is_said(self) -> None:
        _, text = self.conclude(self.whole(["sinter-doctor"]))
        self.assertIn("Nothing ran: there is no usable GPU", text)
        self.assertNotIn("## Demo", text)

    def test_the_real_ctest_runs_the_tests_that_were_built(self) -> None:
        folder = self.folder / "tests"
        folder.mkdir()
        commands = {
            "good": self.script("good", ""),
            "bad": self.script("bad", "echo 1 is not 2; exit 1"),
            "absent": f"{folder}/absent",
            "launched": f"env {folder}/absent",
        }
        lines = [f"add_test({name} {command})" for name, command in commands.items()]
        lines.append(f"set_tests_properties({' '.join(commands)} PROPERTIES LABELS cuda)")
        (folder / "CTestTestfile.cmake").write_text("\n".join(lines))
        self.script("ctest", 'exec "${CTEST:-ctest}" "$@"')
        section = Section("Cuda tests")
        cuda_tests.run_cuda_tests(Builder(self.report, self.script("cmake", ""), Path("unused"), 1), section)
        text = "\n".join(section.paragraphs)
        self.assertTrue(section.has_failed)
        for line in ["1 of 4 tests passed", "`bad`: Failed", "1 is not 2", "in time: absent, launched."]:
            self.assertIn(line, text)


if __name__ == "__main__":
    unittest.main()
