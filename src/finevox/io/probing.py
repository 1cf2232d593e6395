"""What can be told of a path from names and headers alone."""

from pathlib import Path
from typing import TYPE_CHECKING

from finevox.io import names
from finevox.io.channels import LABEL_KEYS, split_channel
from finevox.io.names import LABEL_MODALITIES
from finevox.io.tree import Node

if TYPE_CHECKING:
    from finevox.io.dicom.instances import Instance

_NEVER_DICOM = (".csv", ".json", ".md", ".npz", ".png", ".raw", ".txt", ".zip", ".zraw")


def label_map_in(folder: Node, files: list[Node]) -> Node | None:
    """The file that holds all of a case folder's labels, as `seg` or `<folder>_seg` does."""
    own = ("", names.case_name(folder.path))
    found = [
        f
        for f in files
        if split_channel(f.path)[1] in LABEL_KEYS and split_channel(f.path)[0] in own
    ]
    if len(files) == 1 and names.case_name(files[0].path) in own:
        return files[0]
    return found[0] if len(found) == 1 else None


def structure_values(path: Path) -> list[tuple[str, int]]:
    """The names and numbers of the structures at `path`, without reading voxels; maybe none."""
    node = Node.find(path)
    if node is None:
        return []
    if node.is_folder:
        children = node.unwrapped().children()
        parts = [each for each in children if each.is_folder or names.is_volume_file(each.path)]
        if label_map := label_map_in(node, [each for each in parts if not each.is_folder]):
            return structure_values(label_map.path)
        if parts:
            return [
                (names.case_name(each.path), number) for number, each in enumerate(parts, start=1)
            ]
        return structure_values(children[0].path) if len(children) == 1 else []
    if names.ending(path).endswith(".nrrd"):
        from finevox.io import nrrd

        return nrrd.structure_values(node)
    if instance := None if names.is_volume_file(path) else first_instance(node):
        from finevox.io.dicom import rtstruct, seg
        from finevox.io.dicom.instances import faults_named

        with faults_named(path):
            if module := {"SEG": seg, "RTSTRUCT": rtstruct}.get(instance.text("Modality")):
                return module.structure_values(instance)
    return []


def needs_reference(path: Path) -> bool:
    """Whether these labels are read onto a scan's grid, as they lack or may not fill their own."""
    return names.ending(path) == ".seg.nrrd" or not names.is_volume_file(path)


def holds_dicom(folder: Node) -> bool:
    """Whether DICOM images, or a DICOMDIR, lie in the folder itself. Label objects do not count."""
    instances = (first_instance(each) for each in folder.children() if not each.is_folder)
    return any(each and each.text("Modality") not in LABEL_MODALITIES for each in instances)


def first_instance(node: Node) -> "Instance | None":
    """The header of the first DICOM file at or below `node`."""
    for file in node.files():
        if not names.is_volume_file(file.path) and file.path.suffix.lower() not in _NEVER_DICOM:
            from finevox.io.dicom.instances import Instance

            if instance := Instance.read(file, keep=False):
                return instance
    return None
