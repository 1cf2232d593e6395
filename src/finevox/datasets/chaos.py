"""CHAOS: DICOM series in `DICOM_anon`, with PNG labels in `Ground`."""

from collections.abc import Iterator
from pathlib import Path

from finevox.datasets.case import Case, Dataset
from finevox.errors import InputError
from finevox.io import ReadOptions
from finevox.io.tree import Node, locate
from finevox.targets import targets_of_labels

_MR_SEQUENCES = ("T1DUAL", "T2SPIR")
_MR_LABELS = {63: "liver", 126: "right kidney", 189: "left kidney", 252: "spleen"}


def open_chaos(root: Path, options: ReadOptions) -> Dataset | None:
    """Each MR sequence and phase is a case of its own, grouped by patient."""
    node, ct, mr = locate(root), [], []
    for folder, scans in _studies(node, depth=4) if node.is_folder else ():
        ground = folder.child("Ground")
        label, path = ground.path if ground else None, folder.path.absolute()
        if path.name not in _MR_SEQUENCES:
            ct.append(Case(path.name, (scans.path,), label, relabel={255: 1}, options=options))
            continue
        for phase in [each for each in scans.children() if each.is_folder] or [scans]:
            name = "_".join(
                [path.parent.name, path.name, *([phase.path.name] if phase != scans else [])]
            )
            mr.append(Case(name, (phase.path,), label, patient=path.parent.name, options=options))
    if ct and mr:
        raise InputError(
            f"{root}: holds both CT and MR cases of CHAOS. Name its CT or its MR folder."
        )
    if not ct and not mr:
        return None
    modality, names = ("CT", {1: "liver"}) if ct else ("MR", _MR_LABELS)
    return Dataset(
        root, "CHAOS", tuple(ct or mr), (modality,), modality, names, targets_of_labels(names)
    )


def _studies(node: Node, depth: int) -> Iterator[tuple[Node, Node]]:
    if scans := node.child("DICOM_anon"):
        yield node, scans
    elif depth:
        for child in node.children():
            if child.place.is_dir():
                yield from _studies(child, depth - 1)
