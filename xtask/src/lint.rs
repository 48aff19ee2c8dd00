//! `cargo xtask lint`

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::codegen::Codegen;
use crate::venv::Venv;

/// Runs rustfmt, ruff, mypy and clippy, and checks that generated files are up to date.
#[derive(clap::Args)]
pub(crate) struct Lint {}

impl Lint {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        cmd!(shell, "cargo fmt --all --check").run()?;
        let python = Venv::prepare(shell)?.python;
        cmd!(shell, "{python} -m ruff format --check .").run()?;
        cmd!(shell, "{python} -m ruff check .").run()?;
        {
            let _in_package = shell.push_dir("crates/python");
            cmd!(shell, "{python} -m mypy --strict python/doppio").run()?;
        }
        cmd!(shell, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
        // The fuzz targets compile some of the crates' files, and would break unseen.
        let fuzz = "--manifest-path=xtask/fuzz/Cargo.toml";
        cmd!(shell, "cargo clippy --locked {fuzz} --no-default-features -- -D warnings").run()?;
        Codegen::check().run(shell)
    }
}
