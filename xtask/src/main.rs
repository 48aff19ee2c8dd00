//! Development tasks, run as `cargo xtask TASK`.
#![forbid(unsafe_code)]

mod bench;
mod build;
mod codegen;
mod cuda;
mod install;
mod lint;
mod mpi;
mod packages;
mod surface;
mod test;
mod venv;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

/// Development tasks for doppio.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Bench(bench::Bench),
    Codegen(codegen::Codegen),
    #[command(subcommand)]
    Cuda(cuda::Cuda),
    InstallCheck(install::InstallCheck),
    Lint(lint::Lint),
    Mpi(mpi::Mpi),
    Test(test::Test),
}

fn main() -> Result<()> {
    let task = Task::parse();
    let shell = Shell::new()?;
    shell.change_dir(repository_root());
    match task {
        Task::Bench(task) => task.run(&shell),
        Task::Codegen(task) => task.run(&shell),
        Task::Cuda(task) => task.run(&shell),
        Task::InstallCheck(task) => task.run(&shell),
        Task::Lint(task) => task.run(&shell),
        Task::Mpi(task) => task.run(&shell),
        Task::Test(task) => task.run(&shell),
    }
}

/// The checkout to work on: `DOPPIO_ROOT`, or the one that this program was built from.
fn repository_root() -> PathBuf {
    std::env::var_os("DOPPIO_ROOT")
        .map_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), PathBuf::from)
}
