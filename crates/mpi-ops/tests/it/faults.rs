//! A job that goes wrong ends, and says why.

use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{bail, ensure};
use doppio_mpi_ops::Checkpoint;
use doppio_net::{CancelToken, Cancelled, RunContext, WorkspaceExt};
use doppio_ops::storage::{DbType, load};
use doppio_proto::OperatorDef;
use doppio_tensor::{DType, Tensor};
use doppio_workspace::Workspace;

use crate::launch::Launcher;
use crate::model::Model;
use crate::operators::with_world;

fn assert_checkpoint_is_whole(launcher: &Launcher, iteration: i64) {
    let workspace = Workspace::new();
    let names = load(&workspace, launcher.path("state"), DbType::MiniDb).unwrap();
    assert!(
        ["w1", "table_momentum"].iter().all(|name| names.contains(&name.to_string())),
        "{names:?}"
    );
    assert_eq!(workspace.fetch("optimizer_iteration").unwrap().item::<i64>().unwrap(), iteration);
}

#[test]
fn a_rank_that_fails_ends_the_job() {
    let launcher = Launcher::of(|job, folder| {
        let model = Model::new(Some(job), "dag", 3)?.started()?;
        model.steps(Some(job), 0..3)?;
        Checkpoint::new(folder.join("state"), &model.train)
            .save(&RunContext::new(&model.workspace))?;
        if job.rank() == 1 {
            model.workspace.feed("ids", Tensor::from_slice(&[4], &[0, 1, 2, 99])?);
        }
        model.workspace.run_net("train")
    });
    launcher.fails(3, "99");
    assert_checkpoint_is_whole(&launcher, 3);
}

#[test]
fn killing_the_rank_that_is_saving_ends_the_job_and_keeps_the_last_checkpoint() {
    let launcher = Launcher::of(|job, folder| {
        let model = Model::new(Some(job), "simple", 3)?.started()?;
        let checkpoint = Checkpoint::new(folder.join("state"), &model.train);
        let cx = RunContext::new(&model.workspace);
        model.steps(Some(job), 0..2)?;
        checkpoint.save(&cx)?;
        model.steps(Some(job), 2..4)?;
        if job.rank() == 0 {
            let folder = folder.to_owned();
            thread::spawn(move || {
                while fs::read_dir(&folder).unwrap().count() < 2 {
                    thread::yield_now();
                }
                Command::new("sh").arg("-c").arg(format!("kill -KILL {}", process::id())).status()
            });
            model.workspace.feed("ballast", Tensor::zeros(DType::F32, &[50_000_000])?);
        }
        checkpoint.with_blobs(["ballast"]).save(&cx)
    });
    launcher.fails(2, "signal 9");
    assert_checkpoint_is_whole(&launcher, 2);
}

#[test]
fn a_parameter_of_another_shape_is_named() {
    let launcher = Launcher::of(|job, _| {
        Model::new(Some(job), "simple", 3 + job.rank() / 2)?.started().map(drop)
    });
    launcher.fails(3, "blob `w2`: rank 0 has float32[3, 8], and rank 2 has float32[4, 8]");
}

#[test]
fn a_gradient_of_another_shape_is_named() {
    let launcher = Launcher::of(|job, _| {
        let model = Model::new(Some(job), "simple", 3)?.started()?;
        model.step(0..4)?;
        if job.rank() == 1 {
            model.workspace.feed("w1", Tensor::zeros(DType::F32, &[8, 1])?);

            model.workspace.feed("x", Tensor::zeros(DType::F32, &[4, 1])?);
        }
        model.workspace.run_net("train")
    });
    launcher.fails(2, "blob `w1_grad`: rank 0 has float32[8, 4], and rank 1 has float32[8, 1]");
}

#[test]
fn a_rank_that_leaves_early_does_not_hang_the_others() {
    let launcher = Launcher::of(|job, _| {
        Model::new(Some(job), "simple", 3)?.started()?.steps(Some(job), 0..2 + job.rank())
    });
    launcher.fails(2, "rank 0 is about to leave, and rank 1 to average gradients");
}

#[test]
fn a_tensor_that_is_never_sent_does_not_hang_its_receiver() {
    let launcher = Launcher::of(|job, _| {
        let workspace = with_world()?;
        workspace.create_blob("x");
        let mut receive = OperatorDef::new("ReceiveTensor", ["world", "x"], ["x", "src", "tag"]);
        if job.size() == 2 {
            receive.set_arg("src", 1);
            receive.set_arg("tag", 4);
        }
        if job.rank() == 0 { workspace.run_operator_once(&receive) } else { Ok(()) }
    });
    launcher.fails(2, "rank 1 has finished without sending it");
    launcher.fails(3, "the other ranks have finished without sending it");
}

#[test]
fn a_tensor_that_is_never_received_is_an_error_whatever_its_size() {
    let launcher = Launcher::of(|job, _| {
        let workspace = with_world()?;
        // MPI sends the short one at once, and holds the long one back.
        let len = if job.size() == 2 { 1 } else { 1 << 20 };
        workspace.feed("x", Tensor::zeros(DType::F32, &[len])?);
        let send = OperatorDef::new("SendTensor", ["world", "x"], OperatorDef::NO_BLOBS);
        let send = send.with_arg("dst", 0).with_arg("tag", 4);
        if job.rank() == 1 { workspace.run_operator_once(&send) } else { Ok(()) }
    });
    for ranks in [2, 3] {
        launcher.fails(ranks, "rank 0 has finished without receiving rank 1's tensor with tag 4");
    }
}

#[test]
fn a_wait_for_another_rank_can_be_cancelled() {
    let launcher = Launcher::of(|job, _| {
        let workspace = with_world()?;
        while job.rank() == 1 {
            thread::park();
        }
        let start = Instant::now();
        let cancel = CancelToken::polling(move || start.elapsed() > Duration::from_millis(200));
        let barrier = OperatorDef::new("Barrier", ["world"], OperatorDef::NO_BLOBS);
        let outcome =
            RunContext::new(&workspace).with_cancel_token(cancel).run_operator_once(&barrier);
        ensure!(outcome.is_err_and(|error| error.is::<Cancelled>()));
        let Err(error) = workspace.run_operator_once(&barrier) else {
            bail!("the world still works")
        };
        Err(error)
    });
    launcher.fails(2, "a wait to pass a barrier was interrupted");
}
