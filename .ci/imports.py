#!/usr/bin/env python3
"""Fails on an import that points the wrong way, and on files or folders of one folder that import each other in a ring.
Also on two public types of one name, and on a type that takes the name of one in `model`.

The order is that of the table in docs/architecture.md: a module may use only those above it.
"""
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# What a module must not use although it stands above it.
FORBIDDEN: dict[str, set[str]] = {"http": {"store", "derive", "query", "history"}}

Module = tuple[str, ...]


def layers() -> list[str]:
    table = re.findall(r"^\| ((?:`\w+`(?:, )?)+) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    return [name for row in table for name in re.findall(r"\w+", row)]


def product_modules() -> dict[Module, str]:
    """Each module's code, without comments and without the tests at its end."""
    found = {}
    for path in sorted((ROOT / "src").rglob("*.rs")):
        parts = path.relative_to(ROOT / "src").with_suffix("").parts
        if parts[0] not in ("lib", "main", "testing") and "tests" not in parts:
            code = re.split(r"^#\[cfg\(test\)\]\nmod \w+ \{", path.read_text(), flags=re.MULTILINE)[0]
            found[parts[:-1] if parts[-1] == "mod" else parts] = re.sub(r"//.*", "", code)
    return found


def paths(own: Module, code: str) -> Iterator[Module]:
    """Every path that starts with `crate` or `super`, from the crate's root and with its braces expanded."""
    for found in re.finditer(r"(?<![\w:])(?:crate|super)::", code):
        prefixes: list[Module] = []
        path = own
        for token in re.findall(r"\w+|::|\S", code[found.start():found.start() + 2000]) + [";"]:
            if token in ("crate", "super"):
                path = () if token == "crate" else path[:-1]
            elif token.isidentifier():
                path += (token,)
            elif token == "{" and (prefixes or code[:found.start()].endswith("use ")):
                prefixes.append(path)
            elif token != "::":
                yield path
                if token == "}" and prefixes:
                    prefixes.pop()
                if not prefixes:
                    break
                path = prefixes[-1]


def sibling(modules: dict[Module, str], folder: Module, name: str) -> str | None:
    """The file or folder in `folder` that is called `name`, or from which the folder's `mod.rs` exports it by name."""
    if (*folder, name) in modules:
        return name
    export = re.search(rf"^pub(?:\(\w+\))? use (?:self::)?(\w+)::[^;]*\b{name}\b", modules.get(folder, ""), re.MULTILINE)
    return export[1] if export else None


def namesakes(modules: dict[Module, str]) -> Iterator[str]:
    places: dict[str, list[tuple[Module, bool]]] = defaultdict(list)
    for own, code in modules.items():
        for public, name in re.findall(r"^(pub\S* )?(?:struct|enum|trait|type) (\w+)", code, re.MULTILINE):
            places[name].append((own, bool(public)))
    for name, found in places.items():
        is_shared = any(own[0] == "model" for own, _ in found) or sum(is_public for _, is_public in found) > 1
        if len(found) > 1 and is_shared:
            yield f"`{name}` names a type in each of {', '.join('/'.join(('src', *own)) for own, _ in found)}"


def faults() -> Iterator[str]:
    order, modules = layers(), product_modules()
    yield from namesakes(modules)
    graphs: dict[Module, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for own, code in modules.items():
        name = "/".join(("src", *own))
        if own[0] not in order:
            yield f"{name}: `{own[0]}` is not in the table of docs/architecture.md"
            continue
        allowed = set(order[:order.index(own[0]) + 1]) - FORBIDDEN.get(own[0], set())
        used = {path for path in paths(own, code) if path}
        for layer in sorted({path[0] for path in used} & set(order) - allowed):
            yield f"{name}: `{own[0]}` may not use `{layer}`"
        for depth in range(1, len(own)):
            inside = (path[depth] for path in used if path[:depth] == own[:depth] and len(path) > depth)
            others = (sibling(modules, own[:depth], first) for first in inside)
            graphs[own[:depth]][own[depth]] |= {other for other in others if other and other != own[depth]}
    for folder, graph in graphs.items():
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as ring:
            yield f"{'/'.join(('src', *folder))}: a ring of imports: {' -> '.join(reversed(ring.args[1]))}"


if __name__ == "__main__":
    found = list(faults())
    print(*found or ["Imports point one way."], sep="\n")
    sys.exit(bool(found))
