//! Graphviz's language.

use std::fmt;

use super::{Edge, Graph, Role};

impl Graph {
    /// The graph in the DOT language, for Graphviz and other tools to lay out.
    pub fn to_dot(&self) -> String {
        fmt::from_fn(|f| self.write_dot(f)).to_string()
    }

    fn write_dot(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "digraph \"{}\" {{", escaped(&self.name))?;
        writeln!(f, "  node [style=\"filled,rounded\", fontname=\"Helvetica\"];")?;
        for (index, node) in self.nodes.iter().enumerate() {
            let lines = std::iter::once(&node.title).chain(&node.details);
            let label = lines.map(|line| escaped(line)).collect::<Vec<_>>().join("\\n");
            let shape = if node.role == Role::Blob { "ellipse" } else { "box" };
            let (fill, border) = node.role.colors();
            writeln!(
                f,
                "  n{index} [label=\"{label}\", shape={shape}, fillcolor=\"{fill}\", color=\"{border}\"];"
            )?;
        }
        for Edge { from, to, dashed } in &self.edges {
            writeln!(f, "  n{from} -> n{to}{};", if *dashed { " [style=dashed]" } else { "" })?;
        }
        writeln!(f, "}}")
    }
}

/// Graphviz reads both backslash escapes and HTML entities in a label.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
