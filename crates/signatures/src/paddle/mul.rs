//! The matrix product, dense or with one sparse matrix.

use anyhow::{Result, ensure};
use doppio_function_registry::{
    BufferArg, FuncConfig, OutputSpecs, Signature, SparseFormat, Structure, register_signature,
};
use doppio_tensor::DType;

use super::float_dims;

register_signature! {
    /// `a, b → c`: the matrix product. At most one of the three is sparse. A sparse `a` must be CSR
    /// and rules out `bTrans`; a sparse `b` rules out `aTrans`; a sparse `c` is computed only where
    /// it has elements.
    MulOp = MulOp::new, inputs: 2, outputs: 1, structured: true,
        keys: [("aTrans", "Transposes `a`. Default: false."),
            ("bTrans", "Transposes `b`; never both. Default: false.")];
}

pub struct MulOp {
    pub transpose_a: bool,
    pub transpose_b: bool,
}

impl MulOp {
    fn new(config: &FuncConfig) -> Result<Self> {
        let transpose_a = config.get_or("aTrans", false)?;
        let transpose_b = config.get_or("bTrans", false)?;
        ensure!(!(transpose_a && transpose_b), "`aTrans` and `bTrans` cannot both be set");
        Ok(Self { transpose_a, transpose_b })
    }

    /// The product is `[m, k]` by `[k, n]`; this gives `[m, k, n]`.
    pub fn sizes(&self, inputs: &[BufferArg]) -> Result<[usize; 3]> {
        let oriented = |input, transposed| {
            float_dims(input).map(|[r, c]| if transposed { [c, r] } else { [r, c] })
        };
        let [m, k] = oriented(&inputs[0], self.transpose_a)?;
        let [depth, n] = oriented(&inputs[1], self.transpose_b)?;
        if depth != k {
            let axis = if self.transpose_b { "columns" } else { "rows" };
            return Err(inputs[1].mismatch(format_args!("{k} {axis}, to multiply {}", *inputs[0])));
        }
        Ok([m, k, n])
    }
}

fn stored_elements(input: &BufferArg) -> Option<usize> {
    if let Structure::Sparse(pattern) = input.structure() {
        Some(pattern.indices().len())
    } else {
        None
    }
}

impl Signature for MulOp {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let [m, _, n] = self.sizes(inputs)?;
        let sparse =
            [stored_elements(&inputs[0]), stored_elements(&inputs[1]), outputs.given_sparse_len(0)];
        ensure!(
            sparse.iter().flatten().count() <= 1,
            "at most one of the three matrices may be sparse"
        );
        if let Structure::Sparse(pattern) = inputs[0].structure() {
            ensure!(pattern.format() == SparseFormat::Csr, "a sparse `a` must be CSR, not CSC");
            ensure!(!self.transpose_b, "`bTrans` cannot be set when `a` is sparse");
        }
        ensure!(
            sparse[1].is_none() || !self.transpose_a,
            "`aTrans` cannot be set when `b` is sparse"
        );
        outputs.set(0, DType::F32, &[m, n]);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        let [m, k, n] = self.sizes(inputs).unwrap_or_default().map(|size| size as u64);
        let products = match [
            stored_elements(&inputs[0]),
            stored_elements(&inputs[1]),
            outputs.given_sparse_len(0),
        ] {
            [Some(stored), ..] => stored as u64 * n,
            [_, Some(stored), _] => stored as u64 * m,
            [.., Some(stored)] => stored as u64 * k,
            _ => (m * k).saturating_mul(n),
        };
        products.saturating_mul(2)
    }
}
