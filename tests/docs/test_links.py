"""Whatever a page points to in this repository is there."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, name_of, prose

LINK = re.compile(r"\]\(([^\s)]+)|^\[[^\]]+\]: +(\S+)|(?:src|href)=\"([^\"]+)\"", re.MULTILINE)
# A capital marks a placeholder, as in version-N.h5.
SOURCE_PATH = re.compile(r"`((?:minigrad|kernels|tests|bench|examples|docs)/[a-z\d_./-]*)`")

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for match in LINK.finditer(re.sub(r"`[^`\n]+`", "", prose(page))):
        link = urlsplit(match[match.lastindex])
        if not link.scheme:
            target = page.parent / unquote(link.path) if link.path else page
            if not target.exists() or (
                link.fragment and target.suffix == ".md" and link.fragment not in anchors(target)
            ):
                yield link.geturl()


@each_page
def test_relative_links_resolve(page):
    assert not list(broken_links(page))


@each_page
def test_the_source_files_that_it_names_exist(page):
    assert not [path for path in SOURCE_PATH.findall(prose(page)) if not (ROOT / path).exists()]


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text('# A `b`, c\n[`ok`](page.md#a-b-c) [no](#d) ![no](e.png) <img src="f.png">\n\n[g]: g.md\n')
    assert list(broken_links(page)) == ["#d", "e.png", "f.png", "g.md"]
