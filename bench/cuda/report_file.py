"""The report as a file that grows a section at a time, and the deadline that all its sections share."""

import os
import re
import shutil
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import processes
from processes import Outcome

MOST_QUOTED_LINES = 40
MOST_QUOTED_COLUMNS = 400


def quoted(output: str) -> str:
    """A program's output as a block of code. Where it is long, both its ends."""
    lines = [line[:MOST_QUOTED_COLUMNS] for line in output.strip().splitlines()]
    if len(lines) > MOST_QUOTED_LINES:
        lines[MOST_QUOTED_LINES // 2 : -MOST_QUOTED_LINES // 2] = ["..."]
    return "\n".join(["```text", *lines, "```"]) if lines else ""


@dataclass
class Section:
    title: str
    paragraphs: list[str] = field(default_factory=list)
    verdict: str = "passed"
    has_failed: bool = False

    def say(self, *paragraphs: str) -> None:
        self.paragraphs += filter(None, paragraphs)

    def fail(self, sentence: str, output: str = "") -> None:
        self.has_failed = True
        self.say(f"**Failed.** {sentence}", quoted(output))

    def leave_out(self, reason: str) -> None:
        self.verdict = "left out"
        self.say(f"Left out: {reason}")


class Report:
    def __init__(self, path: Path, seconds: float) -> None:
        self.path = path
        self.deadline = time.monotonic() + seconds
        self.logs = path.with_name(f"{path.stem}-logs")
        self.finished: list[tuple[Section, float]] = []
        shutil.rmtree(self.logs, ignore_errors=True)
        self.logs.mkdir(parents=True)
        path.write_text("")
        self.write("# Sinter on a GPU")

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(
        self, name: str, command: list[str], seconds: float, silence: float = float("inf"), given: str = ""
    ) -> Outcome:
        """Runs a command within its own limits and the deadline, and keeps its whole output under the name."""
        log = self.logs / (re.sub(r"\W+", "-", name.lower()) + ".log")
        return processes.run(command, log, min(seconds, self.seconds_left()), silence, given)

    def write(self, *paragraphs: str) -> None:
        """Appends to the file and syncs it, since a GPU's fault can take the machine down."""
        text = "".join(f"{paragraph}\n\n" for paragraph in paragraphs)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        print(text, end="", flush=True)

    @contextmanager
    def section(self, title: str) -> Iterator[Section]:
        """Writes the title at once and the rest at the end. An exception fails this section alone."""
        section, start = Section(title), time.monotonic()
        self.write(f"## {title}")
        try:
            yield section
        except Exception:
            section.fail("The report's own script went wrong.", traceback.format_exc())
        finally:
            self.write(*section.paragraphs)
        self.finished.append((section, time.monotonic() - start))

    def conclude(self, note: str) -> int:
        """Writes the summary, and returns the exit status."""
        rows = [
            f"| {section.title} | {'**failed**' if section.has_failed else section.verdict} | {seconds:.0f} |"
            for section, seconds in self.finished
        ]
        table = "\n".join(["| Section | Result | Seconds spent |", "| --- | --- | --: |", *rows])
        self.write("## Summary", *filter(None, [note, table if rows else ""]))
        print(f"The report is in {self.path}, and each program's whole output in {self.logs}")
        return int(any(section.has_failed for section, _ in self.finished))
