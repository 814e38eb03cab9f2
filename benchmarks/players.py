"""Follows the players through videos: `python -m benchmarks.players FOLDER...`, with one folder per match.

It counts the pictures in which each player has keypoints. Whether they are the right people takes a look.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from sidespin_models.media.video import Video
from sidespin_models.players.settings import Tracking
from sidespin_models.players.tracking import PlayerTracker


def seen_in(path: Path, tracker: PlayerTracker, rate: float) -> list[np.ndarray]:
    """For each picture, whether each of the two players has keypoints."""
    video, session = Video(path, path.name), tracker.start()
    times = np.arange(0, video.seconds, 1 / rate)
    pictures = video.frames(video.timeline.numbers(times), threads=1)
    steps = [session.step(*step).keypoints for step in zip(pictures, times, strict=True)]
    return list(np.count_nonzero(steps, axis=(2, 3)) > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    folders, settings = parser.parse_args().folders, Tracking()
    torch.set_num_threads(1)
    tracker = PlayerTracker(settings, torch.device("cpu"))
    print("| Match | Left or near player seen | Right or far | Core-seconds per second |\n|---|---|---|---|")
    for folder in folders:
        start = time.process_time()
        seen = [each for path in folder.glob("*.mp4") for each in seen_in(path, tracker, settings.rate)]
        cost = (time.process_time() - start) * settings.rate / len(seen)
        first, second = np.mean(seen, axis=0)
        print(f"| {folder.name} | {first:.1%} | {second:.1%} | {cost:.2f} |", flush=True)


if __name__ == "__main__":
    main()
