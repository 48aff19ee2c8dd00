//! The example for WebAssembly, under Node.js.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::Source;
use crate::build::target_dir;

const WASM: &str = "wasm32-unknown-unknown";

/// From conda-forge, so that the check needs no rustup.
const WASM_TOOLCHAIN: [&str; 2] = ["rust=1.96", "rust-std-wasm32-unknown-unknown=1.96"];

pub(super) fn example(shell: &Shell, source: &Source) -> Result<()> {
    let toolchain = shell.current_dir().join("toolchain");
    cmd!(shell, "micromamba create --yes --quiet --prefix {toolchain} --channel conda-forge")
        .args(WASM_TOOLCHAIN)
        .run()
        .context("micromamba must be on the PATH, to install Rust for WebAssembly")?;

    let module = target_dir(shell).join(WASM).join("release/wasm_example.wasm");
    let _inside = shell.push_dir(&source.clone);
    cmd!(shell, "cargo build --quiet --locked --release --package wasm-example --target {WASM}")
        .env("RUSTC", toolchain.join("bin/rustc"))
        .run()?;
    Ok(cmd!(shell, "node docs/examples/wasm/run.mjs {module}").run()?)
}
