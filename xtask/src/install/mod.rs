//! `cargo xtask install-check`

mod python;
mod rust;
mod wasm;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::build::target_dir;

/// Installs the latest commit in each way that a user might, outside the checkout, and runs it.
///
/// This makes six release builds, so CI leaves it out. Run it before a release.
#[derive(clap::Args)]
pub(crate) struct InstallCheck {
    /// The steps to run [default: all]
    steps: Vec<Step>,
    /// An interpreter to try the wheel on; give the oldest and the newest. The first builds it.
    #[arg(long, default_value = "python3", value_name = "PATH")]
    python: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Step {
    /// Each feature of each crate, by itself. It needs Open MPI.
    Features,
    /// `cargo package`, for every published crate.
    Package,
    /// A crate on `doppio-queue-ops` alone.
    Queues,
    /// A crate on the facade, with link-time optimisation.
    Facade,
    /// A crate on `doppio-onnx` alone, with no C compiler, within its limit of size.
    Onnx,
    /// The example for WebAssembly, under Node.js. It needs `node` and micromamba.
    Wasm,
    /// `cargo install --git`.
    CargoInstall,
    /// `pip install git+...`.
    PipInstall,
    /// A wheel from the source distribution, on each interpreter with old and new dependencies.
    Wheel,
}

/// The commit under test.
struct Source {
    url: String,
    commit: String,
    /// A fresh clone of it.
    clone: PathBuf,
}

impl InstallCheck {
    pub(crate) fn run(self, checkout: &Shell) -> Result<()> {
        let steps = if self.steps.is_empty() { Step::value_variants() } else { &self.steps };
        let (shell, scratch) = (checkout.clone(), checkout.create_temp_dir()?);
        let source = Source {
            url: format!("file://{}", cmd!(shell, "git rev-parse --show-toplevel").read()?),
            commit: cmd!(shell, "git rev-parse HEAD").read()?,
            clone: scratch.path().join("clone"),
        };
        let Source { url, commit, clone } = &source;
        cmd!(shell, "git clone --quiet {url} {clone}").run()?;
        cmd!(shell, "git -C {clone} switch --quiet --detach {commit}").run()?;

        // Shared, so that other people's crates are compiled once.
        shell.set_var("CARGO_TARGET_DIR", target_dir(checkout).join("install-check"));
        shell.set_var("CARGO_INCREMENTAL", "0");
        shell.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
        shell.set_var("PIP_DISABLE_PIP_VERSION_CHECK", "1");
        shell.set_var("PYTHONPATH", "");

        let mut summary = format!("commit {commit}");
        let mut all_passed = true;
        for step in steps {
            let name = step.to_possible_value().context("a step has a name")?.get_name().to_owned();
            shell.change_dir(shell.create_dir(scratch.path().join(&name))?);
            let start = Instant::now();
            let outcome = self.run_step(*step, &shell, &source);
            all_passed &= outcome.is_ok();
            let outcome =
                outcome.map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".into());
            summary += &format!("\n{name:14}{:5} s  {outcome}", start.elapsed().as_secs());
        }
        eprintln!("{summary}");
        ensure!(all_passed, "not every way of installing works");
        Ok(())
    }

    fn run_step(&self, step: Step, shell: &Shell, source: &Source) -> Result<()> {
        match step {
            Step::Features => rust::features(shell, source),
            Step::Package => rust::package(shell, source),
            Step::Queues => rust::on_queues_alone(shell, source),
            Step::Facade => rust::on_the_facade(shell, source),
            Step::Onnx => rust::on_onnx_alone(shell, source),
            Step::Wasm => wasm::example(shell, source),
            Step::CargoInstall => rust::install(shell, source),
            Step::PipInstall => python::install(shell, source, &self.python[0]),
            Step::Wheel => python::wheel(shell, source, &self.python),
        }
    }
}
