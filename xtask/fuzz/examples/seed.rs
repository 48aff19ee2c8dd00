//! Writes the files that the fuzz targets start from.

fn main() -> anyhow::Result<()> {
    doppio_fuzz::seeds::write(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus").as_ref())
}
