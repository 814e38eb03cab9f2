"""Writes what a run found into its note, which Airflow shows at the top of the run's page."""

from airflow.sdk import get_current_context

from sidespin.approval.markdown import escaped

LONGEST_NOTE = 1000
"""Airflow refuses more."""

_SIGNATURE = "**sidespin:** "
_RULE = "\n\n---\n\n"


def write_note(headline: str, *details: str) -> None:
    """Airflow shows the Markdown `headline`, and the rest on a click. `details` are plain text.

    What a person has written, as in the trigger form, stays below it.
    """
    context = get_current_context()
    theirs = context["dag_run"].note or ""
    if theirs.startswith(_SIGNATURE):
        theirs = theirs.partition(_RULE)[2]
    note, end = _SIGNATURE + headline, _RULE + theirs if theirs else ""
    for detail in details:
        room = LONGEST_NOTE - len(f"{note}\n\n{end}")
        if room > 40:
            note += f"\n\n{escaped(detail, room)}"
    if len(note + end) <= LONGEST_NOTE:
        context["ti"].update_dagrun_note(note + end)


def links(urls: dict[str, str | None]) -> str:
    """Markdown for those that have an address, to follow a sentence."""
    return "".join(f" · [{text}](<{url}>)" for text, url in urls.items() if url)
