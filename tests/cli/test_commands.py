import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import finevox
from dicom_samples import write_series
from samples import assert_same_in_the_world, blobs


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()


def test_help_does_not_import_torch():
    assert "torch" not in modules_after(
        "from finevox.cli import main\nmain(['--help'])\nmain(['train', '--help'])"
    )


def test_what_needs_no_network_does_not_import_torch(dataset, tmp_path):
    commands = ["recipe", "inspect liver", f"inspect {dataset}", f"evaluate {dataset} {dataset}"]
    code = f"""
import contextlib
from finevox.cli import main
for each in {commands}: main(each.split())
with contextlib.suppress(SystemExit): main(["predict", "{dataset}", "-m", "liver", "-o", "x.pdf"])
"""
    assert "torch" not in modules_after(code)


def test_nifti_work_needs_no_other_formats_library_or_back_end(dataset, tiny_recipe, tmp_path):
    code = f"""
import os
absent = "pydicom highdicom imagecodecs nrrd matplotlib openvino onnx tensorboard distributed"
sys.modules |= dict.fromkeys(absent.split())
import finevox
os.chdir({str(tmp_path)!r})
model = finevox.train({str(dataset)!r}, "run", steps=1, recipe={str(tiny_recipe)!r})
finevox.predict({str(dataset / "imagesTr")!r}, model, "out")
"""
    modules_after(code)
    assert len(list((tmp_path / "out").glob("*.nii.gz"))) == 10


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_no_command_opens_a_socket(dataset, tiny_recipe, tmp_path):
    """strace also sees compiled libraries, and any process that they start."""
    series = write_series(tmp_path / "ct", blobs(0)[0])
    commands = [
        f"train {dataset} -o run --steps 2 --recipe {tiny_recipe}",
        f"compare {dataset} -o compared --steps 1 --recipe {tiny_recipe} --arch secdc",
        f"predict {series} -m run -o mask.nii --probabilities --report one.html",
        f"predict {series} -m liver -o mask.seg.dcm",
        f"refine {series} mask_probabilities.nii.gz -o refined.nrrd",
        f"evaluate {dataset}/labelsTr {dataset} --report all.html",
        f"report {series} mask.nii -o slices.png",
        f"convert {series} ct.mha",
        "inspect brain-tumour",
        "export run -o run.onnx",
        "recipe",
        "demo --steps 1",
    ]
    code = f"from finevox.cli import main\nfor each in {commands}: main(each.split())"
    trace = [
        "strace",
        "-fqq",
        "--seccomp-bpf",
        "-e",
        "trace=socket",
        "-e",
        "signal=none",
        "-o",
        "calls",
    ]
    # Some libraries keep quiet where they find CI, or an earlier opt-out in the home folder.
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1"}
    subprocess.run([*trace, sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "finevox-demo/report.html").exists()
    assert "AF_INET" not in (tmp_path / "calls").read_text()


def test_train_predict_evaluate_and_inspect(cli, dataset, tiny_recipe, tmp_path):
    run, masks = tmp_path / "run", tmp_path / "masks"
    targets = ["--target", "both=5,9", "--target", "brick"]
    status, table, messages = cli(
        "train", dataset, "-o", run, "--steps", 80, "--recipe", tiny_recipe, *targets
    )
    assert (status, "Plan: secdc" in messages) == (0, True)
    assert all(word in table for word in ("Validation", "both", "brick", "HD95"))
    status, volumes, _ = cli("predict", dataset / "imagesTr", "-m", run, "-o", masks)
    assert (status, volumes.count("brick")) == (0, 10)
    scores = json.loads(
        cli("evaluate", masks, dataset / "labelsTr", "--json", "--target", "both=5,9")[1]
    )
    assert scores["summary"]["both"]["dice"] > 0.85
    assert cli("evaluate", masks, dataset, "--csv", "--target", "brick")[1].count("\n") == 11
    assert "Confusion matrix" in cli("evaluate", masks, dataset, "--target", "brick")[1]
    assert "spacing_mm: 2 2 2" in cli("inspect", run)[1]
    assert "both: values 5 9" in cli("inspect", masks / "case_0.nii.gz")[1]


def test_a_cropped_mask_is_named_as_such_and_filled_out(cli, tmp_path):
    scan, truth = blobs(0)
    series, seg, mask = (
        write_series(tmp_path / "ct", scan),
        tmp_path / "m.seg.dcm",
        tmp_path / "m.nii",
    )
    finevox.write(truth, seg, reference=series)
    assert "--reference" in cli("convert", seg, mask)[2]
    with pytest.raises(finevox.InputError, match="convert --reference"):
        finevox.evaluate(mask, truth)
    assert cli("convert", mask, tmp_path / "whole.nii", "--reference", series)[0] == 0
    assert_same_in_the_world(finevox.read(tmp_path / "whole.nii"), truth)


def test_convert_and_inspect_a_series(cli, tmp_path):
    scan = blobs(0)[0]
    series = write_series(tmp_path / "ct", scan)
    assert cli("convert", series, "-o", tmp_path / "ct.nrrd")[0] == 0
    assert_same_in_the_world(finevox.read(tmp_path / "ct.nrrd"), scan)
    output = cli("inspect", series, "--json")[1]
    facts = json.loads(output)
    assert (facts["shape"], facts["orientation"], facts["max"]) == (
        [24, 22, 18],
        "RAS",
        scan.array.max(),
    )
    assert "Secret" not in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("predict nowhere -m {run} -o {tmp}/x", "nowhere: no such file"),
        ("predict {data}/imagesTr -m {data}/dataset.json -o {tmp}/x", "no finevox model"),
        ("predict {data}/imagesTr -m {run} -o {tmp}/x.nii", "Name a folder"),
        ("predict {data}/imagesTr -m {run} -o {tmp}/x --format dicom-seg", "--reference"),
        ("predict {data}/imagesTr -m livr -o {tmp}/x", "Did you mean 'liver'"),
        ("predict {data}/imagesTr -m {run} -o {tmp}/x --report {tmp}/x.png", "end in .html"),
        ("export {run} -o {tmp}/x.pt", "end in .onnx"),
        ("train {data} -o {tmp}/x --arch secd", "Did you mean 'secdc'"),
        ("train {data} -o {tmp}/x --time 1m --steps 5", "not both"),
        ("train {data} -o {tmp}/x --steps 0", "greater than 0"),
        ("train {data} -o {tmp}/x --target a=b", "as in liver=1,2"),
        ("train {data} -o {tmp}/x --device tpu", "device"),
        ("train {run} -o {tmp}/x", "is no dataset"),
        ("compare {data} -o {tmp}/x", "--time or --steps"),
        ("convert {data}/imagesTr/case_0.nii.gz {data}/imagesTr/case_0.nii.gz", "is an input"),
        ("demo {data}", "not empty"),
    ],
)
def test_a_mistake_gets_one_message_and_no_output(cli, dataset, run, tmp_path, arguments, cause):
    status, output, messages = cli(*arguments.format(data=dataset, run=run, tmp=tmp_path).split())
    assert (status, output, messages.count("Error:")) == (1, "", 1)
    assert cause in messages
    assert not list(tmp_path.iterdir())


def test_recipe_prints_what_train_takes(cli, tmp_path):
    (tmp_path / "mine.toml").write_text(cli("recipe", "secdc-paper")[1])
    assert finevox.load_recipe(tmp_path / "mine.toml").optimiser.betas == (0.88, 0.97)
    assert cli("recipe", "-o", tmp_path / "mine.toml")[0] == 1


def test_demo(cli, tmp_path):
    status, table, messages = cli("demo", tmp_path, "--steps", 5)
    assert status == 0
    assert "synthetic" in messages
    assert "left kidney" in table
    assert len(list((tmp_path / "predicted").glob("*.nii.gz"))) == 4
    assert str(tmp_path / "report.html") in table.splitlines()[-1]
    assert cli("demo", tmp_path, "--steps", 5)[:2] == (0, table)


def test_compare_gives_the_tables_and_resumes(cli, dataset, tiny_recipe, tmp_path):
    command = [
        "compare",
        dataset,
        "-o",
        tmp_path,
        "--steps",
        20,
        "--recipe",
        tiny_recipe,
        "--test",
        0.3,
    ]
    assert cli(*command, "--arch", "secdc")[0] == 0
    written = (tmp_path / "secdc/model.safetensors").stat().st_mtime_ns
    status, tables, _ = cli(*command, "--arch", "secdc,cnn")
    assert (status, (tmp_path / "secdc/model.safetensors").stat().st_mtime_ns) == (0, written)
    assert all(
        title in tables
        for title in ("3 test cases", "Accuracy: ball", "Confusion matrix: cnn", "Multiply-adds")
    )
    assert (
        len({(tmp_path / arch / "splits_final.json").read_text() for arch in ("secdc", "cnn")}) == 1
    )
    assert finevox.load_model(tmp_path / "cnn").info.provenance.recipe["refine"] is False
    dice = [
        row["dice"] for row in json.loads((tmp_path / "cnn/test.json").read_text())["cases"][::2]
    ]
    estimate = json.loads((tmp_path / "comparison.json").read_text())["entries"][1]["scores"][
        "ball"
    ]["dice"]
    interval = stats.ttest_1samp(dice, 0).confidence_interval()
    assert (
        estimate["mean"] - estimate["margin"],
        estimate["mean"] + estimate["margin"],
    ) == pytest.approx(interval)
    assert np.asarray(Image.open(tmp_path / "comparison.png")).std() > 10
