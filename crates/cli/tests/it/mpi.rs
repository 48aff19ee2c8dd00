//! The program under `mpirun`.

use std::process::Command;

use serde_json::Value;

use crate::Folder;

/// Whether the job succeeded, and its standard output and error.
fn mpirun(folder: &Folder, ranks: &str, arguments: &str) -> (bool, String, String) {
    let output = Command::new("sh")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../xtask/mpirun-local"))
        .args(["shared-memory", ranks, env!("CARGO_BIN_EXE_doppio"), "--threads", "1"])
        .args(arguments.split_whitespace())
        .current_dir(&folder.0)
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (output.status.success(), stdout, stderr)
}

#[test]
fn the_demo_on_two_ranks_learns_as_on_one_and_reports_once() {
    // Of 1,437 images, the last batch then has one, which leaves a rank without.
    let folder = Folder::new();
    let demo = "demo --epochs 6 --batch-size 359";
    let (succeeded, stdout, stderr) = mpirun(&folder, "2", &format!("{demo} --json"));
    assert!(succeeded, "{stderr}");
    let result: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(result["ranks"], 2);
    let [together, alone] =
        [result, folder.json(demo)].map(|result| result["accuracy"].as_f64().unwrap());
    assert!(alone > 0.3 && (together - alone).abs() < 0.01, "{together} against {alone} alone");
    for line in ["training on", "step `epochs`"] {
        assert_eq!(stderr.matches(line).count(), 1, "{stderr}");
    }
}

const PLAN: &str = r#"
    network {
      name: "sum"
      op { type: "CreateCommonWorld" output: "world" }
      op { type: "ConstantFill" output: "x" arg { name: "value" f: 21 } }
      op { type: "Allreduce" input: "world" input: "x" output: "x" }
    }
    execution_step { name: "all" network: "sum" }"#;

#[test]
fn a_plan_runs_on_every_rank_or_alone() {
    let folder = Folder::new();
    folder.write("plan.pbtxt", PLAN);
    let (succeeded, stdout, stderr) = mpirun(&folder, "2", "plan plan.pbtxt --fetch x");
    assert!(succeeded, "{stderr}");
    assert_eq!((stdout.matches("42").count(), stderr.matches("step `all`").count()), (1, 1));
    assert!(folder.run("plan plan.pbtxt --fetch x").contains("21"));
}

#[test]
fn an_error_names_its_rank() {
    let folder = Folder::new();
    folder.write(
        "plan.pbtxt",
        PLAN.replace(r#"output: "world""#, r#"output: "world" arg { name: "rank" i: 0 }"#),
    );
    let (succeeded, _, stderr) = mpirun(&folder, "2", "plan plan.pbtxt");
    assert!(
        !succeeded && stderr.contains("argument `rank` is 0, but the launcher says 1"),
        "{stderr}"
    );
    assert!(stderr.contains("rank 1 of 2 failed"), "{stderr}");
}

#[test]
fn only_the_first_task_of_an_srun_without_mpi_runs() {
    let folder = Folder::new();
    let task = |number| {
        folder.command("plan sum_plan.pbtxt").env("SLURM_PROCID", number).output().unwrap()
    };
    assert!(task("0").status.success());
    let second = task("1");
    let stderr = String::from_utf8_lossy(&second.stderr);
    assert!(!second.status.success() && stderr.contains("`--mpi=pmix`"), "{stderr}");
}

#[test]
fn the_launcher_of_another_mpi_is_refused() {
    let folder = Folder::new();
    let mut command = folder.command("plan sum_plan.pbtxt");
    // Open MPI then starts no daemon, and opens no connection.
    command.envs([("OMPI_MCA_ess_singleton_isolated", "1"), ("OMPI_MCA_btl", "self")]);
    let output = command.envs([("PMI_RANK", "0"), ("PMI_SIZE", "2")]).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    assert!(stderr.contains("PMI_SIZE=2, but MPI made this process rank 0 of 1"), "{stderr}");
}
