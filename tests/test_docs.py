"""Each page's `sh` and `python` blocks run in order, on stand-ins. `text` blocks must parse."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import finevox
from dicom_samples import write_series
from finevox.cli import app
from samples import blobs, brats_case, decathlon

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
NAMES = {1: "liver", 2: "tumour"}


def liver_case(seed):
    scan, mask = blobs(seed)
    labels = np.select([mask.array == 5, mask.array == 9], [1, 2]).astype(np.uint8)
    return scan, replace(mask, array=labels)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    root = tmp_path_factory.mktemp("manual")
    decathlon(root / "Task03_Liver", 4, NAMES, liver_case)
    for seed, name in enumerate("ab"):
        scan, mask = liver_case(seed)
        for volume, folders in (
            (scan, "scans drawn/images"),
            (mask, "truth predicted drawn/labels"),
        ):
            for folder in folders.split():
                finevox.write(volume, root / folder / f"{name}.nii.gz")
    for name, numbers in (("cases", "012"), ("new_cases", "3")):
        rows = (
            f"Task03_Liver/imagesTr/case_{n}.nii.gz,Task03_Liver/labelsTr/case_{n}.nii.gz"
            for n in numbers
        )
        (root / f"{name}.csv").write_text("\n".join(["image,label", *rows]))
    finevox.write(mask, root / "truth.nii.gz")
    series = write_series(root / "ct_dicom", scan)
    named = replace(mask, label_names=NAMES)
    finevox.write(named, root / "plan.dcm", format="rtstruct", reference=series)
    for path in brats_case(root / "BraTS_case", 0, new_naming=True).iterdir():
        channel = finevox.read(path)
        finevox.write(finevox.Volume(np.pad(channel.array, 6), channel.affine), path)
    for seed in (1, 2):
        brats_case(root / "BraTS" / f"BraTS-GLI-{seed}", seed, new_naming=True)
    return root


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples(page, stand_ins, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "here"))
    for kind, code in re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        assert kind in ("sh", "python", "text", "csv")
        if kind == "python":
            exec(re.sub(r'time="\w+"', "steps=2", code), {})
        for line in re.findall(r"^(?:.*-m )?finevox (.*)", code, re.MULTILINE):
            if kind == "sh":
                status, _, messages = cli(*shlex.split(re.sub(r"--time \w+", "--steps 2", line)))
                assert status == 0, messages
            else:
                app.parse_args(shlex.split(line, comments=True), exit_on_error=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], target
