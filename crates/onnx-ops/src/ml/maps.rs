//! Between tensors and maps.

use doppio_graph::Map;

use super::{DOMAIN, table_shape};
use crate::prelude::*;
use crate::support::choice::choice;
use crate::support::lists::{strings_or_integers, vector};
use crate::support::numbers::integers;
use crate::support::vocabulary::Vocabulary;

register_operator! {
    ZipMap = zip_map, domain: DOMAIN;
    DictVectorizer = dict_vectorizer, domain: DOMAIN;
    CastMap = cast_map, domain: DOMAIN;
}

fn zip_map(node: &mut Node) -> Result<Value> {
    node.apply(ZipMap(strings_or_integers(node, "classlabels_strings", "classlabels_int64s")?))
}

/// `scores → maps`: for each sample, a map from these labels to its scores.
#[derive(Debug)]
struct ZipMap(Tensor);

impl Routine for ZipMap {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::of_type(DType::F32)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let Self(labels) = self;
        let x = inputs.tensor(0)?;
        let [_, columns] = table_shape(x)?;
        ensure!(columns == labels.len(), "expected {} columns, found {x}", labels.len());
        let zip = |scores: &[f32]| Ok(Map { keys: labels.clone(), values: vector(scores)? });
        outputs[0].set(x.data()?.chunks_exact(columns).map(zip).collect::<Result<Vec<_>>>()?);
        Ok(())
    }
}

fn dict_vectorizer(node: &mut Node) -> Result<Value> {
    let keys = strings_or_integers(node, "string_vocabulary", "int64_vocabulary")?;
    node.apply(MapToRow::Listed(Vocabulary::new(&keys)?, keys.len()))
}

fn cast_map(node: &mut Node) -> Result<Value> {
    let types = [("TO_FLOAT", DType::F32), ("TO_STRING", DType::String), ("TO_INT64", DType::I64)];
    let row = match choice(node, "map_form", &[("DENSE", false), ("SPARSE", true)])? {
        true => node.apply(MapToRow::Indexed(node.attr_or("max_map", 1)?))?,
        false => node.apply(MapToRow::Sorted)?,
    };
    node.cast(row, choice(node, "cast_to", &types)?)
}

/// `map → row`. The variants say which column a key has, and how many there are.
#[derive(Debug)]
enum MapToRow {
    /// Its place in a list. Other keys are dropped.
    Listed(Vocabulary, usize),
    /// The key itself. Larger keys are dropped.
    Indexed(usize),
    /// Its rank among the keys.
    Sorted,
}

impl Routine for MapToRow {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let width = match *self {
            Self::Listed(_, width) | Self::Indexed(width) => width.into(),
            Self::Sorted => Dim::UNKNOWN,
        };
        vec![Fact::new(inputs[0].dtype, [Dim::from(1usize), width])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let Map { keys, values } = inputs.get(0)?;
        let (columns, width) = match *self {
            Self::Listed(ref listed, width) => (listed.find(keys)?, width),
            Self::Indexed(width) => {
                let keys = integers(keys)?;
                ensure!(keys.iter().all(|&key| key >= 0), "a key is negative");
                let column = |&key| usize::try_from(key).ok().filter(|&column| column < width);
                (keys.iter().map(column).collect(), width)
            }
            Self::Sorted => {
                let keys = integers(keys)?;
                let mut sorted = keys.clone();
                sorted.sort_unstable();
                (keys.iter().map(|key| sorted.binary_search(key).ok()).collect(), keys.len())
            }
        };
        let mut row = Tensor::zeros(values.dtype(), &[1, width])?;
        if let (Self::Indexed(_), Ok(texts)) = (self, row.data_mut::<ByteString>()) {
            // The row is cast next, so its gaps must read as numbers.
            texts.fill("0".into());
        }
        for (entry, column) in columns.into_iter().enumerate() {
            if let Some(column) = column {
                row.copy_range(column, values, entry, 1)?;
            }
        }
        outputs[0].set(row);
        Ok(())
    }
}
