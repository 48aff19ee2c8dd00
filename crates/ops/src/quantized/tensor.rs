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
    /// The finest encoding that covers these values and zero. If they have both signs, a symmetric
    /// one has zero in the middle.
    pub(super) fn spanning(values: &[f32], is_symmetric: bool) -> Result<Self> {
        /// What Caffe2 gives a tensor of zeros.
        const FALLBACK_SCALE: f32 = 0.1;
        let low = f64::from(values.iter().copied().fold(0.0, f32::min));
        let high = f64::from(values.iter().copied().fold(0.0, f32::max));
        ensure!(low.is_finite() && high.is_finite(), "an infinite value cannot be quantized");
        let is_centred = is_symmetric && low < 0.0 && high > 0.0;
        let step = if is_centred { (low / -128.0).max(high / 127.0) } else { (high - low) / 255.0 };
        let scale = if (step as f32).is_normal() { step as f32 } else { FALLBACK_SCALE };
        let zero_point = if is_centred { 128.0 } else { -low / f64::from(scale) };
        Ok(Self { scale, zero_point: (zero_point.round_ties_even() as u8).into() })
    }

    /// The byte nearest to a number.
    pub(super) fn encode(self, value: f32) -> u8 {
        ((value / self.scale).round_ties_even() + self.zero_point as f32) as u8
    }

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
