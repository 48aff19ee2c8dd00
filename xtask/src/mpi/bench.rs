//! `cargo xtask mpi bench`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::build::target_dir;

const IMAGES_A_RANK: u32 = 64;
const SIDE: u32 = 28;

/// Compares the demo's LeNet on one rank and on several, with one thread and 64 images a rank.
#[derive(clap::Args)]
pub(super) struct Bench {
    /// The ranks to compare one with. Each needs a core.
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..=64))]
    ranks: u32,
    /// Training steps in each run.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    steps: u32,
    /// Pairs of runs. The result is the median of their ratios.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How the ranks talk.
    #[arg(long, default_value = "shared-memory", value_parser = ["shared-memory", "tcp"])]
    transport: String,
    /// A `doppio` with the `mpi` feature, in place of a release build.
    #[arg(long)]
    program: Option<PathBuf>,
}

impl Bench {
    pub(super) fn run(self, shell: &Shell) -> Result<()> {
        let program = match &self.program {
            Some(program) => program.clone(),
            None => {
                cmd!(shell, "cargo build --locked --release -p doppio-cli --features mpi").run()?;
                target_dir(shell).join("release/doppio")
            }
        };
        let (ranks, mut ratios) = (self.ranks, Vec::new());
        for _ in 0..self.rounds {
            let one = self.images_per_second(shell, &program, 1)?;
            let all = self.images_per_second(shell, &program, ranks)?;
            println!(
                "1 rank: {one:.0} images/s, {ranks} ranks: {all:.0} images/s, {:.2}x",
                all / one
            );
            ratios.push(all / one);
        }
        ratios.sort_by(f64::total_cmp);
        println!("median: {:.2}x", ratios[(ratios.len() - 1) / 2]);
        Ok(())
    }

    fn images_per_second(&self, shell: &Shell, program: &Path, ranks: u32) -> Result<f64> {
        let (batch, folder) = (IMAGES_A_RANK * ranks, shell.create_temp_dir()?);
        let data = folder.path();
        write_noise(shell, data, "train", batch * self.steps)?;
        write_noise(shell, data, "t10k", 10)?;
        let (transport, ranks, batch) = (&self.transport, ranks.to_string(), batch.to_string());
        let launch = cmd!(shell, "sh xtask/mpirun-local {transport} {ranks} {program} demo --json");
        let options = ["--epochs", "1", "--threads", "1", "--batch-size", &batch, "--data"];
        let output = launch.args(options).arg(data).quiet().ignore_status().output()?;
        let result: Value = serde_json::from_slice(&output.stdout).with_context(|| {
            format!("the demo failed: {}", String::from_utf8_lossy(&output.stderr))
        })?;
        result["images_per_second"].as_f64().context("the demo gave no speed")
    }
}

/// Writes IDX files of MNIST's size, in ten classes that differ in brightness.
fn write_noise(shell: &Shell, folder: &Path, part: &str, count: u32) -> Result<()> {
    let header = |shape: &[u32]| {
        let sizes = shape.iter().flat_map(|size| size.to_be_bytes());
        Vec::from_iter([0, 0, 8, shape.len() as u8].into_iter().chain(sizes))
    };
    let (mut images, mut labels) = (header(&[count, SIDE, SIDE]), header(&[count]));
    let mut state = 1_u32;
    for label in (0..10_u8).cycle().take(count as usize) {
        labels.push(label);
        images.extend((0..SIDE * SIDE).map(|_| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 25) as u8 + 14 * label
        }));
    }
    shell.write_file(folder.join(format!("{part}-images-idx3-ubyte")), images)?;
    Ok(shell.write_file(folder.join(format!("{part}-labels-idx1-ubyte")), labels)?)
}
