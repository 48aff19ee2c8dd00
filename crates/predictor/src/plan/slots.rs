//! The slots of a plan on a GPU. Each has room on both sides, and is copied across when a step on
//! the other side first reads it.

use std::mem::take;

use anyhow::Result;
use doppio_blob::Blob;
use doppio_graph::copy_contents;
use doppio_tensor::__private::NeedsHost;
use doppio_tensor::{DType, Device, Tensor};

use super::{Place, Plan};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Side {
    #[default]
    Host,
    Device,
}

#[derive(Default)]
struct Slot {
    /// By side.
    copies: [Blob; 2],
    written_on: Side,
    /// Whether the other side has the value too.
    is_copied: bool,
    /// Whether the value may differ between runs whose inputs have the same shapes.
    varies: bool,
}

pub(super) struct Slots(Vec<Slot>);

/// The tensor in a blob, if a device can hold it.
fn numbers(blob: &Blob) -> Option<&Tensor> {
    blob.downcast_ref::<Tensor>().filter(|tensor| tensor.dtype() != DType::String)
}

fn copy_to(device: Device, source: &Blob, target: &mut Blob) -> Result<()> {
    let tensor =
        numbers(source).ok_or_else(|| NeedsHost::because("a device holds only numbers"))?;
    target.tensor_mut().copy_on(device, tensor)
}

impl Slots {
    pub(super) fn new(count: usize) -> Self {
        Self(std::iter::repeat_with(Slot::default).take(count).collect())
    }

    pub(super) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.0.iter().flat_map(|slot| &slot.copies)
    }

    pub(super) fn varies(&self, place: Place) -> bool {
        matches!(place, Place::Slot(slot) if self.0[slot].varies)
    }

    /// The side on which a value was made.
    pub(super) fn origin(&self, place: Place) -> Side {
        if let Place::Slot(slot) = place { self.0[slot].written_on } else { Side::Host }
    }

    /// Has `side` hold the value of a place.
    pub(super) fn bring(&mut self, plan: &Plan, place: Place, side: Side) -> Result<()> {
        match place {
            _ if self.origin(place) == side => {}
            Place::Constant(index) if plan.uploaded[index].get().is_none() => {
                let mut copy = Blob::default();
                copy_to(plan.device, &plan.constants[index], &mut copy)?;
                _ = plan.uploaded[index].set(copy);
            }
            Place::Slot(slot) if !self.0[slot].is_copied => {
                let Slot { copies: [on_host, on_device], is_copied, .. } = &mut self.0[slot];
                match side {
                    Side::Host => copy_to(Device::Cpu, on_device, on_host),
                    Side::Device => copy_to(plan.device, on_host, on_device),
                }?;
                *is_copied = true;
            }
            _ => {}
        }
        Ok(())
    }

    /// The value of a place, which has been [brought](Self::bring) to `side`.
    pub(super) fn get<'a>(&'a self, plan: &'a Plan, place: Place, side: Side) -> &'a Blob {
        match (place, side) {
            (Place::Constant(index), Side::Host) => &plan.constants[index],
            (Place::Constant(index), Side::Device) => {
                plan.uploaded[index].get().expect("a constant is brought before it is read")
            }
            (Place::Slot(slot), _) => &self.0[slot].copies[side as usize],
        }
    }

    /// The value of a place, on the side where it was made.
    pub(super) fn original<'a>(&'a self, plan: &'a Plan, place: Place) -> &'a Blob {
        self.get(plan, place, self.origin(place))
    }

    /// Takes out one side of a slot, to be written there.
    pub(super) fn take(&mut self, plan: &Plan, slot: usize, side: Side) -> Result<Blob> {
        let blob = &mut self.0[slot].copies[side as usize];
        if side == Side::Device && blob.is_empty() {
            blob.tensor_mut().resize_on(plan.device, DType::F32, &[0])?;
        }
        Ok(take(blob))
    }

    /// Returns what was taken. Until the slot is [`written`](Self::written), it has its old value.
    pub(super) fn put_back(&mut self, slot: usize, side: Side, blob: Blob) {
        self.0[slot].copies[side as usize] = blob;
    }

    pub(super) fn written(&mut self, slot: usize, side: Side, varies: bool) {
        let slot = &mut self.0[slot];
        slot.written_on = side;
        slot.is_copied = false;
        slot.varies = varies;
    }

    /// Copies an input in, to the device if it can go there.
    pub(super) fn feed(&mut self, plan: &Plan, slot: usize, input: &Blob) -> Result<()> {
        let side = if numbers(input).is_some() { Side::Device } else { Side::Host };
        let mut target = self.take(plan, slot, side)?;
        let outcome = copy_contents(input, &mut target);
        self.put_back(slot, side, target);
        self.written(slot, side, true);
        outcome
    }
}
