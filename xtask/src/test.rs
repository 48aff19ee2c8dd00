//! `cargo xtask test`

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::build::Build;
use crate::venv::Venv;

/// Runs the Rust and Python tests, in a debug build.
#[derive(clap::Args)]
pub(crate) struct Test {
    /// Run only the tests of one language.
    language: Option<Language>,
    /// Arguments for `cargo test` or pytest.
    #[arg(last = true, requires = "language")]
    arguments: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Language {
    Rust,
    Python,
}

impl Test {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let arguments = &self.arguments;
        let build = Build::run(shell)?;
        if self.language != Some(Language::Python) {
            cmd!(shell, "cargo test --locked --workspace --quiet {arguments...}").run()?;
        }
        if self.language != Some(Language::Rust) {
            let venv = Venv::prepare(shell)?;
            venv.install_extension(shell, &build.extension)?;
            let python = &venv.python;
            cmd!(shell, "{python} -m pytest --quiet crates/python {arguments...}")
                .env("DOPPIO_PROGRAM", &build.program)
                .run()?;
        }
        Ok(())
    }
}
