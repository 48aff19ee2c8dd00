//! `cargo xtask bench`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::build::target_dir;

/// Runs the criterion benchmarks, or times doppio beside Caffe2, ONNX Runtime, OpenVINO and PyTorch.
#[derive(clap::Args)]
pub(crate) struct Bench {
    /// Compare with the peers, on Linux. The first time, micromamba installs about 5 GB of them,
    /// into `DOPPIO_PEERS` or else target/peers.
    #[arg(long)]
    peers: bool,
    /// Arguments for criterion, or for the comparison (try `-- --help`).
    #[arg(last = true)]
    arguments: Vec<String>,
}

struct Environment {
    name: &'static str,
    conda: &'static [&'static str],
    /// The arguments of each `pip install`.
    pip: &'static [&'static [&'static str]],
}

const ENVIRONMENTS: [Environment; 3] = [
    // This release's wheel still holds Caffe2, which needs the libraries of its day.
    Environment {
        name: "caffe2",
        conda: &["python=3.9"],
        pip: &[&["torch==1.10.2", "numpy==1.19.5", "protobuf==3.19.6", "future", "six"]],
    },
    // OpenVINO goes without its dependencies, which are NumPy and a package that reports its use.
    Environment {
        name: "modern",
        conda: &["python=3.12", "pytorch-cpu"],
        pip: &[&["onnxruntime"], &["--no-deps", "openvino"]],
    },
    Environment { name: "doppio", conda: &["python=3.12"], pip: &[&["onnx"]] },
];

impl Bench {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let arguments = &self.arguments;
        if !self.peers {
            return Ok(cmd!(
                shell,
                "cargo bench --locked -p doppio-benches --bench * -- {arguments...}"
            )
            .run()?);
        }
        let peers = shell
            .var_os("DOPPIO_PEERS")
            .map_or_else(|| target_dir(shell).join("peers"), PathBuf::from);
        for environment in &ENVIRONMENTS {
            environment.install(shell, &peers.join(environment.name))?;
        }
        let python = peers.join("doppio/bin/python");
        cmd!(shell, "{python} -m pip install --quiet ./crates/python").run()?;
        Ok(cmd!(shell, "{python} -m peers --peers {peers} {arguments...}")
            .env("PYTHONPATH", "benches/python")
            .run()?)
    }
}

impl Environment {
    fn install(&self, shell: &Shell, folder: &Path) -> Result<()> {
        let Self { conda, pip, .. } = *self;
        let ready = folder.join("ready");
        if !ready.exists() {
            cmd!(shell, "micromamba create --yes --quiet --prefix {folder} --channel conda-forge pip {conda...}")
                .run()
                .context("micromamba must be on the PATH, to install the Pythons that the peers need")?;
            for &packages in pip {
                cmd!(shell, "{folder}/bin/python -m pip install --quiet {packages...}").run()?;
            }
            shell.write_file(ready, "")?;
        }
        Ok(())
    }
}
