//! Products of two matrices, or of two stacks of them.

use anyhow::Result;
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Shape, element_count};

use super::WeightForm;
use crate::elementwise::Broadcast;
use crate::floats::{as_matrix, expect_floats};

register_signature! {
    /// `a, b[, like] → y`: the product of two arrays flattened to matrices, in the shape of `like`
    /// if that is given.
    MatMul = MatMul::new, inputs: 2..=3, outputs: 1, keys: MatMul::KEYS;
    /// `a, b → y`: the products of the matrices in the last two dimensions. A vector is a row on
    /// the left and a column on the right.
    BatchMatMul = BatchMatMul::new, inputs: 2, outputs: 1, keys: BatchMatMul::KEYS;
}

const TRANS_A: (&str, &str) = ("trans_a", "Whether `a` is transposed. Default: no.");
const TRANS_B: (&str, &str) = ("trans_b", "Whether `b` is transposed. Default: no.");

/// `[rows, depth] × [depth, columns]`.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// Whether each operand is stored as its transpose.
    pub transposed: [bool; 2],
}

impl Product {
    /// From the operands' dimensions as they are stored. An error blames `b`.
    fn new(stored: [[usize; 2]; 2], transposed: [bool; 2], [a, b]: [&ArgSpec; 2]) -> Result<Self> {
        let [[rows, depth], [other_depth, columns]] = [0, 1].map(|operand| {
            let [first, second] = stored[operand];
            if transposed[operand] { [second, first] } else { [first, second] }
        });
        if depth != other_depth {
            let side = if transposed[1] { "columns" } else { "rows" };
            return Err(b.mismatch(format_args!("{depth} {side}, to multiply {a}")));
        }
        Ok(Self { rows, depth, columns, transposed })
    }

    /// That of the first two inputs, each flattened to a matrix at its axis.
    pub(super) fn flattened(
        inputs: &[BufferArg],
        axes: [i64; 2],
        transposed: [bool; 2],
    ) -> Result<Self> {
        let stored = [as_matrix(&inputs[0], axes[0])?, as_matrix(&inputs[1], axes[1])?];
        Self::new(stored, transposed, [&inputs[0], &inputs[1]])
    }

    pub(super) fn flops(self) -> u64 {
        product_flops(&[self.rows, self.depth, self.columns])
    }
}

/// The operations of a multiply-add at each position along axes of these sizes.
pub(crate) fn product_flops(sizes: &[usize]) -> u64 {
    sizes.iter().fold(2, |all, &size| all.saturating_mul(size as u64))
}

fn transposed(config: &FuncConfig) -> Result<[bool; 2]> {
    Ok([config.get_or(TRANS_A.0, false)?, config.get_or(TRANS_B.0, false)?])
}

pub struct MatMul {
    axes: [i64; 2],
    transposed: [bool; 2],
}

impl MatMul {
    pub const KEYS: [(&str, &str); 4] = [
        ("axis_a", "The first dimension of `a` that counts as columns. Default: 1."),
        ("axis_b", "The same for `b`."),
        TRANS_A,
        TRANS_B,
    ];

    fn new(config: &FuncConfig) -> Result<Self> {
        let axes = [config.get_or("axis_a", 1)?, config.get_or("axis_b", 1)?];
        Ok(Self { axes, transposed: transposed(config)? })
    }

    /// How it reads `b`, unless `a` is transposed.
    pub fn weight_form(&self) -> Option<WeightForm> {
        let form =
            WeightForm { x_axis: self.axes[0], axis: self.axes[1], transposed: self.transposed[1] };
        (!self.transposed[0]).then_some(form)
    }

    pub fn product(&self, inputs: &[BufferArg]) -> Result<Product> {
        Product::flattened(inputs, self.axes, self.transposed)
    }
}

impl Signature for MatMul {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(&inputs[..2])?;
        let Product { rows, columns, .. } = self.product(inputs)?;
        let shape = [rows, columns];
        if let Some(like) = inputs.get(2) {
            like.expect_len(element_count(&shape)?)?;
        }
        outputs.set(0, DType::F32, inputs.get(2).map_or(&shape, |like| like.shape()));
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        self.product(inputs).map_or(0, Product::flops)
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        if let Some(like) = inputs.get(2) {
            return Some(like.retyped(DType::F32));
        }
        let form = self.weight_form()?;
        form.result(inputs[0], form.columns(inputs[1]), true)
    }
}

pub struct BatchMatMul {
    pub transposed: [bool; 2],
    broadcast: bool,
}

/// One product for each index of a shape.
pub struct Batches {
    pub product: Product,
    pub shape: Shape,
    /// For each operand, the matrices between neighbours along each dimension; zero to broadcast.
    pub steps: [Shape; 2],
}

impl Batches {
    /// Which matrix of each operand the product with this flat index takes.
    pub fn operands(&self, mut index: usize) -> [usize; 2] {
        let mut matrices = [0; 2];
        for (axis, &size) in self.shape.iter().enumerate().rev() {
            for (matrix, steps) in matrices.iter_mut().zip(&self.steps) {
                *matrix += index % size * steps[axis];
            }
            index /= size;
        }
        matrices
    }
}

impl BatchMatMul {
    /// NumPy's `matmul`, except that two vectors give a vector of one element.
    pub const NUMPY: Self = Self { transposed: [false; 2], broadcast: true };
    pub const KEYS: [(&str, &str); 3] = [
        TRANS_A,
        TRANS_B,
        ("broadcast", "Whether leading dimensions broadcast as in NumPy's `matmul`. Default: no."),
    ];

    fn new(config: &FuncConfig) -> Result<Self> {
        Ok(Self { transposed: transposed(config)?, broadcast: config.get_or("broadcast", false)? })
    }

    /// A vector is a row on the left and a column on the right, and is never transposed.
    pub fn batches(&self, inputs: &[BufferArg]) -> Result<Batches> {
        let a = &*inputs[0];
        let b = &*inputs[1];
        let split = |operand: usize| match *inputs[operand].shape() {
            [] => Err(inputs[operand].mismatch("at least one dimension")),
            [len] => Ok((&[][..], [1, len], operand == 1)),
            [ref stack @ .., rows, columns] => {
                Ok((stack, [rows, columns], self.transposed[operand]))
            }
        };
        let (stack_a, stored_a, trans_a) = split(0)?;
        let (stack_b, stored_b, trans_b) = split(1)?;
        let product = Product::new([stored_a, stored_b], [trans_a, trans_b], [a, b])?;

        let rank = stack_a.len().max(stack_b.len());
        let broadcasts = self.broadcast || a.rank() == 1 || b.rank() == 1;
        let mut shape = Shape::from_elem(1, rank);
        let mut steps = [shape.clone(), shape.clone()];
        let mut matrices = [1; 2];
        for axis in (0..rank).rev() {
            let sizes = [stack_a, stack_b]
                .map(|stack| (axis + stack.len()).checked_sub(rank).map_or(1, |axis| stack[axis]));
            if sizes[0] != sizes[1] && !(broadcasts && sizes.contains(&1)) {
                let rule = if broadcasts {
                    "that broadcast with"
                } else {
                    "equal (without `broadcast`) to"
                };
                return Err(b.mismatch(format_args!("leading dimensions {rule} those of {a}")));
            }
            shape[axis] = if sizes[0] == 1 { sizes[1] } else { sizes[0] };
            for ((steps, matrices), size) in steps.iter_mut().zip(&mut matrices).zip(sizes) {
                steps[axis] = if size == 1 { 0 } else { *matrices };
                *matrices *= size;
            }
        }
        Ok(Batches { product, shape, steps })
    }
}

impl Signature for BatchMatMul {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let Batches { product, mut shape, .. } = self.batches(inputs)?;
        shape.extend((inputs[0].rank() > 1).then_some(product.rows));
        shape.extend((inputs[1].rank() > 1 || inputs[0].rank() == 1).then_some(product.columns));
        element_count(&shape)?;
        outputs.set(0, DType::F32, &shape);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        self.batches(inputs).map_or(0, |Batches { product, shape, .. }| {
            product.flops().saturating_mul(shape.iter().product::<usize>() as u64)
        })
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        // An operand's stack, and the side of its matrices that the result keeps.
        let split = |operand: usize| match inputs[operand].ranked()? {
            [] => None,
            [_] => Some((Fact::new(None, Shape::new()), None)),
            [stack @ .., rows, columns] => {
                let kept = if self.transposed[operand] == (operand == 1) { rows } else { columns };
                Some((Fact::new(None, stack.iter().cloned()), Some(kept.clone())))
            }
        };
        let Some(((stack_a, rows), (stack_b, columns))) = split(0).zip(split(1)) else {
            return Some(Fact::of_type(DType::F32));
        };
        let columns = columns.or_else(|| rows.is_none().then(|| 1i64.into()));
        let stack = Broadcast::NumPy.fact(&stack_a, &stack_b)?;
        Some(Fact::new(DType::F32, stack.ranked()?.iter().cloned().chain(rows).chain(columns)))
    }
}
