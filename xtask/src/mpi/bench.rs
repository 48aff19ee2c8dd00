//! `cargo xtask mpi bench`

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, TempDir, cmd};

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
    #[arg(long, default_value_t = 150, value_parser = clap::value_parser!(u32).range(1..=1000))]
    steps: u32,
    /// Rounds of runs. The result is the median of their ratios, which on a shared machine needs many.
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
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
        let (ranks, mut ratios) = (self.ranks, [Vec::new(), Vec::new()]);
        let (one, all) = (self.write_images(shell, 1)?, self.write_images(shell, ranks)?);
        // The cores of a shared machine differ, so each takes its turn as the single rank.
        for core in (0..ranks).cycle().take(self.rounds as usize) {
            let alone = |core| self.start(shell, &program, one.path(), Ranks::OneOn(core));
            let single = speed(alone(core)?)?;
            let together = speed(self.start(shell, &program, all.path(), Ranks::All)?)?;
            let apart = (0..ranks).map(alone).collect::<Result<Vec<_>>>()?;
            let apart = apart.into_iter().map(speed).collect::<Result<Vec<_>>>()?;
            // Ranks wait for the slowest, even if their exchange takes no time.
            let ceiling = f64::from(ranks) * apart.into_iter().fold(f64::INFINITY, f64::min);
            println!(
                "images/s: {single:.0} on 1 rank, {together:.0} on {ranks}, {ceiling:.0} without an exchange"
            );
            ratios[0].push(together / single);
            ratios[1].push(ceiling / single);
        }
        let [speedup, ceiling] = ratios.map(|mut ratios| {
            ratios.sort_by(f64::total_cmp);
            let [low, median, high] =
                [1, 2, 3].map(|quarter| ratios[(ratios.len() - 1) * quarter / 4]);
            format!("{median:.2}x (quartiles {low:.2} and {high:.2})")
        });
        println!("median: {speedup}, and {ceiling} without an exchange");
        Ok(())
    }

    fn write_images(&self, shell: &Shell, ranks: u32) -> Result<TempDir> {
        let folder = shell.create_temp_dir()?;
        write_noise(shell, folder.path(), "train", IMAGES_A_RANK * ranks * self.steps)?;
        write_noise(shell, folder.path(), "t10k", 10)?;
        Ok(folder)
    }

    fn start(&self, shell: &Shell, program: &Path, data: &Path, ranks: Ranks) -> Result<Child> {
        let (count, placement) = match ranks {
            Ranks::OneOn(core) => (1, vec!["--cpu-set".to_owned(), core.to_string()]),
            Ranks::All => (self.ranks, Vec::new()),
        };
        let (transport, batch, count) =
            (&self.transport, (IMAGES_A_RANK * count).to_string(), count.to_string());
        let launch = cmd!(
            shell,
            "sh xtask/mpirun-local {transport} {count} {placement...} --bind-to core {program}"
        );
        let options = ["demo", "--json", "--epochs", "1", "--threads", "1", "--batch-size", &batch];
        let mut command = Command::from(launch.args(options).arg("--data").arg(data));
        Ok(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
    }
}

enum Ranks {
    /// A job of one rank, on this core.
    OneOn(u32),
    All,
}

/// Waits for a demo, and returns its images a second.
fn speed(demo: Child) -> Result<f64> {
    let output = demo.wait_with_output()?;
    let result: Value = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("the demo failed: {}", String::from_utf8_lossy(&output.stderr)))?;
    result["images_per_second"].as_f64().context("the demo gave no speed")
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
