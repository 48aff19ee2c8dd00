//! Running a test's body on several ranks.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use anyhow::Result;
use doppio_mpi_ops::Job;

const FOLDER: &str = "DOPPIO_TEST_FOLDER";
pub(crate) const SHARED_MEMORY: &str = "shared-memory";
pub(crate) const TCP: &str = "tcp";

/// Launches the current test, whose ranks share a scratch folder.
pub(crate) struct Launcher(tempfile::TempDir);

impl Launcher {
    /// In a rank, runs `body` as a program would, and exits.
    pub(crate) fn of(body: fn(&Job, &Path) -> Result<()>) -> Self {
        let Some(folder) = env::var_os(FOLDER) else { return Self(tempfile::tempdir().unwrap()) };
        let job = Job::join().unwrap();
        let outcome = body(&job, Path::new(&folder)).and_then(|()| job.finish());
        std::process::exit(outcome.inspect_err(|error| eprintln!("{error:#}")).is_err().into())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn launch(&self, transport: &str, ranks: usize) -> (Option<i32>, String) {
        let output = Command::new("sh")
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../xtask/mpirun-local"))
            .args([transport, &ranks.to_string()])
            .arg(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env(FOLDER, self.0.path())
            .output()
            .unwrap();
        let errors = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"), "{errors}");
        (output.status.code(), errors)
    }

    #[track_caller]
    pub(crate) fn succeeds(&self, transport: &str, ranks: usize) {
        let (status, errors) = self.launch(transport, ranks);
        assert_eq!(status, Some(0), "{ranks} ranks over {transport}: {errors}");
    }

    #[track_caller]
    pub(crate) fn fails(&self, ranks: usize, message: &str) {
        const TIMED_OUT: i32 = 124;
        let (status, errors) = self.launch(SHARED_MEMORY, ranks);
        assert!(!matches!(status, Some(0 | TIMED_OUT)), "status {status:?}: {errors}");
        assert!(errors.contains(message), "expected `{message}` in: {errors}");
    }
}
