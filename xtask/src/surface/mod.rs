//! Listings of every public name, committed under xtask/surface so that a change to one shows.

mod environment;
mod program;
mod rust;

use std::collections::HashSet;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::codegen::NOTICE;

const FOLDER: &str = "xtask/surface";
const WARNING: &str = "A line that is removed or changed breaks users, who were promised that \
                       it keeps working: bring it back. A new line is safe, unless it is a required \
                       method, or a field or variant of an exhaustive type.";

/// One committed file, with a line for each thing that users may rely on.
struct Listing {
    name: String,
    lines: Vec<String>,
}

/// Writes the listings of the default build, or with `check` fails if one is out of date.
pub(crate) fn update(shell: &Shell, program: &Path, python: &Path, check: bool) -> Result<()> {
    let mut listings = rust::crates(shell)?;
    listings.extend(program::listings(shell, program)?);
    listings.push(environment::variables(shell)?);
    listings.push(python_names(shell, python)?);
    store(shell, &listings, check)
}

/// The same for what `mpi` adds to the Rust crates. The feature must build here.
pub(crate) fn update_feature(shell: &Shell, feature: &str, check: bool) -> Result<()> {
    store(shell, &[rust::added_by(shell, feature)?], check)
}

fn python_names(shell: &Shell, python: &Path) -> Result<Listing> {
    let text = cmd!(shell, "{python} xtask/src/surface/list_python.py").read()?;
    Ok(Listing { name: "python".into(), lines: text.lines().map(Into::into).collect() })
}

fn path_of(name: &str) -> String {
    format!("{FOLDER}/{name}.txt")
}

fn committed(shell: &Shell, name: &str) -> Vec<String> {
    let text = shell.read_file(path_of(name)).unwrap_or_default();
    text.lines().filter(|line| !line.starts_with("# ")).map(Into::into).collect()
}

fn store(shell: &Shell, listings: &[Listing], check: bool) -> Result<()> {
    let mut report = String::new();
    for Listing { name, lines } in listings {
        let (path, old) = (path_of(name), committed(shell, name));
        if old == *lines {
            continue;
        }
        write!(report, "{path}:\n{}", difference(&old, lines))?;
        if !check {
            eprintln!("writing {path}");
            shell.write_file(path, format!("# {NOTICE}\n{}\n", lines.join("\n")))?;
        }
    }
    ensure!(
        !check || report.is_empty(),
        "the public interface has changed.\n\n{report}\n{WARNING}\n\
         Record a safe change with `cargo xtask codegen`; add --all-features for what mpi adds."
    );
    let removed: Vec<_> = report.lines().filter(|line| line.starts_with("- ")).collect();
    if !removed.is_empty() {
        eprintln!("{}\nwarning: {WARNING}", removed.join("\n"));
    }
    Ok(())
}

/// The lines that went, after `-`, and then those that came, after `+`.
fn difference(old: &[String], new: &[String]) -> String {
    let only_in = |these: &[String], others: &[String], sign| {
        let others: HashSet<_> = others.iter().collect();
        let lines = these.iter().filter(|line| !others.contains(line));
        lines.map(|line| format!("{sign} {line}\n")).collect::<String>()
    };
    only_in(old, new, '-') + &only_in(new, old, '+')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_line_fails_the_check_and_is_shown() -> Result<()> {
        let shell = Shell::new()?;
        let folder = shell.create_temp_dir()?;
        shell.change_dir(folder.path());
        let listing =
            |last: &str| [Listing { name: "x".into(), lines: vec!["kept".into(), last.into()] }];
        store(&shell, &listing("fn f(u8)"), false)?;
        store(&shell, &listing("fn f(u8)"), true)?;

        let message = store(&shell, &listing("fn f(i8)"), true).unwrap_err().to_string();
        assert!(message.contains("x.txt:\n- fn f(u8)\n+ fn f(i8)\n"), "{message}");
        assert!(message.contains("breaks users"));
        assert_eq!(committed(&shell, "x"), ["kept", "fn f(u8)"]);
        Ok(())
    }
}
