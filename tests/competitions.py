"""Tiny skating competitions of precomputed features, whose scores a model can learn at once."""

import csv

import numpy as np

WIDTH = 12


def skating_rows(folder, number, routines=8, width=WIDTH):
    """Write the competition's features, and return its rows. A higher number is a later date."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng([number, width])
    rows = []
    for index in range(routines):
        technique, artistry = random.uniform(-1, 1, 2)
        features = random.normal(0, 0.3, (random.integers(40, 56), width))
        features[:, : width // 2] += technique
        features[:, width // 2 :] += artistry
        np.save(folder / f"{index:02d}.npy", features.astype(np.float32))
        rows.append(
            {
                "video": f"{index:02d}.npy",
                "skater": f"Skater {random.integers(30):02d}",
                "date": str(np.datetime64("2020-01-01") + 30 * number),
                "tes": round(30 + 10 * technique + random.normal(0, 0.5), 2),
                "pcs": round(28 + 6 * artistry + random.normal(0, 0.5), 2),
            }
        )
    return rows


def write_sheet(folder, rows):
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return folder


def read_sheet(folder):
    with (folder / "labels.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def skating_competition(parent, number, **sizes):
    """Six of them are enough for a verdict of `pass`."""
    folder = parent / f"cup-{number:02d}"
    return write_sheet(folder, skating_rows(folder, number, **sizes))
