"""Samples without files, for tests of splits and of the gate."""

import datetime

from sidespin.interface.samples import Sample


def sample(competition, index, targets=None, **details):
    name = f"{competition}-{index}"
    return Sample(
        competition=f"cup-{competition:02d}",
        date=datetime.date(2020, 1, 1) + datetime.timedelta(days=competition),
        video=f"{index}.mp4",
        where=f"line {index}",
        content=name,
        files={"video": name},
        kind="video",
        cut={},
        targets=targets or {},
        details=details,
    )
