//! `doppio demo`

mod dataset;
mod lenet;
mod training;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use doppio::ops::storage::export;
use doppio::prelude::*;
use doppio::proto::Format;
use doppio::queue::PipelineReport;
use serde_json::json;

use self::dataset::{Dataset, Images};
use self::lenet::{LeNet, SCORES};
use self::training::Training;
use crate::ranks::{self, Job};
use crate::{Global, terminal};

const MODEL_FILES: [&str; 2] = ["init_net.pb", "predict_net.pb"];

/// Train a small convnet through a queue, save it, reload it and score it
#[derive(clap::Args)]
pub(crate) struct Demo {
    /// A folder of MNIST-style IDX files, gzipped or not [default: built-in handwritten digits]
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// Passes over the training images [default: 5 with --data, otherwise 30]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..), value_name = "N")]
    epochs: Option<u16>,
    /// Images in a step, which the ranks of an MPI job share
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..), value_name = "N")]
    batch_size: u16,
    /// Keep the model in this folder, as init_net.pb and predict_net.pb
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

impl Demo {
    pub(crate) fn run(self, global: &Global, job: &Job) -> Result<()> {
        let start = Instant::now();
        let (dataset, source, epochs) = match &self.data {
            Some(folder) => (Dataset::read(folder)?, folder.display().to_string(), 5),
            None => {
                (Dataset::digits()?, "UCI's digits (Alpaydin and Kaynak, CC BY 4.0)".into(), 30)
            }
        };
        let scratch = tempfile::tempdir()?;
        let folder = self.output.as_deref().unwrap_or(scratch.path());

        let images = &dataset.train;
        let epochs = self.epochs.unwrap_or(epochs);
        let model = LeNet::new(images.height, images.width, dataset.classes())?;
        let workspace = Workspace::new();
        let device = global.device.unwrap_or_default();
        if ranks::is_first() {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
            let ranks =
                if job.size() > 1 { format!(", on {} ranks", job.size()) } else { String::new() };
            eprintln!(
                "training on {} images from {source}, for {epochs} epochs{ranks}",
                images.len()
            );
        }
        let batch_size = self.batch_size.into();
        let training_start = Instant::now();
        Training { model: &model, images, epochs, batch_size, device, job }.run(&workspace)?;
        let speed =
            images.len() as f64 * f64::from(epochs) / training_start.elapsed().as_secs_f64();
        if !ranks::is_first() {
            return Ok(());
        }
        eprintln!("{}", PipelineReport::of(&workspace).to_string().trim_end());

        save(&workspace, &model, folder)?;
        let [init, predict] = MODEL_FILES.map(|name| NetDef::read(folder.join(name)));
        let predictor = PredictorOptions::new().device(device).load(init?, predict?)?;
        let correct = count_correct(&predictor, &dataset.test)?;
        let total = dataset.test.len();
        let accuracy = correct as f64 / total as f64;
        let seconds = start.elapsed().as_secs_f64();
        if global.json {
            return terminal::print_json(&json!({
                "accuracy": accuracy,
                "held_out": total,
                "epochs": epochs,
                "ranks": job.size(),
                "images_per_second": speed,
                "seconds": seconds,
            }));
        }
        terminal::print(format!(
            "the saved model gets {correct} of {total} held-out images right: {:.1}%, after {seconds:.1} s\n",
            100.0 * accuracy
        ))
    }
}

fn save(workspace: &Workspace, model: &LeNet, folder: &Path) -> Result<()> {
    let net = NetDef::new("lenet").with_ops(model.layers.clone()).with_op(OperatorDef::new(
        "Softmax",
        [SCORES],
        ["probabilities"],
    ));
    let (init, predict) = export(workspace, &net, &model.params)?;
    init.write(folder.join(MODEL_FILES[0]), Format::Binary)?;
    predict.write(folder.join(MODEL_FILES[1]), Format::Binary)
}

fn count_correct(predictor: &Predictor, images: &Images) -> Result<usize> {
    let mut correct = 0;
    for chosen in Vec::from_iter(0..images.len()).chunks(256) {
        let [batch, labels] = images.batch(chosen)?;
        let probabilities = predictor.run(&[&batch])?.remove(0);
        let rows = probabilities.data::<f32>()?.chunks(probabilities.shape()[1]);
        for (row, &label) in rows.zip(labels.data::<i32>()?) {
            let best = (0..).zip(row).max_by(|(_, a), (_, b)| a.total_cmp(b));
            correct += usize::from(best.is_some_and(|(class, _)| class == label));
        }
    }
    Ok(correct)
}
