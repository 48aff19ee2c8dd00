use anyhow::Result;
use xshell::Shell;
/// x
#[derive(clap::Args)]
pub(crate) struct Codegen {}
impl Codegen {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let dir = shell.current_dir().join("crates/proto");
        let set = protox::compile(["caffe2.proto"], [&dir])?;
        prost_build::Config::new().out_dir(dir.join("src/generated")).compile_fds(set)?;
        Ok(())
    }
}
