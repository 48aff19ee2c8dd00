//! The two formats of records, and their labels.

use anyhow::{Context, Result, bail, ensure};
use doppio_net::OpContext;
use doppio_proto::{Definition, TensorProto, TensorProtos};
use doppio_tensor::{DType, Element, Tensor};
use prost::Message;

use super::picture::{Picture, Region, Stored};

pub(super) const ARGS: [(&str, &str); 4] = [
    ("use_caffe_datum", "Each record is Caffe's `Datum`, with one label."),
    (
        "label_type",
        "0, the default: one label. 1: the indices of several. 2 or 5: `num_labels` values. \
         3: indices, then their weights. 4: one label, then a weight that is skipped.",
    ),
    ("num_labels", "The length of a row of labels, for types 1, 2, 3 and 5."),
    ("output_sizes", "The length of a row of each further output. Default: 1."),
];

/// What one record holds.
pub(super) struct Sample {
    pub(super) picture: Stored,
    pub(super) bounding_box: Option<Region>,
    /// A row of the labels, then one of each further output.
    pub(super) rows: Vec<Tensor>,
}

/// Caffe's record. Raw pixels are stored one plane after another.
#[derive(Message)]
pub(super) struct Datum {
    #[prost(int32, tag = "1")]
    pub(super) channels: i32,
    #[prost(int32, tag = "2")]
    pub(super) height: i32,
    #[prost(int32, tag = "3")]
    pub(super) width: i32,
    #[prost(bytes = "vec", tag = "4")]
    pub(super) data: Vec<u8>,
    #[prost(int32, tag = "5")]
    pub(super) label: i32,
    #[prost(bool, tag = "7")]
    pub(super) encoded: bool,
}

#[derive(Clone, Copy)]
enum Labels {
    Single,
    /// The indices of the classes that apply, out of this many.
    Sparse(usize),
    /// This many values.
    Dense(usize),
}

#[derive(Clone)]
pub(super) struct RecordFormat {
    is_datum: bool,
    labels: Labels,
    has_weights: bool,
    further_sizes: Vec<usize>,
}

impl RecordFormat {
    pub(super) fn new(cx: &OpContext) -> Result<Self> {
        let label_type: i32 = cx.arg_or("label_type", 0)?;
        let count = || {
            let count = cx.arg("num_labels")?.filter(|&count: &usize| count > 0);
            count
                .with_context(|| format!("`label_type` {label_type} needs a positive `num_labels`"))
        };
        let labels = match label_type {
            0 | 4 => Labels::Single,
            1 | 3 => Labels::Sparse(count()?),
            2 | 5 => Labels::Dense(count()?),
            _ => bail!("`label_type` must be 0 to 5, found {label_type}"),
        };

        let further = cx.outputs().len() - 2;
        let given = cx.arg::<Vec<usize>>("output_sizes")?.filter(|sizes| !sizes.is_empty());
        let further_sizes = given.unwrap_or_else(|| vec![1; further]);
        ensure!(
            further_sizes.len() == further,
            "`output_sizes` needs one size for each of the {further} outputs after the labels"
        );

        let is_datum = cx.arg_or("use_caffe_datum", false)?;
        ensure!(
            !is_datum || (matches!(labels, Labels::Single) && further == 0),
            "a `Datum` holds only a picture and one label"
        );
        Ok(Self { is_datum, labels, has_weights: matches!(label_type, 3 | 4), further_sizes })
    }

    pub(super) fn parse(&self, record: &[u8]) -> Result<Sample> {
        if self.is_datum {
            return parse_datum(record);
        }
        let fields = TensorProtos::from_binary(record)
            .context("for Caffe's records, set `use_caffe_datum`")?
            .protos;
        let expected = 2 + usize::from(self.has_weights) + self.further_sizes.len();
        ensure!(fields.len() >= expected, "expected {expected} tensors, found {}", fields.len());
        let has_box = fields.len() == expected + 1;

        let mut fields = fields.into_iter();
        let mut next = || fields.next().unwrap_or_default();
        let picture = stored_picture(next()).context("the picture")?;
        let label = next();
        let weights = self.has_weights.then(&mut next);
        let mut rows = vec![self.label_row(label, weights).context("the label")?];
        for (output, &size) in (2..).zip(&self.further_sizes) {
            rows.push(row_of(next(), &[size]).with_context(|| format!("output {output}"))?);
        }
        let bounding_box = has_box.then(|| region(next())).transpose().context("the box")?;
        Ok(Sample { picture, bounding_box: bounding_box.flatten(), rows })
    }

    fn label_row(&self, label: TensorProto, weights: Option<TensorProto>) -> Result<Tensor> {
        let dtype = label.dtype()?;
        dtype.check_one_of(&[DType::I32, DType::F32])?;
        let classes = match self.labels {
            Labels::Single => return row_of(label, &[]),
            Labels::Dense(count) => return row_of(label, &[count]),
            Labels::Sparse(classes) => classes,
        };
        let label = flat(label)?;
        let indices: Vec<i32> = match dtype {
            DType::I32 => label.data()?.to_vec(),
            _ => label.data::<f32>()?.iter().map(|&index| index as i32).collect(),
        };
        match weights {
            Some(weights) => {
                let weights = row_of(weights, &[indices.len()]).context("its weights")?;
                scatter::<f32>(classes, &indices, weights.data()?)
            }
            None if dtype == DType::I32 => scatter(classes, &indices, &vec![1; indices.len()]),
            None => scatter(classes, &indices, &vec![1.0f32; indices.len()]),
        }
    }
}

fn parse_datum(record: &[u8]) -> Result<Sample> {
    let datum = Datum::decode(record).context("it is not a `Datum`")?;
    let picture = if datum.encoded {
        Stored::Encoded(datum.data)
    } else {
        let size = |size| usize::try_from(size).context("the picture has a negative size");
        let shape = [size(datum.height)?, size(datum.width)?, size(datum.channels)?];
        Stored::Raw(Picture::from_planes(shape, datum.data)?)
    };
    Ok(Sample { picture, bounding_box: None, rows: vec![Tensor::scalar(datum.label)] })
}

fn stored_picture(mut field: TensorProto) -> Result<Stored> {
    if field.dtype()? == DType::String {
        ensure!(field.string_data.len() == 1, "expected one string");
        return Ok(Stored::Encoded(field.string_data.swap_remove(0)));
    }
    let pixels = field.to_tensor()?;
    let shape = match *pixels.shape() {
        [height, width] => [height, width, 1],
        [height, width, channels] => [height, width, channels],
        ref other => bail!("expected a string or H×W×C bytes, found shape {other:?}"),
    };
    Ok(Stored::Raw(Picture::new(shape, pixels.data()?.to_vec())?))
}

/// The values of a field as a list. Programs that write such records often leave out the shape.
fn flat(mut field: TensorProto) -> Result<Tensor> {
    if field.raw_data().is_empty() && field.byte_data().is_empty() {
        let floats = field.float_data.len() + field.double_data.len();
        let integers = field.int32_data.len() + field.int64_data.len();
        field.dims = vec![(floats + integers) as i64];
    }
    ensure!(field.dtype()? != DType::String, "expected numbers, found strings");
    field.to_tensor()
}

fn row_of(field: TensorProto, shape: &[usize]) -> Result<Tensor> {
    let mut row = flat(field)?;
    let expected: usize = shape.iter().product();
    ensure!(row.len() == expected, "expected {expected} values, found {}", row.len());
    row.reshape(shape)?;
    Ok(row)
}

fn region(field: TensorProto) -> Result<Option<Region>> {
    Ok(Region::from_corner_and_size(row_of(field, &[4])?.data::<i32>()?.try_into()?))
}

/// A row of zeros, but for `values` at `indices`.
fn scatter<T: Element + Copy>(length: usize, indices: &[i32], values: &[T]) -> Result<Tensor> {
    let mut row = Tensor::zeros(T::DTYPE, &[length])?;
    let elements = row.data_mut::<T>()?;
    for (&index, &value) in indices.iter().zip(values) {
        let element = usize::try_from(index).ok().and_then(|index| elements.get_mut(index));
        *element.with_context(|| format!("{index} is not among the {length} labels"))? = value;
    }
    Ok(row)
}
