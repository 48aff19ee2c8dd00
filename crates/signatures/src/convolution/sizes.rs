//! A number for each spatial axis, in all of Caffe2's spellings.

use anyhow::{Result, bail, ensure};
use doppio_function_registry::FuncConfig;

/// Caffe2's own limit. It keeps all arithmetic on a window within 64 bits.
const LARGEST: usize = i32::MAX as usize;

/// A number for each spatial axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) values: [usize; 3],
    /// None if one number serves any rank.
    pub(super) rank: Option<usize>,
}

impl Sizes {
    pub(super) const fn all(value: usize) -> Self {
        Self { values: [value; 3], rank: None }
    }

    pub(super) fn each(list: &[usize], key: &str) -> Result<Self> {
        ensure!((1..=3).contains(&list.len()), "`{key}`: expected 1 to 3 axes, found {list:?}");
        let values = [0, 1, 2].map(|axis| list[axis.min(list.len() - 1)]);
        Ok(Self { values, rank: Some(list.len()) })
    }

    /// Reads `names`, `name`, or `name_h` with `name_w`.
    pub(super) fn find(config: &FuncConfig, name: &str) -> Result<Option<Self>> {
        let plural = format!("{name}s");
        let pair = ["h", "w"].map(|axis| format!("{name}_{axis}"));
        match find_list(config, &plural, &pair, name)? {
            Some(list) => Self::each(&list, &plural).map(Some),
            None => Ok(config.find(name)?.map(Self::all)),
        }
    }

    pub(super) fn within(self, least: usize, name: &str) -> Result<Self> {
        match self.values.iter().find(|value| !(least..=LARGEST).contains(value)) {
            Some(value) => bail!("`{name}`: expected {least} to {LARGEST}, found {value}"),
            None => Ok(self),
        }
    }
}

/// The list under `plural`, or else that of the keys `parts`, which yield to the key `scalar`.
/// Like Caffe2, it ignores the parts unless all are set.
fn find_list(
    config: &FuncConfig,
    plural: &str,
    parts: &[impl AsRef<str>],
    scalar: &str,
) -> Result<Option<Vec<usize>>> {
    match config.find::<Vec<usize>>(plural)? {
        Some(list) if !list.is_empty() => Ok(Some(list)),
        _ if config.contains(scalar) => Ok(None),
        _ => parts.iter().map(|part| config.find(part.as_ref())).collect(),
    }
}

pub(super) fn find_pads(config: &FuncConfig) -> Result<Option<[Sizes; 2]>> {
    let Some(list) = find_list(config, "pads", &["pad_t", "pad_l", "pad_b", "pad_r"], "pad")?
    else {
        return Ok(config.find("pad")?.map(|pad| [Sizes::all(pad); 2]));
    };
    ensure!(list.len() % 2 == 0, "`pads`: expected two for each axis, found {list:?}");
    let (before, after) = list.split_at(list.len() / 2);
    Ok(Some([Sizes::each(before, "pads")?, Sizes::each(after, "pads")?]))
}
