import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from PIL import Image
from pydicom import uid

import finevox
from dicom_samples import write_enhanced, write_series
from finevox import InputError, OutputError, Volume
from samples import affines, assert_same_in_the_world, blobs

SCAN, MASK = blobs(0, (34, 32, 8))


@settings(max_examples=15)
@given(affines())
def test_slices_are_placed_by_position_whatever_the_tilt(tmp_path_factory, affine):
    scan = replace(SCAN, affine=affine)
    found = finevox.read(write_series(tmp_path_factory.mktemp("ct"), scan))
    assert_same_in_the_world(found, scan)
    assert found.modality == "CT"


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLosslessSV1,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_transfer_syntaxes_with_signed_pixels(tmp_path, syntax):
    assert_same_in_the_world(finevox.read(write_series(tmp_path, SCAN, syntax=syntax)), SCAN)


def test_each_slice_has_its_own_rescale(tmp_path):
    write_series(tmp_path, SCAN, each=lambda k: {"RescaleSlope": 1 + k / 4, "RescaleIntercept": -k})
    slices = np.arange(8)
    np.testing.assert_allclose(finevox.read(tmp_path).array, SCAN.array * (1 + slices / 4) - slices)


@pytest.mark.parametrize(
    ("stored", "values", "meant"),
    [
        (np.uint16(40000), {"RescaleIntercept": -1024}, 38976),
        (np.uint16(33000), {"RescaleIntercept": -32768}, 232),
        (np.int16(0x0FFF), {"BitsStored": 12, "HighBit": 11}, -1),
        (np.uint16(0x8005), {"BitsStored": 12, "HighBit": 11}, 5),
        (np.uint8(200), {"RescaleIntercept": -1000}, -800),
    ],
)
def test_stored_values_never_wrap_around(tmp_path, stored, values, meant):
    write_series(tmp_path, Volume(np.full((4, 4, 3), stored), np.eye(4)), **values)
    assert np.unique(finevox.read(tmp_path).array).tolist() == [meant]


@pytest.mark.parametrize(
    "each",
    [
        lambda _: {"SeriesInstanceUID": "", "SOPInstanceUID": "", "SOPClassUID": ""},
        lambda _: {"SeriesInstanceUID": uid.generate_uid()},
    ],
)
def test_uids_that_an_anonymiser_spoilt(tmp_path, each):
    assert_same_in_the_world(finevox.read(write_series(tmp_path, SCAN, each=each)), SCAN)


def test_scouts_copies_and_clutter_are_skipped_in_a_folder_and_its_zip(tmp_path):
    folder = write_series(tmp_path / "cd" / "a" / "b", SCAN).parent
    write_series(
        folder, MASK, slices=[0, 1], SeriesNumber=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]
    )
    shutil.copy(next((folder / "b").iterdir()), folder / "b" / "copy.dcm")
    for name in ("README.txt", "._S2", "DICOMDIR", "viewer.exe"):
        (folder / name).write_bytes(b"clutter")
    shutil.make_archive(tmp_path / "cd", "zip", tmp_path / "cd")
    for path in (tmp_path / "cd", tmp_path / "cd.zip", tmp_path / "cd.zip/a/b"):
        assert_same_in_the_world(finevox.read(path), SCAN)


def test_several_series_are_listed_and_chosen_among(tmp_path):
    write_series(tmp_path, SCAN, SeriesNumber=3, SeriesDescription="Portal")
    write_series(tmp_path, MASK, SeriesNumber=4)
    with pytest.raises(
        InputError, match=r"(?s)--series.*3: CT, 8 axial slices.*Portal.*4: CT"
    ) as caught:
        finevox.read(tmp_path)
    assert "Secret" not in str(caught.value)
    assert_same_in_the_world(finevox.read(tmp_path, series=4), MASK)
    assert_same_in_the_world(finevox.read(tmp_path, series="portal"), SCAN)


def test_two_echoes_of_one_series_are_two_volumes(tmp_path):
    for echo, volume in ((2, SCAN), (4, replace(SCAN, array=-SCAN.array))):
        write_series(
            tmp_path,
            volume,
            name=lambda k, e=echo: f"{e}_{k}",
            SeriesInstanceUID="1.2",
            EchoTime=echo,
        )
    np.testing.assert_array_equal(finevox.read(tmp_path, series="2.2").array, -SCAN.array)


def test_enhanced_multi_frame(tmp_path):
    assert_same_in_the_world(finevox.read(write_enhanced(tmp_path / "ct.dcm", SCAN)), SCAN)


def test_uneven_slices_are_resampled_and_the_user_is_told(tmp_path, caplog):
    ramp = Volume(np.broadcast_to(10 * np.arange(8, dtype=np.int16), (4, 4, 8)), np.eye(4))
    assert_same_in_the_world(
        finevox.read(write_series(tmp_path, ramp, slices=[0, 1, 3, 4, 7])), ramp
    )
    assert "resampled" in caplog.text


def test_a_long_gap_is_refused(tmp_path):
    write_series(tmp_path, Volume(np.zeros((4, 4, 99), np.int16), np.eye(4)), slices=[0, 1, 2, 98])
    with pytest.raises(InputError, match="slices are missing"):
        finevox.read(tmp_path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEG2000Lossless])
@pytest.mark.parametrize("kept", [-40, 500])
def test_a_cut_slice_is_refused_by_name(tmp_path, syntax, kept):
    path = write_series(tmp_path, SCAN, syntax=syntax, name=str) / "7"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="7: is incomplete"):
        finevox.read(tmp_path)


def test_a_huge_claim_is_refused(tmp_path):
    with pytest.raises(InputError, match="the limit is"):
        finevox.read(write_series(tmp_path, SCAN, Rows=40000, Columns=40000))


def test_no_slice_is_overwritten(tmp_path):
    write_series(tmp_path, SCAN, name=lambda k: f"{k}.dcm")
    with pytest.raises(OutputError, match="is an input"):
        finevox.write(MASK, tmp_path / "3.dcm", format="rtstruct", reference=tmp_path)
    assert pydicom.dcmread(tmp_path / "3.dcm").Modality == "CT"


def write_pngs(folder, name):
    folder.mkdir()
    for index in range(8):
        Image.fromarray(MASK.array[:, :, index].T).save(folder / f"{name(index)}.png")
    return folder


@pytest.mark.parametrize(
    ("dicom_name", "png_name", "number"),
    [
        (lambda k: f"{k * 5 % 8}.dcm", lambda k: k * 5 % 8, lambda k: 1),
        (lambda k: f"IM{20 - k}", lambda k: f"gt_{12 - k}", lambda k: 8 - k),
        (lambda k: f"{k * 5 % 8}.dcm", lambda k: f"gt_{k + 5}", lambda k: k),
    ],
)
def test_png_slices_pair_by_name_or_by_order(tmp_path, dicom_name, png_name, number):
    series = write_series(
        tmp_path / "ct", SCAN, name=dicom_name, each=lambda k: {"InstanceNumber": number(k)}
    )
    pngs = write_pngs(tmp_path / "labels", png_name)
    assert_same_in_the_world(finevox.read(pngs, reference=series), MASK)
    assert_same_in_the_world(finevox.read(pngs), MASK)


def test_png_slices_of_unclear_order_are_refused(tmp_path):
    series = write_series(tmp_path / "ct", SCAN, name=lambda k: f"IM{20 - k}")
    with pytest.raises(InputError, match="no single order"):
        finevox.read(write_pngs(tmp_path / "labels", str), reference=series)


def test_two_ct_phases_are_not_interleaved(tmp_path):
    write_series(tmp_path / "phases", SCAN, each=lambda k: {"AcquisitionNumber": k % 2})
    with pytest.raises(InputError, match="2 series"):
        finevox.read(tmp_path / "phases")
    write_series(tmp_path / "blocks", SCAN, each=lambda k: {"AcquisitionNumber": k // 4})
    assert_same_in_the_world(finevox.read(tmp_path / "blocks"), SCAN)
