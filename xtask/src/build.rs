//! The debug build that the other tasks share.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX};
use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

/// Where cargo builds.
pub(crate) fn target_dir(shell: &Shell) -> PathBuf {
    shell.current_dir().join(shell.var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// The files that a debug build makes.
pub(crate) struct Build {
    /// The `doppio` program.
    pub(crate) program: PathBuf,
    /// The Python extension module.
    pub(crate) extension: PathBuf,
}

impl Build {
    /// Builds every package with its tests. That selects the same features as
    /// `cargo test --workspace`, so nothing is compiled twice.
    pub(crate) fn run(shell: &Shell) -> Result<Self> {
        cmd!(shell, "cargo build --locked --workspace --lib --bins --tests --examples").run()?;
        Ok(Self::files(shell))
    }

    /// Where the latest debug build is.
    pub(crate) fn files(shell: &Shell) -> Self {
        let debug = target_dir(shell).join("debug");
        Self {
            program: debug.join(format!("doppio{EXE_SUFFIX}")),
            extension: debug.join(format!("{DLL_PREFIX}_doppio{DLL_SUFFIX}")),
        }
    }
}
