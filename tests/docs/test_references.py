"""Commands, options, links, paths and Python names in the manual and in --help must exist."""

import itertools
import pkgutil
import re
import shlex
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import mmtk
from mmtk.cli.app import COMMANDS, TyperGroup, _build_cli

ROOT = Path(__file__).parents[2]
README, COMMANDS_PAGE = ROOT / "README.md", ROOT / "docs/commands.md"
DOCS = sorted(ROOT.glob("docs/*.md"))
parametrize_pages = pytest.mark.parametrize(
    "page", [README, ROOT / "CONTRIBUTING.md", *DOCS], ids=lambda page: page.name
)


@pytest.fixture(scope="module")
def cli():
    return _build_cli([], TyperGroup)


def extract_invocations(script):
    """Yields the arguments of each `mmtk` invocation in `script`, without redirections."""
    for line in script.replace("\\\n", " ").splitlines():
        if "mmtk " not in line:
            continue
        words = shlex.shlex(re.sub(r"\s\d>", " >", line.strip().removeprefix("$ ")), posix=True, punctuation_chars=True)
        words.whitespace_split = True
        for _, group in itertools.groupby(words, lambda word: word in ("|", "||", "&&", ";", "(", ")", "<(")):
            command = list(group)
            start = command.index("-m") + 1 if "-m" in command else 0  # as after torchrun
            command = list(itertools.dropwhile(re.compile(r"[A-Z_]+=").match, command[start:]))
            if command and Path(command[0]).name == "mmtk":
                yield [
                    word
                    for previous, word in itertools.pairwise(command)
                    if not {previous, word} & {"<", ">", ">>", ">&"}
                ]


def parse_arguments(cli, arguments):
    """Raises for an unknown command or option, a missing one, or a value out of range. It runs nothing."""
    name, *options = arguments
    if name.startswith("-"):
        assert name in get_options(cli)
    elif "--help" not in options:
        cli.commands[name].make_context(name, options)


def get_options(command):
    return {"--help"} | {name for option in command.params for name in (*option.opts, *option.secondary_opts)}


def extract_options(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


def extract_links(tokens):
    return [urlsplit(token.attrs["href"]) for token in tokens if token.type == "link_open"]


def extract_anchors(tokens):
    """The headings' anchors, by GitHub's rules."""
    titles = [text.content for token, text in itertools.pairwise(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_extract_invocations_handles_shell_syntax():
    script = """
        $ A=1 .venv/bin/mmtk a 'x y' \\\n --b < in 2> log | mmtk c > out  # mmtk not-this
        cd mmtk && torchrun -m mmtk d
    """
    assert list(extract_invocations(script)) == [["a", "x y", "--b"], ["c"], ["d"]]


@parametrize_pages
def test_command_lines_parse(cli, parse_markdown, page):
    for token in parse_markdown(page):
        if token.type == "fence" and token.info in ("sh", "console", ""):
            for arguments in extract_invocations(token.content):
                parse_arguments(cli, arguments)
        # Inline code may omit required arguments.
        elif token.type == "code_inline" and (mention := re.match(r"mmtk ([a-z][\w-]*)([^|]*)", token.content)):
            assert extract_options(mention[2]) <= get_options(cli.commands[mention[1]]), token.content


@pytest.mark.parametrize("name", COMMANDS)
def test_help_examples_parse(cli, name):
    examples = list(extract_invocations(cli.commands[name].help))
    assert name in [arguments[0] for arguments in examples]
    for arguments in examples:
        parse_arguments(cli, arguments)


@parametrize_pages
def test_links_resolve(parse_markdown, page):
    def is_resolvable(link):
        target = page.parent / unquote(link.path) if link.path else page
        return target.exists() and (
            not link.fragment or unquote(link.fragment) in extract_anchors(parse_markdown(target))
        )

    assert [
        link.geturl() for link in extract_links(parse_markdown(page)) if not link.scheme and not is_resolvable(link)
    ] == []


@parametrize_pages
def test_source_paths_and_python_names_exist(parse_markdown, page):
    for span in (token.content for token in parse_markdown(page) if token.type == "code_inline"):
        if re.fullmatch(r"(mmtk|csrc|bench|tests)/[a-z0-9_./-]*", span):
            assert (ROOT / span).exists(), span
        elif dotted_name := re.match(r"mmtk(\.\w+)+", span):
            pkgutil.resolve_name(dotted_name[0])


def test_readme_lists_every_page(parse_markdown):
    table = itertools.dropwhile(lambda token: token.content != "Manual", parse_markdown(README))
    assert sorted(ROOT / link.path for link in extract_links(table)) == DOCS


def test_commands_page_lists_every_command_with_valid_options(cli):
    sections = dict(re.findall(r"^### (\S+)\n(.*?)(?=^#)", COMMANDS_PAGE.read_text(), re.MULTILINE | re.DOTALL))
    assert sorted(sections) == sorted(COMMANDS)
    for name, section in sections.items():
        assert f"\nmmtk {name} " in section
        assert extract_options(section) <= get_options(cli.commands[name]), name


def test_commands_page_lists_every_python_name_and_variable():
    sources = "".join(path.read_text() for path in [ROOT / "setup.py", *ROOT.glob("mmtk/**/*.py")])
    names = {*re.findall(r'"(MMTK_[A-Z_]+)"', sources), *(f"mmtk.{name}" for name in mmtk.__all__)}
    assert names - set(re.findall(r"`([\w.]+)", COMMANDS_PAGE.read_text())) == set()
