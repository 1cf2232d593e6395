import gzip
import zipfile
from dataclasses import replace

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

import finevox
from finevox import InputError, OutputError, Target, Volume
from finevox.io import nifti
from samples import affines, assert_same_in_the_world, blobs, turns

ENDINGS = [".nii", ".nii.gz", ".nrrd", ".mha"]
VOXELS = np.random.default_rng(0).integers(0, 120, (5, 6, 7))


def from_itk(image):
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine[:3, 3] = image.GetOrigin()
    return Volume(sitk.GetArrayFromImage(image).T, np.diag([-1, -1, 1, 1]) @ affine)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("Größe 日本")


@pytest.mark.parametrize("ending", [*ENDINGS, ".seg.nrrd"])
@settings(max_examples=15)
@given(affines(), turns, st.sampled_from(["u1", "i2", ">u2", "i8", "f4", "f8"]))
def test_every_voxel_returns_to_its_place(folder, ending, affine, turn, dtype):
    volume = Volume(VOXELS.astype(dtype), affine)
    finevox.write(volume.reoriented(turn), folder / f"round{ending}")
    assert_same_in_the_world(finevox.read(folder / f"round{ending}"), volume)


@pytest.mark.parametrize("ending", [*ENDINGS, ".mhd", ".nhdr"])
@settings(max_examples=8)
@given(affines(shear=False), st.booleans())
def test_simpleitk_agrees_both_ways(tmp_path_factory, ending, affine, compressed):
    folder, volume = (
        tmp_path_factory.mktemp("itk"),
        Volume(VOXELS.astype(np.int16), affine, modality="CT"),
    )
    ours = folder / f"ours{ending if ending in ENDINGS else '.mha'}"
    finevox.write(volume, ours)
    image = sitk.ReadImage(ours)
    assert_same_in_the_world(from_itk(image), volume)
    sitk.WriteImage(image, folder / f"theirs{ending}", compressed)
    assert_same_in_the_world(finevox.read(folder / f"theirs{ending}"), volume)


@pytest.mark.parametrize("ending", [*ENDINGS, ".seg.nrrd"])
def test_names_and_targets_travel_with_a_mask(tmp_path, ending):
    known = {
        "label_names": {5: "Leber (groß) 100%", 9: "腫瘍"},
        "targets": (Target("all", (5, 9)),),
    }
    finevox.write(replace(blobs(0)[1], **known), tmp_path / f"MASK{ending.upper()}")
    mask = finevox.read(tmp_path / f"MASK{ending.upper()}")
    assert {"label_names": mask.label_names, "targets": mask.targets} == known


@pytest.mark.parametrize("ending", ENDINGS)
def test_channels_return_in_their_order(tmp_path, ending):
    volume = Volume(np.stack([VOXELS, -VOXELS], axis=3), np.eye(4), channel_names=("b", "a"))
    finevox.write(volume, tmp_path / f"two{ending}")
    back = finevox.read(tmp_path / f"two{ending}")
    np.testing.assert_array_equal(back.array, volume.array)
    assert back.channel_names == ("b", "a")


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("kept", [0, 0.01, 0.6, 0.99])
def test_a_cut_file_is_refused_by_name(tmp_path, ending, kept):
    path = tmp_path / f"cut{ending}"
    finevox.write(blobs(0)[0], path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"cut{ending}: is incomplete"):
        finevox.read(path)


def test_a_wrong_checksum_in_a_metaimage_is_noticed(tmp_path):
    finevox.write(blobs(0)[0], path := tmp_path / "x.mha")
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(InputError, match="incomplete"):
        finevox.read(path)


def test_a_flipped_bit_in_gzip_is_noticed(tmp_path):
    content = bytearray(gzip.compress(nib.Nifti1Image(VOXELS, np.eye(4), dtype="i2").to_bytes(), 0))
    content[-50] ^= 1
    (tmp_path / "x.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match="incomplete"):
        finevox.read(tmp_path / "x.nii.gz")


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED, zipfile.ZIP_BZIP2])
def test_a_zip_is_read_and_a_flipped_bit_in_it_is_noticed(tmp_path, method):
    scan, path = blobs(0)[0], tmp_path / "cd.zip"
    finevox.write(scan, tmp_path / "ct.nii")
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.write(tmp_path / "ct.nii", "ct.nii")
    np.testing.assert_array_equal(finevox.read(path / "ct.nii"), scan)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"damaged|cannot be read"):
        finevox.read(path / "ct.nii")


def test_a_huge_claim_is_refused_from_the_header_alone(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(300))
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 9999 9999 9999\nencoding: raw\n\n"
    )
    (tmp_path / "a.mha").write_text(
        "NDims = 3\nDimSize = 9999 9999 9999\nElementDataFile = LOCAL\n"
    )
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("slice", b"x")
        archive.getinfo("slice").file_size = 1 << 40
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="the limit is"):
            finevox.read(path)


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
def test_nifti_scaling_units_and_a_spare_axis(tmp_path, kind):
    image = kind(VOXELS[..., None] * 0.37 - 1000, np.diag([0.001, 0.002, 0.003, 1]), dtype=np.uint8)
    image.header.set_xyzt_units("meter")
    nib.save(image, tmp_path / "x.nii.gz")
    volume = finevox.read(tmp_path / "x.nii.gz")
    np.testing.assert_allclose(
        volume.array, nib.load(tmp_path / "x.nii.gz").get_fdata()[..., 0], atol=1e-3
    )
    assert volume.spacing_mm == pytest.approx((1, 2, 3))


def test_the_sform_wins_and_both_transforms_reach_the_output(tmp_path, caplog):
    image = nib.Nifti1Image(VOXELS, nib.affines.from_matvec(np.eye(3), [10, 0, 0]), dtype="i2")
    image.set_qform(np.eye(4), code=1, update_affine=False)
    image.header["descrip"] = b"Secret^Patient"
    nib.save(image, tmp_path / "in.nii")
    assert finevox.convert(tmp_path / "in.nii", tmp_path / "out.nii").affine[0, 3] == 10
    assert "qform and sform" in caplog.text
    header = nib.load(tmp_path / "out.nii").header
    assert (header.get_qform()[0, 3], header.get_sform()[0, 3]) == (0, 10)
    assert b"Secret" not in (tmp_path / "out.nii").read_bytes()


def test_an_unstated_orientation_is_asked_for(tmp_path):
    nib.save(nib.Nifti1Image(VOXELS, None, dtype="i2"), tmp_path / "x.nii")
    nrrd.write(str(tmp_path / "x.nrrd"), VOXELS)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="--orientation"):
            finevox.read(path)
        assert nib.aff2axcodes(finevox.read(path, orientation="psl").affine) == ("P", "S", "L")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    (tmp_path / "x.nii").write_bytes(b"old")
    monkeypatch.setattr(nifti, "write_voxels", full_disk)
    with pytest.raises(OutputError, match="No space left"):
        finevox.write(blobs(0)[0], tmp_path / "x.nii")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("name", "format", "cause"),
    [
        ("x.png", None, "gives no format"),
        ("x.dcm", None, "--format"),
        ("x.nii", "nrrd", "must end in"),
        ("x.seg.dcm", None, "--reference"),
    ],
)
def test_an_output_that_cannot_be_made_is_refused(tmp_path, name, format, cause):
    with pytest.raises(finevox.FinevoxError, match=cause):
        finevox.write(blobs(0)[1], tmp_path / name, format=format)
    assert not list(tmp_path.iterdir())


def write_layers(path, layers, affine_lps_origin=(0, 0, 0)):
    header = {
        "space": "LPS",
        "space directions": [[np.nan] * 3, *np.diag([-1.0, -1, 1])],
        "space origin": affine_lps_origin,
    }
    for index, name in enumerate(layers):
        fields = {"ID": name, "Name": name, "Layer": index, "LabelValue": 1, "Color": "1 0 0.2"}
        header |= {f"Segment{index}_{key}": str(value) for key, value in fields.items()}
    nrrd.write(
        str(path), np.reshape(list(layers.values()), (len(layers), -1, 1, 1)).astype("u1"), header
    )
    return path


def test_a_segment_inside_another_stays_part_of_it(tmp_path):
    mask = finevox.read(
        write_layers(tmp_path / "x.seg.nrrd", {"tumour": [0, 1, 0, 0], "liver": [1, 1, 1, 0]})
    )
    assert mask.array.ravel().tolist() == [2, 1, 2, 0]
    assert mask.targets == (Target("tumour", (1,)), Target("liver", (1, 2)))
    assert mask.label_colours[1] == (255, 0, 51)


def test_a_partial_overlap_needs_a_choice_in_which_the_later_wins(tmp_path):
    path = write_layers(tmp_path / "x.seg.nrrd", {"vein": [0, 0, 1, 1], "liver": [1, 1, 1, 0]})
    with pytest.raises(InputError, match="overlap in part"):
        finevox.read(path)
    assert finevox.read(path, structures=["Liver", "vein"]).array.ravel().tolist() == [1, 1, 2, 2]
    assert finevox.read(path, structures=["vein", "liver"]).array.ravel().tolist() == [2, 2, 2, 1]
    with pytest.raises(InputError, match="Did you mean 'liver'"):
        finevox.read(path, structures=["livr"])


def test_a_cropped_segmentation_fills_out_to_its_scan(tmp_path):
    path = write_layers(tmp_path / "x.seg.nrrd", {"liver": [1, 1]}, (-2, 0, 0))
    mask = finevox.read(path, reference=Volume(np.zeros((5, 1, 1)), np.eye(4)))
    assert mask.array.ravel().tolist() == [0, 0, 1, 1, 0]


def test_one_file_for_each_structure(tmp_path):
    truth = blobs(0)[1]
    for value, name in ((5, "ball"), (9, "brick")):
        finevox.write(
            Volume(truth.array == value, truth.affine), tmp_path / "parts" / f"{name}.nii.gz"
        )
    assert finevox.read(tmp_path / "parts").label_names == {1: "ball", 2: "brick"}
    assert (
        finevox.evaluate(
            replace(truth, label_names={5: "ball", 9: "brick"}), tmp_path / "parts"
        ).mean()
        == 1
    )
