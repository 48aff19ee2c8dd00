//! Calls in which one matrix is sparse. The reference sees them all as dense.

use anyhow::Result;
use doppio_tensor::{Device, Tensor};

use super::call::Call;
use crate::{BoundFunction, BufferArg, BufferMut, Mode, SparseFormat, SparsePattern};

#[derive(Clone, Copy)]
pub(super) enum Sparse {
    Input { input: usize, format: SparseFormat, values: bool },
    Output(SparseFormat),
}

/// The places of a dense matrix's non-zero elements.
struct Places {
    shape: [usize; 2],
    starts: Vec<i32>,
    indices: Vec<i32>,
    positions: Vec<usize>,
}

impl Sparse {
    /// The only output, as a dense matrix that was `before`.
    pub(super) fn run(
        self,
        call: &Call,
        device: Device,
        before: &Tensor,
        mode: Mode,
        expected: &Tensor,
    ) -> Result<Tensor> {
        let mut function = BoundFunction::new(call.name, device, call.config)?;
        let placed =
            call.inputs.iter().map(|input| input.to_device(device)).collect::<Result<Vec<_>>>()?;
        let (format, dense) = match self {
            Self::Input { input, format, .. } => (format, &call.inputs[input]),
            Self::Output(format) => (format, expected),
        };
        let places = Places::of(dense, format)?;
        let pattern = SparsePattern::new(format, places.shape, &places.starts, &places.indices)?;
        let mut inputs: Vec<_> = placed.iter().map(BufferArg::from).collect();
        if let Self::Input { input, values, .. } = self {
            let stored = places.gather(dense)?.to_device(device)?;
            let mut output = before.to_device(device)?;
            inputs[input] = if values {
                BufferArg::from(&stored).with_pattern(&pattern)?
            } else {
                BufferArg::sparse(&pattern, None)?
            };
            function.calc(&inputs, &mut [BufferMut::from(&mut output).with_mode(mode)])?;
            return output.to_device(Device::Cpu);
        }
        let mut stored = places.gather(before)?.to_device(device)?;
        function.calc(
            &inputs,
            &mut [BufferMut::from(&mut stored).with_pattern(&pattern)?.with_mode(mode)],
        )?;
        let mut output = if mode == Mode::Add {
            before.clone()
        } else {
            Tensor::zeros(before.dtype(), before.shape())?
        };
        for (&position, &value) in
            places.positions.iter().zip(stored.to_device(Device::Cpu)?.data::<f32>()?)
        {
            output.data_mut()?[position] = value;
        }
        Ok(output)
    }
}

impl Places {
    fn of(dense: &Tensor, format: SparseFormat) -> Result<Self> {
        let shape @ [rows, columns] = dense.shape().try_into()?;
        let values = dense.data::<f32>()?;
        let [(lines, line_stride), (width, stride)] = if format == SparseFormat::Csr {
            [(rows, columns), (columns, 1)]
        } else {
            [(columns, 1), (rows, columns)]
        };
        let mut places =
            Self { shape, starts: vec![0], indices: Vec::new(), positions: Vec::new() };
        for line in 0..lines {
            for index in 0..width {
                let position = line * line_stride + index * stride;
                if values[position] != 0.0 {
                    places.indices.push(index.try_into()?);
                    places.positions.push(position);
                }
            }
            places.starts.push(places.indices.len().try_into()?);
        }
        Ok(places)
    }

    fn gather(&self, dense: &Tensor) -> Result<Tensor> {
        let values = dense.data::<f32>()?;
        Tensor::from_slice(
            &[self.positions.len()],
            &Vec::from_iter(self.positions.iter().map(|&position| values[position])),
        )
    }
}
