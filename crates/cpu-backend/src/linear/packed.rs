//! Products with a right operand that is packed ahead of time.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::elementwise::{self, Operand};
use doppio_kernels::gemm::{Bias, Epilogue, Matrix, gemm_packed, narrow, pack, packed_len};
use doppio_kernels::with_scratch;
use doppio_signatures::linear::{PackMatrix, PackedMatMul};
use doppio_tensor::{DType, bf16};

use crate::arguments::finiteness;
use crate::elementwise::loops::{LIGHT, map_broadcast};

register_function!(PackMatrix, Cpu, pack_matrix);
register_function!(PackedMatMul, Cpu, packed_mat_mul);

fn pack_matrix(
    PackMatrix { form, .. }: &PackMatrix,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let [depth, columns] = form.size(inputs[0].shape())?;
    let matrix = match form.transposed {
        true => Matrix::new(inputs[0].data()?, columns, depth).t(),
        false => Matrix::new(inputs[0].data()?, depth, columns),
    };
    let len = packed_len(depth, columns);
    if outputs[0].dtype() == DType::BF16 {
        let (packed, unused) = outputs[0].data_mut::<bf16>()?.split_at_mut(len);
        narrow::pack(matrix, bytemuck::cast_slice_mut(packed));
        unused.fill(bf16::ZERO);
    } else {
        let (packed, unused) = outputs[0].data_mut()?.split_at_mut(len);
        pack(matrix, packed);
        unused.fill(0.0);
    }
    Ok(())
}

fn packed_mat_mul(
    keys: &PackedMatMul,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let sizes @ [rows, _, columns] = keys.sizes(inputs)?;
    let y = outputs[0].data_mut()?;
    if y.is_empty() {
        return Ok(());
    }
    let bias = inputs.get(3).map_or(Ok(Bias::None), |bias| bias.data().map(Bias::Columns))?;
    let biased = Epilogue { bias, ..Epilogue::ASSIGN };
    let Some(layout) = keys.broadcasting(inputs)? else {
        let residual = inputs.get(4).map(BufferArg::data).transpose()?;
        return multiply(
            sizes,
            inputs,
            y,
            &Epilogue { residual, min: keys.min, max: keys.max, ..biased },
        );
    };
    with_scratch(rows * columns, |product| {
        multiply(sizes, inputs, product, &biased)?;
        let operands = [Operand::Slice(&*product), Operand::Slice(inputs[4].data()?)];
        map_broadcast(&layout, operands, y, LIGHT, elementwise::add);
        elementwise::clip(&[Operand::Output], y, keys.min, keys.max);
        Ok(())
    })
}

fn multiply(
    [rows, depth, columns]: [usize; 3],
    inputs: &[BufferArg],
    y: &mut [f32],
    epilogue: &Epilogue,
) -> Result<()> {
    let x = Matrix::new(inputs[0].data()?, rows, depth);
    if inputs[1].dtype() == DType::BF16 {
        let packed = &inputs[1].data::<bf16>()?[..packed_len(depth, columns)];
        narrow::gemm(x, bytemuck::cast_slice(packed), columns, y, columns, epilogue);
        return Ok(());
    }
    let packed = &inputs[1].data()?[..packed_len(depth, columns)];
    let finiteness = finiteness(packed, inputs[1].derived());
    gemm_packed(x, packed, finiteness, columns, y, columns, epilogue);
    Ok(())
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use anyhow::Result;
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_function_registry::{BoundFunction, FuncConfig, register_cases};
    use doppio_tensor::ndarray::Ix2;
    use doppio_tensor::{Device, Tensor};

    register_cases!(|| {
        let sizes = [[1, 70, 133], [2, 5, 7], [4, 33, 64], [9, 20, 17], [3, 0, 5]];
        sizes.into_iter().map(product).chain([single_row()]).collect()
    });

    /// Only this packed form is the same on every processor. The others show in `product`.
    fn single_row() -> Case {
        let reference = |inputs: &[Tensor], outputs: &mut [Tensor]| {
            outputs[0].assign(&[1, 16], &[inputs[0].data::<f32>()?, &[0.0; 11]].concat())?;
            outputs[1].assign::<f32>(&[0, 5], &[])
        };
        Case::new("PackMatrix", [uniform(&[1, 5])], reference).outputs(2)
    }

    fn pack(transposed: &Tensor) -> Result<[Tensor; 2]> {
        let mut outputs = <[Tensor; 2]>::default();
        BoundFunction::new(
            "PackMatrix",
            Device::Cpu,
            &FuncConfig::new().with("transposed", true)?,
        )?
        .calc_into(&[transposed.into()], &mut outputs.each_mut())?;
        Ok(outputs)
    }

    fn product([rows, depth, columns]: [usize; 3]) -> Case {
        let w = uniform(&[columns, depth]);
        let [packed, size] = pack(&w).expect("it is a matrix");
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            let x = inputs[0].view::<f32>()?.into_dimensionality::<Ix2>()?;
            let w = w.view::<f32>()?.into_dimensionality::<Ix2>()?;
            let y = x.dot(&w.t()) + inputs[3].view::<f32>()? + inputs[4].view::<f32>()?;
            outputs[0].assign_array(&y.mapv(|y| y.clamp(-1.0, 2.0)))
        };
        let residual = uniform(&[if rows == 4 { 1 } else { rows }, columns]);
        let inputs = [uniform(&[rows, depth]), packed, size, uniform(&[columns]), residual];
        Case::new("PackedMatMul", inputs, reference).key("min", -1.0).key("max", 2.0)
    }
}
