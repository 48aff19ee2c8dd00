//! Dictionaries that number their keys from 1, in the order of first sight. 0 means "unknown".
//!
//! Threads share an index. Looking up known keys takes only its read lock.

use std::collections::HashMap;
use std::hash::Hash;

use anyhow::{Context, Result, bail, ensure};
use doppio_net::gradient::none;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_process::sync::RwLock;
use doppio_proto::{BlobProto, TensorProto};
use doppio_tensor::{ByteString, Element, Tensor, with_dtype};
use doppio_workspace::Workspace;

use crate::register_storable;
use crate::storage::Storable;

const MAX_ELEMENTS: [(&str, &str); 1] =
    [("max_elements", "What all numbers must stay below. Default: 2^31 - 1.")];

register_operator! {
    /// An empty index of `int32` keys.
    IntIndexCreate = create::<i32>, inputs: 0, outputs: 1, gradient: none, args: MAX_ELEMENTS;
    /// An empty index of `int64` keys.
    LongIndexCreate = create::<i64>, inputs: 0, outputs: 1, gradient: none, args: MAX_ELEMENTS;
    /// An empty index of strings.
    StringIndexCreate = create::<ByteString>, inputs: 0, outputs: 1, gradient: none,
        args: MAX_ELEMENTS;
    /// `index, keys → numbers`, as `int64`. A new key gets the next number, or 0 if the index is frozen.
    IndexGet = |_| Ok(get), inputs: 2, outputs: 1, gradient: none;
    /// `index → index`: stops `IndexGet` from adding keys.
    IndexFreeze = |_| Ok(freeze), inputs: 1, outputs: 1, must_be_in_place: |_, _| true,
        gradient: none;
    /// The number of keys plus one, as an `int64` scalar.
    IndexSize = |_| Ok(size), inputs: 1, outputs: 1, gradient: none;
    /// `index, keys → index`: replaces the keys.
    IndexLoad = load, inputs: 2, outputs: 1, must_be_in_place: |input, _| input == 0, gradient: none,
        args: [("skip_first_entry", "Leave out the first key, which stands for number 0.")];
    /// The keys, in the order of their numbers.
    IndexStore = |_| Ok(store), inputs: 1, outputs: 1, gradient: none;
}

struct Index {
    keys: Box<dyn Keys>,
    max_elements: i64,
    is_frozen: bool,
}

/// The part of an index that depends on the type of its keys.
trait Keys: Send + Sync {
    fn count(&self) -> usize;

    /// Writes each key's number. With a `limit`, it adds new keys, whose numbers must be below that.
    fn look_up(&self, keys: Input, numbers: &mut [i64], limit: Option<i64>) -> Result<()>;

    /// Replaces the keys with those of a tensor, after the first `skipped`.
    fn load(&mut self, keys: &Tensor, skipped: usize) -> Result<()>;

    fn store(&self, keys: &mut Tensor) -> Result<()>;
}

impl<K: Element + Eq + Hash> Keys for RwLock<HashMap<K, i64>> {
    fn count(&self) -> usize {
        self.read().len()
    }

    fn look_up(&self, keys: Input, numbers: &mut [i64], limit: Option<i64>) -> Result<()> {
        let keys = keys.data::<K>()?;
        let known = self.read();
        for (number, key) in numbers.iter_mut().zip(keys) {
            *number = known.get(key).copied().unwrap_or(0);
        }
        drop(known);
        let Some(limit) = limit.filter(|_| numbers.contains(&0)) else { return Ok(()) };

        let mut known = self.write();
        for (number, key) in numbers.iter_mut().zip(keys).filter(|(number, _)| **number == 0) {
            let next = known.len() as i64 + 1;
            if next >= limit && !known.contains_key(key) {
                bail!("the index is full: `max_elements` is {limit}");
            }
            *number = *known.entry(key.clone()).or_insert(next);
        }
        Ok(())
    }

    fn load(&mut self, keys: &Tensor, skipped: usize) -> Result<()> {
        let mut loaded = HashMap::with_capacity(keys.len());
        for (key, number) in keys.data::<K>()?.iter().skip(skipped).zip(1..) {
            if let Some(earlier) = loaded.insert(key.clone(), number) {
                bail!("keys {earlier} and {number} are the same");
            }
        }
        *self.get_mut() = loaded;
        Ok(())
    }

    fn store(&self, keys: &mut Tensor) -> Result<()> {
        let known = self.read();
        let keys = keys.resized::<K>(&[known.len()])?;
        known.iter().for_each(|(key, &number)| keys[number as usize - 1].clone_from(key));
        Ok(())
    }
}

impl Index {
    fn new<K: Element + Eq + Hash>(max_elements: i64) -> Self {
        let keys = Box::new(RwLock::new(HashMap::<K, i64>::new()));
        Self { keys, max_elements, is_frozen: false }
    }

    fn load(&mut self, keys: &Tensor, skipped: usize) -> Result<()> {
        let count = keys.len().checked_sub(skipped).context("there is no first entry to skip")?;
        let limit = self.max_elements;
        ensure!(count as i64 <= limit, "{count} keys are too many: `max_elements` is {limit}");
        self.keys.load(keys, skipped)
    }
}

impl Storable for Index {
    const TYPE_NAME: &'static str = "std::unique_ptr<caffe2::IndexBase>";

    fn to_proto(&self) -> Result<BlobProto> {
        let mut keys = Tensor::default();
        self.keys.store(&mut keys)?;
        let settings = format!("{} {}", self.max_elements, u8::from(self.is_frozen));
        let mut proto = BlobProto::from_content(settings);
        proto.tensor = Some(TensorProto::from_tensor(&keys)?);
        Ok(proto)
    }

    fn from_proto(proto: &BlobProto, workspace: &Workspace) -> Result<Self> {
        let settings = str::from_utf8(proto.content()).ok().and_then(|text| text.split_once(' '));
        let (max_elements, frozen) = settings.context("the index's settings are damaged")?;
        let max_elements = max_elements.parse().context("the index's size limit is damaged")?;
        let keys = Tensor::from_proto(proto, workspace)?;
        let mut index = with_dtype!(keys.dtype(), K in [i32, i64, ByteString] => {
            anyhow::Ok(Self::new::<K>(max_elements))
        })?;
        index.load(&keys, 0)?;
        index.is_frozen = frozen == "1";
        Ok(index)
    }
}

register_storable!(Index);

fn create<K: Element + Eq + Hash>(cx: &OpContext) -> Result<impl Operator + use<K>> {
    let max_elements = cx.arg_or("max_elements", i64::from(i32::MAX))?;
    Ok(move |io: &mut Io| {
        io.output_blob(0).set(Index::new::<K>(max_elements));
        Ok(())
    })
}

fn get(io: &mut Io) -> Result<()> {
    let index = io.input_value::<Index>(0)?;
    let keys = io.input(1)?;
    let limit = (!index.is_frozen).then_some(index.max_elements);
    index.keys.look_up(keys, io.output(0).resized(keys.shape())?, limit)
}

fn updated<'a>(io: &'a mut Io) -> Result<&'a mut Index> {
    let name = io.output_name(0);
    io.output_blob(0).downcast_mut().with_context(|| format!("`{name}` holds no index"))
}

fn freeze(io: &mut Io) -> Result<()> {
    updated(io)?.is_frozen = true;
    Ok(())
}

fn size(io: &mut Io) -> Result<()> {
    let count = io.input_value::<Index>(0)?.keys.count();
    io.output(0).assign(&[], &[count as i64 + 1])
}

fn load(cx: &OpContext) -> Result<impl Operator + use<>> {
    let skipped = usize::from(cx.arg_or("skip_first_entry", false)?);
    Ok(move |io: &mut Io| {
        let keys = io.input(1)?;
        updated(io)?.load(&keys, skipped).map_err(|error| keys.error(error))
    })
}

fn store(io: &mut Io) -> Result<()> {
    io.input_value::<Index>(0)?.keys.store(io.output(0))
}
