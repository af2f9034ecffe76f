import base64
import io

import numpy as np
import pytest
from PIL import Image

import minigrad as mg
from minigrad import train, viz
from minigrad.viz.plots.grids import LEVELS, PALETTE
from tests.viz import browser as chromium
from tests.viz.models import HOSTILE, mlp

pytestmark = pytest.mark.skipif(chromium.PROGRAM is None, reason="there is no Chromium on the PATH")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium.started(tmp_path_factory.mktemp("profile")) as running:
        yield running


@pytest.fixture(scope="module")
def page(runs, tmp_path_factory):
    return viz.report(*runs.values(), file=tmp_path_factory.mktemp("page") / "all.html")


def test_it_loads_whole_without_an_error_or_a_request(browser, page):
    browser.open(page)
    requests = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]
    assert browser.seen("Log.entryAdded") == browser.seen("Runtime.exceptionThrown") == []
    assert min(browser.each("img", "e.naturalWidth")) > 0
    assert min(browser.each("svg", "e.getBoundingClientRect().height")) > 200
    assert browser.each("section", "e.querySelectorAll('svg').length") == [2, 2, 2, 2]
    assert browser.each("#run-1 .cards img", "e.naturalHeight")[0] == 8


def test_the_slider_moves_through_the_saved_weights(browser, page, runs, rng):
    def signs_shown():
        source = browser.each("#run-0 .weights img", "e.src")[0]
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))).convert("RGB"))
        return np.sign(np.abs(pixels[:, :, None].astype(int) - PALETTE).sum(axis=-1).argmin(axis=-1) - LEVELS)

    def agrees(signs, values):
        return signs.any() and (signs == np.sign(values))[signs != 0].all()

    model, saved = mlp(rng)[0], {}
    for step, path in train.read_run(runs["mlp"]).snapshots.items():
        mg.load(path, model)
        saved[step] = model[0].weight.data.copy()
    browser.open(page)
    assert agrees(signs_shown(), saved[8])
    browser.each("#run-0 input[type=range]", "e.focus()")
    browser.press("ArrowLeft", 37)
    assert browser.each("output", "e.textContent") == ["step 4", "step 8", "step 8", "step 8"]
    browser.each("#run-0 input[type=checkbox]", "e.click()")
    assert agrees(signs_shown(), saved[4] - saved[0])
    browser.press("Home", 36)
    assert not signs_shown().any()

    assert browser.each("#run-0 button", "(e.click(), e.textContent)") == ["Pause"]
    browser.run("""new Promise(done => {
        setInterval(() => document.querySelector("button").textContent == "Play" && done(), 50);
    })""")
    assert browser.each("#run-0 output", "e.textContent") == ["step 8"] and agrees(signs_shown(), saved[8] - saved[0])


def test_names_and_labels_stay_text(browser, page):
    browser.open(page)
    assert browser.run("name") == "" and len(browser.each("script", "1")) == 1
    assert browser.each("[onerror], .name b", "e.outerHTML") == []
    shown = HOSTILE.replace("\x1b", "\\x1b")
    assert browser.each("h2.run", "e.textContent")[-1] == "<b>$a^$&amp;"
    assert shown in browser.each("dt", "e.textContent")
    assert f"{shown}.0.weight" in browser.each("figcaption b", "e.textContent")
    assert {"<b>$a^$&amp;", "$x$"} <= set(browser.each("svg text", "e.textContent"))


def test_it_fits_a_phone(browser, page):
    browser.open(page, width=380)
    assert browser.run("document.documentElement.scrollWidth") <= 380
