//! Maps between integers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_proto::{BlobProto, Definition, TensorProto, TensorProtos};
use doppio_tensor::{DType, Scalar, Tensor, with_dtype};
use doppio_workspace::Workspace;

use crate::fill::dtype_arg;
use crate::register_storable;
use crate::storage::Storable;

register_operator! {
    /// An empty map.
    CreateMap = create, inputs: 0, outputs: 1, gradient: none,
        args: [("key_dtype, value_dtype", "`int32` or `int64`. Default: `int32`.")];
    /// `keys, values → map`, of `int32` or `int64`. It adds to a map of those types that the output
    /// already holds. A key keeps its first value.
    KeyValueToMap = |_| Ok(from_tensors), inputs: 2, outputs: 1, gradient: none;
    /// `map → keys, values`, by ascending key.
    MapToKeyValue = |_| Ok(to_tensors), inputs: 1, outputs: 2, gradient: none;
}

#[derive(Default)]
pub(super) struct Map<K, V>(pub(super) BTreeMap<K, V>);

impl<K: Scalar + Ord, V: Scalar> Map<K, V> {
    fn extend(&mut self, keys: &Tensor, values: &Tensor) -> Result<()> {
        ensure!(keys.len() == values.len(), "the keys are {keys}, but the values {values}");
        for (&key, &value) in keys.data::<K>()?.iter().zip(values.data::<V>()?) {
            self.0.entry(key).or_insert(value);
        }
        Ok(())
    }

    fn write(&self, [keys, values]: [&mut Tensor; 2]) -> Result<()> {
        let shape = [self.0.len()];
        keys.assign(&shape, &Vec::from_iter(self.0.keys().copied()))?;
        values.assign(&shape, &Vec::from_iter(self.0.values().copied()))
    }

    fn encode(&self) -> Result<BlobProto> {
        let mut columns = <[Tensor; 2]>::default();
        self.write(columns.each_mut())?;
        let [keys, values] = columns.each_ref().map(TensorProto::from_tensor);
        Ok(BlobProto::from_content(TensorProtos::new([keys?, values?]).to_binary()))
    }

    fn decode(proto: &BlobProto) -> Result<Self> {
        let columns = TensorProtos::from_binary(proto.content())?.protos;
        let [keys, values] = columns.as_array().context("expected keys and values")?;
        let mut map = Self::default();
        map.extend(&keys.to_tensor()?, &values.to_tensor()?)?;
        Ok(map)
    }
}

/// Lists the kinds of map, with the names under which Caffe2 stores them.
macro_rules! maps {
    ($($key:ty => $value:ty as $name:literal),+) => {
        $(
            impl Storable for Map<$key, $value> {
                const TYPE_NAME: &'static str = $name;

                fn to_proto(&self) -> Result<BlobProto> {
                    self.encode()
                }

                fn from_proto(proto: &BlobProto, _: &Workspace) -> Result<Self> {
                    Self::decode(proto)
                }
            }

            register_storable!(Map<$key, $value>);
        )+

        fn to_tensors(io: &mut Io) -> Result<()> {
            let blob = io.input_blob(0)?;
            $(if let Some(map) = blob.downcast_ref::<Map<$key, $value>>() {
                return map.write(io.outputs());
            })+
            bail!("`{}`: expected a map, found {blob}", io.input_name(0))
        }
    };
}

maps! {
    i32 => i32 as "(std::unordered_map<int32_t, int32_t>)",
    i32 => i64 as "(std::unordered_map<int32_t, int64_t>)",
    i64 => i32 as "(std::unordered_map<int64_t, int32_t>)",
    i64 => i64 as "(std::unordered_map<int64_t, int64_t>)"
}

fn create(cx: &OpContext) -> Result<impl Operator + use<>> {
    let key = dtype_arg(cx.def(), "key_dtype")?.unwrap_or(DType::I32);
    let value = dtype_arg(cx.def(), "value_dtype")?.unwrap_or(DType::I32);
    Ok(move |io: &mut Io| {
        with_dtype!(key, K in [i32, i64] => with_dtype!(value, V in [i32, i64] => {
            io.output_blob(0).set(Map::<K, V>::default());
            Ok(())
        }))
    })
}

fn from_tensors(io: &mut Io) -> Result<()> {
    let [keys, values] = io.inputs()?;
    with_dtype!(keys.dtype(), K in [i32, i64] => with_dtype!(values.dtype(), V in [i32, i64] => {
        io.output_blob(0).get_or_default::<Map<K, V>>().extend(&keys, &values)
    }))
}
