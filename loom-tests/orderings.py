"""Finds the library's orderings and fences, and the ways to weaken each by one step."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ORDERING = re.compile(r"\b(?:Relaxed|Acquire|Release|AcqRel|SeqCst)\b")
# Comments, strings, characters and imports: the word means no operation there.
NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\br(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|\buse\s[^;]*;""", re.S
)
TEST_MODULE = re.compile(r"^#\[cfg\((?:all\()?test\b.*\n(?:#.*\n)*mod \w+ \{\n(?:.*\n)*?\}", re.M)
# The end of the text before a call's bracket: `receiver.method` or `path::function`.
CALLEE = re.compile(r"(?:(?P<receiver>\w+)?(?:\([^()]*\)|\[[^\[\]]*\])?\s*\.)?(?P<name>(?:\w+::)*\w*)$")


class Weakening(NamedTuple):
    name: str  # the file, the function and the text: it outlasts edits elsewhere
    site: str  # FILE:LINE:COLUMN of the call, as `#[track_caller]` gives it
    argument: int  # which of the call's orderings
    order: str


def blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0])


def opening_bracket(code: str, position: int) -> int:
    """The innermost bracket that is open at a position."""
    depth = 0
    for at in range(position - 1, -1, -1):
        depth += (code[at] in ")]}") - (code[at] in "([{")
        if depth < 0:
            return at
    return 0


def weaker(operation: str, order: str, is_failure: bool) -> list[str]:
    if operation == "fence" or order in ("Acquire", "Release"):
        return ["Relaxed"]
    if order == "AcqRel":
        return ["Acquire", "Release"]
    if operation == "load" or is_failure:
        return ["Acquire"]
    return ["Release"] if operation == "store" else ["AcqRel"]


def in_source(file: str, source: str) -> Iterator[Weakening]:
    code = TEST_MODULE.sub(blank, NOT_CODE.sub(blank, source))
    arguments: Counter[int] = Counter()
    names: Counter[str] = Counter()
    for ordering in ORDERING.finditer(code):
        bracket = opening_bracket(code, ordering.start())
        argument = arguments[bracket]
        arguments[bracket] += 1
        if ordering[0] == "Relaxed":
            continue
        callee = CALLEE.search(code, max(0, bracket - 200), bracket)
        operation, start = callee["name"].split("::")[-1], callee.start("name")
        line, column = code.count("\n", 0, start) + 1, start - code.rfind("\n", 0, start)
        function = ["", *re.findall(r"\bfn\s+(\w+)", code[:start])][-1]
        call = ".".join(filter(None, [callee["receiver"], operation])) + (" on failure" if argument else "")
        for order in weaker(operation, ordering[0], argument > 0):
            change = "removed" if operation == "fence" else f"to {order}"
            name = f"{file} {function}: {call} {ordering[0]} {change}"
            names[name] += 1
            number = f" ({names[name]})" if names[name] > 1 else ""
            yield Weakening(name + number, f"{file}:{line}:{column}", argument, order)


def fingerprint(root: Path) -> str:
    """Changes with the scheduler's code, but not with its comments or layout."""
    paths = [root / "src/sync.rs", *sorted((root / "src/scheduler").rglob("*.rs"))]
    code = "".join(NOT_CODE.sub("", path.read_text()) for path in paths)
    return hashlib.sha256("".join(code.split()).encode()).hexdigest()[:16]


def in_library(root: Path) -> Iterator[Weakening]:
    """Covers each file that uses `crate::sync`, tests apart."""
    for path in sorted((root / "src").rglob("*.rs")):
        file, source = path.relative_to(root), path.read_text()
        uses_sync = re.search(r"\bcrate::(?:\{[^;]*\b)?sync\b", source)
        if uses_sync and "tests" not in file.with_suffix("").parts:
            yield from in_source(file.as_posix(), source)
