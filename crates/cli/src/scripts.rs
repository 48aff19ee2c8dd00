//! Inspecting Python programs. The Python package does it, as only it knows its own names.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Error;

use crate::{Global, files};

/// It first takes the current folder off the path, so that nothing there is imported.
const ENTRY: &str = "\
import sys
sys.path[:] = filter(None, sys.path)
try:
    from doppio._inspect import main
except ImportError as error:
    sys.exit(f'error: {sys.executable} lacks the doppio package ({error}); choose another with --python')
sys.exit(main(sys.argv[1:]))";

/// Whether `path` is a script, a notebook, or a folder that is no database.
pub(crate) fn is_python(path: &Path) -> bool {
    if path.is_dir() {
        return !files::is_sorted_database(path);
    }
    matches!(files::extension(path).as_str(), "py" | "ipynb")
}

/// Hands this process over to the interpreter. It returns only if that fails.
pub(crate) fn inspect(python: &Path, path: &Path, global: &Global) -> Error {
    let mut command = Command::new(python);
    // A leading `./` keeps the path from looking like an option.
    command
        .args(["-c", ENTRY])
        .args(global.json.then_some("--json"))
        .arg(Path::new(".").join(path));
    Error::new(command.exec())
        .context(format!("cannot start {}; choose an interpreter with --python", python.display()))
}
