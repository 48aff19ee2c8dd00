//! Several ranks train as one process does.

use doppio_blob::Blob;
use doppio_mpi_ops::{Checkpoint, DataParallel};
use doppio_net::gradient::Gradient;
use doppio_net::{RunContext, Wait, WorkspaceExt};
use doppio_proto::{ExecutionStep, NetDef, OperatorDef, PlanDef};
use doppio_queue_ops::BlobsQueue;
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

use crate::launch::{Launcher, SHARED_MEMORY, TCP};
use crate::model::{BATCH, FIELDS, Model, examples};

#[test]
fn ranks_that_share_each_batch_match_one_process() {
    let launcher = Launcher::of(|job, _| {
        for net_type in ["simple", "simple_refcount", "dag"] {
            let model = Model::new(Some(job), net_type, 3)?.started()?;
            model.steps(Some(job), 0..20)?;
            model.assert_matches(|alone| alone.steps(None, 0..20))?;
        }
        Ok(())
    });
    for (transport, ranks) in [(SHARED_MEMORY, 2), (SHARED_MEMORY, 3), (TCP, 2), (TCP, 3)] {
        launcher.succeeds(transport, ranks);
    }
}

#[test]
fn weights_make_up_for_unequal_shares() {
    let launcher = Launcher::of(|job, _| {
        let model = Model::new(Some(job), "simple", 3)?.started()?;
        let share = [0..5, 5..BATCH][job.rank()].clone();
        model.workspace.feed(DataParallel::WEIGHT, Tensor::scalar(share.len() as i64));
        for first in (0..20).map(|step| step * BATCH) {
            model.step(first + share.start..first + share.end)?;
        }
        model.assert_matches(|alone| alone.steps(None, 0..20))
    });
    launcher.succeeds(SHARED_MEMORY, 2);
}

#[test]
fn a_mean_of_any_length_is_exact_and_ignores_a_rank_without_weight() {
    let launcher = Launcher::of(|job, _| {
        let mut init = NetDef::new("init");
        let mut net = NetDef::new("net").with_op(OperatorDef::new("Copy", ["terms"], ["mean"]));
        let mut params = [("w".to_owned(), Some(Gradient::Dense("mean".to_owned())))];
        DataParallel::new(job).apply(&mut init, &mut net, &mut params)?;
        let workspace = Workspace::new();
        ["w", "terms"].iter().for_each(|blob| workspace.feed(blob, Tensor::scalar(0_f32)));
        workspace.run_net_once(&init)?;
        workspace.create_net(&net)?;

        // These weights and terms leave nothing to round.
        let term = |rank: usize, at: usize| (at % 1009 * (rank + 1)) as f32;
        for weights in [[1, 2, 5], [0, 1, 3], [3, 0, 1], [0, 0, 1]] {
            let weight = weights[job.rank()];
            let total = weights.iter().sum::<i64>() as f32;
            workspace.feed(DataParallel::WEIGHT, Tensor::scalar(weight));
            for len in [0, 1, 16, 17, 49, 3100, 300_007, 5] {
                let own = |at| if weight == 0 { f32::NAN } else { term(job.rank(), at) };
                let terms = Vec::from_iter((0..len).map(own));
                workspace.feed("terms", Tensor::from_slice(&[len], &terms)?);
                workspace.run_net("net")?;
                let sum =
                    |at| (0..3).map(|rank| weights[rank] as f32 * term(rank, at)).sum::<f32>();
                let expected = Vec::from_iter((0..len).map(|at| sum(at) / total));
                let is_right = workspace.fetch("mean")?.data::<f32>()? == expected;
                assert!(is_right, "{len} values with the weights {weights:?}");
            }
        }
        Ok(())
    });
    launcher.succeeds(SHARED_MEMORY, 3);
    launcher.succeeds(TCP, 3);
}

#[test]
fn ranks_with_unequal_numbers_of_batches_use_them_all() {
    let launcher = Launcher::of(|job, _| {
        let model = Model::new(Some(job), "simple", 3)?.started()?;
        let counts = [6, 4, 1];
        let share = BATCH / 3;
        let queue = BlobsQueue::new("queue", 6, FIELDS.len())?;
        for first in (0..counts[job.rank()]).map(|step| step * BATCH + job.rank() * share) {
            queue.push(&mut examples(first..first + share)?.map(Blob::from), Wait::forever())?;
        }
        queue.close();
        model.workspace.create_blob("queue").write().set(queue);

        let dequeue =
            OperatorDef::new("SafeDequeueBlobs", ["queue"], FIELDS.iter().chain(&["stop"]));
        let mut reader = NetDef::new("read").with_op(dequeue);
        DataParallel::new(job).share_end_of_data(&mut reader, "stop");
        let train = model.train.clone().with_name("learn");
        let epoch = ExecutionStep::new("epoch").with_nets(["read", "learn"]).with_stop_blob("stop");
        model
            .workspace
            .run_plan(&PlanDef::new("plan").with_net(reader).with_net(train).with_step(epoch))?;

        model.assert_matches(|alone| {
            (0..6).try_for_each(|step| {
                let with_data = counts.iter().filter(|&&count| count > step).count();
                alone.step(step * BATCH..step * BATCH + with_data * share)
            })
        })
    });
    launcher.succeeds(SHARED_MEMORY, 3);
}

#[test]
fn a_job_resumes_with_any_number_of_ranks() {
    let launcher = Launcher::of(|job, folder| {
        let model = Model::new(Some(job), "simple", 3)?.started()?;
        // Only rank 0 may need the file.
        let path = folder.join(if job.rank() == 0 { "state" } else { "no/such/file" });
        let checkpoint = Checkpoint::new(path, &model.train);
        let cx = RunContext::new(&model.workspace);
        let resumed = checkpoint.resume(&cx)?;
        let done = model.workspace.fetch("optimizer_iteration")?.item::<i64>()? as usize;
        assert_eq!((resumed, done), [(true, 14), (false, 0), (true, 7)][job.size() - 1]);
        model.steps(Some(job), done..done + 7)?;
        checkpoint.save(&cx)?;
        model.assert_matches(|alone| alone.steps(None, 0..done + 7))
    });
    for ranks in [2, 3, 1] {
        launcher.succeeds(SHARED_MEMORY, ranks);
    }
}
