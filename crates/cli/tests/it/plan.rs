use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use doppio::ops::storage::{self, DbType};
use doppio::prelude::*;
use serde_json::json;

use crate::Folder;

const STARVED_PLAN: &str = "
    network {
        name: 'starve'
        op { type: 'CreateBlobsQueue' output: 'empty' }
        op { type: 'DequeueBlobs' input: 'empty' output: 'x' }
    }
    execution_step { network: 'starve' }";

/// Adds one to `a` and `b`, and saves both, without end.
fn saving_plan(db: &str, db_type: DbType) -> String {
    format!(
        "network {{
            name: 'start'
            op {{ type: 'ConstantFill' output: 'one' arg {{ name: 'value' f: 1 }} }}
            op {{ type: 'ConstantFill' output: 'a' arg {{ name: 'shape' ints: 50000 }} }}
        }}
        network {{
            name: 'save'
            op {{ type: 'Add' input: ['a', 'one'] output: 'a' }}
            op {{ type: 'Copy' input: 'a' output: 'b' }}
            op {{
                type: 'Save' input: ['a', 'b'] arg {{ name: 'chunk_size' i: 4000 }}
                arg {{ name: 'db' s: '{db}' }} arg {{ name: 'db_type' s: '{db_type}' }}
            }}
        }}
        execution_step {{ network: 'start' }}
        execution_step {{ network: 'save' num_iter: 1000000000 }}"
    )
}

/// Starts a plan that saves without end, and returns once its first checkpoint is there.
fn start_saving(folder: &Folder, db: &str, db_type: DbType) -> Child {
    folder.write("save.pbtxt", saving_plan(db, db_type));
    let mut child = folder.command("plan save.pbtxt").stderr(Stdio::null()).spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while !folder.path(db).is_file() && !folder.path(db).join("data.mdb").exists() {
        if Instant::now() > deadline || child.try_wait().unwrap().is_some() {
            _ = child.kill();
            panic!("no checkpoint appeared: {}", child.wait().unwrap());
        }
        sleep(Duration::from_millis(1));
    }
    child
}

#[test]
fn the_example_adds_up_what_passes_through_its_queue() {
    let folder = Folder::new();
    let result = folder.json("plan sum_plan.pbtxt --fetch sum");
    assert_eq!(result["outputs"][0]["values"], json!([500500.0]));
    assert_eq!(result["queues"][0]["dequeued"], 1000);
}

#[test]
fn a_stalled_plan_fails_and_names_the_queue() {
    let folder = Folder::new();
    folder.write("starved.pbtxt", STARVED_PLAN);
    folder.assert_fails("plan starved.pbtxt --stall-timeout 0.1", "waits to dequeue from `empty`");
}

#[test]
fn a_profile_shows_the_waits_of_a_plan() {
    let folder = Folder::new();
    // A large fill for each record keeps the consumer waiting.
    let plan = String::from_utf8(folder.read("sum_plan.pbtxt")).unwrap();
    let slow =
        "op { type: 'ConstantFill' output: 'big' arg { name: 'shape' ints: 20000 } } # The queue";
    folder.write("slow.pbtxt", plan.replace("# The queue", slow));
    let report = folder.json("profile slow.pbtxt --trace trace.json");
    assert!(report["waits"][0]["name"].as_str().unwrap().contains("`queue`"), "{report}");
    let trace = String::from_utf8(folder.read("trace.json")).unwrap();
    assert!(trace.matches("thread_name").count() >= 2 && trace.contains("\"wait\""));
}

#[test]
fn a_kill_at_any_moment_leaves_a_whole_checkpoint() -> anyhow::Result<()> {
    let folder = Folder::new();
    for round in 0..24_u64 {
        let db_type = [DbType::MiniDb, DbType::Lmdb][round as usize % 2];
        let db = format!("checkpoint_{round}");
        let mut child = start_saving(&folder, &db, db_type);
        // Multiples of a large prime scatter the kills over several saves.
        sleep(Duration::from_micros(round * 7919 % 40_000));
        child.kill().unwrap();
        child.wait()?;

        let workspace = Workspace::new();
        assert_eq!(storage::load(&workspace, folder.path(&db), db_type)?, ["a", "b"]);
        let a = workspace.fetch("a")?;
        let values = a.data::<f32>()?;
        assert!(values[0] >= 1.0 && values.iter().all(|&value| value == values[0]));
        assert!(a == workspace.fetch("b")?);
    }
    Ok(())
}

#[test]
#[cfg(unix)]
fn an_interrupt_ends_a_plan_with_the_usual_status() {
    // A background job ignores the signal. A child inherits that, but not a handler.
    let always = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(true));
    signal_hook::flag::register_conditional_default(signal_hook::consts::SIGINT, always).unwrap();
    let folder = Folder::new();
    let mut child = start_saving(&folder, "checkpoint", DbType::MiniDb);
    let interrupt = format!("kill -INT {}", child.id());
    assert!(std::process::Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
#[cfg(not(feature = "mpi"))]
fn a_launched_build_without_mpi_warns_once() {
    let folder = Folder::new();
    for variable in ["OMPI_COMM_WORLD_RANK", "SLURM_PROCID"] {
        let warns = ["0", "1", "2"].map(|rank| {
            let output =
                folder.command("plan sum_plan.pbtxt").env(variable, rank).output().unwrap();
            assert!(output.status.success());
            String::from_utf8_lossy(&output.stderr).contains("`--features mpi`")
        });
        assert_eq!(warns, [false, true, false], "{variable}");
    }
}
