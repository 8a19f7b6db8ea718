"""A small file system of the campaign's own, which can really be filled."""

import os
import shutil
import subprocess
from contextlib import contextmanager


class Disk:
    def __init__(self, path):
        self.path, self._filler = path, path / "filler"

    def fill(self, free_bytes):
        with self._filler.open("ab") as filler:
            # The command may be writing too, so what is free is asked again after each piece.
            while (spare := shutil.disk_usage(self.path).free - free_bytes) >= 4096:
                try:
                    os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), spare // 4096 * 4096)
                except OSError:
                    continue

    def make_room(self):
        self._filler.unlink(missing_ok=True)


@contextmanager
def small_disk(path):
    """Needs the right to mount. Raises `CalledProcessError` without it."""
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", path], check=True, capture_output=True)
    try:
        yield Disk(path)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
