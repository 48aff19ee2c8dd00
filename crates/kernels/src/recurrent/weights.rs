//! Weights that are packed once, for all steps and runs.

use std::ops::Range;

use doppio_gemm::{Epilogue, Finiteness, Matrix, gemm_packed, pack, packed_len};
use doppio_simd::cache::{LINE_BYTES, LINE_FLOATS};

/// A matrix with a row for each sum, in the form that a product reads fastest.
#[derive(Debug, Default)]
pub struct PackedWeights {
    memory: Vec<f32>,
    panels: Range<usize>,
    finiteness: Finiteness,
    sums: usize,
    depth: usize,
}

impl PackedWeights {
    /// Becomes a copy of `weights`, which are `[sums, depth]`.
    pub fn pack(&mut self, weights: &[f32], [sums, depth]: [usize; 2]) {
        let len = packed_len(depth, sums);
        self.memory.resize(len + LINE_FLOATS, 0.0);
        let start = self.memory.as_ptr().align_offset(LINE_BYTES).min(LINE_FLOATS);
        self.panels = start..start + len;
        let panels = &mut self.memory[self.panels.clone()];
        pack(Matrix::new(weights, sums, depth).t(), panels);
        self.finiteness = Finiteness::of(panels);
        self.sums = sums;
        self.depth = depth;
    }

    /// Stores the sums over each of the `rows` of `x` through `epilogue`, `stride` apart.
    pub fn apply(
        &self,
        x: &[f32],
        rows: usize,
        sums: &mut [f32],
        stride: usize,
        epilogue: &Epilogue,
    ) {
        let x = Matrix::new(x, rows, self.depth);
        let panels = &self.memory[self.panels.clone()];
        gemm_packed(x, panels, self.finiteness, self.sums, sums, stride, epilogue);
    }
}
