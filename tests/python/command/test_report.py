"""index.html, in a real browser."""

import json
import re

import pytest
from browser import Browser
from harness import EXAMPLES, MINILM, SOFTMAX, andon, program, write


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(program("chromium"), tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Runs a command that writes a page, opens that, and gives its plan's kernels."""
    page = tmp_path / "out/index.html"

    def run_and_open(*arguments, **options):
        andon(*arguments, "-o", page.parent, **options)
        browser.open(page)
        return json.loads((page.parent / "plan.json").read_text())["kernels"]

    yield run_and_open
    assert browser.complaints() == []
    assert [url.split("#")[0] for url in browser.requests()] == [page.as_uri()]


def code_file(tmp_path, kernel, suffix):
    return (tmp_path / "out" / (kernel["code"] + suffix)).read_text()


def test_softmax_is_one_group_with_its_ops_and_its_guard(browser, show, tmp_path):
    (kernel,) = show("dump", SOFTMAX, "--target", "x86-64-v3")
    assert browser.texts(".group") == ["0 reduce"]
    titles = browser.texts(".box.op text:not(.detail)")
    assert titles == ["m = max", "e = exp_sub", "s = sum", "y = normalize"]
    assert browser.texts(".box.guard title") == kernel["guards"] == ["NaN or Inf in output 'y'"]
    # x feeds two ops and e feeds two; m and s feed one each; y feeds the guard and the output.
    assert len(browser.texts(".arrow")) == 8
    assert browser.texts("#code") == [code_file(tmp_path, kernel, ".ll")]
    browser.click("[data-suffix='.s']")
    assert browser.texts("#code") == [code_file(tmp_path, kernel, ".s")]


def test_choosing_a_kernel_shows_its_ops_tiles_refusals_and_code(browser, show, tmp_path):
    kernels = show("dump", MINILM, "--target", "vulkan-coopmat", "--precision", "f16")
    assert len(browser.texts(".group")) == len(kernels)
    for index, kernel in reversed(list(enumerate(kernels))):
        browser.click(f"{'.box.op' if index % 2 else '#kernels button'}[data-kernel='{index}']")
        assert browser.texts(".group.chosen") == [f"{index} {kernel['skeleton']}"]
        assert browser.texts("#code") == [code_file(tmp_path, kernel, ".comp")]
        assert "void" in browser.texts("#code .type")
        assert browser.texts("#ops code") == [
            f"{op['name']} = {op['op']}" if op["name"] else op["op"] for op in kernel["ops"]
        ]
        for level, tile in kernel["tiles"].items():
            assert (
                f"{tile['m']}\N{MULTIPLICATION SIGN}{tile['n']}"
                in browser.texts(f"[data-level={level}]")[0]
            )
        for shown, refusal in zip(browser.texts("#refusals li"), kernel["refusals"], strict=True):
            assert refusal["reason"] in shown


def test_names_that_look_like_markup_stay_text(browser, show, tmp_path):
    names = ["</script>", "<img src=x onerror=alert(1)>", "<!--<script>", '/*DATA*/"\\ \u00e9']
    a, b, c, d = (json.dumps(name, ensure_ascii=False) for name in names)
    text = f"input {a}: f32[{d}, 4]\nweight {b}: f32[4]\n{c} = add({a}, {b})\noutput {c} as {d}\n"
    show("dump", write(tmp_path / "<b>.andon", text), "--target", "vulkan-plain")
    shown = "".join(browser.texts("body > :not(script)"))
    assert all(name in shown for name in names)
    assert browser.texts("h1") == ["<b>.andon"]
    assert len(browser.texts("script")) == 2
    assert browser.texts("img") == []


def test_bench_puts_its_times_in_the_page(browser, show):
    show("bench", SOFTMAX, "--size", "rows=8", "--seconds", "0", "--device", "cpu")
    assert re.search(r"\d+%of the ceiling", "".join(browser.texts(".figures")))
    assert re.fullmatch(r"0 reduce . [\d.]+ .?s", browser.texts(".group")[0])


def test_without_graphviz_the_page_says_so_and_still_shows_code(browser, show, tmp_path):
    (kernel,) = show("dump", SOFTMAX, "--target", "vulkan-plain", env={"PATH": tmp_path})
    assert "dot was not on the PATH" in browser.texts("#viewport")[0]
    assert browser.texts("#code") == [code_file(tmp_path, kernel, ".comp")]


def twelve_layers():
    """bert_layer.andon, stacked."""
    lines = (EXAMPLES / "bert_layer.andon").read_text().splitlines()
    body = "\n".join(line for line in lines if not re.match("input|output|#", line))
    values = "|".join(re.findall(r"^(\w+) =", body, re.MULTILINE))
    text = "input y_0: f32[batch, seq, 384]\ninput mask: i64[batch, seq]\n"
    for layer in range(12):
        renamed = re.sub(rf"(?<![.\w])({values})(?![.\w])", rf"\1_{layer + 1}", body)
        text += renamed.replace("hidden", f"y_{layer}").replace("layer.0", f"layer.{layer}") + "\n"
    return text + "output y_12\n"


def test_a_twelve_layer_model_is_drawn_and_can_be_searched(browser, show, tmp_path):
    kernels = show(
        "dump", write(tmp_path / "deep.andon", twelve_layers()), "--target", "vulkan-plain"
    )
    assert len(browser.texts(".group")) == len(kernels) >= 12 * 5
    browser.click("#filter")
    browser.type("probs_12")
    assert len(browser.texts("#kernels li:not([hidden])")) == 1
    browser.press("ArrowDown")
    assert "probs_12 = div" in browser.texts("#ops code")
    assert browser.evaluate("""(() => {
        const {top, bottom} = document.querySelector(".group.chosen").getBoundingClientRect();
        return top < innerHeight && bottom > 0;
    })()""")
