"""Restores the spacing of punctuation that Moses's detokenizer has no rule for, such as typographic quotes."""

import re
from collections.abc import Callable
from typing import Literal

type Attachment = Literal["left", "right", "both"]

# Marks the side of a token that takes no space. Decoded text never contains a lone surrogate.
_NO_SPACE = "\ud800"
_MARKED_SPACE = re.compile(f" ?{_NO_SPACE}+ ?")
_TEMPLATES = {"left": _NO_SPACE + "{}", "right": "{}" + _NO_SPACE, "both": _NO_SPACE + "{}" + _NO_SPACE}

_DOUBLE_QUOTES = "„“”"
# The ellipsis, and the commas, stops and question marks of Arabic, Indic, Ethiopic and Armenian script.
_TRAILING_PUNCTUATION = "…،؛؟۔।॥።፣፤։"
_HANDLED_CHARACTER = re.compile(f"[{_DOUBLE_QUOTES}‚‘’«»‹›{_TRAILING_PUNCTUATION}]")
_STRAIGHT_APOSTROPHES, _STRAIGHT_QUOTES = ("'", "&apos;"), ('"', "&quot;")

_LOW_QUOTE_LANGUAGES = {"bg", "cs", "da", "de", "et", "hr", "hu", "is", "lt", "sk", "sl", "sr"}  # „a“ and »a«
_SYMMETRIC_QUOTE_LANGUAGES = {"fi", "sv"}  # ”a” and »a»
_POSSESSIVE_LANGUAGES = {"da", "de", "en", "nb", "nl", "no"}  # the dogs’ bowls
_MOSES_APOSTROPHE_LANGUAGES = {"en", "fr", "it"}  # where Moses keeps a straight apostrophe on its word
_CLITICS = {"s", "t", "d", "m", "re", "ve", "ll"}
_WORDS_WITH_LEADING_APOSTROPHE = {"em", "til", "tis", "twas", "cause", "bout", "ne", "nen"}
_ITALIAN_TRUNCATIONS = {"po", "mo", "be", "da", "di", "fa", "sta", "va"}
_HYPHENATED_SUFFIX = re.compile(r"-[^\W\d]")  # „Open“-Schild
_ELISION = re.compile("[cdjlmnost]|.*qu|un|.*ll", re.IGNORECASE)


def join_with_punctuation(detokenize: Callable[[str], str], language: str, line: str) -> str:
    """Runs `detokenize`, a Moses detokenizer, on `line`, and attaches the tokens that it would leave spaced."""
    if " ' " not in line and " &apos; " not in line and not _HANDLED_CHARACTER.search(line):
        return detokenize(line)
    tokens = line.split()
    attachments = _attach_double_quotes(tokens, language) | _attach_single_quotes(tokens, language)
    if language != "fr":  # French keeps a space inside guillemets
        for guillemets in (("«", "»"), ("‹", "›")):
            attachments |= _attach_guillemets(tokens, language, *guillemets)
    attachments |= {index: "left" for index, token in enumerate(tokens) if not token.strip(_TRAILING_PUNCTUATION)}
    for index, attachment in attachments.items():
        if attachment == "left" and index + 1 < len(tokens) and _HYPHENATED_SUFFIX.match(tokens[index + 1]):
            attachment = "both"
        tokens[index] = _TEMPLATES[attachment].format(tokens[index])
    return _MARKED_SPACE.sub("", detokenize(" ".join(tokens)))


def _attach_double_quotes(tokens: list[str], language: str) -> dict[int, Attachment]:
    indices = [index for index, token in enumerate(tokens) if len(token) == 1 and token in _DOUBLE_QUOTES]
    straight_indices = [index for index, token in enumerate(tokens) if token in _STRAIGHT_QUOTES]
    if len(indices) % 2 and len(straight_indices) % 2:  # a mixed pair, such as „a"
        indices = sorted(indices + straight_indices)
    has_right_quote = "”" in tokens
    attachments: dict[int, Attachment] = {}
    open_quotes: list[str] = []
    for index in indices:
        quote = tokens[index]
        if quote == "„":
            is_opening = True
        elif index == len(tokens) - 1:
            is_opening = False
        elif quote == "“" and open_quotes:
            is_opening = open_quotes[-1] != "„" and has_right_quote
        elif quote == "“":
            is_opening = language not in _LOW_QUOTE_LANGUAGES or index == 0 or index != indices[-1]
        elif quote == "”" and language not in _SYMMETRIC_QUOTE_LANGUAGES:
            is_opening = index == 0
        else:
            is_opening = not open_quotes
        attachments[index] = "right" if is_opening else "left"
        if is_opening:
            open_quotes.append(quote)
        elif open_quotes:
            open_quotes.pop()
    return attachments


def _attach_guillemets(
    tokens: list[str], language: str, left_pointing: str, right_pointing: str
) -> dict[int, Attachment]:
    """Where both directions are equally frequent, the first one opens. Otherwise the language's convention decides."""
    indices = [index for index, token in enumerate(tokens) if token in (left_pointing, right_pointing)]
    if language in _SYMMETRIC_QUOTE_LANGUAGES and left_pointing not in tokens:
        return {index: "left" if position % 2 else "right" for position, index in enumerate(indices)}
    if indices and (2 * tokens.count(left_pointing) == len(indices) or indices[0] == 0):
        opening = tokens[indices[0]]
    else:
        opening = right_pointing if language in _LOW_QUOTE_LANGUAGES else left_pointing
    return {index: "right" if tokens[index] == opening else "left" for index in indices}


def _attach_single_quotes(tokens: list[str], language: str) -> dict[int, Attachment]:
    attachments: dict[int, Attachment] = {}
    open_quote = None
    has_one_straight_apostrophe = sum(map(tokens.count, _STRAIGHT_APOSTROPHES)) == 1
    contexts = zip(["", *tokens[:-1]], tokens, [*tokens[1:], ""], strict=True)
    for index, (previous, token, following) in enumerate(contexts):
        is_between_words = previous[-1:].isalnum() and following[:1].isalnum()
        if token == "‘" and open_quote == "‚":
            attachments[index], open_quote = "left", None
        elif token in ("‚", "‘"):
            attachments[index], open_quote = "right", token
        elif token == "’":
            if is_between_words and _is_inside_word(previous, following, language):
                attachments[index] = "both"
            elif open_quote:
                attachments[index], open_quote = "left", None
            else:
                attachments[index] = _attach_apostrophe(previous, following, language)
        elif token in _STRAIGHT_APOSTROPHES and is_between_words and language not in _MOSES_APOSTROPHE_LANGUAGES:
            if _is_inside_word(previous, following, language):
                attachments[index] = "both"
            elif has_one_straight_apostrophe:
                attachments[index] = _attach_apostrophe(previous, following, language)
    return attachments


def _is_inside_word(previous: str, following: str, language: str) -> bool:
    """Whether the apostrophe between these two tokens belongs to a contraction or an elision, even within a quote."""
    if language in ("fr", "it", "ca"):
        return _ELISION.fullmatch(previous) is not None
    return following.lower().split("-")[0].rstrip(".") in _CLITICS or previous in ("o", "O")


def _attach_apostrophe(previous: str, following: str, language: str) -> Attachment:
    """For an apostrophe that closes no quote."""
    previous, following = previous.lower(), following.lower()
    if not following[:1].isalnum():
        return "left"
    if not previous or re.fullmatch(r"\d\ds?", following) or following in _WORDS_WITH_LEADING_APOSTROPHE:
        return "right"
    is_word_end = (
        not previous[-1].isalnum()
        or (language in _POSSESSIVE_LANGUAGES and previous.endswith(("s", "x", "z", "ß")))
        or (language == "en" and previous.endswith("in"))
        or (language == "it" and previous in _ITALIAN_TRUNCATIONS)
    )
    return "left" if is_word_end else "both"
