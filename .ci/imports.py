#!/usr/bin/env python3
"""Fails on an import that points the wrong way, and on two files of one folder that import each other.

The order is that of the table in docs/architecture.md: a module may use only those above it.
"""
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# What a module must not use although it stands above it.
FORBIDDEN: dict[str, set[str]] = {"http": {"store", "derive", "query", "history"}}


def layers() -> list[str]:
    table = re.findall(r"^\| ((?:`\w+`(?:, )?)+) \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    return [name for row in table for name in re.findall(r"\w+", row)]


def product_code(path: Path) -> str:
    """Without comments, and without the tests at its end."""
    code = re.split(r"^#\[cfg\(test\)\]\nmod \w+ \{", path.read_text(), flags=re.M)[0]
    return re.sub(r"//.*", "", code)


def first_names(code: str, prefix: str) -> Iterator[str]:
    """`a` and `b` for each `PREFIX::a::x` or `PREFIX::{a::{x, y}, b}`."""
    for found in re.finditer(rf"(?<![\w:]){prefix}::(?=[\w{{])", code):
        depth, expects_name = 0, True
        for token in re.findall(r"\w+|[{},;]", code[found.end():found.end() + 2000]):
            if token[0] not in "{},;" and expects_name:
                yield token
            depth += {"{": 1, "}": -1}.get(token, 0)
            expects_name = depth == 1 and token in "{,"
            if depth <= 0:
                break


def faults() -> Iterator[str]:
    order = layers()
    siblings: set[tuple[Path, str, str]] = set()
    for path in sorted((ROOT / "src").rglob("*.rs")):
        parts = path.relative_to(ROOT / "src").with_suffix("").parts
        if parts[0] in ("lib", "main", "testing") or "tests" in parts:
            continue
        name, code = path.relative_to(ROOT), product_code(path)
        if parts[0] not in order:
            yield f"{name}: `{parts[0]}` is not in the table of docs/architecture.md"
            continue
        allowed = set(order[:order.index(parts[0]) + 1]) - FORBIDDEN.get(parts[0], set())
        for used in sorted(set(first_names(code, "crate")) & set(order) - allowed):
            yield f"{name}: `{parts[0]}` may not use `{used}`"
        own = parts[:-1] if parts[-1] == "mod" else parts
        folder = ROOT.joinpath("src", *own[:-1])
        for used in {*first_names(code, "super"), *first_names(code, "::".join(("crate", *own[:-1])))} - {own[-1]}:
            if (folder, used, own[-1]) in siblings:
                yield f"{name} and `{used}` beside it import each other"
            siblings.add((folder, own[-1], used))


if __name__ == "__main__":
    found = list(faults())
    print(*found or ["Imports point one way."], sep="\n")
    sys.exit(bool(found))
