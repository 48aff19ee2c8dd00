//! `cargo xtask mpi`

mod bench;

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::build::Build;
use crate::surface;
use crate::venv::Venv;

const FEATURES: &str = "--features=doppio-cli/mpi,doppio-python/mpi,manual-doctests/mpi";

/// Tests or times training on MPI, with all ranks on this machine. It needs Open MPI.
#[derive(clap::Args)]
pub(crate) struct Mpi {
    #[command(subcommand)]
    task: Task,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Lints the `mpi` feature and runs its Rust and Python tests, in a debug build.
    Test,
    Bench(bench::Bench),
}

impl Mpi {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        cmd!(shell, "mpirun --version").quiet().read().context(
            "Open MPI is needed; on Debian, install libopenmpi-dev, openmpi-bin and libclang-dev",
        )?;
        match self.task {
            Task::Test => test(shell),
            Task::Bench(bench) => bench.run(shell),
        }
    }
}

/// Selecting the whole workspace, as the other tasks do, reuses their builds of the lower crates.
fn test(shell: &Shell) -> Result<()> {
    let selection = ["--locked", "--workspace", FEATURES];
    cmd!(shell, "cargo clippy {selection...} --all-targets -- -D warnings").run()?;
    surface::update_feature(shell, "mpi", true)?;
    let targets =
        "--lib --bins --tests --examples --message-format=json-render-diagnostics".split(' ');
    for line in cmd!(shell, "cargo build {selection...} {targets...}").read()?.lines() {
        run_if_mpi_tests(shell, &serde_json::from_str(line)?)?;
    }
    cmd!(shell, "cargo test {selection...} --quiet --doc Mpi").run()?;

    let (venv, build) = (Venv::prepare(shell)?, Build::files(shell));
    venv.install_extension(shell, &build.extension)?;
    let python = &venv.python;
    // The tests skip themselves if the module lacks MPI.
    cmd!(shell, "{python} -c 'import doppio.mpi'").run()?;
    let _in_tests = shell.push_dir("crates/python/tests");
    let pytest = cmd!(shell, "{python} -m pytest --quiet -k mpi test_mpi.py test_manual.py");
    Ok(pytest.env("DOPPIO_PROGRAM", &build.program).run()?)
}

/// Runs the tests of the feature that are in one of cargo's artifacts.
fn run_if_mpi_tests(shell: &Shell, artifact: &Value) -> Result<()> {
    let (Some(program), Some(true)) =
        (artifact["executable"].as_str(), artifact["profile"]["test"].as_bool())
    else {
        return Ok(());
    };
    let manifest = Path::new(artifact["manifest_path"].as_str().unwrap_or_default());
    let filter = if manifest.ends_with("mpi-ops/Cargo.toml") {
        None
    } else if manifest.ends_with("cli/Cargo.toml") && artifact["target"]["name"] == "it" {
        Some("mpi::")
    } else {
        return Ok(());
    };
    // Each test takes several cores.
    Ok(cmd!(shell, "{program} --quiet --test-threads=1 {filter...}").run()?)
}
