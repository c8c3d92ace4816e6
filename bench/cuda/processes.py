"""Runs a program that may be missing, crash or hang."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

POLL_SECONDS = 0.05
# For a build tool to stop its compilers and delete what they have half written.
GRACE_SECONDS = 2


@dataclass
class Outcome:
    output: str
    # How it failed, to follow its name in a sentence. It is empty if the exit status was 0.
    problem: str = ""
    was_stopped: bool = False


def stop(process: subprocess.Popen[bytes]) -> None:
    """Ends the process and its children. One that is stuck in the GPU's driver may never end, so this gives up."""
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, ending)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)


def watch(process: subprocess.Popen[bytes], log: Path, seconds: float, silence: float) -> str:
    """Waits for the process to end, or returns the limit that it passed."""
    start = last_heard = time.monotonic()
    size = 0
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(POLL_SECONDS)
            return ""
        now = time.monotonic()
        if (written := log.stat().st_size) != size:
            size, last_heard = written, now
        if now - start > seconds:
            return f"was stopped after {seconds:.0f} s"
        if now - last_heard > silence:
            return f"was stopped after {silence:.0f} s without output"


def run(command: list[str], log: Path, seconds: float, silence: float = float("inf"), given: str = "") -> Outcome:
    """Runs a command with `given` as its input, and both its streams going to the log."""
    if seconds <= 0:
        return Outcome("", "was not started, because the time was up", was_stopped=True)
    # A make that runs the report would otherwise hold the builds within it to its own number of jobs.
    environment = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MAKELEVEL")}
    with log.open("wb") as sink, tempfile.TemporaryFile() as source:
        source.write(given.encode())
        source.seek(0)
        try:
            process = subprocess.Popen(
                command, stdin=source, stdout=sink, stderr=sink, env=environment, start_new_session=True
            )
        except OSError as error:
            return Outcome("", f"could not be started: {error.strerror}")
        try:
            passed_limit = watch(process, log, seconds, silence)
        finally:
            if process.returncode is None:
                stop(process)
    output, status = log.read_text(errors="replace"), process.returncode
    if passed_limit:
        return Outcome(output, passed_limit, was_stopped=True)
    if status < 0:
        return Outcome(output, f"crashed: {signal.strsignal(-status)}")
    return Outcome(output, f"ended with status {status}" if status else "")
