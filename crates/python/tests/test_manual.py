"""Runs the manual's Python and shell examples, and follows its links.

docs/doctests runs the Rust examples. docs/contributing.md says what each kind of fence means.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from doppio import _doppio

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = [ROOT / "docs/reference/caffe2-modules.md"]

PYTHON = ("python", "python continued", "text printed")
RUN = {*PYTHON, "sh", "console", "sh needs-mpi", "rust"}
NOT_RUN = {
    "sh needs-build",  # It installs or compiles, as `cargo xtask install-check` and CI itself do.
    "sh needs-cluster",
    "sh needs-gpu",
    "sh needs-network",  # It downloads a model.
    "sh needs-peers",  # It times doppio beside other engines.
    "text",  # Output or a picture.
    "toml",  # The manifest of an example, which CI builds.
}
EXCERPT = re.compile(r"(?:python|rust) (\S+/\S+)")
COMMAND = re.compile(r"^(\$ |cargo |doppio |mpirun |pip |python )", re.M)

# The debug program stands in for a release build, and `cargo xtask test` is what runs this file.
SHELL_PRELUDE = f"""
set -euo pipefail
cargo() {{
    case "$*" in
    "run --release -- "*) doppio "${{@:4}}" ;;
    "xtask test") ;;
    *) echo "mark this block needs-build: cargo $*" >&2 && return 1 ;;
    esac
}}
mpirun() {{ [ "$1" = -n ] && sh "{ROOT}/xtask/mpirun-local" shared-memory "${{@:2}}"; }}
"""


def blocks(page, *kinds):
    found = re.findall(r"^ *```(.*)\n((?s:.*?))^ *```", page.read_text("utf-8"), re.M)
    return [(kind, code) for kind, code in found if not kinds or kind in kinds]


def pages_with(*kinds):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, *kinds)], ids=name_of)


def name_of(page):
    return page.name


@pytest.fixture
def run(tmp_path, program):
    """Runs a command in a scratch folder that has docs/, and returns what it prints."""
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    path = [str(program.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    environment = {**os.environ, "PATH": os.pathsep.join(path)}

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"
        return done.stdout

    return run


def python_programs(page):
    """The code of each program, with what the page says that it prints."""
    programs = []
    for kind, code in blocks(page, *PYTHON):
        if kind == "python":
            programs.append(["", ""])
        programs[-1][kind == "text printed"] += code
    return programs


@pages_with("python", "sh", "console")
def test_examples_run_and_print_what_is_shown(page, run):
    # The shell's examples come second, since they may use the files that Python's have written.
    for code, shown in python_programs(page):
        printed = run(sys.executable, "-c", code)
        assert not shown or printed == shown
    for kind, code in blocks(page, "sh", "console"):
        if kind == "sh":
            run("bash", "-c", SHELL_PRELUDE + code)
            continue
        assert code.startswith("$ ")
        for session in re.split(r"^\$ ", code, flags=re.M)[1:]:
            command, _, shown = session.partition("\n")
            assert run("bash", "-c", SHELL_PRELUDE + command) == shown


@pytest.mark.skipif(not hasattr(_doppio, "Job"), reason="built without MPI")
@pages_with("sh needs-mpi")
def test_examples_that_need_mpirun_run(page, run):
    for _, code in blocks(page, "sh needs-mpi"):
        run("bash", "-c", SHELL_PRELUDE + code)


@pages_with("toml")
def test_manifests_are_those_of_the_examples(page):
    manifests = [path.read_text("utf-8") for path in ROOT.glob("docs/examples/*/Cargo.toml")]
    assert all(code in manifests for _, code in blocks(page, "toml"))


def test_excerpts_are_the_text_of_their_files():
    def unindented(text):
        return re.sub(r"^ *(//! ?)?", "", text, flags=re.M)

    found = [(EXCERPT.fullmatch(kind), code) for page in PAGES for kind, code in blocks(page)]
    excerpts = [(match[1], code) for match, code in found if match]
    assert excerpts
    for path, code in excerpts:
        assert unindented(code) in unindented((ROOT / path).read_text("utf-8")), path


@pytest.mark.parametrize("name", ["echo", "xor"])
def test_the_example_models_are_what_their_scripts_write(name, tmp_path):
    examples = ROOT / "docs/examples"
    runpy.run_path(shutil.copy(examples / f"make_{name}_onnx.py", tmp_path))
    assert onnx.load(tmp_path / f"{name}.onnx") == onnx.load(examples / f"{name}.onnx")


@pages_with()
def test_no_example_is_left_out(page):
    for kind, code in blocks(page):
        assert kind in RUN | NOT_RUN or EXCERPT.fullmatch(kind), f"nothing runs `{kind}`"
        assert kind != "text" or not COMMAND.search(code), f"commands belong in `sh`: {code}"
    if blocks(page, "rust"):
        assert f'"{page.relative_to(ROOT)}"' in (ROOT / "docs/doctests/lib.rs").read_text()


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, *REFERENCE], ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_every_page():
    readme = PAGES[0].read_text("utf-8")
    pages = [*PAGES[1:], *ROOT.glob("docs/reference/*.md")]
    assert [page.name for page in pages if f"({page.relative_to(ROOT)})" not in readme] == []
