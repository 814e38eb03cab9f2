"""Markdown as MLflow's UI renders it, and as its database takes it."""

import re
from collections.abc import Iterable

LONGEST_DESCRIPTION = 5000
"""PostgreSQL refuses more."""

# MLflow also makes links of bare addresses and of @names, and pictures of :words:.
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~#@]|:(?!\s|\d\d\s)|(?<=www)\.", re.IGNORECASE)
_CUT = "\n\n(There is no room for the rest here.)"


def escaped(text: str, limit: int = 600) -> str:
    """Text that stays text anywhere but at the start of a line, in at most `limit` characters."""
    text = one_line(text, limit)
    # Entities, since MLflow's renderer honours a backslash before only some of these characters.
    while len(markdown := _MARKUP.sub(lambda found: f"&#{ord(found[0])};", text)) > limit:
        text = one_line(text, len(text) * 4 // 5)
    return markdown


def one_line(text: str, limit: int) -> str:
    text = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def bullets(items: Iterable[str]) -> str:
    """Used in place of tables, whose cells MLflow sets with no space between them."""
    return "\n".join(f"- {item}" for item in items)


def description(title: str, paragraphs: Iterable[str | None]) -> str:
    """What does not fit is dropped from the end, in whole lines."""
    # Underlined, not marked with #, as MLflow's list of versions shows the first words unrendered.
    text = "\n\n".join(filter(None, [f"{title}\n---", *paragraphs]))
    if len(text) <= LONGEST_DESCRIPTION:
        return text
    return text[: LONGEST_DESCRIPTION - len(_CUT)].rpartition("\n")[0].rstrip() + _CUT
