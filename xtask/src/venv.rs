//! The virtual environment that Python tests and linters run in.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::build::target_dir;

const REQUIREMENTS: &str = "xtask/requirements.txt";
const SOURCES: &str = "crates/python/python";

/// `target/venv`, in which `import doppio` finds the checkout's sources.
pub(crate) struct Venv {
    pub(crate) python: PathBuf,
}

impl Venv {
    /// Makes the environment, unless it is up to date. `PYTHON` names the interpreter to use.
    pub(crate) fn prepare(shell: &Shell) -> Result<Self> {
        let folder = target_dir(shell).join("venv");
        let python = folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
        let sources = shell.current_dir().join(SOURCES).display().to_string();
        let stamp = folder.join("installed.txt");
        let wanted = format!("{sources}\n{}", shell.read_file(REQUIREMENTS)?);
        if python.exists() && shell.read_file(&stamp).is_ok_and(|installed| installed == wanted) {
            return Ok(Self { python });
        }

        let system = shell.var_os("PYTHON").unwrap_or("python3".into());
        cmd!(shell, "{system} -m venv --clear {folder}")
            .run()
            .context("Python 3.10 or later is needed, with its venv module; PYTHON can name it")?;
        cmd!(
            shell,
            "{python} -m pip install --quiet --disable-pip-version-check -r {REQUIREMENTS}"
        )
        .run()?;
        let query = "import sysconfig; print(sysconfig.get_path('purelib'))";
        let packages = PathBuf::from(cmd!(shell, "{python} -c {query}").read()?);
        shell.write_file(packages.join("doppio.pth"), sources)?;
        shell.write_file(stamp, wanted)?;
        Ok(Self { python })
    }

    /// Puts a build of the extension module among the sources.
    pub(crate) fn install_extension(&self, shell: &Shell, library: &Path) -> Result<()> {
        let name = if cfg!(windows) { "_doppio.pyd" } else { "_doppio.abi3.so" };
        let installed = Path::new(SOURCES).join("doppio").join(name);
        // Overwriting it would crash a process that has it loaded.
        shell.remove_path(&installed)?;
        Ok(shell.copy_file(library, installed)?)
    }
}
