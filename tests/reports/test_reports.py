from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given, settings
from PIL import Image

import finevox
from dicom_samples import PATIENT, write_series
from finevox import OutputError, Volume
from finevox.geometry import Reorientation
from samples import blobs, turns

HOSTILE = '</script><img src=x onerror="alert(1)">&{{7*7}}'
RED = {1: (255, 0, 0)}


def marked():
    """A body with a marker on the patient's left, front and top, where RAS has -x, +y and +z."""
    scan, labels = np.full((40, 36, 32), -1000, np.int16), np.zeros((40, 36, 32), np.uint8)
    scan[2:-2, 2:-2, 2:-2], labels[5:12, 24:31, 20:27] = 40, 1
    affine = np.diag([4, 4, 4, 1])
    return Volume(scan, affine), Volume(
        labels, affine, label_names={1: "marker"}, label_colours=RED
    )


def red_pixels(png):
    """Their x and y, each from 0 to 1."""
    red, green, blue = np.asarray(Image.open(BytesIO(png)).convert("RGB"), int).T
    return np.argwhere(red > np.maximum(green, blue) + 30) / red.shape


def settled(page):
    page.wait_for_selector("#stage[aria-busy=false]")
    return page


@pytest.mark.parametrize("turn", [((0, 1, 2), (False,) * 3), ((2, 0, 1), (True, True, False))])
def test_a_marker_on_the_left_shows_on_the_side_marked_l(visit, tmp_path, turn):
    scan, mask = marked()
    finevox.report(scan.reoriented(Reorientation(*turn)), mask, tmp_path / "r.html")
    page = settled(visit(tmp_path / "r.html"))
    for view, side in (("Axial", "L"), ("Coronal", "L"), ("Sagittal", "A")):
        pane = page.locator(f".pane[data-view={view}]")
        box, letter = pane.bounding_box(), pane.locator(f"b:not(.top):text-is('{side}')")
        letter_x = (letter.bounding_box()["x"] - box["x"]) / box["width"]
        x, y = red_pixels(page.screenshot(clip=box)).mean(axis=0)
        assert (x - 0.5) * np.sign(letter_x - 0.5) > 0.1
        assert y < 0.4
    # Seen from the front, the 3D view is filled by the marker; its compass is far smaller.
    assert len(red_pixels(page.locator(".solid").screenshot())) > 3000


def test_each_control_changes_the_picture(visit, tmp_path):
    scan, mask = marked()
    truth = replace(mask, array=np.roll(mask.array, 2, axis=0))
    finevox.report(scan, mask, tmp_path / "r.html", truth=truth)
    page = settled(visit(tmp_path / "r.html"))

    def picture():
        return settled(page).locator("#stage").screenshot()

    seen = [picture()]
    page.uncheck("[name=shown1]")
    assert len(red_pixels(picture())) < 0.05 * len(red_pixels(seen[0]))
    page.check("[name=shown1]")
    page.fill("[name=opacity1]", "0.9")
    seen.append(picture())
    for name, label in ("window", "Lung"), ("overlay", "Truth"), ("view", "Axial"):
        page.select_option(f"[name={name}]", label=label)
        seen.append(picture())
    page.hover("#slices")
    for _ in range(9):
        page.mouse.wheel(0, 100)
    page.wait_for_timeout(500)
    assert len(red_pixels(picture())) == 0
    page.select_option("[name=view]", label="All")
    page.select_option("[name=overlay]", label="Errors")
    assert len({*seen, picture()}) == len(seen) + 1
    assert page.inner_text("#volumes tbody").split() == ["marker", "22.0", "40.0", "±", "0.0"]
    assert page.inner_text("#measures tbody").split()[1] == f"{5 / 7:.3f}"


def test_names_stay_text_and_headers_stay_out(visit, tmp_path):
    scan, mask = blobs(0)
    series = write_series(tmp_path / "ct", scan)
    named = replace(mask, label_names={5: HOSTILE, 9: "é"})
    finevox.report(series, named, tmp_path / "r.html", title=HOSTILE)
    page = settled(visit(tmp_path / "r.html"))
    assert page.inner_text("h1") == page.inner_text("#volumes td") == HOSTILE
    assert PATIENT not in (tmp_path / "r.html").read_text()


@settings(max_examples=6)
@given(turns)
def test_key_slices_put_the_patients_left_on_the_right(tmp_path_factory, turn):
    scan, mask = marked()
    path = tmp_path_factory.mktemp("png") / "slices.png"
    finevox.report(scan.reoriented(turn), mask, path)
    x, y = red_pixels(path.read_bytes()).T
    places = 3 * x[y < 0.5]
    assert set(places.astype(int)) == {0, 1, 2}
    assert (places[places < 2] % 1 > 0.6).all()
    assert (places[places > 2] < 2.5).all()


def test_unlabelled_voxels_are_no_errors(tmp_path):
    scan, mask = marked()
    truth = replace(mask, array=np.where(np.arange(32) % 2, 9, mask.array))
    finevox.report(scan, mask, tmp_path / "r.html", truth=truth, ignore_label=9)
    assert "marker</td>\n<td>1.000" in (tmp_path / "r.html").read_text().replace("  ", "")


def test_a_volume_shows_itself():
    scan, mask = marked()
    assert len(red_pixels(scan._repr_png_())) == 0 < len(red_pixels(mask._repr_png_()))


def test_a_report_replaces_no_input(tmp_path):
    with pytest.raises(OutputError, match=r"end in \.html or \.png"):
        finevox.report(*marked(), tmp_path / "scan.nii.gz")


def test_an_evaluation_shows_the_worst_first_and_sorts(visit, dataset, tmp_path):
    for number, shift in enumerate([1, 6, 0, 3]):
        mask = blobs(number)[1]
        shifted = replace(mask, array=np.roll(mask.array, shift, axis=0))
        finevox.write(shifted, tmp_path / "masks" / f"case_{number}.nii.gz")
    finevox.evaluate(tmp_path / "masks", dataset, report=tmp_path / "r.html")
    page = visit(tmp_path / "r.html")
    assert page.locator("figcaption b").all_inner_texts() == [f"case_{n}" for n in (1, 3, 0, 2)]
    for heading, order in (("Case", (0, 1, 2, 3)), ("Mean", (1, 3, 0, 2)), ("Mean", (2, 0, 3, 1))):
        page.click(f"#cases th:text-is('{heading}')")
        assert page.locator("#cases td:first-child").all_inner_texts() == [
            f"case_{n}" for n in order
        ]
    assert page.locator("circle").count() == 4 * 2 * 2


def test_a_cohort_shows_the_unusual_first_and_lists_failures(visit, model, tmp_path):
    odd, scans = "<b>odd & small", tmp_path / "scans"
    for seed in range(5):
        finevox.write(blobs(seed)[0], scans / f"{seed}.nii.gz")
    finevox.write(blobs(0, (12, 12, 10))[0], scans / f"{odd}.nii.gz")
    (scans / "broken.nii").touch()
    with pytest.raises(finevox.CohortError):
        finevox.predict(scans, model, tmp_path / "out", report=tmp_path / "r.html")
    page = visit(tmp_path / "r.html")
    assert page.inner_text("figcaption b") == odd
    assert (page.locator("figure img").count(), "broken" in page.inner_text(".errors")) == (6, True)


def test_a_run_has_its_plan_curves_and_cases(visit, run, model):
    page = visit(run / "report.html")
    dice = model.info.provenance.validation["ball"]["dice"]
    assert all(
        text in page.inner_text("main") for text in ("16 \u00d7 16 \u00d7 16", f"{dice:.3f}")
    )
    assert (page.locator("polyline").count(), page.locator("figure img").count()) == (2, 2)
