//! The crates that are published.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

/// The features that build only where a system library is installed.
pub(crate) const NEED_SYSTEM_LIBRARIES: [&str; 1] = ["mpi"];

pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) folder: PathBuf,
    /// The name of its library, if it has one.
    pub(crate) library: Option<String>,
    /// All but `default`.
    pub(crate) features: Vec<String>,
}

impl Package {
    pub(crate) fn has_feature(&self, feature: &str) -> bool {
        self.features.iter().any(|name| name == feature)
    }

    fn from_metadata(package: &Value) -> Option<Self> {
        let library =
            package["targets"].as_array()?.iter().find(|target| target["kind"][0] == "lib");
        let features = package["features"].as_object()?.keys().filter(|name| *name != "default");
        Some(Self {
            name: package["name"].as_str()?.to_owned(),
            folder: Path::new(package["manifest_path"].as_str()?).parent()?.to_owned(),
            library: library.and_then(|target| target["name"].as_str()).map(str::to_owned),
            features: features.cloned().collect(),
        })
    }
}

/// Those of the workspace in the shell's current folder, sorted by name.
pub(crate) fn published(shell: &Shell) -> Result<Vec<Package>> {
    let metadata = cmd!(shell, "cargo metadata --no-deps --format-version=1").read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let all = metadata["packages"].as_array().into_iter().flatten();
    let published = all.filter(|package| package["publish"].is_null()).map(Package::from_metadata);
    let mut packages: Vec<_> =
        published.collect::<Option<_>>().context("cargo's metadata has an unknown form")?;
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(packages)
}
