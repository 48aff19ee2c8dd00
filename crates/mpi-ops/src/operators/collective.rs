//! Caffe2's collectives on one tensor.

use anyhow::{Context, Result, ensure};
use doppio_blob::BlobHandle;
use doppio_net::{ControlOperator, OpContext, RunContext, register_operator};
use doppio_tensor::{Tensor, with_dtype};

use super::operands::{Named, deliver};
use crate::claim::Claim;
use crate::link::{Link, bytes, bytes_mut};
use crate::world::{Exchange, Loan};

#[derive(Clone, Copy, Default)]
enum Kind {
    Broadcast(usize),
    Reduce(usize),
    #[default]
    Allreduce,
    Allgather,
}

impl Kind {
    fn action(self) -> &'static str {
        match self {
            Self::Broadcast(_) => "broadcast",
            Self::Reduce(_) => "reduce",
            Self::Allreduce => "allreduce",
            Self::Allgather => "allgather",
        }
    }

    fn root(self) -> Option<usize> {
        match self {
            Self::Broadcast(root) | Self::Reduce(root) => Some(root),
            Self::Allreduce | Self::Allgather => None,
        }
    }
}

#[derive(Default)]
struct Transfer {
    kind: Kind,
    claim: Claim,
    own: Tensor,
    result: Tensor,
    shape: Vec<usize>,
}

impl Exchange for Transfer {
    fn run(&mut self, link: &mut Link) -> Result<()> {
        let Self { kind, claim, own, result, shape } = self;
        link.agree(claim, 1)?;
        match *kind {
            Kind::Broadcast(root) => {
                std::mem::swap(own, result);
                link.broadcast(root, bytes_mut(result)?);
                Ok(())
            }
            Kind::Reduce(_) | Kind::Allreduce => {
                result.resize(own.dtype(), own.shape())?;
                with_dtype!(own.dtype(), T in [f32, f64, i32, i64] => {
                    link.sum(kind.root(), own.data::<T>()?, result.data_mut()?);
                    Ok(())
                })
            }
            Kind::Allgather => {
                let (&rows, row) = own.shape().split_first().unwrap_or((&1, &[]));
                shape.clear();
                shape.push(rows.checked_mul(link.place().size).context("too many rows")?);
                shape.extend_from_slice(row);
                result.resize(own.dtype(), shape)?;
                link.gather(bytes(own)?, bytes_mut(result)?, own.size_bytes())
            }
        }
    }
}

struct Collective {
    kind: Kind,
    world: Named,
    input: Named,
    output: BlobHandle,
    reason: String,
    loan: Loan<Transfer>,
}

impl Collective {
    fn new(cx: &OpContext, kind: Kind) -> Result<Self> {
        let [world, input] = [0, 1].map(|index| Named::input(cx, index));
        let reason = format!("{} `{}`", kind.action(), input.name);
        Ok(Self {
            kind,
            world,
            input,
            output: cx.outputs()[0].clone(),
            reason,
            loan: Loan::default(),
        })
    }
}

impl ControlOperator for Collective {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let world = self.world.world()?;
        let kind = self.kind;
        let place = world.place();
        let root = kind.root().unwrap_or(0);
        ensure!(
            root < place.size,
            "argument `root` is {root}, but the last rank is {}",
            place.size - 1
        );
        let mut guard = self.loan.get()?;
        let transfer = &mut *guard;
        let device = self.input.copy_to(&mut transfer.own)?;
        transfer.kind = kind;
        let claim = transfer.claim.start(kind.action(), kind.root());
        claim.add(&self.input.name, transfer.own.dtype(), transfer.own.shape());
        drop(guard);

        let mut transfer = world.run(&self.loan, cx.wait(), &self.reason)?;
        match kind {
            Kind::Reduce(root) if root != place.rank => {
                deliver(&mut transfer.own, &self.output, device)
            }
            _ => deliver(&mut transfer.result, &self.output, device),
        }
    }
}

register_operator! {
    /// `world, X → Y`: the root's `X`, on every rank. All must have an `X` of its type and shape.
    Broadcast | MPIBroadcast = |cx| Collective::new(cx, Kind::Broadcast(cx.arg_or("root", 0)?)),
        inputs: 2, outputs: 1, ordered: true, args: [("root", "The rank that sends. Default: 0.")];
    /// `world, X → Y`: on the root, the sum of every rank's `X`. Elsewhere, `X`.
    Reduce | MPIReduce = |cx| Collective::new(cx, Kind::Reduce(cx.arg_or("root", 0)?)),
        inputs: 2, outputs: 1, ordered: true, args: [("root", "The rank that receives. Default: 0.")];
    /// `world, X → Y`: the sum of every rank's `X`, on every rank.
    Allreduce | MPIAllreduce = |cx| Collective::new(cx, Kind::Allreduce),
        inputs: 2, outputs: 1, ordered: true;
    /// `world, X → Y`: every rank's `X`, joined along axis 0 in the order of the ranks.
    Allgather | MPIAllgather = |cx| Collective::new(cx, Kind::Allgather),
        inputs: 2, outputs: 1, ordered: true;
}
