//! A model that has been read, and is not yet optimised.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use doppio_graph::Port;
use doppio_net::__private::catching_panics;
use doppio_onnx_import::{Initializers, Metadata, ModelDef};
use doppio_onnx_ops::fuse_quantized;
use doppio_predictor::__private::{GraphModel, Overrides, load_graph};
use doppio_predictor::{Predictor, PredictorOptions};
use doppio_proto::NetDef;
use doppio_tensor::Tensor;

use crate::outline::outline;

/// An ONNX model, to look at or to serve.
#[derive(Debug)]
pub struct Model(ModelDef);

impl Model {
    /// Reads an `.onnx` file, on the process's pool of threads.
    ///
    /// The file must not change during the call. Its external data, which must lie in its folder, is
    /// mapped into memory, and must not change while the model or its predictor exists.
    ///
    /// # Errors
    /// If a file is missing, truncated or no valid model.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        ModelDef::open(path.as_ref()).map(Self)
    }

    /// Reads the contents of a file that has no external data.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ModelDef::from_bytes(bytes, None).map(Self)
    }

    /// Reads the contents of a file whose external data is in `folder`.
    pub fn from_bytes_in(bytes: &[u8], folder: impl AsRef<Path>) -> Result<Self> {
        ModelDef::from_bytes(bytes, Some(folder.as_ref())).map(Self)
    }

    /// What it says about itself.
    pub fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// The inputs that a run must give, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.0.graph.inputs
    }

    /// The inputs that have initializers, which a run may replace.
    pub fn optional_inputs(&self) -> &[Port] {
        &self.0.graph.optional_inputs
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.0.graph.outputs
    }

    /// The initializers of its main graph, sorted by name.
    pub fn initializers(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.0.graph.initializers.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// How often each operator occurs, by domain and name. The default domain is `""`.
    #[doc(hidden)]
    pub fn operator_counts(&self) -> BTreeMap<(String, String), usize> {
        self.0.operator_counts()
    }

    /// Its nodes as they are written, without the constants, to print or to draw. No workspace can run this net.
    #[doc(hidden)]
    pub fn outline(&self) -> NetDef {
        outline(&self.metadata().graph_name, &self.0.graph)
    }

    /// The operators that it needs and this build lacks, as in `Op (com.example, version 1)`.
    ///
    /// # Errors
    /// If its functions call themselves, or it is past a limit on its size.
    pub fn missing_operators(&self) -> Result<Vec<String>> {
        self.0.missing_operators()
    }

    /// Fails, listing them all, if it needs operators that this build lacks.
    #[doc(hidden)]
    pub fn check_operators(&self) -> Result<()> {
        self.0.check_operators()
    }

    /// Optimises it with the default [`PredictorOptions`].
    pub fn into_predictor(self) -> Result<Predictor> {
        self.into_predictor_with(&PredictorOptions::new())
    }

    /// Prepares it for serving. It is consumed, so that each weight is freed once it is packed.
    ///
    /// # Errors
    /// If an operator is missing or refuses its node, or there is no such device.
    pub fn into_predictor_with(self, options: &PredictorOptions) -> Result<Predictor> {
        // Other crates' operators run in here too.
        catching_panics(|| self.load(options))
    }

    fn load(self, options: &PredictorOptions) -> Result<Predictor> {
        let graph = self.0.import(Initializers::Fixed)?;
        let inputs = self.inputs().to_vec();
        let outputs = self.outputs().to_vec();
        let overrides = self.into_overrides();
        let passes = fuse_quantized;
        load_graph(GraphModel { graph, inputs, outputs, overrides, passes }, options)
    }

    fn into_overrides(self) -> Option<Overrides> {
        let default = |port: &Port| (port.clone(), self.0.graph.initializers[&port.name].clone());
        let defaults = Vec::from_iter(self.optional_inputs().iter().map(default));
        let import = Box::new(move || self.0.import(Initializers::Overridable));
        (!defaults.is_empty()).then_some(Overrides { defaults, import })
    }
}
