//! Proves that two channels-last images are the same size, whatever the input's size is.

use std::collections::HashMap;

use doppio_proto::OperatorDef;

use crate::graph::{Graph, arg, is_pointwise};

/// The batch, height and width, as those of a source image after some changes of size.
#[derive(Clone, PartialEq)]
struct Pixels {
    source: String,
    /// The number of the list of changes. Zero is the empty list.
    changes: usize,
}

/// For each axis, `(size + growth - 1) / stride + 1`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Change {
    growth: [i64; 2],
    stride: [i64; 2],
}

impl Change {
    const NONE: Self = Self { growth: [0; 2], stride: [1; 2] };
}

#[derive(Clone, PartialEq)]
struct Extent {
    pixels: Pixels,
    channels: Option<usize>,
}

#[derive(Default)]
pub(super) struct Extents {
    known: HashMap<String, Extent>,
    /// Numbers each list of changes by the list before it and its last change, as copying the lists
    /// would take quadratic memory.
    lists: HashMap<(usize, Change), usize>,
}

impl Extents {
    pub(super) fn of(graph: &Graph) -> Self {
        let mut extents = Self::default();
        for op in &graph.ops {
            if let Some(extent) = extents.after(op) {
                extents.known.insert(op.output[0].clone(), extent);
            }
        }
        extents
    }

    fn get(&self, name: &str) -> Extent {
        let unknown =
            || Extent { pixels: Pixels { source: name.to_owned(), changes: 0 }, channels: None };
        self.known.get(name).cloned().unwrap_or_else(unknown)
    }

    fn after(&mut self, op: &OperatorDef) -> Option<Extent> {
        match (op.r#type(), &op.input[..]) {
            ("PackedConv", [image, ..]) => {
                let channels = output_channels(op);
                let Some(change) = change_of(op) else {
                    return Some(Extent { channels, ..self.get(&op.output[0]) });
                };
                let mut pixels = self.get(image).pixels;
                if change != Change::NONE {
                    let new = self.lists.len() + 1;
                    pixels.changes = *self.lists.entry((pixels.changes, change)).or_insert(new);
                }
                Some(Extent { pixels, channels })
            }
            ("Add", [a, b]) if self.same_shape(a, b) => Some(self.get(a)),
            (name, [image, ..]) if name == "Sum" || is_pointwise(op) => Some(self.get(image)),
            _ => None,
        }
    }

    pub(super) fn same_pixels(&self, a: &str, b: &str) -> bool {
        self.get(a).pixels == self.get(b).pixels
    }

    pub(super) fn same_shape(&self, a: &str, b: &str) -> bool {
        self.get(a).channels.is_some() && self.get(a) == self.get(b)
    }
}

fn filter_shape(op: &OperatorDef) -> Option<[i64; 4]> {
    arg::<Vec<i64>>(op, "filter_shape").filter(|_| op.r#type() == "PackedConv")?.try_into().ok()
}

/// The channels that `op` writes, if it is a packed convolution.
pub(super) fn output_channels(op: &OperatorDef) -> Option<usize> {
    filter_shape(op)?[0].try_into().ok()
}

/// Knows the two usual spellings of a window. Any other only costs a fusion.
fn change_of(conv: &OperatorDef) -> Option<Change> {
    fn spelled<const N: usize>(conv: &OperatorDef, name: &str, default: i32) -> Option<[i64; N]> {
        let values = match (arg::<Vec<i32>>(conv, &format!("{name}s")), arg(conv, name)) {
            (Some(list), None) => list.try_into().ok()?,
            (None, value) => [value.unwrap_or(default); N],
            (Some(_), Some(_)) => return None,
        };
        Some(values.map(i64::from))
    }
    let by_axis =
        |name: &str| ["pad_", "stride_", "dilation_"].iter().any(|prefix| name.starts_with(prefix));
    if conv.arg.iter().any(|argument| by_axis(argument.name()))
        || arg(conv, "legacy_pad").unwrap_or(0) != 0
    {
        return None;
    }
    let [_, _, kernel @ ..] = filter_shape(conv)?;
    let (pads, dilation) = (spelled::<4>(conv, "pad", 0)?, spelled::<2>(conv, "dilation", 1)?);
    let growth =
        [0, 1].map(|axis| pads[axis] + pads[axis + 2] - (kernel[axis] - 1) * dilation[axis]);
    Some(Change { growth, stride: spelled(conv, "stride", 1)? })
}
