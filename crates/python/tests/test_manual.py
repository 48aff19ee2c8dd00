"""Runs the manual's Python and shell examples, and follows its links.

docs/doctests runs the Rust examples. A shell block that cannot run here says why in its fence, as
in "sh needs-cluster".
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from doppio import _doppio

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

RUN = {"python", "sh", "console", "sh needs-mpi", "rust"}
NOT_RUN = {
    "sh needs-build",  # It installs or compiles, as `cargo xtask install-check` and CI itself do.
    "sh needs-cluster",
    "sh needs-gpu",
    "sh needs-network",  # It downloads a model.
    "sh needs-peers",  # It times doppio beside other engines.
    "text",  # Output or a picture.
    "toml",  # The manifest of an example, which CI builds.
}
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


@pages_with("python")
def test_python_examples_run(page, run):
    for _, code in blocks(page, "python"):
        run(sys.executable, "-c", code)


@pages_with("sh", "console")
def test_shell_examples_run_in_order_and_print_what_is_shown(page, run):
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


@pages_with()
def test_no_example_is_left_out(page):
    for kind, code in blocks(page):
        assert kind in RUN | NOT_RUN, f"nothing runs a block marked `{kind}`"
        assert kind != "text" or not COMMAND.search(code), f"commands belong in `sh`: {code}"
    if blocks(page, "rust"):
        assert f'"{page.relative_to(ROOT)}"' in (ROOT / "docs/doctests/lib.rs").read_text()


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
