"""A repository's files, held in memory. A patch is applied here, and so never touches the host's disk."""

import io
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from verifier.workunits.digests import bytes_digest, canonical_digest
from verifier.workunits.patches.diff import BadPatch, Change, Hunk
from verifier.workunits.paths import folders_above

REGULAR, EXECUTABLE, SYMLINK = "100644", "100755", "120000"


@dataclass(frozen=True, slots=True)
class File:
    data: bytes
    mode: str = REGULAR


Tree = Mapping[str, File]


@dataclass(frozen=True, slots=True)
class Sources:
    """The verifier's own files: the pinned revision, and the hidden tests that are laid over it."""

    pinned: Tree
    hidden: Tree
    omitted: Sequence[str] = ()  # the revision's paths that `pinned` leaves out


def apply(changes: Sequence[Change], pinned: Tree, omitted: Sequence[str] = ()) -> Tree:
    """Hunks must fit exactly where they say, because the patch claims this very revision."""
    gone = {change.old for change in changes if not change.copied}
    tree = {path: file for path, file in pinned.items() if path not in gone}
    for change in changes:
        before = pinned.get(change.old) if change.old else File(b"")
        if before is None or before.mode == SYMLINK:
            raise BadPatch(f"{change.old} is not a regular file of the pinned revision.")
        data = _patched(before.data, change.hunks, change.old or change.new)
        if change.new in tree or change.new in omitted:
            raise BadPatch(f"{change.new} is created, but the pinned revision has it.")
        if change.new:
            tree[change.new] = File(data, change.mode or before.mode)
        elif data:
            raise BadPatch(f"{change.old} is deleted, but not all of its lines are.")
    if path := below_a_file(dict.fromkeys(omitted, File(b"")) | tree):
        raise BadPatch(f"{path} would lie below a file or a symlink.")
    return tree


def below_a_file(tree: Tree) -> str | None:
    return next((path for path in tree if any(folder in tree for folder in folders_above(path))), None)


def tree_digest(tree: Tree) -> str:
    return canonical_digest({path: [file.mode, bytes_digest(file.data)] for path, file in tree.items()})


def archive(tree: Tree) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6) as tar:
        for path, file in sorted(tree.items()):
            member = tarfile.TarInfo(path)
            if file.mode == SYMLINK:
                member.type, member.linkname = tarfile.SYMTYPE, file.data.decode(errors="surrogateescape")
            else:
                member.size, member.mode = len(file.data), 0o755 if file.mode == EXECUTABLE else 0o644
            tar.addfile(member, io.BytesIO(file.data))
    return packed.getvalue()


def _patched(data: bytes, hunks: Sequence[Hunk], path: str | None) -> bytes:
    old, used = io.BytesIO(data).readlines(), 0  # unlike splitlines, this ends a line only at \n
    new: list[bytes] = []
    for number, hunk in enumerate(hunks, 1):
        expected = hunk.side(b" -")
        end = hunk.old_start + len(expected)
        new += old[used : hunk.old_start]
        in_place = used <= hunk.old_start and end <= len(old) and hunk.new_start == len(new)
        if not in_place or old[hunk.old_start : end] != expected:
            raise BadPatch(f"Hunk {number} of {path} does not fit the pinned revision.")
        new += hunk.side(b" +")
        used = end
    new += old[used:]
    if not all(line.endswith(b"\n") for line in new[:-1]):
        raise BadPatch(f"A line in the middle of {path} is left without its newline.")
    return b"".join(new)
