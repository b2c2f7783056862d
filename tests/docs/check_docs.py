"""Checks that the docs agree with the checkout: their links, the paths that they name, and the option keys.

It needs no build and only the standard library. It prints each problem, and exits with 1 if there is any.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Text in backticks is taken for a path if it starts with one of these. The list is fixed, rather than read from the
# checkout, so that the paths under a folder are still checked after that folder has been removed.
FOLDERS = (".ci/", "allocator/", "bench/", "cuda/", "docs/", "examples/", "proto/", "tests/", "tools/")


def prose(page: Path) -> Iterator[tuple[int, str]]:
    """The page's lines and their numbers, without its fenced code blocks."""
    in_code = False
    for number, line in enumerate(page.read_text(encoding="utf-8").splitlines(), start=1):
        if line.lstrip().startswith("```"):
            in_code = not in_code
        elif not in_code:
            yield number, line


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives the page's headings. It numbers those that repeat."""
    seen: Counter[str] = Counter()
    found = set()
    for _, line in prose(page):
        if heading := re.match(r"#+ (.*)", line):
            name = re.sub(r"[^\w -]", "", heading[1].strip().lower()).replace(" ", "-")
            found.add(f"{name}-{seen[name]}" if seen[name] else name)
            seen[name] += 1
    return found


def link_problems(page: Path, line: str) -> Iterator[str]:
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", re.sub(r"`[^`]*`", "", line)):
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists():
            yield f"the link {link} leads to no file"
        elif anchor and target.suffix == ".md" and anchor not in anchors(target):
            yield f"the link {link} leads to no heading"


def path_problems(line: str) -> Iterator[str]:
    for code in re.findall(r"`([^`]+)`", line):
        for word in code.split():
            # Of a Bazel label, such as //tests/fuzz:all or //tests/cuda/..., only the folder is checked.
            path = word.removeprefix("//").partition(":")[0].removesuffix("...")
            if path.startswith(FOLDERS) and "NAME" not in path and not any(ROOT.glob(path.rstrip("/"))):
                yield f"{path} does not exist"


def option_problems() -> Iterator[str]:
    source = (ROOT / "allocator/options/option_table.cc").read_text(encoding="utf-8")
    keys = Counter(re.findall(r'Option<&Options::\w+>\(\s*"(\w+)"', source))
    page = (ROOT / "docs/options.md").read_text(encoding="utf-8")
    section = page.partition("\n## Keys\n")[2].partition("\n## ")[0]
    rows = Counter(re.findall(r"^\| `(\w+)` \|", section, flags=re.MULTILINE))
    if not keys:
        yield "found no keys in the option table, so this check is out of date"
    for key in keys - rows:
        yield f"the option {key} has no row under Keys"
    for key in rows - keys:
        yield f"the row for {key} is repeated, or is not in the option table"
    kinds = (ROOT / "allocator/dump/backing_kinds.h").read_text(encoding="utf-8")
    backing_row = section.partition("\n| `backing` |")[2].partition("\n")[0]
    for name in re.findall(r'\.name = "(\w+)"', kinds):
        if f"`{name}`" not in backing_row:
            yield f"the backing {name} is not in the row for backing"


def main() -> int:
    pages = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
    problems = [
        f"{page.relative_to(ROOT)}:{number}: {problem}"
        for page in pages
        for number, line in prose(page)
        for problem in (*link_problems(page, line), *path_problems(line))
    ]
    problems += [f"docs/options.md: {problem}" for problem in option_problems()]
    for problem in problems:
        print(problem)
    print(f"checked {len(pages)} pages; problems: {len(problems)}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
