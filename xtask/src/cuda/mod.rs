//! `cargo xtask cuda`

mod bundle;
pub(crate) mod launchers;
pub(crate) mod ptx;
mod tools;

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use self::bundle::Bundle;
use self::tools::Tools;
use crate::venv::Venv;

/// Checks or packs the CUDA back end. Neither needs a GPU. It runs on x86-64 Linux.
#[derive(clap::Subcommand)]
pub(crate) enum Cuda {
    /// Installs the tools, checks the PTX, and runs the GPU tests on the emulator.
    Check,
    /// Makes target/cuda/bundle.tar.gz, which tests and times the back end on a machine with a GPU.
    Bundle {
        /// The cargo profile to build with.
        #[arg(long, default_value = "release")]
        profile: String,
        /// Then unpack it, and run its tests and its demo on the emulator.
        #[arg(long)]
        emulate: bool,
    },
}

impl Cuda {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let tools = Tools::new(shell);
        match self {
            Self::Check => {
                ptx::check(shell, &tools)?;
                let bundle = Bundle::build(shell, "dev", &tools.folder.join("check"))?;
                run_on_emulator(shell, &tools, &bundle.folder)
            }
            Self::Bundle { profile, emulate } => {
                // Otherwise the module would be linked to this machine's version of Python.
                let _portable = shell.push_env("PYO3_BUILD_EXTENSION_MODULE", "1");
                let archive =
                    Bundle::build(shell, &profile, &tools.folder.join("bundle"))?.pack(shell)?;
                if !emulate {
                    return Ok(());
                }
                let scratch = shell.create_temp_dir()?;
                let unpacked = scratch.path();
                cmd!(shell, "tar -xzf {archive} --strip-components=1 -C {unpacked}").run()?;
                run_on_emulator(shell, &tools, unpacked)
            }
        }
    }
}

fn run_on_emulator(shell: &Shell, tools: &Tools, bundle: &Path) -> Result<()> {
    let _python = shell.push_env("PYTHON", Venv::prepare(shell)?.python);
    let emulator = tools.emulator()?;
    let _driver = shell.push_env("LD_LIBRARY_PATH", &emulator.driver);
    let _visible = shell.push_env("CUDA_VISIBLE_DEVICES", "0,1");
    // A program finds the libraries through its environment, and Python through its own path.
    let _environment = shell.push_env("VIRTUAL_ENV", &emulator.environment);
    cmd!(shell, "bash {bundle}/run.sh tests demo")
        .envs([("EPOCHS", "3"), ("NEEDS_CUDNN", "1")])
        .run()?;
    cmd!(shell, "bash {bundle}/run.sh python")
        .env_remove("VIRTUAL_ENV")
        .env("PYTHONPATH", &emulator.packages)
        .run()?;

    let no_device = "no CUDA device is available";
    let lacks = [
        ("CUDA_VISIBLE_DEVICES", no_device),
        ("LD_LIBRARY_PATH", "cannot load NVIDIA's driver"),
        ("VIRTUAL_ENV", "pip install nvidia-cublas-cu12"),
    ];
    // A machine with a GPU has its own libraries, which cannot be taken away.
    let count = if Path::new("/dev/nvidiactl").exists() { 1 } else { lacks.len() };
    for (variable, advice) in &lacks[..count] {
        let demo = cmd!(shell, "{bundle}/doppio demo --device cuda").env(variable, "");
        let message = demo.ignore_status().read_stderr()?;
        ensure!(message.contains(advice), "with an empty {variable}, it says: {message}");
    }
    eprintln!("The CUDA back end passes under emulation. None of this ran on a GPU.");
    Ok(())
}
