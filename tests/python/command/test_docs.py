"""Runs the samples of the README and of docs/, as docs/contributing.md describes."""

import os
import re
import shutil
import sys
import textwrap

import pytest
from harness import BUILD, EXAMPLES, ROOT, andon, run, write

PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
FENCE = re.compile(
    r"(?P<excuse><!-- not run: .+ -->\n+)?^(?P<indent> *)```(?P<language>.*)\n"
    r"(?P<code>(?:.*\n)*?)(?P=indent)```$",
    re.MULTILINE,
)
NEVER_RUN = {"text", "json", "cmake", "glsl", "toml", "yaml"}
INCLUDE = re.compile(r"^#include.*\n", re.MULTILINE)


def samples(text):
    """Each sample that is to be run: its language, its code and its first line's number."""
    for fence in FENCE.finditer(text):
        if not fence["excuse"] and fence["language"] not in NEVER_RUN:
            line = text.count("\n", 0, fence.start("code")) + 1
            yield fence["language"], textwrap.dedent(fence["code"]), line


def build_and_run(language, code, folder):
    compiler, standard = {"c": ("CC", "c11"), "cpp": ("CXX", "c++20")}[language]
    source = write(folder / f"sample.{language}", code)
    link = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-landon", "-lm"]
    run(
        os.environ[compiler], f"-std={standard}", f"-I{ROOT}/include", source, *link, "-o", "sample"
    )
    run(folder / "sample")


def run_page(page, folder):
    namespace = {"__name__": "__main__"}
    statements = {"c": "", "cpp": ""}
    for language, code, line in samples(page.read_text()):
        if language == "python":
            exec(compile("\n" * (line - 1) + code, str(page), "exec"), namespace)
        elif language == "sh":
            run("bash", "-e", "-o", "pipefail", "-c", code)
        elif language == "andon":
            name = re.match(r"# ([\w-]+\.andon)\n", code)
            andon("plan", write(folder / (name[1] if name else "sample.andon"), code))
        elif language in statements and "main(" in code:
            build_and_run(language, code, folder)
        elif language in statements:
            statements[language] += code
        else:
            pytest.fail(f"{page.name}:{line}: unknown language '{language}'; output is 'text'")
    for language, header in ("c", "andon.h"), ("cpp", "andon.hpp"):
        if code := statements[language]:
            head = f"#include <andon/{header}>\n" + "".join(INCLUDE.findall(code))
            build_and_run(language, f"{head}int main() {{\n{INCLUDE.sub('', code)}}}\n", folder)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    (tmp_path / "build").mkdir()
    (tmp_path / "build/bin").symlink_to(BUILD / "bin")
    monkeypatch.chdir(tmp_path)
    # A sample may clear the cache.
    monkeypatch.setenv("ANDON_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(samples(page.read_text()))], ids=lambda page: page.name
)
def test_every_sample_runs(page, folder):
    run_page(page, folder)


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "assert False"), ("sh", "false\ntrue"), ("andon", "output y"), ("c", "return 1;")],
)
def test_a_broken_sample_fails_unless_it_is_excused(folder, language, code):
    fence = f"```{language}\n{code}\n```\n"
    run_page(write(folder / "excused.md", f"<!-- not run: broken -->\n{fence}"), folder)
    with pytest.raises(AssertionError):
        run_page(write(folder / "broken.md", fence), folder)


def test_the_generated_ops_and_their_table_are_up_to_date():
    run(sys.executable, ROOT / "tools/update_ops.py", "--check")


def test_every_link_within_the_project_leads_somewhere():
    broken = [
        f"{page.name}: {link}"
        for page in PAGES
        for link in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", FENCE.sub("", page.read_text()))
        if not (page.parent / link).exists()
    ]
    assert broken == []
