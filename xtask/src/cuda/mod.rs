//! `cargo xtask cuda`

mod bundle;
pub(crate) mod launchers;
pub(crate) mod ptx;
mod tools;

use anyhow::{Result, ensure};
use xshell::{PushEnv, Shell, cmd};

use self::bundle::{Bundle, FEATURES};
use self::tools::Tools;
use crate::surface;
use crate::venv::Venv;

/// Checks or packs the CUDA back end. Neither needs a GPU. It runs on x86-64 Linux.
#[derive(clap::Subcommand)]
pub(crate) enum Cuda {
    /// Installs the tools, checks the PTX, lints and links the feature, and runs its tests on the
    /// emulator.
    Check,
    /// Makes target/cuda/bundle, whose run.sh tests and times the back end on a machine with a GPU.
    Bundle {
        /// The cargo profile to build with.
        #[arg(long, default_value = "release")]
        profile: String,
    },
}

impl Cuda {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let tools = Tools::new(shell);
        let _driver = link_to_stubs(shell)?;
        match self {
            Self::Check => check(shell, &tools),
            Self::Bundle { profile } => {
                Bundle::build(shell, &profile, &tools.folder.join("bundle"))?.check_size()
            }
        }
    }
}

/// Lets the `cuda` feature build without a driver, for as long as the result is kept.
pub(crate) fn link_to_stubs(shell: &Shell) -> Result<PushEnv<'_>> {
    Ok(shell.push_env("CUDA_LIBRARY_PATH", Tools::new(shell).driver_stubs()?))
}

fn check(shell: &Shell, tools: &Tools) -> Result<()> {
    ptx::check(shell, tools)?;
    let Bundle { folder } = Bundle::build(shell, "dev", &tools.folder.join("check"))?;
    let python = Venv::prepare(shell)?.python;

    let _emulator = shell.push_env("LD_LIBRARY_PATH", tools.emulator()?);
    let _visible = shell.push_env("CUDA_VISIBLE_DEVICES", "0,1");
    cmd!(shell, "bash {folder}/run.sh tests demo").env("EPOCHS", "3").run()?;
    cmd!(shell, "{python} -m pytest --quiet crates/python/tests/test_cuda.py")
        .env("PYTHONPATH", folder.join("python"))
        .run()?;
    let without_device =
        cmd!(shell, "{folder}/doppio demo --device cuda").env("CUDA_VISIBLE_DEVICES", "");
    let message = without_device.ignore_status().read_stderr()?;
    ensure!(
        message.contains("no CUDA device is available"),
        "without a device, it says: {message}"
    );
    cmd!(
        shell,
        "cargo clippy --locked --workspace --all-targets --features {FEATURES} -- -D warnings"
    )
    .run()?;
    surface::update_feature(shell, "cuda", true)?;
    eprintln!("The CUDA back end passes under emulation. None of this ran on a GPU.");
    Ok(())
}
