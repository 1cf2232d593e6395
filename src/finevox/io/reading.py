"""Telling what a path holds, and handing it to its format's reader."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from finevox.errors import InputError
from finevox.files import PathLike, as_path
from finevox.geometry import Array
from finevox.io import names
from finevox.io.channels import LABEL_KEYS, is_scan_key, modality_of, split_channel, stack_channels
from finevox.io.names import IRCAD_MASKS, IRCAD_SCAN, LABEL_MODALITIES
from finevox.io.options import ReadOptions
from finevox.io.probing import holds_dicom, label_map_in
from finevox.io.structures import Structure, flatten, structures_in
from finevox.io.tree import Node, locate
from finevox.labels import label_values
from finevox.volume import Source, Volume


def read(
    path: PathLike,
    *,
    series: str | int | None = None,
    orientation: str | None = None,
    structures: Sequence[str] = (),
    reference: Volume | PathLike | None = None,
) -> Volume:
    """Read a scan or a mask: a file, a DICOM folder or zip, or a folder of channels or structures.

    Args:
        series: The DICOM series to take where there are several, as listed in the error.
        orientation: Where the axes point, such as "LPS", for a file that does not say.
        structures: The structures to take, as `NAME` or `NAME=PATTERN,...`. Later ones win.
        reference: The scan on which a DICOM-SEG, an RTSTRUCT or PNG slices were drawn.
    """
    options = ReadOptions.of(series, orientation, structures)
    if reference is not None:
        reference = as_volume(reference, series=series, orientation=orientation)
    return Reader(options, reference, is_mask=bool(structures)).read(as_path(path))


def as_volume(
    given: Volume | PathLike, *, series: str | int | None = None, orientation: str | None = None
) -> Volume:
    """What a caller may give either as a volume or as its path."""
    if isinstance(given, Volume):
        return given
    if hasattr(given, "shape"):
        raise InputError("An array has no place in the world. Give finevox.Volume(array, affine).")
    return read(given, series=series, orientation=orientation)


@dataclass(frozen=True)
class Reader:
    """
    Attributes:
        is_mask: Labels are expected, so in a folder they count for more than a scan does.
    """

    options: ReadOptions
    reference: Volume | None = None
    is_mask: bool = False

    def read(self, path: Path) -> Volume:
        return self._node(locate(path))

    def _node(self, node: Node) -> Volume:
        volume = self._folder(node) if node.is_folder else self._file(node)
        if self.reference and volume.source and volume.source.format == "seg-nrrd":
            # Slicer may crop a segmentation to its content.
            return volume.padded_to(self.reference)
        return volume

    def _file(self, node: Node) -> Volume:
        kind = names.FORMAT_OF_ENDING.get(names.ending(node.path))
        if kind in ("nrrd", "seg-nrrd"):
            from finevox.io import nrrd

            volume = nrrd.read(node, self.options)
        elif kind == "nifti":
            from finevox.io import nifti

            volume = nifti.read(node, self.options)
        elif kind == "metaimage":
            from finevox.io import metaimage

            volume = metaimage.read(node)
        else:
            return self._dicom(node)
        if self.options.structures and volume.source and volume.source.format != "seg-nrrd":
            mask = volume.as_mask()
            return flatten(structures_in(mask), mask.grid, volume.source, self.options)
        return volume

    def _folder(self, outer: Node) -> Volume:
        node = outer.unwrapped()
        if ircad := node.child(*(IRCAD_MASKS if self.is_mask else IRCAD_SCAN)):
            return self._folder(ircad)
        children = node.children()
        files = [each for each in children if names.is_volume_file(each.path)]
        pictures = [each for each in children if each.path.suffix.lower() == ".png"]
        folders = [each for each in children if each.is_folder]
        if node.path.name.removesuffix(".zip") in IRCAD_MASKS or (
            self.is_mask and len(folders) > 1 and not files
        ):
            return self._structure_files(outer, folders)
        prefers_dicom = (files or pictures) and not self.is_mask and holds_dicom(node)
        if files and not prefers_dicom:
            return self._volume_files(outer, files)
        if pictures and not prefers_dicom and (self.is_mask or not folders):
            from finevox.io import png

            return png.read(node, pictures, self._reference_for(node))
        return self._dicom(outer)

    def _volume_files(self, folder: Node, files: list[Node]) -> Volume:
        keys = [split_channel(file.path)[1] for file in files]
        channels = {
            key: file for file, key in zip(files, keys, strict=True) if key not in LABEL_KEYS
        }
        is_one_case = len({split_channel(file.path)[0] for file in files}) == 1
        are_channels = is_one_case and all(map(is_scan_key, channels))
        if self.is_mask and (label_map := label_map_in(folder, files)):
            return self._node(label_map)
        if are_channels and channels and not self.is_mask:
            scan = stack_channels([self._file(file) for file in channels.values()])
            named = tuple(channels) if len(channels) == scan.channels else scan.channel_names
            return replace(scan, channel_names=named, modality=scan.modality or modality_of(named))
        if len(files) == 1 and not self.is_mask:
            return self._file(files[0])
        return self._structure_files(folder, files)

    def _structure_files(self, folder: Node, files: list[Node]) -> Volume:
        if not files:
            raise InputError(f"{folder.path}: holds no masks.")
        part = Reader(
            replace(self.options, structures=(), series=None), self.reference, is_mask=True
        )
        frame = self.reference or part._node(files[0])

        def inside(file: Node) -> Array:
            mask = part._node(file).as_mask().aligned_to(frame)
            if len(label_values(mask.array)) > 1:
                raise InputError(
                    f"{file.path}: has several label values, so {folder.path} is not one mask for "
                    "each structure. Name a single file."
                )
            return mask.array != 0

        structures = [
            Structure(names.case_name(file.path), number, partial(inside, file))
            for number, file in enumerate(files, start=1)
        ]
        header = frame.source.header if frame.source else None
        source = Source(folder.path, "structure files", header, tuple(file.path for file in files))
        return flatten(structures, frame.grid, source, self.options)

    def _dicom(self, node: Node) -> Volume:
        from finevox.io.dicom import catalogue, rtstruct, seg
        from finevox.io.dicom.series import read_series

        instances = catalogue.read_instances(node)
        if not instances:
            raise InputError(
                f"{node.path}: expected DICOM, NIfTI, NRRD or MetaImage, and found none."
            )
        found = catalogue.list_series(instances)
        labels = [each for each in instances if each.text("Modality") in LABEL_MODALITIES]
        if not labels or (found and not self.is_mask):
            wanted = None if self.is_mask and len(found) == 1 else self.options.series
            return read_series(
                catalogue.choose_series(found, wanted, node.path), node.path, is_mask=self.is_mask
            )
        if len(labels) > 1:
            listed = ", ".join(str(each.node.path) for each in labels)
            raise InputError(f"{node.path}: holds several label objects. Name one of: {listed}.")
        if labels[0].text("Modality") == "RTSTRUCT":
            return rtstruct.read(labels[0], self._reference_for(labels[0].node), self.options)
        return seg.read(labels[0], self.reference, self.options)

    def _reference_for(self, node: Node) -> Volume:
        """The given scan, else the one series that lies beside the labels."""
        if self.reference:
            return self.reference
        from finevox.io.dicom import catalogue
        from finevox.io.dicom.series import read_series

        folder = locate(node.path.parent)
        if not (found := catalogue.list_series(catalogue.read_instances(folder))):
            raise InputError(
                f"{node.path}: has no grid of its own, and no DICOM series lies beside it. "
                "Name the series that it was drawn on with --reference."
            )
        return read_series(
            catalogue.choose_series(found, self.options.series, folder.path), folder.path
        )
