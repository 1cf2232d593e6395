"""Files that finevox 0.1.0 saved. They must never be made again."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import finevox
from samples import NAMES, blobs

HERE = Path(__file__).parent


@pytest.mark.parametrize("arch", ["secdc", "gfcn"])
def test_a_model_still_segments(arch):
    scan, truth = blobs(100)
    model = finevox.load_model(HERE / f"format-1-{arch}.safetensors")
    assert finevox.evaluate(model.segment(scan), truth).mean() > 0.9


def write_its_dataset(root):
    """Uncompressed, as the run knows its files by their bytes and deflaters differ."""
    for seed in range(5):
        scan, mask = blobs(seed, (16, 16, 16))
        finevox.write(scan, root / f"images/case_{seed}.nii")
        finevox.write(replace(mask, label_names=NAMES), root / f"labels/case_{seed}.nii")


def test_an_interrupted_run_resumes_and_then_counts_as_finished(tmp_path, caplog):
    caplog.set_level("INFO", "finevox")
    here = shutil.copytree(HERE / "interrupted", tmp_path / "here")
    write_its_dataset(here / "data")
    assert finevox.load_model(here / "run").info.provenance.interrupted
    for message in ("Resuming after 41 steps", "already finished"):
        model = finevox.train(here / "data", here / "run", steps=120, recipe=here / "recipe.toml")
        assert message in caplog.text
    assert model.info.provenance.steps == 120
    assert model.info.provenance.validation["ball"]["dice"] > 0.7
