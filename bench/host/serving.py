"""Answers the requests of python.cpp for one peer.

Each line of input is a request, with | between its words. Each answer is its size in 8 bytes, and then its bytes.
"""

import os
import struct
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy


@dataclass
class Run:
    """A peer that is ready for a case. `step` is timed, `result` is compared, and both run within `setting`."""

    step: Callable[[], Any]
    result: Callable[[], numpy.ndarray]
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext


@dataclass
class Peer:
    describe: Callable[[], str]
    prepare: Callable[[str, int, str, list[int]], Run]  # From the mode, the threads, and the case's name and sizes.
    forget_case: Callable[[], None] = lambda: None


class Server:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.case: tuple[str, ...] = ()
        self.runs: dict[tuple[str, str], Run] = {}

    def answer(self, verb: str, mode: str = "", threads: str = "1", *words: str) -> bytes:
        if verb == "describe":
            return self.peer.describe().encode()
        if verb == "prepare":
            if self.case != words:
                self.case, self.runs = words, {}
                self.peer.forget_case()
            sizes = [int(size) for size in words[1].split(" x ")]
            self.runs[mode, threads] = self.peer.prepare(mode, int(threads), words[0], sizes)
            return b""
        run = self.runs[mode, threads]
        with run.setting():
            if verb == "result":
                return bytes(run.result().tobytes())
            step, start = run.step, time.perf_counter()
            for _ in range(int(words[0])):
                step()
            return struct.pack("d", time.perf_counter() - start)


def serve(peer: Peer) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not reach the answers.
    server = Server(peer)
    for line in sys.stdin:
        answer = server.answer(*line.rstrip("\n").split("|"))
        answers.write(struct.pack("Q", len(answer)) + answer)
        answers.flush()
