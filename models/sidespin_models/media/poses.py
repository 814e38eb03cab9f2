"""Reads a pose file as pose estimators write it, and tells when it holds something else than it should.

It should be `[frames, 17, 3]`: COCO's joints, each as x, y and confidence, with y pointing down.
"""

import warnings

import numpy as np

from sidespin_models.media.info import MediaInfo

_HEAD, _ARMS = slice(0, 5), slice(5, 11)
_SHOULDERS, _HIPS, _KNEES, _ANKLES = (slice(first, first + 2) for first in (5, 11, 13, 15))
_FAR_OUTSIDE = 2
"""In frames. Estimators place hidden joints outside the picture, but not this far."""
_HIGHEST_CONFIDENCE = 2
"""Heatmaps peak a little over 1, and COCO's annotations mark a visible joint with 2."""
_MOST_FRAMES_JUDGED = 2000
_USUALLY = 0.8
"""Estimators fail in some frames, so a fault of the file must show in this share of them."""


def is_pose_file(name: str) -> bool:
    return name.lower().endswith(".pose.npy")


def keypoints(array: np.ndarray, size: tuple[int, int] | None) -> np.ndarray:
    """float32 `[frames, 17, 3]`, all zero for a joint that is not seen. Pixels are divided by `size`."""
    found = np.array(array, np.float32)
    found[~_seen(found)] = 0
    if size:
        found[..., :2] /= size
    return found


def pose_info(array: np.ndarray) -> MediaInfo:
    """Whether its shape and its pixels fit the video is for the caller to judge."""
    if array.shape[1:] != (17, 3):
        return MediaInfo(shape=array.shape)
    found = np.asarray(array, np.float32)
    seen = _seen(found)
    in_pixels = seen.any() and np.median(np.abs(found[seen][:, :2])) > _FAR_OUTSIDE
    if problem := _depth_problem(found) or _joints_problem(found, seen, bool(in_pixels)):
        return MediaInfo(problem=f"{problem} Or delete the file, and the pose is estimated.")
    reach = np.quantile(found[seen][:, :2], 0.6, axis=0) if in_pixels else None
    misread = ((found[..., 2] > 0) & ~seen).any() or np.mean(np.abs(found[..., :2]) > _FAR_OUTSIDE) > 0.02
    return MediaInfo(
        shape=array.shape,
        size=None if reach is None else (int(reach[0]), int(reach[1])),
        reading=2 if misread or in_pixels else 1,
    )


def _seen(found: np.ndarray) -> np.ndarray:
    """`[frames, 17]`. YOLO keeps the confidence of a joint that it is unsure of, and moves it to (0, 0)."""
    return np.isfinite(found).all(axis=-1) & (found[..., 2] > 0) & found[..., :2].any(axis=-1)


def _depth_problem(found: np.ndarray) -> str | None:
    # A filler for a missing joint, such as (-1, -1, -1), has one number for both x and y.
    placed = np.isfinite(found).all(axis=-1) & (found[..., 0] != found[..., 1])
    if placed.any() and np.mean(found[placed][:, 2] < 0) > 0.1:
        return (
            "The confidence is often negative, so the third number seems to be depth. "
            "Save x, y and confidence, or 1 where there is none."
        )
    positive = found[_seen(found)][:, 2]
    if positive.size and (usual := np.median(positive)) > _HIGHEST_CONFIDENCE:
        return (
            f"The confidence is usually about {usual:.4g}, so the third number seems to be depth or a "
            "percentage. Save x, y and a confidence from 0 to 1, or 1 where there is none."
        )
    return None


def _joints_problem(found: np.ndarray, seen: np.ndarray, in_pixels: bool) -> str | None:
    frames = np.flatnonzero(seen.any(axis=1))
    frames = frames[:: len(frames) // _MOST_FRAMES_JUDGED + 1]
    if not frames.size:
        return None
    joints = np.where(seen[frames, :, None], found[frames, :, :2], np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about joints never seen
        return _range_problem(joints, in_pixels) or _order_problem(joints) or _axes_problem(joints)


def _range_problem(joints: np.ndarray, in_pixels: bool) -> str | None:
    """`joints` is `[frames, 17, 2]`, NaN where not seen. Legs may be outside the picture, but no chest."""
    chest = np.nanmean(joints[:, : _SHOULDERS.stop], axis=1)
    outside = (chest < -0.03) | (chest > (np.inf if in_pixels else 1.1))
    scattered = not in_pixels and np.mean(np.abs(joints) > _FAR_OUTSIDE) > 0.02
    if outside.any(axis=1).mean() <= 0.5 and not scattered:
        return None
    return (
        f"The keypoints run from {np.nanmin(joints):.3g} to {np.nanmax(joints):.3g}, so they are not "
        "fractions of the frame. Give x and y from 0 to 1, or in pixels, from the top left corner."
    )


def _order_problem(joints: np.ndarray) -> str | None:
    """In COCO's order the first five joints lie close together, and each pair of the legs' lies further."""
    head = np.nanmean(joints[:, _HEAD], axis=1, keepdims=True)
    away = np.linalg.norm(joints - head, axis=-1)
    shoulders, hips, knees, ankles = (
        np.nanmean(away[:, pair], axis=1) for pair in (_SHOULDERS, _HIPS, _KNEES, _ANKLES)
    )
    body = np.nanmax(away[:, _HIPS.start :], axis=1)
    wrong = (
        (np.nanmax(away[:, _HEAD], axis=1) > 0.35 * body)
        | (np.nanmax(away[:, _ARMS], axis=1) < 0.15 * body)
        | (shoulders > hips)
        | (np.fmin(knees, ankles) < 0.7 * hips)
    )
    if wrong.mean() < _USUALLY:
        return None
    return (
        "The joints do not look like COCO's, but like another skeleton's, such as Human3.6M's or OpenPose's. "
        "Save them in COCO's order: nose, eyes, ears, shoulders, elbows, wrists, hips, knees, ankles."
    )


def _axes_problem(joints: np.ndarray) -> str | None:
    upper, lower = joints[:, : _SHOULDERS.stop], joints[:, _HIPS.start :]
    across, down = (np.nanmean(lower, axis=1) - np.nanmean(upper, axis=1)).T
    if np.mean(np.abs(across) > 1.5 * np.abs(down)) >= _USUALLY:
        return "The player lies on one side, so x and y look swapped. Save x first, then y."
    if np.mean(down < 0) >= _USUALLY:
        return "The player is upside down, so y seems to point up. Measure y from the top of the picture."
    return None
