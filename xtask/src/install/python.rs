//! The ways in that pip offers. Each starts in an empty folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::Source;

/// What the tests import, besides `onnx`.
const TEST_PACKAGES: [&str; 6] = ["hypothesis", "lmdb", "networkx", "pillow", "pytest", "scipy"];

/// The tests that make their models with the `onnx` package.
const TESTS_WITH_ONNX: [&str; 3] = ["test_manual.py", "test_onnx*.py", "test_serving.py"];

/// Empties the environment in the current folder, and returns its interpreter.
fn fresh_venv(shell: &Shell, interpreter: &Path) -> Result<PathBuf> {
    cmd!(shell, "{interpreter} -m venv --clear venv").run()?;
    Ok(shell.current_dir().join("venv/bin/python"))
}

pub(super) fn install(shell: &Shell, source: &Source, interpreter: &Path) -> Result<()> {
    let Source { url, commit, clone } = source;
    let python = fresh_venv(shell, interpreter)?;
    // pip would keep the wheel of a commit, and next time build nothing.
    let package = format!("git+{url}@{commit}#subdirectory=crates/python");
    cmd!(shell, "{python} -m pip install --quiet --no-cache-dir {package}").run()?;
    cmd!(shell, "{python} {clone}/docs/examples/train_digits.py").run()?;
    Ok(cmd!(shell, "{python} -m doppio {clone}/docs/examples/lenet.py --steps 3").run()?)
}

pub(super) fn wheel(shell: &Shell, source: &Source, interpreters: &[PathBuf]) -> Result<()> {
    let package = source.clone.join("crates/python");
    let tests = package.join("tests");
    let python = fresh_venv(shell, &interpreters[0])?;
    cmd!(shell, "{python} -m pip install --quiet build").run()?;
    cmd!(shell, "{python} -m build --sdist --outdir sdist {package}").run()?;
    // With the archive's own old dates, cargo would take an earlier build for up to date.
    let sdist = only_file_in(shell, "sdist")?;
    let unpacked = shell.create_dir("unpacked")?;
    cmd!(shell, "tar -xmf {sdist} --strip-components=1 -C {unpacked}").run()?;
    cmd!(shell, "{python} -m build --wheel --outdir wheel {unpacked}").run()?;
    let wheel = only_file_in(shell, "wheel")?;

    for interpreter in interpreters {
        for pins in dependencies_to_try(shell, interpreter)? {
            let python = fresh_venv(shell, interpreter)?;
            cmd!(shell, "{python} -m pip install --quiet --only-binary :all: {wheel} {pins...}")
                .args(TEST_PACKAGES)
                .run()?;
            let versions = "import sys, numpy, google.protobuf as p; \
                print('Python', sys.version, 'NumPy', numpy.__version__, 'protobuf', p.__version__)";
            cmd!(shell, "{python} -c {versions}").quiet().run()?;
            let left_out = if pins.contains(&"onnx") { &[][..] } else { &TESTS_WITH_ONNX };
            let ignores = left_out
                .iter()
                .map(|pattern| format!("--ignore-glob={}", tests.join(pattern).display()));
            cmd!(shell, "{python} -m pytest --quiet {ignores...} {tests}").run()?;
        }
    }
    Ok(())
}

/// The newest of each, and NumPy 1 where it has wheels: on the oldest Python, the oldest of each.
/// No `onnx` that is new enough for the tests works with the oldest protobuf.
fn dependencies_to_try(shell: &Shell, interpreter: &Path) -> Result<Vec<&'static [&'static str]>> {
    let query = "import sys; print(sys.version_info.minor)";
    Ok(match cmd!(shell, "{interpreter} -c {query}").read()?.parse::<u32>()? {
        ..=9 => vec![&["numpy==1.24.*", "protobuf==3.19.*"], &["numpy==1.24.*", "onnx"], &["onnx"]],
        10..=12 => vec![&["numpy<2", "protobuf<5", "onnx"], &["onnx"]],
        _ => vec![&["onnx"]],
    })
}

fn only_file_in(shell: &Shell, folder: &str) -> Result<PathBuf> {
    shell.read_dir(folder)?.pop().with_context(|| format!("no {folder} was made"))
}
