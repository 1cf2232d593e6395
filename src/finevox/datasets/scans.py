"""Turning the paths that a user gives to `predict` into cases."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from finevox.datasets import case_folders
from finevox.datasets.case import Case
from finevox.datasets.description import described_channels
from finevox.datasets.layouts import find_dataset
from finevox.datasets.masks import PROBABILITIES_SUFFIX, receipt_path
from finevox.errors import InputError
from finevox.io import ReadOptions, case_name, is_volume_file
from finevox.io.channels import LABEL_KEYS, channel_key, split_channel
from finevox.io.probing import first_instance, holds_dicom
from finevox.io.tree import Node, locate

log = logging.getLogger(__name__)
_MAX_DEPTH = 4
# A scan, and the name of the case that it is, or is a channel of.
Entry = tuple[Path, str]


def find_scans(
    paths: Iterable[Path],
    channel_names: Sequence[str],
    options: ReadOptions,
    *,
    skip: Path | None = None,
) -> list[Case]:
    """The cases at `paths`, for a model with these channels. The folder `skip` is not searched."""
    finder = _Finder(tuple(channel_names), options, skip.resolve() if skip else None)
    cases: list[Case] = []
    entries: dict[Entry, None] = {}
    for path in paths:
        dataset = None if is_volume_file(path) else find_dataset(path, options)
        if dataset and dataset.layout not in ("BraTS", case_folders.LAYOUT):
            cases += dataset.cases
            if (path / "imagesTs").is_dir():
                log.info(
                    "%s is not among the labelled cases. Name it to segment it.", path / "imagesTs"
                )
        elif found := list(finder.entries(locate(path), _MAX_DEPTH)):
            entries |= dict.fromkeys(found)
        else:
            raise InputError(f"{path}: holds no scans.")
    cases += finder.grouped(entries)
    seen: dict[str, Case] = {}
    for case in cases:
        if seen.setdefault(case.name.casefold(), case) is not case:
            raise InputError(
                f"{seen[case.name.casefold()].images[0]} and {case.images[0]} are both named "
                f"{case.name}, so one result would replace the other. Rename one, or give each an "
                "output folder of its own."
            )
    return cases


class _Finder:
    def __init__(
        self, channel_names: tuple[str, ...], options: ReadOptions, skip: Path | None
    ) -> None:
        self.channel_names, self.options, self.skip = channel_names, options, skip
        self.index_of = {f"{index:04}": index for index in range(len(channel_names))}
        self.orders, self.has_assumed = dict[Path, tuple[str, ...]](), False
        if len(channel_names) > 1:
            self.index_of |= {channel_key(name): index for index, name in enumerate(channel_names)}

    def entries(self, node: Node, depth: int) -> Iterator[Entry]:
        own = (
            node.path,
            case_name(node.path.resolve() if node.path.name in ("", "..") else node.path),
        )
        if not node.is_folder:
            yield own
            return
        children = [each for each in node.children() if each.path.resolve() != self.skip]
        if holds_dicom(node):
            separate = [each for each in children if not each.is_folder]
            if (
                len(separate) > 1
                and all(map(_is_multi_frame, separate))
                and not _one_study(separate)
            ):
                yield from ((each.path, case_name(each.path)) for each in separate)
            else:
                yield own
            return
        found = [(each.path, case_name(each.path)) for each in children if _is_scan_file(each.path)]
        files, parts = len(found), dict[str, list[Entry]]()
        for child in children if depth else ():
            if child.is_folder and channel_key(child.path.name) not in LABEL_KEYS:
                below = list(self.entries(child, depth - 1))
                # A scan alone in its folder, as `case/ct.nii.gz` is, takes the folder's name.
                is_alone = len(below) == 1 and not self._is_channel(below[0][0])
                parts[child.path.name] = (
                    [(below[0][0], case_name(child.path))] if is_alone else below
                )
        # Where folders repeat the same names, as `arterial` and `venous`, each adds its own.
        whole = [e for part in parts.values() for e in part if not self._is_channel(e[0])]
        repeated = {name for name, uses in Counter(name for _, name in whole).items() if uses > 1}
        for folder, part in parts.items():
            lends = len(part) > 1 and any(name in repeated for _, name in part)
            found += [(path, f"{folder}_{name}" if lends else name) for path, name in part]
        are_channels = any(self._is_channel(path) for path, _ in found)
        if (
            len(found) > 1
            and not files
            and not are_channels
            and _one_study([locate(p) for p, _ in found])
        ):
            yield own
        else:
            yield from found

    def grouped(self, entries: Iterable[Entry]) -> list[Case]:
        """Scans named for a channel, or its number, form one case; others are one each."""
        names, groups, cases = self.channel_names, dict[tuple[Path, str], dict[int, Path]](), []
        entries = list(entries)
        parts = [split_channel(path) for path, _ in entries]
        # `scan_0001` is a case unless the model has such a channel, and `scan_0000` is then too.
        numbered = {name for name, key in parts if key.isdecimal() and key not in self.index_of}
        for (path, own_name), (name, key) in zip(entries, parts, strict=True):
            if key not in self.index_of or (name in numbered and len(names) == 1):
                own = self._order_in(path.parent) if is_volume_file(path) else names
                cases.append(Case(own_name, (path,), channel_names=own, options=self.options))
                continue
            if key.isdecimal() and len(names) > 1:
                key = channel_key(self._order_in(path.parent)[int(key)])
            group = groups.setdefault((path.parent, name or case_name(path.absolute().parent)), {})
            if group.setdefault(self.index_of[key], path) != path:
                raise InputError(
                    f"{group[self.index_of[key]]} and {path} are the same channel of one case."
                )
        for (folder, name), group in groups.items():
            # A channel that is missing fails its own case, by name, when that is read.
            images = tuple(
                group.get(i) or folder / f"{name}_{channel_key(n)}.nii.gz"
                for i, n in enumerate(names)
            )
            cases.append(Case(name, images, channel_names=names, options=self.options))
        return cases

    def _is_channel(self, path: Path) -> bool:
        return split_channel(path)[1] in self.index_of

    def _order_in(self, folder: Path) -> tuple[str, ...]:
        """The order of channels that have only numbers: their dataset's, else the model's."""
        names = self.channel_names
        if len(names) > 1 and folder not in self.orders:
            stated = described_channels(folder)
            if sorted(map(channel_key, stated)) == sorted(map(channel_key, names)):
                self.orders[folder] = stated
            elif not self.has_assumed and not names[0].isdecimal():
                log.info("Channels without names are taken to be %s.", ", ".join(names))
                self.has_assumed = True
        return self.orders.get(folder, names)


def _is_scan_file(path: Path) -> bool:
    is_output = split_channel(path)[1] in LABEL_KEYS or case_name(path).endswith(
        PROBABILITIES_SUFFIX
    )
    is_mask = is_output or path.name.lower().endswith(".seg.nrrd") or receipt_path(path).exists()
    return is_volume_file(path) and not is_mask


def _is_multi_frame(file: Node) -> bool:
    instance = first_instance(file)
    return instance is not None and "PerFrameFunctionalGroupsSequence" in instance.header


def _one_study(nodes: Sequence[Node]) -> bool:
    """Series of one study are one input, among which `--series` chooses."""
    studies = set()
    for node in nodes:
        instance = None if node.is_zip else first_instance(node)
        studies.add(instance.text("StudyInstanceUID") if instance else "")
        if "" in studies or len(studies) > 1:
            return False
    return True
