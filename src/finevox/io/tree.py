"""Folders and zips, zips in zips too, as one kind of tree. A path may lead into a zip."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO

from isal import isal_zlib

from finevox.errors import InputError
from finevox.io.limits import check_unpacked
from finevox.io.names import is_hidden, natural_key
from finevox.io.voxels import InflateError

_ZIP_FAULTS: tuple[type[Exception], ...] = (
    zipfile.BadZipFile,
    zlib.error,
    InflateError,
    EOFError,
    NotImplementedError,
    RuntimeError,
)


@dataclass(frozen=True)
class Node:
    """A file or a folder. `path` is what a user would type for it."""

    path: Path
    place: Path | zipfile.Path

    @classmethod
    def find(cls, path: Path) -> "Node | None":
        if path.exists():
            return cls(path, path)
        parent = None if path.parent == path else cls.find(path.parent)
        if parent is None or not parent.is_folder:
            return None
        place = parent._entered() / path.name
        return cls(path, place) if place.exists() else None

    @property
    def is_zip(self) -> bool:
        return self.path.suffix.lower() == ".zip" and self.place.is_file()

    @property
    def is_folder(self) -> bool:
        return self.is_zip or self.place.is_dir()

    @property
    def on_disk(self) -> bool:
        return isinstance(self.place, Path)

    def children(self) -> list["Node"]:
        """In natural order, without hidden ones."""
        with self._faults_named():
            places = [each for each in self._entered().iterdir() if not is_hidden(each.name)]
        places.sort(key=lambda each: natural_key(each.name))
        return [Node(self.path / each.name, each) for each in places]

    def child(self, *names: str) -> "Node | None":
        """The child with one of these names, in any letter case."""
        wanted = {name.lower() for name in names}
        return next((each for each in self.children() if each.path.name.lower() in wanted), None)

    def unwrapped(self) -> "Node":
        """Past any folder whose only content is one more folder, as archives often have."""
        children = self.children() if self.is_folder else []
        return children[0].unwrapped() if len(children) == 1 and children[0].is_folder else self

    def files(self) -> Iterator["Node"]:
        """All files at any depth. Further zips are not entered."""
        if not self.is_folder:
            yield self
            return
        for child in self.children():
            if child.place.is_dir():
                yield from child.files()
            else:
                yield child

    def check_unpacked_size(self, files: list["Node"]) -> None:
        places = (each.place for each in files if isinstance(each.place, zipfile.Path))
        check_unpacked(self.path, sum(each.root.getinfo(each.at).file_size for each in places))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._faults_named():
            if isinstance(self.place, Path):
                with self.place.open("rb") as stream:
                    yield stream
            else:
                # Readers seek, and seeking in a deflated stream starts it again.
                self.check_unpacked_size([self])
                yield BytesIO(_unpacked(self.place))

    def _entered(self) -> Path | zipfile.Path:
        if not self.is_zip:
            return self.place
        with self._faults_named():
            if isinstance(self.place, Path):
                return zipfile.Path(self.place)
            with self.open() as stream:
                return zipfile.Path(zipfile.ZipFile(stream))

    @contextmanager
    def _faults_named(self) -> Iterator[None]:
        try:
            yield
        except _ZIP_FAULTS as error:
            raise InputError(
                f"{self.path}: is incomplete, damaged or encrypted ({error})."
            ) from error
        except OSError as error:
            raise InputError(f"{self.path}: cannot be read ({error.strerror or error}).") from error


def _unpacked(member: zipfile.Path) -> bytes:
    """`isal` inflates twice as fast, so zipfile is asked only for the stored bytes."""
    info = member.root.getinfo(member.at)
    if info.compress_type != zipfile.ZIP_DEFLATED:
        return member.read_bytes()
    stored = copy(info)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, info.compress_size
    del stored.CRC
    with member.root.open(stored) as stream:
        inflater = isal_zlib.decompressobj(-zlib.MAX_WBITS)
        content = inflater.decompress(stream.read(), info.file_size + 1)
    if (len(content), isal_zlib.crc32(content)) != (info.file_size, info.CRC):
        raise zipfile.BadZipFile("its checksum does not match")
    return content


def locate(path: Path) -> Node:
    if node := Node.find(path):
        return node
    raise InputError(f"{path}: no such file or folder.")
