//! Operators that bring the ranks together, and move no tensor.

use anyhow::{Result, ensure};
use doppio_blob::BlobHandle;
use doppio_net::{ControlOperator, OpContext, RunContext, register_operator};
use doppio_tensor::Tensor;

use super::operands::Named;
use crate::claim::Claim;
use crate::link::Link;
use crate::world::{CommonWorld, Exchange, Loan};

struct CreateCommonWorld {
    output: BlobHandle,
    size: Option<usize>,
    rank: Option<usize>,
}

impl CreateCommonWorld {
    fn new(cx: &OpContext) -> Result<Self> {
        Ok(Self { output: cx.outputs()[0].clone(), size: cx.arg("size")?, rank: cx.arg("rank")? })
    }
}

impl ControlOperator for CreateCommonWorld {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let world = CommonWorld::create(cx.wait())?;
        let place = world.place();
        for (name, asked, actual) in
            [("size", self.size, place.size), ("rank", self.rank, place.rank)]
        {
            let asked = asked.unwrap_or(actual);
            ensure!(
                asked == actual,
                "argument `{name}` is {asked}, but the launcher says {actual}"
            );
        }
        self.output.write().set(world);
        Ok(())
    }
}

/// An agreement and nothing more, which counts the ranks that say yes.
#[derive(Default)]
struct Poll {
    claim: Claim,
    ayes: usize,
}

impl Exchange for Poll {
    fn run(&mut self, link: &mut Link) -> Result<()> {
        self.ayes = link.agree(&self.claim, self.ayes)?;
        Ok(())
    }
}

/// Waits for every rank to get to `action`, and counts those whose answer is yes.
fn poll(
    world: &Named,
    loan: &Loan<Poll>,
    action: &'static str,
    yes: bool,
    cx: &RunContext,
) -> Result<usize> {
    let mut poll = loan.get()?;
    poll.claim.start(action, None);
    poll.ayes = yes.into();
    drop(poll);
    Ok(world.world()?.run(loan, cx.wait(), action)?.ayes)
}

struct Barrier {
    world: Named,
    loan: Loan<Poll>,
}

impl ControlOperator for Barrier {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        poll(&self.world, &self.loan, "pass a barrier", false, cx).map(drop)
    }
}

struct EndOfData {
    world: Named,
    exhausted: Named,
    outputs: [BlobHandle; 2],
    loan: Loan<Poll>,
}

impl EndOfData {
    fn new(cx: &OpContext) -> Result<Self> {
        let [world, exhausted] = [0, 1].map(|index| Named::input(cx, index));
        let outputs = [0, 1].map(|index| cx.outputs()[index].clone());
        Ok(Self { world, exhausted, outputs, loan: Loan::default() })
    }
}

impl ControlOperator for EndOfData {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let has_data = !self.exhausted.read(Tensor::item::<bool>)?;
        let with_data = poll(&self.world, &self.loan, "ask which ranks have data", has_data, cx)?;
        let [stop, weight] = &self.outputs;
        stop.write().tensor_mut().assign(&[], &[with_data == 0])?;
        // After the end, a loop that does not ask must find the usual weight.
        weight.write().tensor_mut().assign(&[], &[i64::from(has_data || with_data == 0)])
    }
}

register_operator! {
    /// `[store] → world`: makes a group of all the job's ranks, once each of them runs this.
    ///
    /// A world makes one exchange at a time, so steps that run side by side need one each. The
    /// ranks are already connected, and the store is not used.
    CreateCommonWorld | MPICreateCommonWorld = CreateCommonWorld::new,
        inputs: 0..=1, outputs: 1, ordered: true, args: [
            ("size", "If given, it must be the number of ranks."),
            ("rank", "If given, it must be this process's rank."),
        ];
    /// `world`: waits until every rank gets here.
    Barrier | MPIBarrier = |cx| Ok(Barrier { world: Named::input(cx, 0), loan: Loan::default() }),
        inputs: 1, outputs: 0, ordered: true;
    /// `world, exhausted → stop, weight`: `stop` is whether every rank is out of data.
    ///
    /// Until then, `weight` is 0 on a rank that is. Otherwise it is 1.
    MPIEndOfData = EndOfData::new, inputs: 2, outputs: 2, ordered: true;
}
