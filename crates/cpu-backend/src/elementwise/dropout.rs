//! Zeroing elements at random.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, Function, register_function};
use doppio_kernels::elementwise::Operand;
use doppio_kernels::threads::in_pieces;
use doppio_signatures::elementwise::{Dropout, DropoutGrad};

use super::loops::{HEAVY, LIGHT, operand};

register_function!(Dropout, Cpu, Draws(0), in_place: true);
register_function!(DropoutGrad, Cpu, dropout_grad, in_place: true);

/// How many draws earlier calls made.
struct Draws(u64);

impl Function<Dropout> for Draws {
    fn calc(
        &mut self,
        signature: &Dropout,
        inputs: &[BufferArg],
        outputs: &mut [BufferMut],
    ) -> Result<()> {
        let [y, mask] = outputs.get_disjoint_mut([0, 1])?;
        let mask = mask.data_mut::<bool>()?;
        in_pieces(mask, HEAVY, |start, piece| {
            let draws = self.0 + start as u64..;
            piece.iter_mut().zip(draws).for_each(|(kept, draw)| *kept = signature.keeps(draw));
        });
        self.0 += mask.len() as u64;
        apply(operand(&inputs[0])?, mask, signature.scale, y.data_mut()?);
        Ok(())
    }
}

fn dropout_grad(
    signature: &DropoutGrad,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    apply(operand(&inputs[0])?, inputs[1].data()?, signature.scale, outputs[0].data_mut()?);
    Ok(())
}

fn apply(x: Operand, mask: &[bool], scale: f32, y: &mut [f32]) {
    // A product rather than a branch, which no processor could predict.
    let masked = |x: f32, kept: bool| x * scale * f32::from(kept);
    in_pieces(y, LIGHT, |start, piece| {
        let pairs = piece.iter_mut().zip(&mask[start..]);
        match x.skip(start) {
            Operand::Slice(x) => pairs.zip(x).for_each(|((y, &kept), &x)| *y = masked(x, kept)),
            _ => pairs.for_each(|(y, &kept)| *y = masked(*y, kept)),
        }
    });
}
