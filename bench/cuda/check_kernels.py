#!/usr/bin/env python3
"""Prints the registers of Sinter's kernels, and fails on too many, on a spill, or on a 64-bit division.
Where cuobjdump and nvdisasm are on the PATH, it also fails on too few loads in flight.

Usage: check_kernels.py PTXAS PROGRAM, where PROGRAM holds uncompressed PTX for compute_90.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from cases import markdown_table
from machine_code import disassemble, loads_in_flight

ARCHITECTURES = (75, 90, 120)
# Of any one kernel of each kind. Other kinds have 32.
MOST_REGISTERS = {
    "attention": 255,
    "attention_gradients": 255,
    "direct_convolution": 64,
    "fused": 192,
    "map": 64,
    "one_row": 128,
    "prepare_attention": 64,
    "reduce": 128,
    "row_in_passes": 64,
    "row_in_registers": 64,
    "tiled_convolution": 128,
    "update": 80,
}
# The sums of the keys' and the values' gradients leave this kernel a few registers short in bfloat16.
MOST_SPILLED_BYTES = {"attention_gradients": 32}
VECTOR = "LDG.E.128"
# What a kernel is, a pattern for its mangled name, a load, and the fewest of those that it has in flight on sm_90.
FEWEST_LOADS = [
    ("`softmax` in registers", r"row_in_registers_kernel.*7Softmax.*InputIf", VECTOR, 8),
    ("`softmax` in registers, in bfloat16", r"row_in_registers_kernel.*7Softmax.*bfloat16", VECTOR, 4),
    ("`layer_norm(a + b)` in registers", r"row_in_registers_kernel.*9LayerNorm\w{0,50}3Add", VECTOR, 6),
    ("`softmax` in passes", r"row_in_passes_kernel.*7Softmax", VECTOR, 4),
    ("`a * b + c` in float16", r"map_kernel.*8Multiply.*7float16", VECTOR, 3),
    ("`a * b + c` in float16, unaligned", r"map_kernel.*8Multiply.*7float16", "LDG.E.U16", 24),
    ("`sum(a)`, of any axes", r"reduce_kernelINS0_4StepILNS0_4RoleE0ENS0_5InputIfEENS0_3SumIf", VECTOR, 4),
    ("A product's sums, in float", r"fused_kernel.*FinishProductIf", "LD.E.128", 8),
    ("The gradient norm", r"norm_kernel", VECTOR, 4),
]

MODULE = re.compile(rb"\.version \d+\.\d+\s+\.target sm_\d+[^\0]*")
FUNCTION = re.compile(r"^(?:\.\w+ )*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?(\w+)", re.MULTILINE)
ATTENTION = re.compile(
    r"^(?:\.\w+ )*\.entry \w*\dattention_.*?(?=^(?:\.\w+ )*\.(?:entry|func)\b|\Z)", re.MULTILINE | re.DOTALL
)
DIVISION = re.compile(r"\b(?:div|rem)\.[su]64\b")
KERNEL = re.compile(r"_ZN6sinter\w*?\d([a-z_]+)_kernel")
USAGE = re.compile(r"Compiling entry function '(\w+)'.*?Used (\d+) registers", re.DOTALL)
SPILL = re.compile(r"Function properties for (\w+)\s+\d+ bytes stack frame, ([1-9]\d*) bytes spill stores")


def our_modules(program: Path) -> list[str]:
    return [ptx.decode() for ptx in MODULE.findall(program.read_bytes()) if b"_ZN6sinter" in ptx]


def dividing_functions(ptx: str) -> list[str]:
    parts = FUNCTION.split(ptx)
    return [name for name, body in zip(parts[1::2], parts[2::2], strict=True) if DIVISION.search(body)]


def assemble(ptxas: str, ptx: str, architecture: int, cubin: Path) -> str:
    """What ptxas says of a module. One run of the front end serves all architectures, so sm_75 gets the plain minimum
    and maximum in place of those that keep NaN, and rounding to float16 in place of bfloat16: it lacks both.
    Attention has other code for it, which is left out here."""
    if architecture < 80:
        ptx = re.sub(r"\.target sm_\d+", f".target sm_{architecture}", ptx).replace(".NaN.", ".")
        ptx = ATTENTION.sub("", ptx.replace("cvt.rn.bf16.f32", "cvt.rn.f16.f32"))
    with tempfile.NamedTemporaryFile("w", suffix=".ptx") as source:
        source.write(ptx)
        source.flush()
        command = [ptxas, "-v", f"-arch=sm_{architecture}", source.name, "-o", str(cubin)]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stderr


def span(numbers: list[int]) -> str:
    return " to ".join(map(str, sorted({min(numbers), max(numbers)}))) if numbers else ""


def check_loads(cubins: list[Path]) -> list[str]:
    """Prints the loads that kernels have in flight, and returns what is wrong with them."""
    cuobjdump = shutil.which("cuobjdump")
    if cuobjdump is None or shutil.which("nvdisasm") is None:
        print("Loads in flight are not checked: that needs cuobjdump and nvdisasm on the PATH.")
        return []
    functions = {name: sass for cubin in cubins for name, sass in disassemble(cuobjdump, cubin).items()}
    rows, problems = [], []
    for title, pattern, opcode, fewest in FEWEST_LOADS:
        found = [loads_in_flight(sass, opcode) for name, sass in functions.items() if re.search(pattern, name)]
        loads = min(found, default=0)
        rows.append([title, f"`{opcode}`", str(loads)])
        if loads < fewest:
            problems.append(
                f"{title}: {loads} loads in flight" if found else f"{title}: the program has no such kernel"
            )
    print(markdown_table(["Kernel", "Load", "In flight"], rows))
    return problems


def main(folder: Path) -> int:
    ptxas, program = sys.argv[1:]
    modules = our_modules(Path(program))
    problems = [f"a 64-bit division in {name}" for ptx in modules for name in dividing_functions(ptx)]
    registers: dict[str, dict[int, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for architecture in ARCHITECTURES:
        log = "".join(
            assemble(ptxas, ptx, architecture, folder / f"{number}.sm_{architecture}.cubin")
            for number, ptx in enumerate(modules)
        )
        for name, size in SPILL.findall(log):
            if int(size) > MOST_SPILLED_BYTES.get(kind[1] if (kind := KERNEL.match(name)) else "", 0):
                problems.append(f"sm_{architecture}: {size} bytes spill in {name}")
        for name, used in USAGE.findall(log):
            if kind := KERNEL.match(name):
                registers[kind[1]][architecture][name] = int(used)
                if int(used) > MOST_REGISTERS.get(kind[1], 32):
                    problems.append(f"sm_{architecture}: {used} registers in {name}")

    rows = [
        [f"`{kind}`", str(len(counts[90]))] + [span(list(counts[number].values())) for number in ARCHITECTURES]
        for kind, counts in sorted(registers.items())
    ]
    print(markdown_table(["Kernel", "Instances", *(f"sm_{number}" for number in ARCHITECTURES)], rows), end="\n\n")
    problems += check_loads(list(folder.glob("*.sm_90.cubin")))
    problems += [f"the program holds no PTX of a {kind} kernel" for kind in MOST_REGISTERS if kind not in registers]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
