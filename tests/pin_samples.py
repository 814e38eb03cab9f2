"""Renders the sample competitions into the repository's DVC remote, and pins them in data.dvc."""

import shutil
import tempfile
from pathlib import Path

from sidespin.data import dvc
from sidespin.hashing import file_hash
from sidespin.sports import SPORTS
from sidespin.storage import open_store

ROOT = Path(__file__).parent.parent
COMPETITIONS = 7


def main():
    shutil.rmtree(ROOT / "samples" / dvc.REMOTE, ignore_errors=True)
    store, files = open_store(str(ROOT / "samples")), {}
    with tempfile.TemporaryDirectory() as scratch:
        for sport in SPORTS.values():
            for number in range(1, COMPETITIONS + 1):
                sport.synthetic.render(Path(scratch, sport.name, f"synthetic-{number}"), number)
        for path in filter(Path.is_file, Path(scratch).rglob("*")):
            file = dvc.StoredFile(md5=file_hash(path, "md5"), size=path.stat().st_size)
            store.upload(dvc.object_key(file.md5), path)
            files[path.relative_to(scratch).as_posix()] = file
    dvc.point_at(ROOT, store, dvc.write_manifest(store, files))


if __name__ == "__main__":
    main()
