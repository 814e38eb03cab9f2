"""Writes what a run found into its note, which Airflow shows at the top of the run's page."""

from airflow.sdk import get_current_context

from sidespin.approval.markdown import escaped

LONGEST_NOTE = 1000
"""Airflow refuses more."""
_LEAST_ROOM = 40
"""A detail that would be cut to fewer characters is left out."""


def write_note(headline: str, *details: str) -> None:
    """Airflow shows the Markdown `headline`, and the rest on a click. `details` are plain text.

    It replaces any note that a person wrote, as Airflow lets no task read that.
    """
    note = f"**sidespin:** {headline}"
    for detail in details:
        if (room := LONGEST_NOTE - len(note) - 2) >= _LEAST_ROOM:
            note += f"\n\n{escaped(detail, room)}"
    get_current_context()["ti"].update_dagrun_note(note[:LONGEST_NOTE])


def links(urls: dict[str, str | None]) -> str:
    """Markdown for those that have an address, to follow a sentence."""
    return "".join(f" · [{text}](<{url}>)" for text, url in urls.items() if url)
