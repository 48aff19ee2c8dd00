//! Runs trials in a child process, which may abort or hang, and has little memory.
//!
//! The child is the same test, run again. It keeps its latest trial in a file for the parent to read.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, anyhow};
use doppio::prelude::Workspace;

const MAX_TENSOR_BYTES: usize = 1 << 17;
const MAX_TRIAL_BYTES: u64 = 64 << 20;
const MAX_PROCESS_KIB: usize = 2 << 20;
/// A trial takes milliseconds, but the machine may be busy.
const PATIENCE: Duration = Duration::from_secs(15);

const FOLDER: &str = "DOPPIO_FUZZ_FOLDER";
const FIRST_SUBJECT: &str = "DOPPIO_FUZZ_FIRST";

/// The place and message of the latest panic, even one that a net caught.
static PANIC: Mutex<Option<(String, String)>> = Mutex::new(None);

/// The child's side.
pub(super) struct Worker {
    folder: PathBuf,
    latest: File,
    log: File,
    subject: usize,
    trials: usize,
    successes: usize,
    reported: HashSet<String>,
}

impl Worker {
    /// An empty workspace that can touch only temporary files.
    pub(super) fn workspace(&self) -> Workspace {
        let workspace = Workspace::with_root_folder(self.folder.join("files"));
        workspace.set_confines_files(true);
        workspace
    }

    /// Runs `work`, and reports `input` if it panics or takes too much memory.
    pub(super) fn attempt<T>(
        &mut self,
        input: &impl Display,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.trials += 1;
        let note = format!("{} {} {input}\0", self.subject, self.trials);
        self.latest.rewind().and_then(|()| self.latest.write_all(note.as_bytes())).unwrap();
        let mut outcome = None;
        let memory = allocation_counter::measure(|| {
            outcome = panic::catch_unwind(AssertUnwindSafe(work)).ok();
        });
        if memory.bytes_max > MAX_TRIAL_BYTES {
            self.fault("too much memory", format_args!("{} bytes for {input}", memory.bytes_max));
        }
        if let Some((place, message)) = PANIC.lock().unwrap().take() {
            self.fault(&format!("panic at {place}"), format_args!("{message}: {input}"));
        }
        let result = outcome.unwrap_or_else(|| Err(anyhow!("panicked")));
        self.successes += usize::from(result.is_ok());
        result
    }

    /// Fails the test. Each kind is reported once a subject.
    pub(super) fn fault(&mut self, kind: &str, details: impl Display) {
        if self.reported.insert(kind.to_owned()) {
            writeln!(self.log, "fault {kind}: {}", details.to_string().replace('\n', " ")).unwrap();
        }
    }
}

/// Has a child call `explore` with the index of each subject. Fails on any fault, and if all of
/// some subject's trials were refused, since they then never got past its first checks.
pub(super) fn check(subjects: &[&str], mut explore: impl FnMut(usize, &mut Worker)) {
    let words = env::var("DOPPIO_FUZZ_ONLY").unwrap_or_default();
    let wanted = |name: &str| words.split(',').any(|word| name.contains(word));
    let faults = find_faults(subjects, wanted, PATIENCE, &mut explore);
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}

type Explore<'a> = &'a mut dyn FnMut(usize, &mut Worker);

fn find_faults(
    subjects: &[&str],
    wanted: impl Fn(&str) -> bool,
    patience: Duration,
    explore: Explore,
) -> Vec<String> {
    let Some(folder) = env::var_os(FOLDER) else { return supervise(patience) };
    work(Path::new(&folder), subjects, wanted, explore);
    std::process::exit(0)
}

fn work(folder: &Path, subjects: &[&str], wanted: impl Fn(&str) -> bool, explore: Explore) {
    doppio::set_num_threads(1);
    doppio::limits::MAX_TENSOR_BYTES.set(MAX_TENSOR_BYTES).unwrap();
    panic::set_hook(Box::new(|info| {
        let place = info.location().map(ToString::to_string).unwrap_or_default();
        let message = info.payload_as_str().unwrap_or_default().to_owned();
        eprintln!("{place}: {message}");
        *PANIC.lock().unwrap() = Some((place, message));
    }));
    for (subject, name) in subjects.iter().enumerate().skip(super::setting(FIRST_SUBJECT, 0)) {
        if !wanted(name) {
            continue;
        }
        let mut worker = Worker {
            folder: folder.to_owned(),
            latest: File::create(folder.join("latest")).unwrap(),
            log: File::options().append(true).open(folder.join("log")).unwrap(),
            subject,
            trials: 0,
            successes: 0,
            reported: HashSet::new(),
        };
        explore(subject, &mut worker);
        writeln!(worker.log, "tried {} {}", worker.trials, worker.successes).unwrap();
        if worker.successes == 0 {
            worker.fault("nothing succeeded", format_args!("{name} needs an entry in seeds.rs"));
        }
    }
}

fn supervise(patience: Duration) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::create_dir(folder.join("files")).unwrap();
    File::create(folder.join("log")).unwrap();
    let (mut faults, mut first) = (Vec::new(), 0);
    while let Some(ending) = run_child(folder, first, patience) {
        let note = latest_trial(folder);
        let (subject, trial) = note.split_once(' ').unwrap_or_else(|| panic!("{ending}"));
        faults.push(format!("{ending}: trial {trial}"));
        first = subject.parse::<usize>().unwrap() + 1;
    }
    let (mut subjects, mut trials, mut successes) = (0, 0, 0);
    for line in fs::read_to_string(folder.join("log")).unwrap().lines() {
        match line.strip_prefix("tried ").and_then(|counts| counts.split_once(' ')) {
            Some((tried, succeeded)) => {
                subjects += 1;
                trials += tried.parse::<usize>().unwrap();
                successes += succeeded.parse::<usize>().unwrap();
            }
            None => faults.push(line.to_owned()),
        }
    }
    println!("{subjects} subjects, {trials} trials, {successes} succeeded");
    faults
}

fn latest_trial(folder: &Path) -> String {
    let bytes = fs::read(folder.join("latest")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split('\0').next().unwrap_or_default().replace('\n', " ")
}

/// How the child ended, unless it finished.
fn run_child(folder: &Path, first: usize, patience: Duration) -> Option<String> {
    let program = env::current_exe().unwrap();
    let mut command = if cfg!(target_os = "linux") {
        let mut shell = Command::new("sh");
        shell
            .arg("-c")
            .arg(format!("ulimit -v {MAX_PROCESS_KIB}; exec \"$0\" \"$@\""))
            .arg(program);
        shell
    } else {
        Command::new(program)
    };
    File::create(folder.join("latest")).unwrap();
    let mut child = command
        .args(["--exact", "--nocapture", thread::current().name().expect("tests are named")])
        .current_dir(folder.join("files"))
        .env(FOLDER, folder)
        .env(FIRST_SUBJECT, first.to_string())
        .env("RUST_BACKTRACE", "0")
        .stdout(Stdio::null())
        .stderr(File::create(folder.join("errors")).unwrap())
        .spawn()
        .unwrap();
    let (mut trial, mut since) = (String::new(), Instant::now());
    loop {
        thread::sleep(Duration::from_millis(50));
        if let Some(status) = child.try_wait().unwrap() {
            let errors = fs::read(folder.join("errors")).unwrap();
            let last = String::from_utf8_lossy(&errors[errors.len().saturating_sub(200)..]);
            return (!status.success()).then(|| format!("{status} after {last:?}"));
        }
        let latest = latest_trial(folder);
        if latest != trial {
            (trial, since) = (latest, Instant::now());
        } else if !trial.is_empty() && since.elapsed() > patience {
            child.kill().and_then(|()| child.wait()).unwrap();
            return Some("hang".into());
        }
    }
}

#[test]
fn each_kind_of_fault_is_noticed() {
    let kinds = ["3 after", "hang", "panic at", "too much memory", "nothing succeeded"];
    let faults = find_faults(&kinds, |_| true, Duration::from_secs(3), &mut |kind, worker| {
        _ = worker.attempt(&"planted", || {
            match kind {
                0 => std::process::exit(3),
                1 => thread::sleep(Duration::MAX),
                2 => _ = panic::catch_unwind(|| panic!("caught, as a net would")),
                3 => _ = std::hint::black_box(vec![0u8; 2 * MAX_TRIAL_BYTES as usize]),
                _ => anyhow::bail!("refused"),
            }
            Ok(())
        });
    });
    assert_eq!(faults.len(), kinds.len(), "{faults:?}");
    assert!(faults.iter().zip(kinds).all(|(fault, kind)| fault.contains(kind)), "{faults:?}");
}
