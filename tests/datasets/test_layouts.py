import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import finevox
from dicom_samples import write_series
from finevox import InputError, Volume
from finevox.datasets.splits import SplitRule, choose_split
from samples import assert_same_in_the_world, blobs, brats_case, decathlon

SCAN, MASK = blobs(0)


def targets(dataset):
    return [str(target) for target in dataset.targets]


def label_of(case):
    return case.read_label(case.read_image())


def test_nnunet_raw_with_regions_an_ignore_label_and_channels_on_other_grids(tmp_path):
    labels = {"background": 0, "whole": [5, 9], "core": 9, "ignore": 10}
    (tmp_path / "dataset.json").write_text(
        json.dumps({"channel_names": {"1": "T2", "0": "T1"}, "labels": labels})
    )
    finevox.write(SCAN, tmp_path / "imagesTr/a_0000.nrrd")
    shifted = SCAN.affine @ np.array([[1, 0, 0, -1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    finevox.write(
        Volume(np.pad(SCAN.array, ((1, 1), (0, 0), (0, 0))), shifted),
        tmp_path / "imagesTr/a_0001.nrrd",
    )
    finevox.write(MASK, tmp_path / "labelsTr/a.nrrd")
    dataset = finevox.open_dataset(tmp_path)
    assert (dataset.channel_names, dataset.modality, dataset.ignore_label) == (
        ("T1", "T2"),
        "MR",
        10,
    )
    assert targets(dataset) == ["whole=5,9", "core=9"]
    np.testing.assert_allclose(dataset.cases[0].read_image().array[..., 1], SCAN.array, atol=1e-3)


def test_the_decathlons_brain_labels_form_the_same_regions(tmp_path):
    names = {1: "edema", 2: "non-enhancing tumor", 3: "enhancing tumour"}
    assert targets(finevox.open_dataset(decathlon(tmp_path, 1, names))) == [
        "WT=1,2,3",
        "TC=2,3",
        "ET=3",
    ]


def test_brats_keeps_its_own_values_unless_conventions_mix(tmp_path):
    brats_case(tmp_path / "HGG" / "BraTS19_A", 0, new_naming=False)
    assert targets(finevox.open_dataset(tmp_path))[2] == "ET=4"
    brats_case(tmp_path / "BraTS-GLI-1", 0, new_naming=True)
    old, new = finevox.open_dataset(tmp_path).cases
    np.testing.assert_array_equal(old.read_image().array, new.read_image().array)
    np.testing.assert_array_equal(label_of(old).array, label_of(new).array)
    assert label_of(old).array.max() == 3


@pytest.fixture
def ircad(tmp_path):
    organ = MASK.array > 0
    vein = np.zeros_like(organ)
    vein[:, 10:12, 8:10] = True
    for number in (1, 2):
        patient = tmp_path / "3Dircadb1" / f"3Dircadb1.{number}"
        write_series(patient / "PATIENT_DICOM", blobs(number)[0])
        masks = {"liver": organ, "portalvein": vein} | (
            {"livertumor01": MASK.array == 9} if number == 1 else {}
        )
        for name, inside in masks.items():
            write_series(
                patient / "MASKS_DICOM" / name,
                Volume(inside * np.uint8(255 if number == 1 else 1), MASK.affine),
            )
    return tmp_path / "3Dircadb1", vein


@pytest.mark.parametrize("zipped", [False, True])
def test_ircad(ircad, zipped):
    root, vein = ircad
    if zipped:
        for folder in [*root.glob("*/*_DICOM"), root]:
            shutil.make_archive(folder, "zip", folder.parent, folder.name)
            shutil.rmtree(folder)
        root = root.with_suffix(".zip")
    dataset = finevox.open_dataset(root)
    assert [case.name for case in dataset.cases] == ["3Dircadb1.1", "3Dircadb1.2"]
    assert targets(dataset) == ["liver=1,2", "tumour=2"]
    np.testing.assert_array_equal(
        label_of(dataset.cases[0]).array, np.searchsorted([0, 5, 9], MASK.array)
    )
    np.testing.assert_array_equal(label_of(dataset.cases[1]).array, MASK.array > 0)
    chosen = finevox.open_dataset(root, structures=["liver", "portalvein"])
    np.testing.assert_array_equal(
        label_of(chosen.cases[0]).array, np.where(vein, 2, MASK.array > 0)
    )


def test_chaos(tmp_path):
    def study(folder, phases, pixels):
        for offset, phase in enumerate(phases):
            write_series(
                folder / "DICOM_anon" / phase,
                SCAN,
                name=lambda k, o=offset: f"IMG-{40 - 2 * k - o:05}.dcm",
            )
        (folder / "Ground").mkdir()
        for k in range(18):
            Image.fromarray(pixels[:, :, k].T).save(folder / "Ground" / f"GT_{17 - k:03}.png")

    study(tmp_path / "CT/1", [""], MASK.array == 5)
    study(tmp_path / "MR/2/T1DUAL", ["InPhase", "OutPhase"], (MASK.array == 5) * np.uint8(63))
    study(tmp_path / "MR/2/T2SPIR", [""], (MASK.array == 5) * np.uint8(63))
    with pytest.raises(InputError, match="CT or its MR"):
        finevox.open_dataset(tmp_path)
    ct, mr = finevox.open_dataset(tmp_path / "CT"), finevox.open_dataset(tmp_path / "MR")
    assert [(c.name, c.patient) for c in mr.cases] == [
        (f"2_{n}", "2") for n in ("T1DUAL_InPhase", "T1DUAL_OutPhase", "T2SPIR")
    ]
    for case in (*ct.cases, *mr.cases):
        mask = label_of(case)
        assert mask.label_names[mask.array.max()] == "liver"
        np.testing.assert_array_equal(mask.array > 0, MASK.array == 5)


@pytest.mark.parametrize(
    ("images", "label", "channels"),
    [
        (["a.nii.gz"], "a.mha", 1),
        (["volume-3.nii"], "segmentation-3.nii", 1),
        (["img0001.nii"], "label0001.nii", 1),
        (["case_0001.nii"], "case_0001_seg.nii", 1),
        (["a_0000.nii", "a_0001.nii"], "a.nii", 2),
        (["a_T2.nii", "a_FLAIR.nii"], "a_mask.nii", 2),
    ],
)
def test_plain_folders_pair_by_name(tmp_path, images, label, channels):
    for name in images:
        finevox.write(SCAN, tmp_path / "Images" / name)
    finevox.write(MASK, tmp_path / "labels" / label)
    (case,) = finevox.open_dataset(tmp_path).cases
    assert case.read_image().channels == channels
    assert_same_in_the_world(label_of(case), MASK)


def test_structures_that_files_number_differently_are_matched_by_name(tmp_path):
    for name, order, ending in (
        ("a", (1, 2), ".rt.dcm"),
        ("b", (2, 1), ".seg.dcm"),
        ("c", (7, 3), ".seg.nrrd"),
    ):
        series = write_series(tmp_path / "images" / name, blobs(ord(name))[0])
        labels = np.select([MASK.array == 5, MASK.array == 9], order, 0)
        mask = Volume(
            labels, MASK.affine, label_names=dict(zip(order, ("ball", "brick"), strict=True))
        )
        finevox.write(mask, tmp_path / "labels" / f"{name}{ending}", reference=series)
    for case in finevox.open_dataset(tmp_path).cases:
        np.testing.assert_array_equal(label_of(case).array, np.searchsorted([0, 5, 9], MASK.array))
    assert finevox.inspect(tmp_path)["targets"]["brick"] == {"values": [2], "cases": 3}


@pytest.mark.parametrize(
    "text",
    [
        "image,label,patient\nct/a.nii,gt/a.nii,7\nct/b.nii,gt/b.nii,7\n",
        "\ufeffOur scans;;;\r\n;;;\r\nPatient ID;Image Path;Mask;Notes\r\n"
        "007;ct\\a.nii;gt\\a.nii;fine, thanks\r\n;;;\r\n7; ct/b.nii ;gt/b.nii;\r\n",
        'sep=\t\n\tIMAGE\tLABEL\tSubject\n1\t"ct/a.nii"\tgt/a.nii\t7\n2\tct/b.nii\tgt/b.nii\t7',
    ],
)
def test_a_manifest_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    found = [
        (c.name, c.images, c.label, c.patient)
        for c in finevox.open_dataset(tmp_path / "list.csv").cases
    ]
    assert found == [(n, (tmp_path / f"ct/{n}.nii",), tmp_path / f"gt/{n}.nii", "7") for n in "ab"]


def test_a_manifest_with_channels_and_equal_file_names(tmp_path):
    (tmp_path / "list.csv").write_text(
        "FLAIR,T1c,seg\n" + "".join(f"{n}/flair.nii,{n}/t1c.nii,{n}/seg.nii\n" for n in "ab")
    )
    dataset = finevox.open_dataset(tmp_path / "list.csv")
    assert (dataset.channel_names, dataset.modality) == (("flair", "t1ce"), "MR")
    assert [case.name for case in dataset.cases] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.nii,b.nii\n", "no header row"),
        ("image,label\n,b.nii\n", "line 2: the cell under 'image' is empty"),
        ("image,label,mask\na.nii,b.nii,c.nii\n", "'label' and 'mask'"),
        ("image,label\na,1.nii,b.nii\n", "line 2: has more cells"),
        ("case,image\nx,a.nii\nx,b.nii\n", "two cases are named x"),
        ("case,image\n../x,a.nii\n", "slash"),
    ],
)
def test_an_unclear_manifest_is_refused(tmp_path, text, cause):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        finevox.open_dataset(tmp_path / "list.csv")


def test_folds_and_the_test_set_keep_each_patient_on_one_side(tmp_path):
    (tmp_path / "list.csv").write_text(
        "image,patient\n" + "".join(f"{n}.nii,{n % 10}\n" for n in range(30))
    )
    dataset = finevox.open_dataset(tmp_path / "list.csv")
    split = choose_split(dataset, SplitRule(cv=4, test=0.2), seed=3)
    parts = [split.test, *(fold.val for fold in split.folds)]
    assert sorted(int(name) for part in parts for name in part) == list(range(30))
    assert [len({int(name) % 10 for name in part}) for part in parts] == [2] * 5
    assert all(len(fold.train) == 18 for fold in split.folds)
    (tmp_path / "splits_final.json").write_text('[{"train": ["0"], "val": ["10"]}]')
    with pytest.raises(InputError, match="also trains on"):
        choose_split(dataset, SplitRule(), seed=0)


def test_a_datasets_own_split_is_used_if_it_has_enough_folds(tmp_path):
    dataset = finevox.open_dataset(decathlon(tmp_path, 4))
    (tmp_path / "splits_final.json").write_text('[{"train": ["case_0"], "val": ["case_3"]}]')
    assert choose_split(dataset, SplitRule(), 0).folds[0].val == ("case_3",)
    assert len(choose_split(dataset, SplitRule(cv=2), 0).folds[0].train) == 2
    assert len(choose_split(dataset, SplitRule(fold="all"), 0).folds[0].train) == 4
    with pytest.raises(InputError, match="no fold 1"):
        choose_split(dataset, SplitRule(fold=1), 0)


def test_the_first_papers_split(tmp_path):
    for number in range(1, 21):
        (tmp_path / f"3Dircadb1.{number}" / "PATIENT_DICOM").mkdir(parents=True)
    split = choose_split(finevox.open_dataset(tmp_path), finevox.load_recipe("gfcn-paper").split, 0)
    parts = (split.folds[0].train, split.folds[0].val, split.test)
    assert [[int(name.split(".")[1]) for name in part] for part in parts] == [
        list(range(1, 17)),
        [17, 18],
        [19, 20],
    ]


def test_inspect_reports_every_problem_at_once(tmp_path, cli):
    root = decathlon(tmp_path, 12)

    def spoil(number, kind, **change):
        finevox.write(
            replace(blobs(number)[kind == "labels"], **change),
            root / f"{kind}Tr/case_{number}.nii.gz",
        )

    (root / "imagesTr/case_0.nii.gz").unlink()
    spoil(1, "labels", affine=np.diag([2, 2, 3, 1]))
    spoil(2, "labels", array=MASK.array + (MASK.array == 9))
    spoil(3, "labels", array=0 * MASK.array)
    spoil(5, "images", array=blobs(4)[0].array)
    spoil(6, "images", affine=np.diag([2, 2, 20, 1]))
    spoil(6, "labels", affine=np.diag([2, 2, 20, 1]))
    spoil(7, "images", array=SCAN.array + 1024)
    status, output, _ = cli("inspect", root, "--json")
    problems = {each["case"]: each["message"] for each in json.loads(output)["problems"]}
    causes = {
        0: "missing",
        1: "not lie on the grid",
        2: "values 10",
        3: "empty",
        5: "same scan as case_4",
        6: "voxels of",
        7: "runs from",
    }
    assert status == 1
    assert len(problems) == len(causes)
    assert all(cause in problems[f"case_{number}"] for number, cause in causes.items())


def test_scans_of_one_brats_patient_belong_together(tmp_path):
    for name in ("BraTS-GLI-00008-000", "BraTS-GLI-00008-001", "BraTS-GLI-00009-000"):
        brats_case(tmp_path / name, 0, new_naming=True)
    finevox.write(MASK, tmp_path / name / "pred_seg.nii.gz")
    cases = finevox.open_dataset(tmp_path).cases
    assert [case.patient[-1] for case in cases] == ["8", "8", "9"]
    assert cases[2].label.name.startswith("BraTS")


def test_a_structure_that_no_case_has_is_a_mistake(ircad):
    with pytest.raises(InputError, match="Did you mean 'livertumor01'"):
        finevox.open_dataset(ircad[0], structures=["liver", "livertumor"])


def test_an_unknown_column_is_never_a_channel(tmp_path, caplog):
    (tmp_path / "list.csv").write_text("MRN,image,label,rater2\n7,a.nii,b.nii,c.nii\n")
    (case,) = finevox.open_dataset(tmp_path / "list.csv").cases
    assert (len(case.images), case.patient) == (1, "7")
    assert "not used: rater2" in caplog.text


def test_one_missing_label_is_one_problem(tmp_path):
    for number in range(3):
        finevox.write(blobs(number)[0], tmp_path / f"images/amos_{number:04}.nii")
    for number in range(2):
        finevox.write(MASK, tmp_path / f"labels/amos_{number:04}/seg.nii")
    facts = finevox.inspect(tmp_path)
    assert [each["message"] for each in facts["problems"]] == ["amos_0002: has no label file."]
    assert list(facts["targets"]) == ["5", "9"]


def listed_case(folder, names):
    finevox.write(SCAN, folder / "ct.nii")
    finevox.write(MASK, folder / "drawn.nii")
    (folder / "list.csv").write_text("Image,Ground truth\nct.nii,drawn.nii")
    (folder / "label_names.csv").write_bytes(names.encode())
    return folder / "list.csv"


@pytest.mark.parametrize(
    "text",
    [
        "value,name\n5,ball\n9,red brick",
        "\ufeffOurs\r\n\r\nOrgan;Hue;Label\r\nair;;0\r\nball;red;5,0\r\n;;\r\nred  brick;;9",
        "ID\tLabel\n 9\tred brick\n05\tball\n",
    ],
)
def test_a_table_beside_a_manifest_names_its_labels(tmp_path, text):
    dataset = finevox.open_dataset(listed_case(tmp_path, text))
    assert targets(dataset) == ["ball=5", "red brick=9"]
    assert finevox.evaluate(MASK, tmp_path / "list.csv").targets == ["ball", "red brick"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("5,ball\n9,brick", "no header row"),
        ("value,name\n5.000,ball", "line 2: expected an integer"),
        ("value,name\n# ours\n#REF!,ball", "line 3: expected an integer"),
        ("value,name\n5,ball\n5,brick", "line 3: label 5 is already 'ball'"),
    ],
)
def test_unclear_label_names_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        finevox.open_dataset(listed_case(tmp_path, text))


@pytest.mark.parametrize(
    ("scans", "label", "channels"),
    [
        (["imaging.nii.gz"], "segmentation.nii.gz", ()),
        (["ct.nii.gz"], "segmentations/ball.nii.gz", ("ct",)),
        (["{}_t2.nrrd", "{}_adc.nrrd"], "{}_mask.nrrd", ("adc", "t2")),
    ],
)
def test_a_folder_for_each_case(tmp_path, scans, label, channels):
    ball = Volume(MASK.array == 5, MASK.affine)
    for case in ("p2", "p10"):
        for name, volume in (*((name, SCAN) for name in scans), (label, ball)):
            finevox.write(volume, tmp_path / case / name.format(case))
    dataset = finevox.open_dataset(tmp_path)
    assert ([case.name for case in dataset], dataset.channel_names) == (["p2", "p10"], channels)
    assert dataset[1].read_image().channels == len(scans)
    np.testing.assert_array_equal(label_of(dataset[1]), ball)
    assert not finevox.inspect(tmp_path)["problems"][1:]


@pytest.mark.parametrize(
    "files",
    [
        "p/liver p/tumour_mask",
        "p/ct p/seg p/prediction",
        "p/t1 p/brain_mask",
        "p/ct p/seg another",
    ],
)
def test_a_stray_mask_never_passes_for_a_channel_or_a_cases_labels(tmp_path, files):
    for name in files.split():
        finevox.write(MASK, tmp_path / f"{name}.nii")
    with pytest.raises(InputError, match="is no dataset"):
        finevox.open_dataset(tmp_path)
