"""The reports, and the HTML one in real Chromium."""

import io
import json
import shutil
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import layerdiff
from networks import build, cnn, noise, planted

NAME = '</script><img src="//x" onerror="alert(1)"> *a* | `b`\x01'


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    model, inputs = cnn()
    for index, node in enumerate(model.graph.node):
        node.name = f"/block{index // 4}/{node.name}"
    model.graph.node[0].name = NAME
    dump = planted(
        model, inputs, "/block1/C3", lambda y: y + (np.arange(8) == 5)[:, None, None].astype("f")
    )
    result = layerdiff.check(model, dump, inputs, out=folder / "run")
    layerdiff.repro(folder / "run", output=folder / "r")
    result.save_html(folder / "report.html", folder / "r")
    return result, folder


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    trouble = []

    def go(file, **settings):
        page = browser.new_context(offline=True, **settings).new_page()
        page.on(
            "request", lambda request: request.url == file.as_uri() or trouble.append(request.url)
        )
        page.on("console", lambda message: trouble.append(message.text))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.goto(file.as_uri())
        return page

    yield go
    assert trouble == []


@pytest.mark.slow
def test_the_verdict_reads_without_scripts(run, visit):
    page = visit(run[1] / "report.html", java_script_enabled=False)
    top = page.inner_text("header")
    assert all(part in top for part in ("DIVERGENT", "/block1/C3", "cause", "remedy"))
    assert not page.is_visible("#copy")


@pytest.mark.slow
def test_it_opens_at_the_culprit_and_names_stay_text(run, visit):
    page = visit(run[1] / "report.html")
    assert "/block1/C3" in page.inner_text("#layer") and "C3" in page.inner_text("#graph")
    assert page.locator("#layer svg").count() >= 4
    page.fill("#search", "onerror")
    assert page.locator("#table tbody a").all_text_contents() == [NAME]
    assert page.locator("img").count() == 0


@pytest.mark.slow
def test_the_table_by_keyboard(run, visit):
    page = visit(run[1] / "report.html")
    page.select_option("#metric", "max_abs")
    page.locator("#table th button").last.press("Enter")
    assert page.locator("#table tbody a").all_text_contents() == [
        x.name for x in run[0].rank("max_abs")
    ]
    page.locator("#table tbody a", has_text="/block2/UP").press("Enter")
    page.wait_for_selector("#layer :text('linear')")
    page.select_option("#filter", "2")
    assert page.locator("#table tbody tr").count() == 1 and "✖ defect" in page.inner_text("#table")


@pytest.mark.slow
def test_the_summary_is_copied_and_the_reproducer_downloaded(run, visit):
    page = visit(run[1] / "report.html", permissions=["clipboard-read", "clipboard-write"])
    page.click("#copy")
    page.wait_for_selector("#copied :text('Copied'), #copied:text('Copied')")
    run[0].save_markdown(run[1] / "summary.md")
    assert page.evaluate("navigator.clipboard.readText()") == (run[1] / "summary.md").read_text()
    with page.expect_download() as download:
        page.click("#reproducer")
    archive = zipfile.ZipFile(io.BytesIO(download.value.path().read_bytes()))
    archive.extractall(run[1] / "unzipped")
    assert layerdiff.replay(run[1] / "unzipped/reproducer").verdict == "divergent"


@pytest.mark.slow
def test_dark_and_print(run, visit):
    page = visit(run[1] / "report.html", color_scheme="dark")
    ink = "getComputedStyle(document.body).color.match(/\\d+/)[0] * 1"
    assert page.evaluate(ink) > 180
    page.emulate_media(media="print")
    assert page.evaluate(ink) < 80


@pytest.mark.slow
def test_ten_thousand_layers(visit, tmp_path):
    body = " ".join(f"t{i + 1} = {('Sin', 'Tan')[i % 2]}(t{i})" for i in range(10_000))
    result = layerdiff.check(
        build(f"g (float[64] t0) => (float[64] t10000) {{ {body} }}"), "sim:fp16"
    )
    result.save_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 10e6
    page = visit(tmp_path / "report.html")
    page.fill("#search", "T9876")
    page.click("#table tbody a")
    page.wait_for_selector("#layer :text('T9876')")
    assert page.locator("*").count() < 5000


def test_junit_markdown_and_svg(run):
    result, folder = run
    for kind in ("junit", "markdown", "svg"):
        getattr(result, f"save_{kind}")(folder / kind)
    suite = ElementTree.parse(folder / "junit").getroot()
    assert [case.get("name") for case in suite if case.find("failure") is not None] == [
        "verdict",
        "/block1/C3",
    ]
    assert (suite.get("tests"), suite.get("failures")) == ("14", "2")
    assert "/block1/C3" in "".join(ElementTree.parse(folder / "svg").getroot().itertext())
    assert "<img" not in (folder / "markdown").read_text().replace("\\<", "")


@pytest.mark.slow
def test_a_redacted_report_has_no_values_and_no_paths(cli, tmp_path):
    x = noise(64)
    x[7] = 1234.5678
    (tmp_path / "m.onnx").write_bytes(
        build("g (float[64] x) => (float[64] y) { y = Relu(x) }").SerializeToString()
    )
    np.savez(tmp_path / "dump.npz", x=x, y=np.where(x > 9, np.float32(8765.4321), np.maximum(x, 0)))
    texts = []
    for flag in ("", "--redact"):
        files = f"--html {tmp_path}/a.html --json a.json --markdown a.md --junit a.xml --csv a.csv --svg a.svg"
        done = cli(f"check {tmp_path}/m.onnx --target {tmp_path}/dump.npz {files} {flag}")
        assert done.returncode == 1
        texts.append("".join(file.read_text() for file in tmp_path.glob("a.*")))
    for secret in ("1234.5", "8765", str(tmp_path)):
        assert secret in texts[0] and secret not in texts[1]
    assert json.loads((tmp_path / "a.json").read_text())["first_divergent"]["layer"] == "Y"


def test_the_worst_samples_are_shown_side_by_side_unless_redacted(visit, tmp_path):
    model = build("g (float[1,3,40,40] x) => (float[1,3,40,40] y) { y = Neg(x) }")
    pixels = np.zeros((40, 40, 3), np.uint8)
    pixels[:, 20:, 0] = 255
    file = tmp_path / "<b>half red.png"
    Image.fromarray(pixels).save(file)
    given = np.moveaxis(pixels, -1, 0)[None] / np.float32(255)
    result = layerdiff.check(model, {"y": given - 1}, file, preprocess={"normalize": "0..1"})
    result.save_html(tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert page.locator(".sample h3").inner_text().startswith(file.name)
    assert page.locator(".sample img").evaluate("image => image.naturalWidth") == 40
    right_edge = "all => all.map(x => [...x.getContext('2d').getImageData(39, 0, 1, 1).data])"
    colours = page.locator(".sample canvas").evaluate_all(right_edge)
    assert colours == [[0, 255, 255, 255], [255, 0, 0, 255]]

    result.redacted().save_html(tmp_path / "public.html")
    public = (tmp_path / "public.html").read_text()
    assert not any(private in public for private in ("half red", "data:image", "data-pixels="))
