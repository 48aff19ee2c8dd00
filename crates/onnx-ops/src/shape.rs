//! A tensor's shape as a tensor. The facts follow its elements, so that fixed sizes fold away.

use std::ops::Range;

use doppio_graph::shape_of;

use crate::prelude::*;

register_operator! {
    Shape = |node| node.apply(ShapeOf { start: node.attr_or("start", 0)?, end: node.attr_or("end", i64::MAX)? });
    Size = |node| node.apply(Size);
}

#[derive(Debug)]
struct ShapeOf {
    start: i64,
    end: i64,
}

impl ShapeOf {
    fn axes(&self, rank: usize) -> Range<usize> {
        let rank = rank as i64;
        let [start, end] =
            [self.start, self.end].map(|at| if at < 0 { (at + rank).max(0) } else { at.min(rank) });
        start as usize..end.max(start) as usize
    }
}

impl Routine for ShapeOf {
    fn access(&self, _: usize) -> Access {
        Access::Measures
    }

    fn name(&self) -> &'static str {
        "Shape"
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![match inputs[0].ranked().map(|dims| &dims[self.axes(dims.len())]) {
            Some(dims) => Fact::new(DType::I64, [dims.len()]).with_elements(dims.iter().cloned()),
            None => Fact::new(DType::I64, [Dim::UNKNOWN]),
        }]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let shape = shape_of(inputs.0[0])?;
        let sizes = &shape[self.axes(shape.len())];
        let y = outputs[0].tensor_mut().resized(&[sizes.len()])?;
        y.iter_mut().zip(sizes).for_each(|(y, &size)| *y = size as i64);
        Ok(())
    }
}

#[derive(Debug)]
struct Size;

impl Routine for Size {
    fn access(&self, _: usize) -> Access {
        Access::Measures
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let len = inputs[0].ranked().map_or(Dim::UNKNOWN, Dim::product);
        vec![Fact::new(DType::I64, Shape::new()).with_elements([len])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        outputs[0].tensor_mut().assign(&[], &[inputs.tensor(0)?.len() as i64])
    }
}
