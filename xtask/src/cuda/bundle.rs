//! A folder that tests and times the back end, on a machine without Rust or a network.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::build::target_dir;
use crate::venv::Venv;

const MAX_BYTES: u64 = 64_000_000;

pub(super) struct Bundle {
    pub(super) folder: PathBuf,
}

impl Bundle {
    pub(super) fn build(shell: &Shell, profile: &str, folder: &Path) -> Result<Self> {
        // Either way the Python module turns `cuda` on for all. The whole workspace has the features
        // of the ordinary test build, which is then reused.
        let packages: &[&str] = match profile {
            "dev" => &["--workspace"],
            _ => &["-pdoppio-cli", "-pdoppio-python", "-pdoppio-runtime"],
        };
        let messages = cmd!(shell, "cargo build --locked {packages...} --lib --bins --test cuda")
            .args(["--profile", profile])
            .arg("--message-format=json-render-diagnostics")
            .read()?;
        let mut executables = messages
            .lines()
            .filter_map(|line| line.split_once(r#""executable":""#)?.1.split('"').next());
        let tests = executables
            .find(|path| path.contains("/deps/cuda-"))
            .context("cargo built no tests")?;
        let built = target_dir(shell).join(if profile == "dev" { "debug" } else { profile });

        shell.remove_path(folder)?;
        let python = shell.create_dir(folder.join("python"))?;
        copy_sources(shell, Path::new("crates/python/python/doppio"), &python)?;
        copy_sources(shell, Path::new("benches/python/peers"), &python)?;
        cmd!(shell, "strip {built}/lib_doppio.so -o {python}/doppio/_doppio.abi3.so").run()?;
        cmd!(shell, "strip {built}/doppio -o {folder}/doppio").run()?;
        cmd!(shell, "strip {tests} -o {folder}/tests").run()?;
        shell.copy_file("crates/python/tests/test_cuda.py", folder)?;
        shell.copy_file("xtask/src/cuda/run.sh", folder)?;
        Ok(Self { folder: folder.to_owned() })
    }

    /// Compresses it into an archive beside its folder, and returns the path of that.
    pub(super) fn pack(&self, shell: &Shell) -> Result<PathBuf> {
        let archive = self.folder.with_extension("tar.gz");
        let (parent, name) =
            self.folder.parent().zip(self.folder.file_name()).context("no folder")?;
        // The machine may have PyTorch and NumPy but not these, which are pure Python.
        let python = Venv::prepare(shell)?.python;
        let spares: [(_, &[_]); 2] = [
            ("google.protobuf", &["protobuf"]),
            ("pytest", &["exceptiongroup", "pytest", "tomli"]),
        ];
        for (module, packages) in spares {
            cmd!(shell, "{python} -m pip install --quiet --disable-pip-version-check --no-compile")
                .args(["--platform=any", "--python-version=3.9", "--only-binary=:all:", "--target"])
                .arg(self.folder.join("spare").join(module))
                .args(packages)
                .run()?;
        }
        cmd!(shell, "tar -czf {archive} -C {parent} {name}").run()?;
        let bytes = archive.metadata()?.len();
        eprintln!(
            "{} takes {} MB. Unpack it on a machine with a GPU, and run its run.sh.",
            archive.display(),
            bytes / 1_000_000
        );
        ensure!(bytes < MAX_BYTES, "the bundle must stay under {} MB", MAX_BYTES / 1_000_000);
        Ok(archive)
    }
}

/// Copies the Python files of `package` to a folder of its name in `parent`.
fn copy_sources(shell: &Shell, package: &Path, parent: &Path) -> Result<()> {
    let target = parent.join(package.file_name().context("a package has a name")?);
    for path in shell.read_dir(package)? {
        if path.is_dir() {
            copy_sources(shell, &path, &target)?;
        } else if path.extension().is_some_and(|extension| extension == "py") {
            shell.copy_file(path, shell.create_dir(&target)?)?;
        }
    }
    Ok(())
}
