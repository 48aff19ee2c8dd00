//! `doppio run`

use std::collections::HashSet;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use doppio::prelude::*;
use serde_json::{Value, json};

use crate::files::{File, NamedTensors, labels};
use crate::inputs::Inputs;
use crate::model::{FileAccess, Loaded, ModelFiles};
use crate::outputs::{self, OutputFiles};
use crate::{Global, show, terminal};

/// Run a model once, and print or write its outputs
#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    model: ModelFiles,
    #[command(flatten)]
    outputs: OutputFiles,
    /// Print the top classes, with the names in this file, one a line
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// How many classes to print
    #[arg(long, default_value_t = 5, requires = "labels", value_name = "N")]
    top: usize,
    /// Run the operators as they are written
    #[arg(long)]
    no_optimize: bool,
    #[command(flatten)]
    access: FileAccess,
    #[command(flatten)]
    inputs: Inputs,
}

/// For each example of a batch, its best classes as (index, score).
type Ranking = Vec<Vec<(usize, f32)>>;

impl Run {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        self.outputs.check(None)?;
        let labels = self.labels.as_deref().map(|path| File::read(path)?.parse(labels::parse));
        let labels = labels.transpose()?;
        let model = self.load(global)?;
        let predictor = &model.predictor;
        self.outputs.check(model.gives_tensors.then(|| predictor.outputs()))?;

        let mut session = predictor.session()?;
        for (name, tensor) in self.inputs.read(Some(&model))? {
            session.feed(&name, &tensor)?;
        }
        session.run()?;
        let mut results = NamedTensors::new();
        let mut seen = HashSet::new();
        for (name, output) in predictor.outputs().iter().zip(session.output_blobs()) {
            // A net may declare an output twice.
            if seen.insert(name) {
                let parts = outputs::results_in(name, &output.read());
                results.extend(parts.with_context(|| format!("output `{name}`"))?);
            }
        }

        let pictures = match model.ports.first() {
            Some(port) => self.inputs.pictures.for_declared(&port.value_type),
            None => self.inputs.pictures.for_reader(model.readers.first()),
        };
        self.outputs.write(&results, &pictures)?;
        let classes = labels
            .map(|labels| rank(&results, labels.len(), self.top).map(|ranking| (labels, ranking)));
        self.print(&results, classes.transpose()?, global)
    }

    fn load(&self, global: &Global) -> Result<Loaded> {
        if let Some(model) = self.model.onnx()? {
            return Loaded::from_onnx(model, !self.no_optimize, global);
        }
        let net = self.model.definition()?.net()?;
        Loaded::from_net(net, &self.model, &self.access, !self.no_optimize, global)
    }

    fn print(
        &self,
        results: &NamedTensors,
        classes: Option<(Vec<String>, Ranking)>,
        global: &Global,
    ) -> Result<()> {
        let values = self.outputs.is_empty() && classes.is_none();
        if global.json {
            let mut result = json!({"outputs": show::to_json(results, values)?});
            if let Some((labels, ranking)) = &classes {
                let class = |&(index, score): &(usize, f32)| json!({"index": index, "label": labels[index], "score": score});
                result["classes"] =
                    ranking.iter().map(|best| best.iter().map(class).collect::<Value>()).collect();
            }
            return terminal::print_json(&result);
        }

        let Some((labels, ranking)) = classes else {
            return terminal::print(show::to_text(results, values)?);
        };
        let mut text = String::new();
        for (example, best) in ranking.iter().enumerate() {
            if ranking.len() > 1 {
                writeln!(text, "example {example}")?;
            }
            for &(index, score) in best {
                writeln!(text, "{score:8.4}  {} ({index})", labels[index])?;
            }
        }
        terminal::print(text)
    }
}

/// Ranks the first output that has one score for each class.
fn rank(results: &NamedTensors, classes: usize, top: usize) -> Result<Ranking> {
    let per_example =
        |shape: &[usize]| shape.iter().skip(usize::from(shape.len() > 1)).product::<usize>();
    let fits =
        |tensor: &&Tensor| tensor.dtype() == DType::F32 && per_example(tensor.shape()) == classes;
    let scores = results.iter().map(|(_, tensor)| tensor).find(fits).with_context(|| {
        let found: Vec<_> =
            results.iter().map(|(name, tensor)| format!("`{name}` {tensor}")).collect();
        format!(
            "there are {classes} labels, and no output has that many scores: {}",
            found.join(", ")
        )
    })?;
    let best = |scores: &[f32]| {
        let mut ranked: Vec<_> = scores.iter().copied().enumerate().collect();
        ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        ranked.truncate(top);
        ranked
    };
    Ok(scores.data()?.chunks(classes).map(best).collect())
}
