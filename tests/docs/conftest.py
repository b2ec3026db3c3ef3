import functools

import pytest
from markdown_it import MarkdownIt


@pytest.fixture(scope="session")
def parse_markdown():
    """Returns a page's Markdown tokens in document order, each block followed by its inline tokens."""

    @functools.cache
    def parse_page(page):
        blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
        return [token for block in blocks for token in (block, *(block.children or []))]

    return parse_page
