//! Sequences of tensors.
//!
//! Each tensor in one shares its memory, so copying a sequence copies no elements. Inserting and
//! erasing work in place, so a loop builds a sequence in linear time.

use doppio_function_registry::__private::Call;
use doppio_graph::Op;

use crate::prelude::*;
use crate::support::in_place::in_place;
use crate::support::sizes::from_start;
use crate::support::strings::string_mover;

register_operator! {
    SequenceEmpty = |node| Ok(empty(node, Some(node.attr_or("dtype", DType::F32)?))), inputs: 0;
    SequenceConstruct = |node| node.apply(SequenceConstruct), inputs: 1..;
    SequenceInsert = |node| node.apply(SequenceInsert), inputs: 2..=3;
    SequenceErase = |node| node.apply(SequenceErase), inputs: 1..=2;
    SequenceAt = |node| node.apply(SequenceAt), inputs: 2;
    SequenceLength = |node| node.apply(SequenceLength);
    ConcatFromSequence = |node| {
        let stacks = node.attr_or("new_axis", false)?;
        node.apply(ConcatFromSequence { axis: node.attr("axis")?, stacks, element: None })
    };
}

/// Adds a sequence with no tensors.
pub(crate) fn empty(node: &mut Node, dtype: Option<DType>) -> Value {
    node.constant_blob(Blob::new(Vec::<Tensor>::new()), dtype)
}

/// A copy that a sequence can hold.
fn element(tensor: &Tensor) -> Result<Tensor> {
    tensor.to_device(tensor.device())?.share()
}

/// The sequence that a routine updates.
fn updated(outputs: &mut [Blob]) -> Result<&mut Vec<Tensor>> {
    outputs[0].get::<Vec<Tensor>>().context("input 0")?;
    Ok(outputs[0].get_or_default())
}

/// Resolves a position that may count from the end, and must lie before `end`.
fn resolve(position: i64, len: usize, end: usize) -> Result<usize> {
    let index = from_start(position, len).filter(|&index| index < end);
    index.with_context(|| format!("position {position} is outside a sequence of {len}"))
}

#[derive(Debug)]
struct SequenceConstruct;

impl Routine for SequenceConstruct {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![Fact::of_type(inputs[0].dtype)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let tensors = (0..inputs.count()).map(|index| element(inputs.tensor(index)?));
        outputs[0].set(tensors.collect::<Result<Vec<_>>>()?);
        Ok(())
    }
}

#[derive(Debug)]
struct SequenceInsert;

impl Routine for SequenceInsert {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![Fact::of_type(inputs[1].dtype)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let sequence = updated(outputs)?;
        let len = sequence.len();
        let position = inputs.integer(2)?.map_or(Ok(len), |at| resolve(at, len, len + 1))?;
        sequence.insert(position, element(inputs.tensor(1)?)?);
        Ok(())
    }

    fn properties(&self) -> Properties {
        in_place()
    }
}

#[derive(Debug)]
struct SequenceErase;

impl Routine for SequenceErase {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![Fact::of_type(inputs[0].dtype)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let sequence = updated(outputs)?;
        sequence.remove(resolve(inputs.integer(1)?.unwrap_or(-1), sequence.len(), sequence.len())?);
        Ok(())
    }

    fn properties(&self) -> Properties {
        in_place()
    }
}

#[derive(Debug)]
struct SequenceAt;

impl Routine for SequenceAt {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![Fact::of_type(inputs[0].dtype)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let sequence: &Vec<Tensor> = inputs.get(0)?;
        let position = inputs.integer(1)?.context("input 1 is missing")?;
        let position = resolve(position, sequence.len(), sequence.len())?;
        outputs[0].tensor_mut().copy_from(&sequence[position])
    }
}

#[derive(Debug)]
struct SequenceLength;

impl Routine for SequenceLength {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::new(DType::I64, Shape::new())]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        outputs[0].tensor_mut().assign(&[], &[inputs.get::<Vec<Tensor>>(0)?.len() as i64])
    }
}

/// `sequence → y`: joins the tensors along an axis, which is a new one if it `stacks`.
#[derive(Debug)]
pub(crate) struct ConcatFromSequence {
    pub(crate) axis: i64,
    pub(crate) stacks: bool,
    /// For a loop's stack: what is known about each tensor, which shapes a stack of none.
    pub(crate) element: Option<Fact>,
}

impl ConcatFromSequence {
    fn stack_of_none(&self) -> Result<Tensor> {
        let element = self.element.as_ref().context("the sequence is empty")?;
        let size = |dim: &Dim| dim.number().and_then(|size| size.try_into().ok()).unwrap_or(0);
        let mut shape = Shape::from_iter(element.ranked().unwrap_or_default().iter().map(size));
        shape.insert(resolve_axis(self.axis, shape.len() + 1).unwrap_or(0), 0);
        Tensor::zeros(element.dtype.context("the type of the elements is unknown")?, &shape)
    }
}

impl Routine for ConcatFromSequence {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let stacked = || {
            let element = self.element.as_ref()?;
            let mut dims = element.ranked()?.to_vec();
            dims.insert(resolve_axis(self.axis, dims.len() + 1).ok()?, Dim::UNKNOWN);
            Some(Fact::new(element.dtype, dims))
        };
        vec![stacked().unwrap_or(Fact::of_type(inputs[0].dtype))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let sequence: &Vec<Tensor> = inputs.get(0)?;
        let Some(first) = sequence.first() else {
            outputs[0].set(self.stack_of_none()?);
            return Ok(());
        };
        let config =
            FuncConfig::new().with("axis", self.axis)?.with("add_axis", i64::from(self.stacks))?;
        let concat = match first.dtype() {
            DType::String => string_mover("Concat", config, 1),
            _ => Op::Function(Call::new("Concat", config)?),
        };
        let parts = Vec::from_iter(sequence.iter().cloned().map(Blob::from));
        outputs[0] = concat.evaluate(&Vec::from_iter(&parts), 1)?.remove(0);
        Ok(())
    }
}
