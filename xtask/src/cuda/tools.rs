//! What compiling for CUDA needs, installed under target/cuda when first asked for.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::build::target_dir;
use crate::venv::Venv;

/// Exact, since the committed PTX is compared with what they make.
const COMPILER: [&str; 5] = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
];
const DRIVER: [&str; 2] = ["cuda-driver-dev_linux-64", "cuda-version=13.0"];

pub(super) struct Tools<'a> {
    shell: &'a Shell,
    pub(super) folder: PathBuf,
}

impl<'a> Tools<'a> {
    pub(super) fn new(shell: &'a Shell) -> Self {
        Self { shell, folder: target_dir(shell).join("cuda") }
    }

    /// Has `install` fill the folder `name`, unless it already holds `packages`.
    fn once(
        &self,
        name: &str,
        packages: &[&str],
        install: impl FnOnce(&PathBuf) -> Result<()>,
    ) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        let wanted = packages.join("\n");
        let stamp = folder.join("installed.txt");
        if !self.shell.read_file(&stamp).is_ok_and(|installed| installed == wanted) {
            self.shell.remove_path(&folder)?;
            install(&folder)?;
            self.shell.write_file(stamp, wanted)?;
        }
        Ok(folder)
    }

    /// The folder with nvcc and ptxas in `bin`, and the headers in `include`.
    pub(super) fn toolkit(&self) -> Result<PathBuf> {
        let folder = self.once("nvcc", &COMPILER, |folder| {
            let python = Venv::prepare(self.shell)?.python;
            let packages = COMPILER;
            Ok(cmd!(self.shell, "{python} -m pip install --quiet --disable-pip-version-check --target {folder} {packages...}").run()?)
        })?;
        Ok(folder.join("nvidia/cu13"))
    }

    /// What `CUDA_LIBRARY_PATH` must be for cust to link without a driver.
    pub(super) fn driver_stubs(&self) -> Result<PathBuf> {
        self.once("driver", &DRIVER, |folder| {
            let packages = DRIVER;
            cmd!(self.shell, "micromamba create --yes --quiet --prefix {folder} --channel conda-forge {packages...}")
                .run()
                .context("micromamba must be on the PATH, to install the stubs of the CUDA driver")?;
            Ok(cmd!(self.shell, "ln -s targets/x86_64-linux/lib {folder}/lib64").run()?)
        })
    }

    /// Builds the stand-in for the driver and cuBLAS, and returns the folder to load them from.
    pub(super) fn emulator(&self) -> Result<PathBuf> {
        const FLAGS: [&str; 7] = [
            "-std=c++17",
            "-O2",
            "-ftree-vectorize",
            "-fwrapv",
            "-fno-strict-aliasing",
            "-shared",
            "-fPIC",
        ];
        let toolkit = self.toolkit()?;
        let folder = self.shell.create_dir(self.folder.join("emulator"))?;
        let flags = FLAGS;
        let compiler = self.shell.var_os("CXX").unwrap_or("c++".into());
        let source = "crates/cuda-backend/emulator/driver.cpp";
        cmd!(
            self.shell,
            "{compiler} {flags...} -I {toolkit}/include {source} -o {folder}/libcuda.so.1"
        )
        .run()?;
        // The name without a version is tried first, so an installed cuBLAS cannot take its place.
        cmd!(self.shell, "ln -sf libcuda.so.1 {folder}/libcublas.so").run()?;
        Ok(folder)
    }
}
