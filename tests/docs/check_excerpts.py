"""Checks that each code block marked `cpp from FILE` stands in that file, which other tests compile and run."""

import re
import sys
from pathlib import Path

root = Path(__file__).parents[2]
blocks = [
    (page.name, source, code)
    for page in sorted(root.glob("docs/*.md"))
    for source, code in re.findall(r"```cpp from (\S+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
]
stale = [
    f"{page}: {source} does not hold this:\n{code}"
    for page, source, code in blocks
    if code not in (root / source).read_text(encoding="utf-8")
]
sys.exit("\n".join(stale) or (None if blocks else "No page has an excerpt."))
