//! The matrix product, dense or with one sparse matrix.

use anyhow::Result;
use doppio_function_registry::{
    ArgSpec, BufferArg, BufferMut, Mode, SparseFormat, Structure, register_function,
};
use doppio_kernels::gemm::{Epilogue, Matrix, gemm};
use doppio_kernels::sparse::{
    Compressed, add_product, add_sampled_product, add_transposed_product,
};
use doppio_kernels::transpose::transpose;
use doppio_kernels::with_scratch;
use doppio_portable::formulas::add_scaled;
use doppio_signatures::paddle::MulOp;

use super::accumulator;

register_function!(MulOp, Cpu, mul, adds: true);

fn mul(op: &MulOp, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let ([m, k, n], a, b, c) = (op.sizes(inputs)?, &inputs[0], &inputs[1], &mut outputs[0]);
    if let Some((a, _)) = sparse_input(a)? {
        multiply_sparse(a, op.transpose_a, b.data()?, accumulator(c)?, n);
    } else if let Some((b, format)) = sparse_input(b)? {
        // The kernels want the sparse matrix on the left, so this computes the transpose.
        let (a, mode, c) = (a.data()?, c.mode(), c.data_mut()?);
        with_rows(a, [m, k], true, |a| {
            with_scratch(n * m, |product| {
                product.fill(0.0);
                multiply_sparse(b, op.transpose_b == (format == SparseFormat::Csc), a, product, m);
                match mode {
                    Mode::Assign => transpose(product, n, m, c),
                    Mode::Add => {
                        with_rows(product, [n, m], true, |product| add_scaled(c, 1.0, product))
                    }
                }
            });
        });
    } else if let Some((pattern, format)) = compressed(c) {
        let (a_dims, b_dims, b, c) = (a.dims()?, b.dims()?, b.data()?, accumulator(c)?);
        with_rows(a.data()?, a_dims, op.transpose_a, |rows| {
            with_rows(b, b_dims, !op.transpose_b, |columns| match format {
                SparseFormat::Csr => add_sampled_product(pattern, rows, columns, k, c),
                SparseFormat::Csc => add_sampled_product(pattern, columns, rows, k, c),
            });
        });
    } else {
        let epilogue = if c.mode() == Mode::Add { Epilogue::ADD } else { Epilogue::ASSIGN };
        gemm(matrix(a, op.transpose_a)?, matrix(b, op.transpose_b)?, c.data_mut()?, n, &epilogue);
    }
    Ok(())
}

fn matrix<'a>(input: &BufferArg<'a>, transposed: bool) -> Result<Matrix<'a>> {
    let [rows, columns] = input.dims()?;
    let matrix = Matrix::new(input.data()?, rows, columns);
    Ok(if transposed { matrix.t() } else { matrix })
}

fn compressed<'a>(argument: &ArgSpec<'a>) -> Option<(Compressed<'a>, SparseFormat)> {
    let Structure::Sparse(pattern) = argument.structure() else { return None };
    Some((
        Compressed { starts: pattern.starts(), indices: pattern.indices(), values: None },
        pattern.format(),
    ))
}

fn sparse_input<'a>(input: &BufferArg<'a>) -> Result<Option<(Compressed<'a>, SparseFormat)>> {
    let Some((pattern, format)) = compressed(input) else { return Ok(None) };
    Ok(Some((
        Compressed { values: input.has_data().then(|| input.data()).transpose()?, ..pattern },
        format,
    )))
}

fn multiply_sparse(a: Compressed, transposed: bool, b: &[f32], c: &mut [f32], width: usize) {
    if transposed { add_transposed_product(a, b, c, width) } else { add_product(a, b, c, width) }
}

/// Calls `then` with a row-major matrix, or with its transpose.
fn with_rows(
    matrix: &[f32],
    [rows, columns]: [usize; 2],
    transposed: bool,
    then: impl FnOnce(&[f32]),
) {
    if !transposed {
        return then(matrix);
    }
    with_scratch(matrix.len(), |scratch| {
        transpose(matrix, rows, columns, scratch);
        then(scratch);
    });
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use doppio_function_registry::SparseFormat::{Csc, Csr};
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_tensor::Tensor;
    use doppio_tensor::ndarray::Ix2;

    register_cases!(cases);

    fn cases() -> Vec<Case> {
        let mut cases = Vec::new();
        for sizes in [[5, 7, 70], [9, 4, 1], [3, 0, 2], [0, 3, 2]] {
            for flags @ [transpose_a, transpose_b] in [[false, false], [true, false], [false, true]]
            {
                cases.push(case(sizes, flags, None));
                for (format, values) in [(Csr, true), (Csr, false), (Csc, true), (Csc, false)] {
                    let thinned = |place| case(sizes, flags, Some((place, values)));
                    cases.extend(
                        (format == Csr && !transpose_b)
                            .then(|| thinned(0).sparse_input(0, format, values)),
                    );
                    cases
                        .extend((!transpose_a).then(|| thinned(1).sparse_input(1, format, values)));
                    cases.extend(values.then(|| thinned(2).sparse_output(format)));
                }
            }
        }
        cases
    }

    /// Keeps one element in three, as it is or as 1.
    fn thin(matrix: &mut Tensor, values: bool) {
        for (index, value) in matrix.data_mut::<f32>().unwrap().iter_mut().enumerate() {
            *value = if index * index % 7 > 1 {
                0.0
            } else if values {
                *value
            } else {
                1.0
            };
        }
    }

    fn case([m, k, n]: [usize; 3], flags: [bool; 2], thinned: Option<(usize, bool)>) -> Case {
        let mut inputs = [(0, [m, k]), (1, [k, n])]
            .map(|(i, [r, c])| uniform(&if flags[i] { [c, r] } else { [r, c] }));
        if let Some((input @ (0 | 1), values)) = thinned {
            thin(&mut inputs[input], values);
        }
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            let operand = |i: usize| {
                let matrix = inputs[i].view::<f32>()?.into_dimensionality::<Ix2>()?;
                anyhow::Ok(if flags[i] { matrix.reversed_axes() } else { matrix })
            };
            outputs[0].assign_array(&operand(0)?.dot(&operand(1)?))?;
            if let Some((2, _)) = thinned {
                thin(&mut outputs[0], true);
            }
            Ok(())
        };
        Case::new("MulOp", inputs, reference).key("aTrans", flags[0]).key("bTrans", flags[1])
    }
}
