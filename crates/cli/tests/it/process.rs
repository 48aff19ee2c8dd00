//! The program under the signal dispositions and resource limits that its parent sets.

use std::fs;
use std::process::{Command, Output, Stdio};

use crate::Folder;

/// The program, as a shell starts it after running `setup`.
fn after(folder: &Folder, setup: &str, arguments: &str) -> Command {
    let mut command = Command::new("sh");
    let script = format!("{setup}; exec \"$0\" {arguments}");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_doppio")]).current_dir(&folder.0);
    command
}

/// Sends `signal` to a plan that never ends, once that has written a file.
fn signal_endless_plan(setup: &str, signal: &str) -> Output {
    let folder = Folder::new();
    let plan = "
        network {
            name: 'starve'
            op { type: 'ConstantFill' output: 'x' }
            op {
                type: 'Save' input: 'x'
                arg { name: 'db' s: 'started' } arg { name: 'db_type' s: 'minidb' }
            }
            op { type: 'CreateBlobsQueue' output: 'empty' }
            op { type: 'DequeueBlobs' input: 'empty' output: 'x' }
        }
        execution_step { network: 'starve' }";
    folder.write("plan.pbtxt", plan);
    let mut command = after(&folder, setup, "plan plan.pbtxt --stall-timeout 1");
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    while !folder.path("started").exists() && child.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    let kill = format!("kill -{signal} {}", child.id());
    Command::new("sh").args(["-c", &kill]).status().unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn an_ignored_signal_stays_ignored() {
    for signal in ["HUP", "INT"] {
        let output = signal_endless_plan(&format!("trap '' {signal}"), signal);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(error.contains("stalled") && !error.contains("signal"), "{signal}: {error}");
    }
}

#[test]
fn a_limit_on_file_sizes_is_an_error_and_leaves_no_file() {
    let folder = Folder::new();
    let net = "op { type: 'ConstantFill' output: 'y' arg { name: 'shape' ints: 100000 } }";
    folder.write("net.pbtxt", net);
    let files = || fs::read_dir(&folder.0).unwrap().count();
    let before = files();
    for name in ["y.npy", "y.safetensors", "y.minidb"] {
        let arguments = format!("run net.pbtxt -o {name}");
        let output = after(&folder, "ulimit -f 16", &arguments).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{name}: {error}");
        assert!(error.contains("too large"), "{name}: {error}");
        assert_eq!(files(), before, "{name}");
    }
}
