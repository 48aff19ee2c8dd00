//! The operator that runs an ONNX model inside a net, so that a plan can feed it from a queue.

use anyhow::{Context, Result, bail, ensure};
use doppio_graph::copy_contents;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_predictor::Predictor;

use crate::Model;

register_operator! {
    /// Runs an ONNX model, which is loaded and optimised when the net is created. It computes on
    /// the CPU.
    ONNXModel = OnnxModel::new, inputs: 0.., outputs: 1.., args: [
        ("path", "The model's file, relative to the workspace's root folder."),
        ("model", "The contents of such a file, in place of `path`."),
        ("input_names", "The model's name for each input. The default is the model's order."),
        ("output_names", "The model's name for each output. The default is the model's order."),
    ];
}

struct OnnxModel {
    predictor: Predictor,
    /// The model's name for each of the operator's inputs.
    inputs: Vec<String>,
    /// The position of each of the operator's outputs among the model's.
    outputs: Vec<usize>,
}

impl OnnxModel {
    fn new(cx: &OpContext) -> Result<Self> {
        let model = match (cx.arg::<String>("path")?, cx.arg::<Vec<u8>>("model")?) {
            (Some(path), None) => Model::open(cx.workspace().resolve_path(path)?)?,
            (None, Some(contents)) => Model::from_bytes(&contents)?,
            _ => bail!("expected one of the arguments `path` and `model`"),
        };
        let predictor = model.into_predictor()?;
        Ok(Self {
            inputs: input_names(cx, &predictor)?,
            outputs: output_positions(cx, &predictor)?,
            predictor,
        })
    }
}

fn input_names(cx: &OpContext, predictor: &Predictor) -> Result<Vec<String>> {
    let count = cx.inputs().len();
    let Some(names) = cx.arg::<Vec<String>>("input_names")? else {
        return Ok(predictor.positional_inputs(count)?.map(str::to_owned).collect());
    };
    ensure!(names.len() == count, "`input_names` has {} names for {count} inputs", names.len());
    let mut session = predictor.session()?;
    names.iter().try_for_each(|name| session.input_blob(name).map(drop))?;
    Ok(names)
}

fn output_positions(cx: &OpContext, predictor: &Predictor) -> Result<Vec<usize>> {
    let count = cx.outputs().len();
    let all = predictor.outputs();
    let Some(names) = cx.arg::<Vec<String>>("output_names")? else {
        ensure!(count <= all.len(), "the model has the outputs {all:?}, but {count} are wanted");
        return Ok((0..count).collect());
    };
    ensure!(names.len() == count, "`output_names` has {} names for {count} outputs", names.len());
    let position = |name: &String| {
        let found = all.iter().position(|known| known == name);
        found.with_context(|| format!("the model has no output `{name}`; its outputs are {all:?}"))
    };
    names.iter().map(position).collect()
}

impl Operator for OnnxModel {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let mut session = self.predictor.session()?;
        for (index, name) in self.inputs.iter().enumerate() {
            let input = io.input_blob(index)?;
            match input.tensor() {
                Ok(tensor) => session.feed(name, tensor)?,
                Err(_) => copy_contents(input, &mut session.input_blob(name)?.write())
                    .with_context(|| format!("input `{name}`"))?,
            }
        }
        let cancel = io.context().cancel_token().clone();
        session.run_with(|cx| cx.with_cancel_token(cancel))?;
        for (output, &position) in io.all_output_blobs().zip(&self.outputs) {
            copy_contents(&session.output_blobs()[position].read(), output)?;
        }
        Ok(())
    }
}
