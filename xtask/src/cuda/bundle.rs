//! A folder that tests and times the back end, on a machine without Rust or a network.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::build::target_dir;

pub(super) const FEATURES: &str = "doppio-cli/cuda,doppio-python/cuda";
const MAX_BYTES: u64 = 50_000_000;

pub(super) struct Bundle {
    pub(super) folder: PathBuf,
}

impl Bundle {
    pub(super) fn build(shell: &Shell, profile: &str, folder: &Path) -> Result<Self> {
        // The whole workspace has the features of the ordinary test build, so most of that is reused.
        let messages = cmd!(
            shell,
            "cargo build --locked --workspace --lib --bins --test cuda --profile {profile}"
        )
        .args(["--features", FEATURES, "--message-format=json-render-diagnostics"])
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
        shell.copy_file("xtask/src/cuda/run.sh", folder)?;
        Ok(Self { folder: folder.to_owned() })
    }

    pub(super) fn check_size(&self) -> Result<()> {
        let bytes = size(&self.folder)?;
        let folder = self.folder.display();
        eprintln!(
            "{folder} takes {} MB. Copy it to a machine with a GPU, and run its run.sh.",
            bytes / 1_000_000
        );
        ensure!(bytes < MAX_BYTES, "the bundle must stay under {} MB", MAX_BYTES / 1_000_000);
        Ok(())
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

fn size(path: &Path) -> Result<u64> {
    if path.is_dir() {
        fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.len())
    }
}
