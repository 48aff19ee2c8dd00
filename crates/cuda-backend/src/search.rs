//! Finding cuBLAS and cuDNN, which pip and conda put where the system's loader does not look.

use std::env;
use std::path::{Path, PathBuf};

use doppio_process::sync::Mutex;
use libloading::Library;

static PACKAGE_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Has cuBLAS and cuDNN looked for among the Python packages in these folders.
pub fn search_python_packages(folders: impl IntoIterator<Item = PathBuf>) {
    PACKAGE_FOLDERS.lock().extend(folders);
}

/// The first of `files` that loads and `suits`, from the first place that has one.
///
/// Python's packages come first, since PyTorch would get whichever library of a name is loaded.
pub(crate) fn find(
    package: &str,
    files: &[String],
    suits: impl Fn(&Library) -> bool,
) -> Option<Library> {
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let environments = Vec::from_iter(environments.map(|root| Path::new(&root).join("lib")));
    let mut packages = PACKAGE_FOLDERS.lock().clone();
    packages.extend(environments.iter().flat_map(|lib| site_packages(lib)));

    // NVIDIA's packages for CUDA 12 have a folder each, while most of those for 13 share one.
    let installed_by_pip =
        packages.iter().filter(|folder| folder.is_absolute()).flat_map(|folder| {
            [package, "cu13"].map(|name| folder.join("nvidia").join(name).join("lib"))
        });
    let loaders_own = PathBuf::new();
    let folders = installed_by_pip.chain([loaders_own]).chain(environments.iter().cloned());
    let folders = folders.chain(["/usr/local/cuda/lib64".into(), "/opt/cuda/lib64".into()]);
    let paths = folders.flat_map(|folder| files.iter().map(move |file| folder.join(file)));
    // SAFETY: loading NVIDIA's libraries has no preconditions.
    paths.filter_map(|path| unsafe { Library::new(&path) }.ok()).find(suits)
}

/// The folders of Python's packages under the `lib` of an environment.
fn site_packages(lib: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = lib.read_dir().into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("python"));
    pythons.map(|entry| entry.path().join("site-packages"))
}
