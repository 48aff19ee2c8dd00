//! Pictures of nets and plans.
//!
//! Programs reach these items as `doppio::graph`, and that is the path that stays.
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod dot;
mod net;
mod plan;
mod svg;

const MAX_LINE_LENGTH: usize = 48;

/// Boxes and arrows, ready to be written as SVG or DOT.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    name: String,
    nodes: Vec<Node>,
    edges: Vec<Edge>,
}

#[derive(Clone, Debug)]
struct Node {
    role: Role,
    title: String,
    details: Vec<String>,
}

#[derive(Clone, Debug)]
struct Edge {
    from: usize,
    to: usize,
    dashed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Blob,
    Operator,
    Step,
    Net,
}

impl Role {
    /// The colours of the fill and of the border.
    fn colors(self) -> (&'static str, &'static str) {
        match self {
            Self::Blob => ("#fff4d6", "#b8860b"),
            Self::Operator => ("#e6f0fb", "#3b73b9"),
            Self::Step => ("#efe8fa", "#7a55b8"),
            Self::Net => ("#e4f5e8", "#3a8f52"),
        }
    }
}

impl Graph {
    fn new(name: &str) -> Self {
        Self { name: label(name), ..Self::default() }
    }

    fn add(&mut self, role: Role, title: &str, details: &[String]) -> usize {
        let details = details.iter().map(|line| label(line)).collect();
        self.nodes.push(Node { role, title: label(title), details });
        self.nodes.len() - 1
    }

    fn connect(&mut self, from: usize, to: usize, dashed: bool) {
        self.edges.push(Edge { from, to, dashed });
    }
}

/// One line of bounded length, without the characters that XML cannot carry.
fn label(text: &str) -> String {
    let visible = |c: char| {
        if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') { '\u{fffd}' } else { c }
    };
    let characters: Vec<char> = text.chars().map(visible).collect();
    if characters.len() <= MAX_LINE_LENGTH {
        return characters.into_iter().collect();
    }
    // Long names differ at their end.
    let (start, end) = (MAX_LINE_LENGTH / 3, characters.len() - 2 * MAX_LINE_LENGTH / 3);
    characters[..start].iter().chain(&['…']).chain(&characters[end..]).collect()
}

/// The first few lines, and a count of the rest.
fn abridged(mut lines: Vec<String>, most: usize) -> Vec<String> {
    if lines.len() > most {
        let hidden = lines.split_off(most - 1).len();
        lines.push(format!("and {hidden} more"));
    }
    lines
}

#[cfg(test)]
mod tests {
    use doppio_proto::{ExecutionStep, NetDef, OperatorDef, PlanDef};

    use super::*;

    fn arrows(graph: &Graph) -> Vec<String> {
        let title = |node: usize| &graph.nodes[node].title;
        graph.edges.iter().map(|edge| format!("{}>{}", title(edge.from), title(edge.to))).collect()
    }

    #[test]
    fn a_reader_follows_the_last_writer_and_weights_stay_in_the_box() {
        let net = NetDef::new("net")
            .with_op(OperatorDef::new("FC", ["x", "w", "b"], ["h"]))
            .with_op(OperatorDef::new("Relu", ["h"], ["h"]))
            .with_op(OperatorDef::new("Sum", ["h", "h", "x"], ["y"]))
            .with_outputs(["y"]);
        let graph = Graph::of_net(&net);
        assert_eq!(arrows(&graph), ["x>FC", "FC>Relu", "x>Sum", "Relu>Sum", "Sum>y"]);
        assert_eq!(graph.nodes[1].details, ["w", "b", "→ h"]);
    }

    #[test]
    fn steps_that_run_one_net_share_its_box() {
        let step = |name| ExecutionStep::new(name).with_nets(["work"]);
        let both =
            ExecutionStep::new("both").concurrent().with_substep(step("a")).with_substep(step("b"));
        let graph =
            Graph::of_plan(&PlanDef::new("plan").with_net(NetDef::new("work")).with_step(both));
        assert_eq!(arrows(&graph), ["plan>both", "both>a", "a>work", "both>b", "b>work"]);
        assert_eq!(graph.to_svg().unwrap().matches(">work<").count(), 1);
    }

    #[test]
    fn names_stay_text() {
        let name = "</text><script>&\"\\N\0\n";
        let graph =
            Graph::of_net(&NetDef::new(name).with_op(OperatorDef::new(name, [name], [name])));
        let svg = graph.to_svg().unwrap();
        assert!(!svg.contains("<script") && !svg.contains('\0'));
        assert!(svg.contains(">&lt;/text&gt;&lt;script&gt;&amp;\"\\N\u{fffd}\u{fffd}<"), "{svg}");
        assert!(graph.to_dot().contains("label=\"</text><script>&amp;\\\"\\\\N\u{fffd}\u{fffd}\""));
    }

    #[test]
    fn an_empty_net_is_drawn_and_a_huge_one_is_left_to_dot() {
        assert!(Graph::of_net(&NetDef::default()).to_svg().unwrap().ends_with("</svg>\n"));
        let op = OperatorDef::new("Relu", ["x"], ["x"]);
        let graph = Graph::of_net(&NetDef::default().with_ops(vec![op; 20_000]));
        assert!(graph.to_svg().unwrap_err().to_string().contains("DOT"));
        assert_eq!(graph.to_dot().matches(" -> ").count(), 20_000);
    }
}
