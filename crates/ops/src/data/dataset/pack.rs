//! Records as the elements of one tensor, so that whatever moves rows can move them.
//!
//! An element is a string: a serialized `TensorProtos`, with the record's rows of each field.

use anyhow::{Context, Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_proto::{Definition, TensorProto, TensorProtos};
use doppio_tensor::{ByteString, Tensor};

use super::FIELDS;
use super::tree::Tree;
use crate::rows;

register_operator! {
    /// `fields... → packed`: a string for each record, which `UnPackRecords` reads.
    PackRecords = pack, inputs: 1.., outputs: 1, pure: true, gradient: none, args: FIELDS,
        args: [("pack_to_single_shared_ptr", "Give one string for all the records.")];
    /// `packed, prototypes... → fields...`: the reverse of `PackRecords`. If there may be no
    /// records, a prototype of each field gives its type and shape.
    UnPackRecords = unpack, inputs: 1.., outputs: 1.., pure: true, gradient: none, args: FIELDS;
}

fn pack(cx: &OpContext) -> Result<impl Operator + use<>> {
    let tree = Tree::of(cx)?;
    let as_one = cx.arg_or("pack_to_single_shared_ptr", false)?;
    let mut part = Tensor::default();
    Ok(move |io: &mut Io| {
        let dataset = tree.inputs(io, 0)?;
        let shape = if as_one { &[][..] } else { &[dataset.len()] };
        let mut start = tree.start();
        for packed in io.output(0).resized::<ByteString>(shape)? {
            let end = dataset.advance(&start, if as_one { usize::MAX } else { 1 })?;
            let mut record = TensorProtos::default();
            for (field, domain) in dataset.fields() {
                rows::gather(&mut part, &field, Some(start[domain]..end[domain]))?;
                record.protos.push(TensorProto::from_tensor(&part)?);
            }
            *packed = record.to_binary();
            start = end;
        }
        Ok(())
    })
}

fn unpack(cx: &OpContext) -> Result<impl Operator + use<>> {
    let tree = Tree::of(cx)?;
    tree.check_count(cx.outputs().len(), "an output")?;
    let has_prototypes = cx.inputs().len() > 1;
    if has_prototypes {
        tree.check_count(cx.inputs().len() - 1, "a prototype")?;
    }
    Ok(move |io: &mut Io| {
        let packed = io.input(0)?;
        ensure!(has_prototypes || !packed.is_empty(), "unpacking no records takes prototypes");
        for field in 0..io.output_count() {
            match io.optional_input(field + 1)? {
                Some(prototype) => {
                    rows::count(prototype)?;
                    rows::gather(io.output(field), &prototype, None)?;
                }
                None => io.output(field).assign::<f32>(&[0], &[])?,
            }
        }
        let records = if packed.is_empty() { &[] } else { packed.data::<ByteString>()? };
        for (position, record) in records.iter().enumerate() {
            append_record(io, &tree, record)
                .with_context(|| format!("`{}`: record {position}", packed.name()))?;
        }
        Ok(())
    })
}

fn append_record(io: &mut Io, tree: &Tree, record: &[u8]) -> Result<()> {
    let parts = TensorProtos::from_binary(record)?.protos;
    tree.check_count(parts.len(), "a tensor")?;
    io.all_outputs()
        .zip(parts)
        .try_for_each(|(output, part)| rows::append(output, &part.to_tensor()?))
}
