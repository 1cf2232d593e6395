import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import finevox
from finevox.inference.openvino_graph import compile_network
from finevox.nets import ARCHITECTURES, Layout
from samples import TINY, blobs


@pytest.mark.parametrize("arch", [name for name, each in ARCHITECTURES.items() if each.portable])
def test_openvino_gives_torchs_logits(arch, monkeypatch):
    monkeypatch.setattr("finevox.inference.openvino_graph.has_bfloat16", lambda device: False)
    torch.manual_seed(0)
    kernels, strides = ((3, 3, 1), *[(3, 3, 3)] * 3), ((2, 2, 1), (2, 2, 2), (2, 1, 2))
    layout = Layout(2, 3, (6, 12, 24, 24), kernels, strides, (1, 1, 1, 1))
    network, windows = ARCHITECTURES[arch].build(layout), torch.randn(3, 2, 16, 12, 8)
    with torch.no_grad():
        for _ in range(40):  # The norms need statistics of their own.
            network(windows)
        expected = network.eval()(windows)
    assert expected.std(dim=0).mean() > 0.05
    found = compile_network(network, channels=2)(windows)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("arch", ["secdc", "gfcn", "cnn"])
def test_an_exported_ensemble_is_valid_and_takes_larger_windows(arch, dataset, tmp_path):
    options = {"steps": 3, "recipe": TINY, "cv": 2, "targets": ["both=5,9", "brick"]}
    model = finevox.train(dataset, tmp_path / "run", arch=arch, **options)
    finevox.export(model, path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    window = torch.randn(1, 1, 32, 16, 24)
    (theirs,) = onnxruntime.InferenceSession(path).run(None, {"image": window.numpy()})
    ours = sum(member.network(window).sigmoid() for member in model.members) / 2
    np.testing.assert_allclose(theirs, ours.detach(), atol=1e-4)


def test_both_back_ends_give_one_mask(run, model):
    scan = blobs(100)[0]
    in_torch = finevox.load_model(run, backend="torch").segment(scan)
    assert finevox.evaluate(model.segment(scan), in_torch).mean() > 0.99


def test_an_export_segments_by_its_own_description(run, tmp_path):
    assert finevox.export(run, tmp_path / "model.onnx") < 1e-4
    (entry,) = onnx.load(tmp_path / "model.onnx").metadata_props
    described, (scan, truth) = json.loads(entry.value), blobs(100, (16, 16, 16))
    assert (described["patch"], described["spacing_mm"]) == ([16] * 3, [2] * 3)
    (rule,) = described["normalisation"]
    image = (scan.array.clip(*rule["window"]) - rule["mean"]) / rule["std"]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (probabilities,) = session.run(["probabilities"], {"image": np.float32(image)[None, None]})
    labels = np.array(described["values"])[probabilities[0].argmax(axis=0)]
    assert np.mean(labels == truth.array) > 0.98
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()


def test_signals_still_arrive_after_models_come_and_go(run):
    code = f"""
import gc, signal, numpy, finevox
scan = finevox.Volume(numpy.full((16, 16, 16), -1000), numpy.eye(4))
models = [finevox.load_model({str(run)!r}) for _ in range(2)]
for model in models:
    model.segment(scan)
del model
while models:
    del models[0]
    gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("arrived"))
signal.raise_signal(signal.SIGINT)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "arrived\n")
