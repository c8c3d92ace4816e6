"""Reads from SASS how many loads a kernel has in flight."""

import re
import subprocess
from pathlib import Path

INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w\s+)?([\w.]+)([^;]*);")
REGISTER = re.compile(r"\bR(\d+)")


def disassemble(cuobjdump: str, cubin: Path) -> dict[str, str]:
    """The SASS of each function, by its mangled name."""
    functions = subprocess.check_output([cuobjdump, "-sass", cubin], text=True).split("Function : ")[1:]
    return {function.split()[0]: function for function in functions}


def loads_in_flight(sass: str, opcode: str) -> int:
    """The most loads of one opcode that are issued before an instruction reads the register of any of them. It follows
    the listing from top to bottom, and takes no branch."""
    most = count = 0
    pending: set[int] = set()
    for name, operands in INSTRUCTION.findall(sass):
        registers = [int(number) for number in REGISTER.findall(operands)]
        # Stores and comparisons write no general register.
        writes = not name.startswith("ST") and REGISTER.match(operands.strip()) is not None
        if pending.intersection(registers[1:] if writes else registers):
            count, pending = 0, set()
        if name == opcode:
            pending.update(range(registers[0], registers[0] + (4 if name.endswith(".128") else 1)))
            count += 1
            most = max(most, count)
    return most
