//! The blob type of the `Int8*` operators.

use anyhow::{Context, Result, anyhow, bail, ensure};
use doppio_proto::tensor_proto::DataType;
use doppio_proto::{BlobProto, QTensorProto};
use doppio_tensor::{DType, Shape, Tensor};
use doppio_workspace::Workspace;

use crate::register_storable;
use crate::storage::Storable;

/// Integers, of which `q` stands for `scale * (q - zero_point)`.
///
/// Activations and weights are `uint8`, and biases `int32`.
#[derive(Clone, Debug, PartialEq)]
pub struct QuantizedTensor {
    pub(super) data: Tensor,
    pub(super) encoding: Encoding,
}

/// An empty vector of bytes.
impl Default for QuantizedTensor {
    fn default() -> Self {
        let data = Tensor::zeros(DType::U8, &[0]).expect("no elements can be allocated");
        Self { data, encoding: Encoding::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Encoding {
    pub(super) scale: f32,
    pub(super) zero_point: i32,
}

impl Default for Encoding {
    fn default() -> Self {
        Self { scale: 1.0, zero_point: 0 }
    }
}

impl Encoding {
    /// As functions take it.
    pub(super) fn row(self) -> [f32; 2] {
        [self.scale, self.zero_point as f32]
    }

    /// Fails unless bytes can have this encoding.
    pub(super) fn for_bytes(self) -> Result<Self> {
        let Self { scale, zero_point } = self;
        ensure!(scale > 0.0 && scale.is_finite(), "expected a positive scale, found {scale}");
        ensure!(
            (0..=255).contains(&zero_point),
            "expected a zero point of 0 to 255, found {zero_point}"
        );
        Ok(self)
    }
}

impl QuantizedTensor {
    /// Takes `int32` elements, or `uint8` ones with a positive scale and a zero point of 0 to 255.
    pub fn new(data: Tensor, scale: f32, zero_point: i32) -> Result<Self> {
        let encoding = Encoding { scale, zero_point };
        data.dtype().check_one_of(&[DType::U8, DType::I32])?;
        if data.dtype() == DType::U8 {
            encoding.for_bytes()?;
        }
        Ok(Self { data, encoding })
    }

    /// The integers.
    pub fn data(&self) -> &Tensor {
        &self.data
    }

    /// The size of one step.
    pub fn scale(&self) -> f32 {
        self.encoding.scale
    }

    /// The integer that stands for zero.
    pub fn zero_point(&self) -> i32 {
        self.encoding.zero_point
    }
}

impl Storable for QuantizedTensor {
    const TYPE_NAME: &'static str = "Int8TensorCPU";

    fn to_proto(&self) -> Result<BlobProto> {
        let (data_type, data) = match self.data.dtype() {
            DType::U8 => {
                (DataType::Uint8, self.data.data::<u8>()?.iter().map(|&q| q.into()).collect())
            }
            _ => (DataType::Int32, self.data.data::<i32>()?.to_vec()),
        };
        let mut qtensor = QTensorProto::default();
        qtensor.dims = self.data.shape().iter().map(|&size| size as i64).collect();
        qtensor.precision = 8;
        qtensor.scale = self.scale().into();
        qtensor.bias = self.zero_point().into();
        qtensor.data = data;
        qtensor.set_data_type(data_type);
        Ok(BlobProto::from(qtensor))
    }

    fn from_proto(proto: &BlobProto, _: &Workspace) -> Result<Self> {
        let stored = proto.qtensor.as_ref().context("the quantized tensor is missing")?;
        ensure!(stored.scales.is_empty(), "a scale for each channel is not supported");
        let shape =
            stored.dims.iter().map(|&size| usize::try_from(size)).collect::<Result<Shape, _>>();
        let shape =
            shape.map_err(|_| anyhow!("the shape {:?} has a negative size", stored.dims))?;
        let data = match DataType::try_from(stored.data_type.unwrap_or(DataType::Int32.into())) {
            Ok(DataType::Int32) => Tensor::from_slice(&shape, &stored.data)?,
            Ok(DataType::Uint8) => {
                let bytes =
                    stored.data.iter().map(|&q| u8::try_from(q)).collect::<Result<Vec<_>, _>>();
                Tensor::from_slice(&shape, &bytes.context("an element is not a byte")?)?
            }
            _ => bail!("expected UINT8 or INT32 elements, found type {:?}", stored.data_type),
        };
        Self::new(data, stored.scale as f32, stored.bias as i32)
    }
}

register_storable!(QuantizedTensor);
