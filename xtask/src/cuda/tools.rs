//! What compiling for CUDA needs, installed under target/cuda when first asked for.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::build::target_dir;

/// CUDA 12.0, whose PTX every later driver loads. The versions are exact, since the committed PTX is
/// compared with what they make.
const TOOLKIT: [&str; 5] = [
    "cuda-nvcc-tools=12.0.76",
    "cuda-nvcc-dev_linux-64=12.0.76",
    "cuda-cudart-dev_linux-64=12.0.107",
    "cuda-cccl_linux-64=12.0.90",
    "libcublas-dev=12.0.1.189",
];
/// Its headers, which the emulator is held to. It asks for a later CUDA, so it is installed apart.
const CUDNN: &str = "libcudnn-dev=9.10.2.21";

pub(super) struct Tools<'a> {
    shell: &'a Shell,
    pub(super) folder: PathBuf,
}

/// The stand-ins for NVIDIA's libraries, laid out as on a user's machine.
pub(super) struct Emulator {
    /// The folder of the driver.
    pub(super) driver: PathBuf,
    /// A virtual environment, in whose `packages` pip might have put cuBLAS and cuDNN.
    pub(super) environment: PathBuf,
    pub(super) packages: PathBuf,
}

impl<'a> Tools<'a> {
    pub(super) fn new(shell: &'a Shell) -> Self {
        Self { shell, folder: target_dir(shell).join("cuda") }
    }

    /// The folder with nvcc and ptxas in `bin`, and with the headers of the driver and cuBLAS.
    pub(super) fn toolkit(&self) -> Result<PathBuf> {
        self.install("toolkit", &TOOLKIT)
    }

    /// Fills the folder `name`, unless it already holds `packages`.
    fn install(&self, name: &str, packages: &[&str]) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        let wanted = packages.join("\n");
        let stamp = folder.join("installed.txt");
        if !self.shell.read_file(&stamp).is_ok_and(|installed| installed == wanted) {
            self.shell.remove_path(&folder)?;
            // Their dependencies are the libraries themselves, which take a gigabyte.
            cmd!(self.shell, "micromamba create --yes --quiet --no-deps --prefix {folder}")
                .args(["--channel", "conda-forge"])
                .args(packages)
                .run()
                .context("cannot install the CUDA tools, which needs micromamba on the PATH")?;
            self.shell.write_file(stamp, wanted)?;
        }
        Ok(folder)
    }

    pub(super) fn emulator(&self) -> Result<Emulator> {
        const FLAGS: &str =
            "-std=c++17 -O2 -ftree-vectorize -fwrapv -fno-strict-aliasing -shared -fPIC";
        let headers = [
            self.toolkit()?.join("targets/x86_64-linux/include"),
            self.install("cudnn", &[CUDNN])?.join("include"),
        ];
        let driver = self.shell.create_dir(self.folder.join("emulator"))?;
        let library = driver.join("libcuda.so.1");
        let compiler = self.shell.var_os("CXX").unwrap_or("c++".into());
        cmd!(self.shell, "{compiler} -o {library}")
            .args(FLAGS.split(' '))
            .args(headers.map(|folder| format!("-isystem{}", folder.display())))
            .args(
                ["driver", "blas", "dnn"]
                    .map(|part| format!("crates/cuda-backend/emulator/{part}.cpp")),
            )
            .run()?;

        let environment = driver.join("venv");
        let packages = environment.join("lib/python3/site-packages");
        for (package, file) in [("cublas", "libcublas.so.12"), ("cudnn", "libcudnn.so.9")] {
            let folder =
                self.shell.create_dir(packages.join("nvidia").join(package).join("lib"))?;
            cmd!(self.shell, "ln -sf {library} {folder}/{file}").quiet().run()?;
        }
        Ok(Emulator { driver, environment, packages })
    }
}
