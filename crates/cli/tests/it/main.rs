//! The `doppio` program, run as a user runs it.

mod convert;
mod demo;
mod inspect;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(feature = "mpi")]
mod mpi;
mod onnx;
mod pictures;
mod plan;
#[cfg(unix)]
mod process;
mod run;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const XOR: &str = "xor.pbtxt --init xor_init.pbtxt";

/// A scratch folder that starts with the files of docs/examples.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/examples");
        for name in ["xor.onnx", "xor.pbtxt", "xor_init.pbtxt", "sum_plan.pbtxt"] {
            fs::copy(examples.join(name), folder.path(name)).unwrap();
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The program with these arguments, which are split at spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_doppio"));
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    /// What a run that must succeed prints.
    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, arguments: &str, message: &str) {
        let output = self.command(arguments).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{arguments}: {error}");
        assert!(error.contains(message), "{arguments}: expected `{message}` in `{error}`");
    }
}
