//! Tensors from one rank to another.
//!
//! A message is a tensor's memory. Unless it is raw, the dimensions, their number and the type
//! follow, as 64-bit words.

use anyhow::{Context, Result, ensure};
use doppio_blob::BlobHandle;
use doppio_net::{ControlOperator, OpContext, RunContext, register_operator};
use doppio_tensor::{DType, Device, Tensor, element_count};
use mpi::{Rank, Tag};

use super::operands::{Named, deliver};
use crate::link::{Link, MAX_TAG, Origin, bytes, bytes_mut};
use crate::world::{CommonWorld, Exchange, Loan};

const WORD: usize = size_of::<u64>();

/// The other rank and the tag, from arguments or else from inputs 2 and 3. `None` is any.
struct Address {
    arguments: [i32; 2],
    inputs: Option<[Named; 2]>,
}

impl Address {
    fn new(cx: &OpContext, peer: &str) -> Result<Self> {
        let count = cx.inputs().len();
        ensure!(count != 3, "expected 2 inputs, or 4 with `{peer}` and `tag`, found 3");
        Ok(Self {
            arguments: [cx.arg_or(peer, -1)?, cx.arg_or("tag", -1)?],
            inputs: (count == 4).then(|| [2, 3].map(|index| Named::input(cx, index))),
        })
    }

    fn get(&self, world: &CommonWorld) -> Result<(Option<Rank>, Option<Tag>)> {
        let [peer, tag] = match &self.inputs {
            Some([peer, tag]) => [peer.read(Tensor::item)?, tag.read(Tensor::item)?],
            None => self.arguments,
        };
        let own = world.place().rank as Rank;
        let size = world.place().size as Rank;
        ensure!((-1..size).contains(&peer), "there is no rank {peer} among {size}");
        ensure!(peer != own, "rank {own} cannot exchange a tensor with itself");
        ensure!((-1..=MAX_TAG).contains(&tag), "expected a tag from 0 to {MAX_TAG}, found {tag}");
        Ok(((peer >= 0).then_some(peer), (tag >= 0).then_some(tag)))
    }
}

fn describe(tensor: &Tensor, message: &mut Vec<u8>) {
    let dtype = DType::ALL.iter().take_while(|&&dtype| dtype != tensor.dtype()).count();
    let words = tensor.shape().iter().copied().chain([tensor.rank(), dtype]);
    message.extend(words.flat_map(|word| (word as u64).to_le_bytes()));
}

/// Removes the description from `message`, and returns the type. `None` if it does not fit.
fn take_description(message: &mut Vec<u8>, shape: &mut Vec<usize>) -> Option<DType> {
    let mut pop = || {
        let word = u64::from_le_bytes(*message.last_chunk()?);
        message.truncate(message.len() - WORD);
        usize::try_from(word).ok()
    };
    let dtype = *DType::ALL.get(pop()?)?;
    shape.clear();
    for _ in 0..pop()? {
        shape.push(pop()?);
    }
    shape.reverse();
    (element_count(shape).ok()?.checked_mul(dtype.size())? == message.len()).then_some(dtype)
}

#[derive(Default)]
struct Outgoing {
    to: Rank,
    tag: Tag,
    message: Vec<u8>,
}

impl Exchange for Outgoing {
    fn run(&mut self, link: &mut Link) -> Result<()> {
        link.send(self.to, self.tag, &self.message)
    }
}

#[derive(Default)]
struct Incoming {
    wanted: (Option<Rank>, Option<Tag>),
    origin: Origin,
    message: Vec<u8>,
}

impl Exchange for Incoming {
    fn run(&mut self, link: &mut Link) -> Result<()> {
        self.origin = link.receive(self.wanted.0, self.wanted.1, &mut self.message)?;
        Ok(())
    }
}

/// What the two operators have in common.
struct Endpoint {
    world: Named,
    blob: Named,
    address: Address,
    raw: bool,
    reason: String,
    on_host: Tensor,
}

impl Endpoint {
    fn new(cx: &OpContext, action: &str, peer: &str) -> Result<Self> {
        let [world, blob] = [0, 1].map(|index| Named::input(cx, index));
        Ok(Self {
            reason: format!("{action} `{}`", blob.name),
            world,
            blob,
            address: Address::new(cx, peer)?,
            raw: cx.arg_or("raw_buffer", false)?,
            on_host: Tensor::default(),
        })
    }
}

struct SendTensor(Endpoint, Loan<Outgoing>);

impl ControlOperator for SendTensor {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let Self(end, loan) = self;
        let world = end.world.world()?;
        let (to, tag) = end.address.get(&world)?;
        let mut outgoing = loan.get()?;
        outgoing.to = to.context("`dst` is missing")?;
        outgoing.tag = tag.unwrap_or(0);
        end.blob.copy_to(&mut end.on_host)?;
        outgoing.message.clear();
        outgoing.message.extend_from_slice(bytes(&end.on_host)?);
        if !end.raw {
            describe(&end.on_host, &mut outgoing.message);
        }
        drop(outgoing);
        world.run(loan, cx.wait(), &end.reason).map(drop)
    }
}

struct ReceiveTensor {
    end: Endpoint,
    outputs: [BlobHandle; 3],
    device: Device,
    shape: Vec<usize>,
    loan: Loan<Incoming>,
}

impl ReceiveTensor {
    fn new(cx: &OpContext) -> Result<Self> {
        Ok(Self {
            end: Endpoint::new(cx, "receive", "src")?,
            outputs: [0, 1, 2].map(|index| cx.outputs()[index].clone()),
            device: cx.device(),
            shape: Vec::new(),
            loan: Loan::default(),
        })
    }
}

impl ControlOperator for ReceiveTensor {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let Self { end, outputs: [output, source, tag], device, shape, loan } = self;
        let world = end.world.world()?;
        let tensor = &mut end.on_host;
        if end.raw {
            end.blob.read(|expected| tensor.resize(expected.dtype(), expected.shape()))?;
        }
        loan.get()?.wanted = end.address.get(&world)?;
        let mut incoming = world.run(loan, cx.wait(), &end.reason)?;
        let origin = incoming.origin;
        let name = &end.blob.name;
        if !end.raw {
            let dtype = take_description(&mut incoming.message, shape).with_context(|| {
                format!(
                    "rank {} sent a raw buffer for blob `{name}`; set `raw_buffer`",
                    origin.rank
                )
            })?;
            tensor.resize(dtype, shape)?;
        }
        let expected = tensor.size_bytes();
        let found = incoming.message.len();
        ensure!(
            expected == found,
            "blob `{name}` is {tensor}, of {expected} bytes, but rank {} sent {found}",
            origin.rank
        );
        bytes_mut(tensor)?.copy_from_slice(&incoming.message);
        deliver(tensor, output, *device)?;
        source.write().tensor_mut().assign(&[], &[origin.rank])?;
        tag.write().tensor_mut().assign(&[], &[origin.tag])
    }
}

register_operator! {
    /// `world, X, [dst, tag]`: sends `X` to another rank. It may wait until that rank receives it.
    SendTensor | MPISendTensor = |cx| Ok(SendTensor(Endpoint::new(cx, "send", "dst")?, Loan::default())),
        inputs: 2..=4, outputs: 0, ordered: true, args: [
            ("dst", "The rank to send to, unless an input says."),
            ("tag", "A number up to 32766 that a receiver can ask for. Default: 0."),
            ("raw_buffer", "Send the elements without their type and shape."),
        ];
    /// `world, Y, [src, tag] → Y, src, tag`: waits for a tensor, and says where it came from.
    ReceiveTensor | MPIReceiveTensor = ReceiveTensor::new, inputs: 2..=4, outputs: 3, ordered: true, args: [
        ("src", "The rank to receive from, unless an input says. Default: any."),
        ("tag", "The tag to wait for. Default: any."),
        ("raw_buffer", "Only the elements come, and `Y` already has their type and shape."),
    ];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_must_fit_its_message() -> Result<()> {
        let tensor = Tensor::zeros(DType::I16, &[2, 3])?;
        let mut message = bytes(&tensor)?.to_vec();
        let mut shape = Vec::new();
        describe(&tensor, &mut message);
        for start in 1..message.len() {
            assert_eq!(take_description(&mut message[start..].to_vec(), &mut shape), None);
        }
        assert_eq!(take_description(&mut message, &mut shape), Some(DType::I16));
        assert_eq!((shape, message.len()), (vec![2, 3], 12));
        Ok(())
    }
}
