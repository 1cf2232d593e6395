import shutil
import subprocess
from dataclasses import replace

import highdicom as hd
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon

import finevox
from dicom_samples import write_enhanced, write_series
from finevox import InputError, Target, Volume
from finevox.io.dicom import contours
from samples import affines, assert_same_in_the_world, blobs, turns

ENDINGS = [".seg.dcm", ".rtstruct.dcm"]
SCAN, MASK = blobs(0, (20, 18, 8))
MASK.array[1:8, 1:8, 0], MASK.array[3:6, 3:6, 0], MASK.array[4, 4, 0] = (
    5,
    0,
    5,
)  # an island in a hole
MASK = replace(MASK, label_names={5: "Leber groß", 9: "tumour"}, label_colours={5: (200, 40, 40)})
BLANK = dict.fromkeys(
    (
        "SOPInstanceUID",
        "SOPClassUID",
        "SeriesInstanceUID",
        "FrameOfReferenceUID",
        "StudyInstanceUID",
    ),
    "",
)


@pytest.mark.parametrize("ending", ENDINGS)
@settings(max_examples=10)
@given(affines(), turns, st.sampled_from([{}, BLANK]))
def test_every_voxel_returns_to_its_place(tmp_path_factory, ending, affine, turn, values):
    folder, mask = tmp_path_factory.mktemp("labels"), replace(MASK, affine=affine)
    series = write_series(folder / "ct", replace(SCAN, affine=affine), **values)
    finevox.write(mask.reoriented(turn), folder / f"x{ending}", reference=series)
    for reference in (series, mask.reoriented(turn)):
        back = finevox.read(folder / f"x{ending}", reference=reference)
        assert_same_in_the_world(back, mask)
    assert back.label_names == mask.label_names
    np.testing.assert_allclose(back.label_colours[5], (200, 40, 40), atol=1)


@pytest.mark.parametrize("ending", ENDINGS)
def test_nested_targets_return_whole(tmp_path, ending):
    mask = replace(
        MASK, targets=(Target("liver", (5, 9)), Target("tumour", (9,)), Target("none", (7,)))
    )
    finevox.write(
        mask, tmp_path / f"x{ending}", reference=write_enhanced(tmp_path / "ct.dcm", SCAN)
    )
    back = finevox.read(tmp_path / f"x{ending}", reference=tmp_path / "ct.dcm")
    assert_same_in_the_world(back, mask)
    assert back.targets == mask.targets


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_empty_mask_is_written(tmp_path, ending):
    series = write_series(tmp_path / "ct", SCAN)
    finevox.write(Volume(0 * MASK.array, MASK.affine), tmp_path / f"x{ending}", reference=series)
    assert not finevox.read(tmp_path / f"x{ending}", reference=series).array.any()


@pytest.mark.parametrize("ending", ENDINGS)
def test_outputs_go_back_onto_uneven_slices(tmp_path, ending):
    kept = [0, 1, 3, 4, 7]
    series = write_series(tmp_path / "ct", SCAN, slices=kept)
    finevox.write(MASK, tmp_path / f"x{ending}", reference=series)
    images = {pydicom.dcmread(path).SOPInstanceUID for path in series.iterdir()}
    written = pydicom.dcmread(tmp_path / f"x{ending}").iterall()
    assert (
        len(images & {each.value for each in written if each.keyword == "ReferencedSOPInstanceUID"})
        == 5
    )
    back = finevox.read(tmp_path / f"x{ending}", reference=series)
    np.testing.assert_array_equal(back.array[..., kept], MASK.array[..., kept])


def test_highdicom_reads_our_seg(tmp_path):
    series = write_series(tmp_path / "ct", SCAN, name=str)
    finevox.write(MASK, tmp_path / "x.seg.dcm", reference=series)
    images = [pydicom.dcmread(series / str(index)).SOPInstanceUID for index in range(8)]
    pixels = hd.seg.segread(tmp_path / "x.seg.dcm").get_pixels_by_source_instance(
        images, combine_segments=True
    )
    np.testing.assert_array_equal(np.array([0, 5, 9])[pixels].T, MASK.array)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_we_read_highdicoms_seg_on_other_axes(tmp_path, kind):
    series = write_series(
        tmp_path / "ct", SCAN, PatientBirthDate="", PatientSex="", AccessionNumber=""
    )
    volume = hd.Volume(
        (MASK.array == 5).astype(np.uint8), np.diag([-1, -1, 1, 1]) @ MASK.affine, "PATIENT"
    )
    code = pydicom.sr.coding.Code("85756007", "SCT", "Tissue")
    hd.seg.Segmentation(
        [pydicom.dcmread(path) for path in series.iterdir()],
        volume.to_patient_orientation("HRP")[:, 1:],
        kind,
        [hd.seg.SegmentDescription(1, "ball", code, code, "MANUAL")],
        *(hd.UID(), 1, hd.UID(), 1, "x", "x", "x", "x"),
    ).save_as(tmp_path / "theirs.dcm")
    back = finevox.read(tmp_path / "theirs.dcm", reference=series)
    assert_same_in_the_world(back, Volume(MASK.array == 5, MASK.affine))
    assert finevox.read(tmp_path / "theirs.dcm").array.sum() == np.sum(MASK.array == 5)


@pytest.mark.skipif(not shutil.which("plastimatch"), reason="needs plastimatch")
def test_plastimatch_reads_our_rtstruct(tmp_path):
    affine = np.diag([-2.0, -1.5, 3, 1])
    finevox.write(replace(SCAN, affine=affine), tmp_path / "ct.mha")
    mask = replace(MASK, affine=affine, label_names={5: "ball", 9: "brick"}, targets=())
    series = write_series(tmp_path / "ct", replace(SCAN, affine=affine))
    finevox.write(mask, tmp_path / "x.rt.dcm", reference=series)
    options = "--input x.rt.dcm --fixed ct.mha --output-prefix out --xor-contours"
    subprocess.run(
        ["plastimatch", "convert", *options.split()], cwd=tmp_path, check=True, capture_output=True
    )
    for value, name in mask.label_names.items():
        assert_same_in_the_world(
            finevox.read(tmp_path / f"out/{name}.mha"), Volume(MASK.array == value, affine)
        )


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools")
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("values", [{}, BLANK])
def test_dciodvfy_finds_no_error(tmp_path, ending, values):
    finevox.write(
        MASK, tmp_path / f"x{ending}", reference=write_series(tmp_path / "ct", SCAN, **values)
    )
    report = subprocess.run(
        ["dciodvfy", tmp_path / f"x{ending}"], capture_output=True, text=True
    ).stderr
    assert "Segmentation" in report or "RTStructureSet" in report
    assert [line for line in report.splitlines() if "Error" in line] == []


@pytest.mark.parametrize("ending", ENDINGS)
def test_labels_of_another_series_are_refused(tmp_path, ending):
    finevox.write(
        MASK,
        tmp_path / f"x{ending}",
        reference=write_series(tmp_path / "ct", SCAN, FrameOfReferenceUID="1.2"),
    )
    fewer = write_series(tmp_path / "fewer", SCAN, slices=[5, 6, 7], FrameOfReferenceUID="1.2")
    for other in (fewer, write_series(tmp_path / "other", SCAN)):
        with pytest.raises(InputError, match="--reference"):
            finevox.read(tmp_path / f"x{ending}", reference=other)


def test_an_rtstruct_finds_the_series_beside_it(tmp_path):
    finevox.write(MASK, write_series(tmp_path, SCAN) / "x.rt.dcm", reference=tmp_path)
    assert_same_in_the_world(finevox.read(tmp_path / "x.rt.dcm"), MASK)
    assert_same_in_the_world(finevox.read(tmp_path), SCAN)


@given(st.integers(0, 10**6))
def test_filling_agrees_with_matplotlib_and_undoes_tracing(seed):
    random = np.random.default_rng(seed)
    triangle = random.uniform(-5, 20, (3, 2)).round(3)
    centres = np.argwhere(np.ones((12, 15)))[:, ::-1]
    expected = Polygon(triangle).contains_points(centres).reshape(12, 15)
    np.testing.assert_array_equal(contours.fill([triangle], (12, 15)), expected)
    speckle = random.random((12, 15)) < 0.5
    np.testing.assert_array_equal(contours.fill(contours.trace(speckle), (12, 15)), speckle)


@pytest.mark.parametrize("ending", ENDINGS)
def test_labels_of_a_thicker_series_of_the_same_scan_are_refused(tmp_path, ending):
    thick = write_series(tmp_path / "thick", SCAN, slices=[0, 2, 4, 6], FrameOfReferenceUID="1.2")
    mask = Volume(np.ones((20, 18, 4), np.uint8), finevox.read(thick).affine)
    finevox.write(mask, tmp_path / f"x{ending}", reference=thick)
    thin = write_series(tmp_path / "thin", SCAN, FrameOfReferenceUID="1.2")
    with pytest.raises(InputError, match="--reference"):
        finevox.read(tmp_path / f"x{ending}", reference=thin)


def test_a_seg_beside_a_nifti_scan_is_not_taken_for_the_scan(tmp_path):
    finevox.write(MASK, tmp_path / "case/x.seg.dcm", reference=write_series(tmp_path / "ct", SCAN))
    finevox.write(SCAN, tmp_path / "case/ct.nii")
    assert_same_in_the_world(finevox.read(tmp_path / "case"), SCAN)
