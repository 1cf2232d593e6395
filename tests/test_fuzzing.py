"""Our own readers, on damaged input: each gives a result or a `FinevoxError`, and nothing else."""

import json
from contextlib import suppress

import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

import finevox
from dicom_samples import write_series
from finevox import FinevoxError
from samples import blobs

odd_values = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        1,
        2,
        7,
        10**6,
        10**30,
        1e-30,
        0.5,
        "",
        "x",
        "all",
        [],
        [0],
        [1, 1],
        [0, 0, 0],
        {},
    ]
)


def damaged(text, alphabet):
    """`text`, with a few spans replaced."""

    def spliced(edits):
        result = text
        for start, length, new in edits:
            result = result[:start] + new + result[start + length :]
        return result

    edit = st.tuples(st.integers(0, len(text)), st.integers(0, 12), st.text(alphabet, max_size=4))
    return st.lists(edit, min_size=1, max_size=4).map(spliced)


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        yield (*path, key)
        if isinstance(child, dict | list):
            yield from places(child, (*path, key))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@settings(max_examples=200)
@given(st.data())
def test_a_manifest(dataset, folder, data):
    for name in ("imagesTr", "labelsTr"):
        with suppress(FileExistsError):
            (folder / name).symlink_to(dataset / name)
    rows = [f"c{n},p{n},imagesTr/case_{n}.nii.gz,labelsTr/case_{n}.nii.gz" for n in range(2)]
    text = "\n".join(["case,patient,image,label", *rows])
    (folder / "cases.csv").write_text(data.draw(damaged(text, ',;\t"\n\r\0 ./\\é~*')), "utf-8")
    with suppress(FinevoxError):
        assert finevox.inspect(folder / "cases.csv")["cases"] >= 1


@settings(max_examples=200)
@given(damaged(finevox.load_recipe("gfcn-paper").to_toml(), '[]=",.-e0\n#\0 infa'))
def test_a_recipe(folder, text):
    (folder / "recipe.toml").write_text(text)
    with suppress(FinevoxError):
        recipe = finevox.load_recipe(folder / "recipe.toml")
        assert finevox.Recipe.model_validate(recipe.model_dump()) == recipe


@settings(max_examples=250)
@given(st.data())
def test_a_models_metadata(model, folder, data):
    info = part = model.info.model_dump(mode="json", exclude={"provenance"})
    *path, key = data.draw(st.sampled_from(list(places(info))))
    for step in path:
        part = part[step]
    part[key] = data.draw(odd_values)
    weights = {name: each.contiguous() for name, each in model.weights.items()}
    save_file(weights, folder / "model.safetensors", {"finevox": json.dumps(info)})
    with suppress(FinevoxError):
        mask = finevox.load_model(folder, backend="torch").segment(blobs(0, (12, 12, 12))[0])
        assert mask.array.shape == (12, 12, 12)


TAGS = [
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "PixelSpacing",
    "RescaleSlope",
    "RescaleIntercept",
    "SliceThickness",
    "InstanceNumber",
    "NumberOfFrames",
]
numbers = st.lists(st.sampled_from(["0", "1", "-1", "2", "1e-9", "1e12", "0.7071"]), max_size=7)


@settings(max_examples=120)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.sampled_from(TAGS), numbers), min_size=1, max_size=4)
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_slice_stacking(folder, edits):
    files = sorted(write_series(folder / "ct", blobs(0, (6, 6, 4))[0]).iterdir())
    for index, tag, values in edits:
        for path in files if index == 4 else [files[index]]:
            header = pydicom.dcmread(path)
            header.add_new(tag, "DS", values)
            header.save_as(path)
    with suppress(FinevoxError):
        assert finevox.read(folder / "ct").array.shape[:2] == (6, 6)
