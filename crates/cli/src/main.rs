//! The `doppio` program. Results go to standard output; progress and errors go to standard error.
#![forbid(unsafe_code)]

mod commands;
mod demo;
mod files;
mod inputs;
mod made_up;
mod model;
mod outputs;
mod progress;
mod ranks;
mod scripts;
mod show;
mod terminal;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Error;
use clap::Parser;
use doppio::net::Cancelled;
use doppio::tensor::Device;

/// Runs ONNX models, and Caffe2's nets and plans.
#[derive(Parser)]
#[command(name = "doppio", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    global: Global,
}

/// The options that every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// Where to run, whatever the files say: cpu, cuda or cuda:N
    #[arg(long, global = true)]
    device: Option<Device>,
    /// Threads for arithmetic [default: all processors]
    #[arg(long, global = true, env = "DOPPIO_NUM_THREADS", value_name = "N")]
    threads: Option<usize>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

fn main() -> ExitCode {
    doppio_process::signals::report_file_size_limit_as_error();
    let Cli { command, global } = Cli::parse();
    if let Some(threads) = global.threads {
        doppio::set_num_threads(threads);
    }
    match doppio::limits::check_environment().and_then(|()| command.run(&global)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<terminal::ReaderGone>() => ExitCode::SUCCESS,
        Err(error) => {
            _ = report(&error);
            ExitCode::from(if error.is::<Cancelled>() { 130 } else { 1 })
        }
    }
}

fn report(error: &Error) -> io::Result<()> {
    let mut stderr = io::stderr().lock();
    for (depth, cause) in error.chain().enumerate() {
        let lead = if depth == 0 { "error:" } else { "  cause:" };
        let text = terminal::printable(&cause.to_string()).replace('\n', "\n    ");
        writeln!(stderr, "{lead} {text}")?;
    }
    if error.root_cause().to_string().contains("outside the root folder") {
        writeln!(stderr, "hint: if you trust the file, pass --root FOLDER or --allow-any-path")?;
    }
    Ok(())
}
