"""Language codes, as options take them and models store them."""

import re

# ISO 639, optionally with script or region subtags: en, de, pt-BR, zh-Hant, eng_Latn.
LANGUAGE_CODE = re.compile("[a-z]{2,3}(?:[-_][A-Za-z0-9]{2,8}){0,3}")


def get_primary_language(code: str) -> str:
    return re.split("[-_]", code)[0]
