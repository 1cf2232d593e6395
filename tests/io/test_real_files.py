"""Awkward files from public test suites, each with its known answer."""

import json
from pathlib import Path

import numpy as np
import pytest

import finevox
from finevox import InputError
from finevox.labels import holds
from samples import world_points

FORMATS = Path(__file__).parents[3] / "shared" / "data" / "formats"
if not FORMATS.is_dir():
    pytest.skip("needs the real files in ../shared/data", allow_module_level=True)
CASES = json.loads((FORMATS / "expected.json").read_text())["cases"]


def each(*conditions, kinds):
    chosen = [c for c in CASES if c["expect"] in conditions and c["kind"] in kinds]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case["path"])


def assert_probes(volume, answer):
    for probe in answer["probes"]:
        index = np.linalg.solve(volume.affine, [*probe["ras"], 1])[:3]
        np.testing.assert_allclose(index, index.round(), atol=0.02)
        assert volume.array[tuple(index.round().astype(int))] == pytest.approx(
            probe["value"], abs=1e-3
        )


def assert_answer(volume, answer):
    assert list(volume.grid.shape) == answer["shape"]
    np.testing.assert_allclose(volume.affine, answer["affine_ras"], atol=2e-3)
    found = volume.array.min(), volume.array.max(), volume.array.mean(dtype=float)
    assert found == pytest.approx((answer["min"], answer["max"], answer["mean"]), abs=1e-3)
    assert_probes(volume, answer)


@each("read", "read_and_warn", kinds=("series", "multiframe", "nifti", "label", "nrrd", "mha"))
def test_read(case, caplog):
    volume = finevox.read(FORMATS / case["path"])
    assert_answer(volume, case["answer"])
    assert caplog.text or case["expect"] == "read"
    if case.get("same_grid_as_source_up_to_flips"):
        volume.aligned_to(finevox.read(FORMATS / case["source_series"]))


@each("resample_or_refuse", kinds=("series",))
def test_resampled(case, caplog):
    assert_probes(finevox.read(FORMATS / case["path"]), case["answer"])
    assert "resampled" in caplog.text


@each("ask", kinds=("series", "tree"))
def test_series_are_asked_for(case):
    with pytest.raises(InputError, match="--series"):
        finevox.read(FORMATS / case["path"])
    clean = [each for each in case["candidates"] if each.get("answer", {}).get("affine_ras")]
    assert clean
    for candidate in clean:
        assert_answer(
            finevox.read(FORMATS / case["path"], series=candidate["series_uid"]),
            candidate["answer"],
        )


@each("ask", "refuse", kinds=("nifti", "layers", "rtstruct"))
def test_refused(case, model, tmp_path):
    with pytest.raises(
        InputError, match=r"channel|--orientation|incomplete|--structure|--reference"
    ):
        if case["kind"] == "rtstruct":
            finevox.read(FORMATS / case["path"], reference=FORMATS / case["source_series"])
        else:
            finevox.predict(FORMATS / case["path"], model, tmp_path / "mask.nii")
    assert not list(tmp_path.iterdir())


@each("read", "ask", kinds=("seg", "layers"))
@pytest.mark.parametrize("with_series", [True, False])
def test_segments(case, with_series):
    reference = FORMATS / case["source_series"] if with_series and "source_series" in case else None
    for segment in case["segments"]:
        name = segment.get("label") or segment["name"]
        mask = finevox.read(FORMATS / case["path"], reference=reference, structures=[name])
        points = world_points(mask, holds(mask.array, mask.targets[0].values))
        assert len(points) == segment["voxels"]
        np.testing.assert_allclose(points.mean(axis=0), segment["centroid_ras"], atol=0.01)


@each("read", kinds=("rtstruct",))
def test_a_contour_inside_another_is_a_hole(case):
    mask = finevox.read(FORMATS / case["path"])
    outer, hole = case["rois"][0]["contours"]
    area_mm2 = mask.array.sum() * np.prod(mask.spacing_mm[:2])
    assert area_mm2 == pytest.approx(outer["area_mm2"] - hole["area_mm2"], rel=0.03)
    np.testing.assert_allclose(
        world_points(mask, mask.array).mean(axis=0), outer["centroid_ras"], atol=1
    )


def test_an_ircad_patient_works_as_it_is(shared_data):
    patient = shared_data / "native" / "3Dircadb1.17"
    facts = finevox.inspect(patient)
    assert (facts["layout"], facts["problems"]) == ("3D-IRCADb", [])
    assert finevox.read(patient).grid.shape == (512, 512, 119)
    liver = finevox.read(patient / "MASKS_DICOM.zip/MASKS_DICOM/liver")
    assert finevox.evaluate(liver, patient, targets=["liver=255:liver"]).mean() > 0.995
