use doppio_net::WorkspaceExt;
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

use crate::storage::{deserialize_blob, serialize_blob};
use crate::testing::{Run, assert_fails, op, tensor};

fn net(lines: &[&str]) -> NetDef {
    lines.iter().map(|line| op(line)).fold(NetDef::new("net"), NetDef::with_op)
}

#[track_caller]
fn run(workspace: &Workspace, lines: &[&str]) {
    workspace.run_net_once(&net(lines)).unwrap();
}

#[track_caller]
fn item<T: doppio_tensor::Element>(workspace: &Workspace, name: &str) -> T {
    workspace.fetch(name).unwrap().item().unwrap()
}

#[test]
fn iterations_count_in_place_and_refuse_bad_counts() {
    let workspace = Workspace::new();
    run(&workspace, &["Iter -> i", "Iter i -> i", "CreateMutex -> m", "AtomicIter m i -> i"]);
    assert_eq!(workspace.fetch("i").unwrap(), tensor(&[1], [3i64]));
    assert_fails(&workspace, &op("Iter i -> j"), "must be one blob");
    assert_fails(&workspace, &op("AtomicIter i i -> i"), "`i`");
    for bad in [
        Tensor::scalar(-1i64),
        Tensor::scalar(i64::MAX),
        Tensor::scalar(1),
        tensor(&[2], [1i64; 2]),
    ] {
        assert!(Run::new("Iter", [bad]).writing(&["x0"]).error().contains("`x0`"));
    }
}

#[test]
fn threads_lose_no_addition() {
    let workspace = Workspace::new();
    workspace.feed("sum", Tensor::scalar(0i64));
    workspace.feed("two", Tensor::scalar(2i64));
    run(&workspace, &["CreateMutex -> m"]);
    let add = ["AtomicFetchAdd64 m sum two -> sum before"; 200];
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| run(&workspace, &add)))));
    assert_eq!([item::<i64>(&workspace, "sum"), item(&workspace, "before")], [1600, 1598]);

    workspace.feed("sum", Tensor::scalar(i64::MAX));
    assert_fails(&workspace, &op(add[0]), "overflows int64");
    assert_eq!(item::<i64>(&workspace, "sum"), i64::MAX);
}

#[test]
fn counters_and_flags_keep_their_state_and_can_be_stored() {
    let workspace = Workspace::new();
    workspace.run_operator_once(&op("CreateCounter -> c").with_arg("init_count", 1)).unwrap();
    run(
        &workspace,
        &["CountDown c -> first", "CheckCounterDone c -> done", "CountDown c -> second"],
    );
    assert_eq!(
        ["first", "done", "second"].map(|name| item::<bool>(&workspace, name)),
        [false, true, true]
    );

    let stored = serialize_blob("c", &workspace.blob("c").unwrap().read()).unwrap();
    *workspace.create_blob("d").write() = deserialize_blob(&stored, &workspace).unwrap();
    run(
        &workspace,
        &["CountUp d -> up", "ResetCounter d -> old", "CountUp d -> _", "RetrieveCount d -> now"],
    );
    assert_eq!(["up", "old", "now"].map(|name| item::<i64>(&workspace, name)), [-1, 0, 1]);

    run(
        &workspace,
        &["CreateAtomicBool -> f", "ConditionalSetAtomicBool f first", "CheckAtomicBool f -> a"],
    );
    run(
        &workspace,
        &[
            "ConditionalSetAtomicBool f done",
            "ConditionalSetAtomicBool f first",
            "CheckAtomicBool f -> b",
        ],
    );
    assert_eq!(["a", "b"].map(|name| item::<bool>(&workspace, name)), [false, true]);
}

#[test]
fn branches_and_loops_follow_their_conditions() {
    let workspace = Workspace::new();
    workspace.run_operator_once(&op("CreateCounter -> c").with_arg("init_count", 5)).unwrap();
    workspace.feed("go", Tensor::scalar(true));
    workspace.feed("no", Tensor::scalar(false));
    let finish = op("If done")
        .with_arg("then_net", net(&["Copy no -> go"]))
        .with_arg("else_net", net(&["Iter -> others"]));
    let update = net(&["CountDown c -> done"]).with_op(finish);
    let repeat =
        op("While go").with_arg("cond_net", update).with_arg("loop_net", net(&["Iter -> rounds"]));
    workspace.run_operator_once(&repeat).unwrap();
    assert_eq!(["rounds", "others"].map(|name| item::<i64>(&workspace, name)), [5, 5]);

    let on_integer = op("If rounds").with_arg("then_net", net(&[]));
    assert_fails(&workspace, &on_integer, "the condition `rounds`: expected bool, found int64");
    assert_fails(&workspace, &op("While go"), "`loop_net` is missing");
}

#[test]
fn nesting_is_limited() {
    let workspace = Workspace::new();
    workspace.feed("yes", Tensor::scalar(true));
    let wrap = |inner, _| op("If yes").with_arg("then_net", NetDef::new("").with_op(inner));
    workspace.run_operator_once(&(0..60).fold(op("Iter -> i"), wrap)).unwrap();
    assert_fails(&workspace, &(0..70).fold(op("Iter -> i"), wrap), "DOPPIO_MAX_NESTING");
}

fn scoped(line: &str, lines: &[&str], names: &[&str]) -> OperatorDef {
    op(line)
        .with_arg("net", net(lines))
        .with_arg("inner_blobs", names)
        .with_arg("outer_blobs_idx", Vec::from_iter(0..names.len()))
}

#[test]
fn the_backward_pass_finds_each_forward_workspace_in_reverse() {
    let workspace = Workspace::new();
    let forward = scoped("Do i s -> s", &["Iter n -> n", "Copy n -> local"], &["n"])
        .with_arg("copy_external_blobs", true);
    let mut backward =
        scoped("Do i s -> a b s", &["Copy n -> x", "Copy local -> y"], &["n", "x", "y"]);
    backward.is_gradient_op = Some(true);
    workspace.feed("i", Tensor::scalar(0i64));
    for first in [1, 3] {
        run(&workspace, &["CreateScope -> s"]);
        (0..2).for_each(|_| workspace.run_operator_once(&forward).unwrap());
        for expected in [first + 1, first] {
            workspace.run_operator_once(&backward).unwrap();
            assert_eq!(["a", "b"].map(|name| item::<i64>(&workspace, name)), [expected; 2]);
        }
        run(&workspace, &["HasScope s -> any"]);
        assert!(!item::<bool>(&workspace, "any") && !workspace.has_blob("local"));
    }
    assert_fails(&workspace, &backward, "no workspace");
}

#[test]
fn bad_bindings_are_refused() {
    let workspace = Workspace::new();
    run(&workspace, &["CreateScope -> s", "Iter -> i"]);
    for (def, expected) in [
        (scoped("Do i s -> t", &[], &["n"]), "one scope"),
        (scoped("Do i s -> s", &[], &[]), "`i` has no inner name"),
        (scoped("Do i s -> s", &[], &["n", "m"]), "bound to blob 1"),
        (scoped("Do i s -> i s", &[], &["n", "m"]), "`i` is bound twice"),
    ] {
        assert_fails(&workspace, &def, expected);
    }
}

#[test]
fn assertions_emptiness_and_freeing() {
    let check = |values: [i32; 2]| {
        Run::new("Assert", [tensor(&[2], values)]).writing(&[]).arg("error_msg", "oh")
    };
    check([1, -1]).outputs();
    assert!(check([1, 0]).error().contains("Assert failed for element 1: oh"));

    let workspace = Workspace::new();
    workspace.feed("none", Tensor::default());
    run(
        &workspace,
        &["Iter -> i", "IsEmpty none -> a", "HasElements none -> b", "HasElements i none -> c"],
    );
    assert_eq!(["a", "b", "c"].map(|name| item::<bool>(&workspace, name)), [true, false, true]);
    run(&workspace, &["Free i -> i"]);
    assert!(workspace.blob("i").unwrap().read().is_empty());
}

#[test]
fn printing_keeps_to_its_limit_and_period() {
    let folder = tempfile::tempdir().unwrap();
    let workspace = Workspace::with_root_folder(folder.path());
    workspace.feed("x", tensor(&[3], [1.5f32, 2.0, 3.0]));
    let print = op("Print x").with_arg("to_file", 1).with_arg("limit", 2).with_arg("every_n", 2);
    workspace.create_net(&net(&[]).with_op(print)).unwrap();
    (0..3).for_each(|_| workspace.run_net("net").unwrap());
    let text = std::fs::read_to_string(folder.path().join("x.log")).unwrap();
    assert_eq!(text, "x: float32[3] [1.5, 2, ...]\n".repeat(2));
}
