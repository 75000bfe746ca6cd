"""The Markdown pages, parsed."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from warpfuse.caching import kept_property

ROOT = Path(__file__).resolve().parents[3]
SOURCE_FOLDERS = (
    ".ci/", "benchmarks/", "bindings/", "cmake/", "docs/", "examples/", "include/", "python/",
    "requirements/", "scripts/", "src/", "tests/", "tools/",
)  # fmt: skip


@dataclass(frozen=True)
class Block:
    language: str
    """Empty if the fence names none, or if the block is indented."""
    text: str
    line: int
    """That of its first line of text."""


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    @kept_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.path.read_text(encoding="utf-8"))

    def _spans(self, *kinds):
        inline = (token for token in self._tokens if token.type == "inline")
        return [span for token in inline for span in token.children if span.type in kinds]

    def blocks(self, *languages):
        """All of them, if no language is named."""
        found = [
            Block(token.info.strip(), token.content, token.map[0] + 1 + (token.type == "fence"))
            for token in self._tokens
            if token.type in ("fence", "code_block")
        ]
        return [block for block in found if not languages or block.language in languages]

    def code_spans(self):
        return [span.content for span in self._spans("code_inline")]

    def links(self):
        """Where its links and pictures point."""
        targets = [
            s.attrs.get("href", s.attrs.get("src")) for s in self._spans("link_open", "image")
        ]
        for token in (*self._tokens, *self._spans("html_inline")):
            if token.type.startswith("html"):
                targets += re.findall(r'(?:href|src)="([^"]+)"', token.content)
        return targets

    def anchors(self):
        """Those that GitHub gives to headings."""
        counts = Counter(
            re.sub(r"[^\w\- ]", "", "".join(s.content for s in title.children).lower())
            for opening, title in pairwise(self._tokens)
            if opening.type == "heading_open"
        )
        return {
            name.replace(" ", "-") + (f"-{repeat}" if repeat else "")
            for name, count in counts.items()
            for repeat in range(count)
        }

    def tables(self, first_heading):
        """The rows of the tables that start with this heading, as dictionaries of Markdown."""
        tables = []
        for token, following in pairwise(self._tokens):
            if token.type == "table_open":
                tables.append([])
            elif token.type == "tr_open":
                tables[-1].append([])
            elif token.type in ("th_open", "td_open"):
                tables[-1][-1].append(following.content)
        return [
            dict(zip(headings, row, strict=True))
            for headings, *rows in tables
            if headings[0] == first_heading
            for row in rows
        ]


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]
