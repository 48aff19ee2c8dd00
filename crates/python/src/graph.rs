//! Pictures of nets and plans.

use doppio::graph::Graph;
use doppio::prelude::*;
use pyo3::prelude::*;

use crate::error::Result;

/// A net or a plan as boxes and arrows.
#[pyclass(name = "Graph", module = "doppio._doppio", frozen)]
pub(crate) struct PyGraph(Graph);

#[pymethods]
impl PyGraph {
    #[staticmethod]
    fn of_net(net: &[u8]) -> Result<Self> {
        Ok(Self(Graph::of_net(&NetDef::from_bytes(net)?)))
    }

    #[staticmethod]
    fn of_plan(plan: &[u8]) -> Result<Self> {
        Ok(Self(Graph::of_plan(&PlanDef::from_bytes(plan)?)))
    }

    fn to_dot(&self) -> String {
        self.0.to_dot()
    }

    fn to_svg(&self, py: Python) -> Result<String> {
        Ok(py.detach(|| self.0.to_svg())?)
    }
}
