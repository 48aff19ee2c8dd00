//! A recipe for an input blob, which stays meaningful when its type or shape is changed.

use std::fmt;
use std::rc::Rc;

use anyhow::Result;
use doppio::prelude::*;
use doppio::tensor::{f16, with_dtype};

#[derive(Clone)]
pub(super) struct Value {
    pub(super) dtype: DType,
    pub(super) shape: Vec<usize>,
    /// Repeated to fill the shape, and never empty.
    pub(super) elements: Rc<[f64]>,
    pub(super) starts: Option<Vec<usize>>,
    /// The operator that makes the blob, if it is not a plain tensor.
    pub(super) maker: Option<&'static str>,
}

pub(super) const MAKERS: [&str; 16] = [
    "CreateAtomicBool",
    "CreateBlobsQueue",
    "CreateCounter",
    "CreateDB",
    "CreateMap",
    "CreateMutex",
    "CreateRebatchingQueue",
    "CreateScope",
    "CreateTensorVector",
    "CreateTextFileReader",
    "CreateTreeCursor",
    "Int8GivenIntTensorFill",
    "Int8GivenTensorFill",
    "LongIndexCreate",
    "RecurrentNetwork",
    "TimerBegin",
];

impl Value {
    pub(super) fn new(dtype: DType, shape: &[usize], elements: &[f64]) -> Self {
        let elements = if elements.is_empty() { &[1.0] } else { elements }.into();
        Self { dtype, shape: shape.to_vec(), elements, starts: None, maker: None }
    }

    pub(super) fn of(tensor: &Tensor) -> Self {
        let elements = with_dtype!(tensor.dtype(), T in [f32, i32, i64, u8] => {
            tensor.data::<T>().map(|data| Vec::from_iter(data.iter().map(|&element| element as f64)))
        });
        let value = Self::new(tensor.dtype(), tensor.shape(), &elements.unwrap_or_default());
        Self { starts: tensor.offsets().last().cloned(), ..value }
    }

    #[allow(clippy::unnecessary_cast, reason = "one of the types is `f64` itself")]
    pub(super) fn tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.dtype, &self.shape)?;
        match self.dtype {
            DType::F16 => self.fill(tensor.data_mut()?, f16::from_f64),
            DType::Bool => self.fill(tensor.data_mut()?, |element| element > 0.0),
            DType::String => {
                self.fill(tensor.data_mut()?, |element| element.to_string().into_bytes())
            }
            other => with_dtype!(other, T in [f32, f64, i8, i16, i32, i64, u8, u16, u32, u64] => {
                tensor.data_mut().map(|data| self.fill(data, |element| element as T))
            })?,
        }
        if let Some(starts) = &self.starts {
            // The rows may have changed since the sequences were chosen.
            let rows = self.shape.first().copied().unwrap_or(0);
            let inner = starts[..starts.len() - 1].iter().map(|&start| start.min(rows));
            tensor.set_offsets(&[inner.chain([rows]).collect()])?;
        }
        Ok(tensor)
    }

    fn fill<T>(&self, data: &mut [T], convert: impl Fn(f64) -> T) {
        for (index, slot) in data.iter_mut().enumerate() {
            *slot = convert(self.elements[index % self.elements.len()]);
        }
    }

    /// Stores the blob. If it cannot be made, the blob holds nothing, which is a bad input too.
    pub(super) fn feed(&self, cx: &RunContext, name: &str) {
        cx.workspace().create_blob(name);
        _ = match self.maker {
            None => self.tensor().map(|tensor| cx.workspace().feed(name, tensor)),
            Some(maker) => self.make(cx, maker, name),
        };
    }

    fn make(&self, cx: &RunContext, maker: &str, name: &str) -> Result<()> {
        let op = OperatorDef::new(maker, OperatorDef::NO_BLOBS, [name]);
        let quantized = |op: OperatorDef| {
            op.with_arg("shape", &self.shape).with_arg("Y_scale", 0.5).with_arg("Y_zero_point", 0)
        };
        let enqueue = |op_type, outputs: &[&str]| {
            cx.workspace().feed("record", self.tensor()?);
            cx.run_operator_once(&OperatorDef::new(op_type, [name, "record"], outputs))
        };
        match maker {
            "CreateBlobsQueue" => {
                cx.run_operator_once(&op.with_arg("capacity", 8))?;
                enqueue("EnqueueBlobs", &["record"])
            }
            "CreateRebatchingQueue" => {
                cx.run_operator_once(&op.with_arg("capacity", 8))?;
                enqueue("EnqueueRebatchingQueue", &[])
            }
            "CreateTreeCursor" => {
                cx.run_operator_once(&op.with_arg("fields", ["a:lengths", "a:values"]))
            }
            "CreateTensorVector" => {
                cx.run_operator_once(&op)?;
                cx.workspace().feed("record", self.tensor()?);
                let collect = OperatorDef::new("CollectTensor", [name, "record"], [name]);
                cx.run_operator_once(&collect.with_arg("num_to_collect", 2))
            }
            "CreateTextFileReader" => cx.run_operator_once(
                &op.with_arg("filename", super::seeds::TEXT_FILE).with_arg("field_types", [4, 1]),
            ),
            "CreateDB" => cx.run_operator_once(
                &op.with_arg("db", super::seeds::DATABASE).with_arg("db_type", "minidb"),
            ),
            "Int8GivenTensorFill" => {
                let bytes = Self { dtype: DType::U8, ..self.clone() }.tensor()?;
                cx.run_operator_once(
                    &quantized(op).with_arg("values", bytes.data::<u8>()?.to_vec()),
                )
            }
            "Int8GivenIntTensorFill" => {
                let values = Self { dtype: DType::I32, ..self.clone() }.tensor()?;
                cx.run_operator_once(
                    &quantized(op)
                        .with_arg("values", values.data::<i32>()?)
                        .with_arg("Y_scale", 0.25),
                )
            }
            "RecurrentNetwork" => {
                cx.workspace().feed("steps", self.tensor()?);
                cx.workspace().feed("start", Tensor::zeros(DType::F32, &[1])?);
                let mut op = OperatorDef::new(maker, ["steps", "start"], ["sums", name]);
                op.arg = super::seeds::parse_arguments(&super::seeds::running_sum("steps", "sums"));
                cx.run_operator_once(&op)
            }
            _ => cx.run_operator_once(&op),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.maker.unwrap_or(self.dtype.name()), self.shape)?;
        if !self.dtype.is_float() || self.elements.len() == 1 {
            write!(
                f,
                " of {:?}",
                Vec::from_iter(self.elements.iter().take(8).map(|&element| element as i64))
            )?;
        }
        self.starts.iter().try_for_each(|starts| write!(f, " from {starts:?}"))
    }
}
