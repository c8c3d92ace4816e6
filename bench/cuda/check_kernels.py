#!/usr/bin/env python3
"""Prints the registers of Sinter's kernels, and fails on too many, on a spill, or on a 64-bit division.

Usage: check_kernels.py PTXAS PROGRAM, where PROGRAM holds uncompressed PTX for compute_90.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from cases import markdown_table

ARCHITECTURES = (75, 90, 120)
# Of any one kernel of each kind. Other kinds have 32.
MOST_REGISTERS = {"map": 64, "reduce": 128, "row_in_passes": 64, "row_in_registers": 64, "update": 80}

MODULE = re.compile(rb"\.version \d+\.\d+\s+\.target sm_\d+[^\0]*")
FUNCTION = re.compile(r"^(?:\.\w+ )*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?(\w+)", re.MULTILINE)
DIVISION = re.compile(r"\b(?:div|rem)\.[su]64\b")
KERNEL = re.compile(r"_ZN6sinter\w*?\d([a-z_]+)_kernel")
USAGE = re.compile(r"Compiling entry function '(\w+)'.*?Used (\d+) registers", re.DOTALL)
SPILL = re.compile(r"Function properties for (\w+)\s+\d+ bytes stack frame, ([1-9]\d*) bytes spill stores")


def our_modules(program: Path) -> list[str]:
    return [ptx.decode() for ptx in MODULE.findall(program.read_bytes()) if b"_ZN6sinter" in ptx]


def dividing_functions(ptx: str) -> list[str]:
    parts = FUNCTION.split(ptx)
    return [name for name, body in zip(parts[1::2], parts[2::2], strict=True) if DIVISION.search(body)]


def assemble(ptxas: str, ptx: str, architecture: int) -> str:
    """What ptxas says of a module. One run of the front end serves all architectures, so sm_75 gets the plain minimum
    and maximum in place of those that keep NaN, which it lacks."""
    if architecture < 80:
        ptx = re.sub(r"\.target sm_\d+", f".target sm_{architecture}", ptx).replace(".NaN.", ".")
    with tempfile.NamedTemporaryFile("w", suffix=".ptx") as source:
        source.write(ptx)
        source.flush()
        command = [ptxas, "-v", f"-arch=sm_{architecture}", source.name, "-o", os.devnull]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stderr


def span(numbers: list[int]) -> str:
    return " to ".join(map(str, sorted({min(numbers), max(numbers)})))


def main() -> int:
    ptxas, program = sys.argv[1:]
    modules = our_modules(Path(program))
    problems = [f"a 64-bit division in {name}" for ptx in modules for name in dividing_functions(ptx)]
    registers: dict[str, dict[int, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for architecture in ARCHITECTURES:
        log = "".join(assemble(ptxas, ptx, architecture) for ptx in modules)
        problems += [f"sm_{architecture}: {size} bytes spill in {name}" for name, size in SPILL.findall(log)]
        for name, used in USAGE.findall(log):
            if kind := KERNEL.match(name):
                registers[kind[1]][architecture][name] = int(used)
                if int(used) > MOST_REGISTERS.get(kind[1], 32):
                    problems.append(f"sm_{architecture}: {used} registers in {name}")

    rows = [
        [f"`{kind}`", str(len(counts[ARCHITECTURES[0]]))] + [span(list(used.values())) for used in counts.values()]
        for kind, counts in sorted(registers.items())
    ]
    print(markdown_table(["Kernel", "Instances", *(f"sm_{number}" for number in ARCHITECTURES)], rows))
    problems += [f"the program holds no PTX of a {kind} kernel" for kind in MOST_REGISTERS if kind not in registers]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
