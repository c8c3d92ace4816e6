"""check_reference.py [ROOT]: compares the `cpp api` blocks of ROOT/docs with the headers, in both directions."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from declarations import parse
from signatures import signatures


def alternatives(line: str) -> list[str]:
    """`optim::{SGD, Adam}::step()` stands for a line for each class."""
    choice = re.search(r"(?<=::)\{([\w, ]+)\}", line)
    if not choice:
        return [line]
    return [line[: choice.start()] + name.strip() + line[choice.end() :] for name in choice[1].split(",")]


def documented(page: str) -> Iterator[tuple[int, str]]:
    """Each signature with its line number. One goes on over several lines while a bracket is open."""
    in_block, pending = False, ""
    for number, line in enumerate(page.splitlines(), 1):
        if line.startswith("```"):
            if pending:
                yield number, pending
            in_block, pending = line == "```cpp api", ""
        elif in_block:
            pending = f"{pending} {line.partition('//')[0].strip()}".strip()
            if pending and pending.count("(") + pending.count("{") == pending.count(")") + pending.count("}"):
                yield from ((number, each) for each in alternatives(pending))
                pending = ""


def differences(headers: list[str], pages: dict[str, str]) -> list[str]:
    declared = signatures([declaration for header in headers for declaration in parse(header)])
    places = {line: f"{name}:{number}" for name, page in pages.items() for number, line in documented(page)}
    missing = [f"Add to a `cpp api` block:  {line}" for line in declared if line not in places]
    stale = [f"{place}: not in the headers:  {line}" for line, place in places.items() if line not in declared]
    return missing + stale


def main(root: Path) -> int:
    headers = [path.read_text(encoding="utf-8") for path in sorted(root.glob("include/**/*.hpp"))]
    if not headers:
        sys.exit(f"There are no headers in {root / 'include'}.")
    pages = {
        str(path.relative_to(root)): path.read_text(encoding="utf-8") for path in sorted(root.glob("docs/**/*.md"))
    }
    found = differences(headers, pages)
    print("\n".join(found) or "The reference matches the headers.")
    if found:
        print("\nPut `/// For the library.` above a member that has to be public but is not meant for users.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[2]))
