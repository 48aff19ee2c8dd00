use anyhow::Result;
use doppio_net::{Io, WorkspaceExt, register_operator};
use doppio_workspace::Workspace;

use crate::support::{assert_fails, feed, net, op, value};

fn nothing(_: &mut Io) -> Result<()> {
    Ok(())
}

register_operator! {
    /// Is also registered in another module.
    Twice = |_| Ok(nothing);
    /// Panics as it is created.
    Unborn = |cx| cx.def().input.first().map(|_| Ok(nothing)).expect("no input"), inputs: 0..;
    /// Doubles its input where it lies.
    Double = |_| Ok(|io: &mut Io| {
        io.update(0, 0)?.data_mut::<i64>()?[0] *= 2;
        Ok(())
    }), in_place: [(0, 0)];
}

mod elsewhere {
    doppio_net::register_operator! {
        /// The second registration.
        Twice = |_| Ok(super::nothing);
    }
}

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    feed(&workspace, "a", 2);
    feed(&workspace, "b", 5);
    workspace
}

#[test]
fn an_operator_that_cannot_work_in_place_sees_its_old_inputs() {
    let workspace = workspace();
    workspace.create_net(&net("net", &["Mix a b a -> b a"])).unwrap();
    let mut a = 2;
    let mut b = 5;
    for _ in 0..3 {
        workspace.run_net("net").unwrap();
        b = (a * 31 + b) * 31 + a;
        a = b + 31 * 31 * 31;
        assert_eq!([value(&workspace, "a"), value(&workspace, "b")], [a, b]);
    }
}

#[test]
fn an_operator_that_can_work_in_place_keeps_its_memory() {
    let workspace = workspace();
    let address =
        || workspace.blob("a").unwrap().read().tensor().unwrap().bytes().unwrap().as_ptr();
    let before = address();
    workspace.run_net_once(&net("", &["Double a -> a", "Double a -> c"])).unwrap();
    assert_eq!((address(), value(&workspace, "a"), value(&workspace, "c")), (before, 4, 8));
}

#[test]
fn of_repeated_outputs_the_last_wins() {
    let workspace = workspace();
    workspace.run_net_once(&net("", &["Mix -> c c c", "Mix a -> a a"])).unwrap();
    assert_eq!([value(&workspace, "c"), value(&workspace, "a")], [2, 33]);
}

#[test]
fn a_failure_or_panic_gives_back_the_inputs_and_names_the_operator() {
    for (line, cause) in
        [("Fail a s -> a s", "on purpose"), ("Fail a s -> a s panic=1", "panicked: on purpose")]
    {
        let workspace = workspace();
        workspace.create_blob("s").write().set(String::from("kept"));
        workspace.create_net(&net("net", &["Count -> n", line, "Count -> n"])).unwrap();
        for runs in 1..3 {
            let expected = format!(
                "net `net`: operator 1 (Fail, writing `a`) on `a` int64[], `s` String: {cause}"
            );
            assert_fails(workspace.run_net("net"), &expected);
            assert_eq!([value(&workspace, "a"), value(&workspace, "n")], [2, runs]);
            assert_eq!(workspace.blob("s").unwrap().read().get::<String>().unwrap(), "kept");
        }
        assert_eq!(workspace.last_failed_operator(), Some(1));
    }
}

#[test]
fn definitions_that_cannot_be_created_say_why() {
    let workspace = workspace();
    for (line, expected) in [
        ("mixx a -> c", "unknown operator `mixx`; the nearest name is `Mix`"),
        ("Twice a -> c", "registered twice"),
        ("Twice a -> c", "it::operators::elsewhere"),
        ("Double a b -> c", "inputs"),
        ("Double missing -> c", "blob `missing` does not exist"),
        ("Reached a -> c", "argument `limit` is missing"),
        ("Unborn -> c", "panicked: no input"),
    ] {
        assert_fails(workspace.run_operator_once(&op(line)), expected);
    }
}

#[test]
fn only_a_likely_operator_is_suggested() {
    let error = |name| doppio_net::find_operator(name).unwrap_err().to_string();
    assert_eq!(error("Duoble"), "unknown operator `Duoble`; the nearest name is `Double`");
    assert_eq!(error("DoubleInit"), "unknown operator `DoubleInit`");
    assert_eq!(error("Max"), "unknown operator `Max`");
}
