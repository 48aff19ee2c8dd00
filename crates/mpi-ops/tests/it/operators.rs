//! Caffe2's operators, under both of their names.

use anyhow::Result;
use doppio_net::WorkspaceExt;
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::{Element, Tensor};
use doppio_workspace::Workspace;

use crate::launch::{Launcher, SHARED_MEMORY, TCP};

const NONE: [&str; 0] = [];

pub(crate) fn with_world() -> Result<Workspace> {
    let workspace = Workspace::new();
    workspace.run_operator_once(&OperatorDef::new("CreateCommonWorld", NONE, ["world"]))?;
    Ok(workspace)
}

#[track_caller]
fn assert_holds<T: Element + PartialEq + std::fmt::Debug>(
    workspace: &Workspace,
    blob: &str,
    shape: &[usize],
    values: &[T],
) {
    let tensor = workspace.fetch(blob).unwrap();
    assert_eq!((tensor.shape(), tensor.data::<T>().unwrap()), (shape, values));
}

#[test]
fn collectives_combine_every_rank() {
    let launcher = Launcher::of(|job, _| {
        let rank = job.rank() as i64;
        for prefix in ["", "MPI"] {
            let workspace = Workspace::new();
            let op = |name, output| {
                OperatorDef::new(format!("{prefix}{name}"), ["world", "x"], [output])
            };
            let create = OperatorDef::new(format!("{prefix}CreateCommonWorld"), NONE, ["world"]);
            let net = NetDef::new("net")
                .with_op(create.with_arg("size", 3).with_arg("rank", rank))
                .with_op(op("Broadcast", "broadcast").with_arg("root", 2))
                .with_op(op("Reduce", "reduced").with_arg("root", 1))
                .with_op(op("Allgather", "gathered"))
                .with_op(OperatorDef::new(format!("{prefix}Barrier"), ["world"], NONE))
                .with_op(op("Allreduce", "x"));

            workspace.feed("x", Tensor::from_slice(&[1, 2], &[rank, 10])?);
            workspace.run_net_once(&net)?;
            assert_holds(&workspace, "broadcast", &[1, 2], &[2_i64, 10]);
            assert_holds(
                &workspace,
                "reduced",
                &[1, 2],
                &if rank == 1 { [3, 30] } else { [rank, 10] },
            );
            assert_holds(&workspace, "gathered", &[3, 2], &[0_i64, 10, 1, 10, 2, 10]);
            assert_holds(&workspace, "x", &[1, 2], &[3_i64, 30]);

            workspace.feed("x", Tensor::from_slice::<f32>(&[0, 2], &[])?);
            workspace.run_net_once(&net)?;
            assert_holds::<f32>(&workspace, "gathered", &[0, 2], &[]);

            workspace.feed("x", Tensor::from_slice(&[300_000], &vec![rank as f64; 300_000])?);
            workspace.run_net_once(&net)?;
            assert_holds(&workspace, "x", &[300_000], &vec![3.0_f64; 300_000]);
        }
        Ok(())
    });
    launcher.succeeds(SHARED_MEMORY, 3);
    launcher.succeeds(TCP, 3);
}

#[test]
fn the_parallel_executor_keeps_collectives_in_order() {
    let launcher = Launcher::of(|job, _| {
        let workspace = with_world()?;
        let mut net = NetDef::new("net").with_type("dag");
        net.set_arg("num_workers", 4);
        let names = ["a", "b", "c", "d"];
        for (value, name) in names.into_iter().enumerate() {
            // Each rank has another of its inputs ready last.
            let delay = if value == job.rank() { 200_000 } else { 1 };
            let slow = format!("{name}_slow");
            let fill = OperatorDef::new("ConstantFill", NONE, [&slow]).with_arg("shape", [delay]);
            let sum = OperatorDef::new("SumElements", [&slow], [name]);
            let set =
                OperatorDef::new("ConstantFill", [name], [name]).with_arg("value", value as f32);
            net.op.extend([fill, sum, set, OperatorDef::new("Allreduce", ["world", name], [name])]);
        }
        workspace.create_net(&net)?;
        for _ in 0..10 {
            workspace.run_net("net")?;
            for (value, name) in names.into_iter().enumerate() {
                assert_holds(&workspace, name, &[], &[2.0 * value as f32]);
            }
        }
        Ok(())
    });
    launcher.succeeds(SHARED_MEMORY, 2);
}

#[test]
fn a_tensor_goes_from_one_rank_to_another() {
    let launcher = Launcher::of(|job, _| {
        let workspace = with_world()?;
        let run = |op: OperatorDef| workspace.run_operator_once(&op);
        workspace.feed("peer", Tensor::scalar(1 - job.rank() as i32));
        workspace.feed("nine", Tensor::scalar(9));
        let addressed = ["world", "x", "peer", "nine"];
        if job.rank() == 1 {
            workspace.feed("x", Tensor::from_slice(&[2, 1], &[5_u16, 6])?);
            let send = OperatorDef::new("SendTensor", ["world", "x"], NONE);
            let error = run(send.clone().with_arg("dst", 2)).unwrap_err();
            assert!(format!("{error:#}").contains("there is no rank 2 among 2"));
            run(send.with_arg("dst", 0).with_arg("tag", 7))?;
            let raw =
                OperatorDef::new("MPISendTensor", addressed, NONE).with_arg("raw_buffer", true);
            return run(raw.clone()).and_then(|()| run(raw));
        }
        workspace.create_blob("x");
        run(OperatorDef::new("ReceiveTensor", ["world", "x"], ["x", "src", "tag"]))?;
        assert_holds(&workspace, "x", &[2, 1], &[5_u16, 6]);
        assert_holds(&workspace, "src", &[], &[1]);
        assert_holds(&workspace, "tag", &[], &[7]);

        let raw = OperatorDef::new("MPIReceiveTensor", addressed, ["x", "src", "tag"])
            .with_arg("raw_buffer", true);
        workspace.feed("x", Tensor::from_slice(&[2], &[0_u16; 2])?);
        run(raw.clone())?;
        assert_holds(&workspace, "x", &[2], &[5_u16, 6]);
        workspace.feed("x", Tensor::scalar(0_u16));
        let error = format!("{:#}", run(raw).unwrap_err());
        assert!(error.contains("blob `x`") && error.contains("but rank 1 sent 4"), "{error}");
        Ok(())
    });
    launcher.succeeds(SHARED_MEMORY, 2);
}
