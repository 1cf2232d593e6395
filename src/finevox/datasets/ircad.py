"""3D-IRCADb: a folder or zip for each patient, with a DICOM series of masks for each structure."""

from collections.abc import Iterator
from pathlib import Path

from finevox.datasets.case import Case, Dataset
from finevox.io import ReadOptions, case_name
from finevox.io.names import IRCAD_MASKS, IRCAD_SCAN
from finevox.io.tree import Node, locate
from finevox.targets import Target, name_key

# Patient 7's liver tumours are in a folder named just "tumor".
DEFAULT_STRUCTURES = ("liver", "tumour=livertumor*,tumor")
_INSIDE_LIVER = ("livertumour", "liverkyst", "livercyst")


def open_ircad(root: Path, options: ReadOptions) -> Dataset | None:
    node = locate(root)
    structures = options.structures or DEFAULT_STRUCTURES
    # Most patients lack some structures, tumours among them.
    own = ReadOptions(options.series, options.orientation, structures, allow_absent=True)
    cases = {}
    for patient, scan in _patients(node, depth=2) if node.is_folder else ():
        masks, name = patient.child(*IRCAD_MASKS), case_name(patient.path.absolute())
        cases[name] = Case(name, (scan.path,), masks.path if masks else None, options=own)
    if not cases:
        return None
    names, patterns = zip(
        *((t.partition("=")[0], t.partition("=")[2] or t) for t in structures), strict=True
    )
    lesions = [v for v, p in enumerate(patterns, start=1) if name_key(p).startswith(_INSIDE_LIVER)]
    targets = tuple(
        Target(name, (value, *(lesions if name_key(pattern) == "liver" else ())))
        for value, (name, pattern) in enumerate(zip(names, patterns, strict=True), start=1)
    )
    return Dataset(
        root,
        "3D-IRCADb",
        tuple(cases.values()),
        ("CT",),
        "CT",
        dict(enumerate(names, start=1)),
        targets,
    )


def _patients(node: Node, depth: int) -> Iterator[tuple[Node, Node]]:
    """Each patient's folder and scan. A zip that was unpacked beside itself is left out."""
    if scan := node.child(*IRCAD_SCAN):
        yield node, scan
        return
    children = node.children() if depth >= 0 else []
    folders = {child.path.name for child in children}
    for child in children:
        is_own_zip = "ircad" in child.path.name.lower() and case_name(child.path) not in folders
        if is_own_zip if child.is_zip else child.is_folder:
            yield from _patients(child, depth - 1)
