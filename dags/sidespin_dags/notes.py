"""Writes what a run found into its note, which Airflow shows at the top of the run's page."""

import re

from airflow.sdk import get_current_context

from sidespin.approval.markdown import escaped

LONGEST_NOTE = 1000
"""Airflow refuses more."""

_START, _END = "**sidespin:** ", " <!-- sidespin -->"
"""Around our part of a note. Airflow does not show the second."""
_OURS = re.compile(f"{re.escape(_START)}.*?{_END}", re.DOTALL)


def write_note(headline: str, *details: str) -> None:
    """Airflow shows the Markdown `headline`, and the rest on a click. `details` are plain text.

    What a person has written, as in the trigger form, stays below it.
    """
    context = get_current_context()
    theirs = _OURS.sub("", context["dag_run"].note or "").strip()
    note, end = _START + headline, f"{_END}\n\n{theirs}".rstrip()
    for detail in details:
        room = LONGEST_NOTE - len(f"{note}\n\n{end}")
        if room > 40:
            note += f"\n\n{escaped(detail, room)}"
    if len(note + end) <= LONGEST_NOTE:
        context["ti"].update_dagrun_note(note + end)


def links(urls: dict[str, str | None]) -> str:
    """Markdown for those that have an address, to follow a sentence."""
    return "".join(f" · [{text}](<{url}>)" for text, url in urls.items() if url)
