//! A plan as the tree of its steps, with its nets as leaves.

use std::collections::HashMap;

use doppio_proto::{ExecutionStep, NetDef, PlanDef};

use super::{Graph, Role, abridged};

impl Graph {
    /// A box for each step and net. Arrows to what runs at the same time are dashed.
    pub fn of_plan(plan: &PlanDef) -> Self {
        let mut drawing = Drawing {
            graph: Self::new(plan.name()),
            nets: plan.network.iter().map(|net| (net.name(), net)).collect(),
            net_nodes: HashMap::new(),
        };
        let title = Some(plan.name()).filter(|name| !name.is_empty()).unwrap_or("plan");
        let root = drawing.graph.add(Role::Step, title, &[]);
        drawing.steps(root, &plan.execution_step, false);
        drawing.graph
    }
}

struct Drawing<'a> {
    graph: Graph,
    nets: HashMap<&'a str, &'a NetDef>,
    net_nodes: HashMap<&'a str, usize>,
}

impl<'a> Drawing<'a> {
    fn steps(&mut self, parent: usize, steps: &'a [ExecutionStep], concurrent: bool) {
        for (index, step) in steps.iter().enumerate() {
            let mut details = details(step);
            if !concurrent && steps.len() > 1 {
                details.insert(0, format!("step {} of {}", index + 1, steps.len()));
            }
            let node = self.graph.add(Role::Step, step.name(), &details);
            self.graph.connect(parent, node, concurrent || step.run_every_ms.is_some());
            self.steps(
                node,
                &step.substep,
                step.concurrent_substeps() || step.num_concurrent_instances() > 1,
            );

            let mut nets: Vec<_> =
                step.network.iter().map(|name| (self.net(name), false)).collect();
            nets.extend(step.report_net.as_ref().map(|name| (self.net(name), true)));
            nets.sort_unstable();
            nets.dedup_by_key(|&mut (net, _)| net);
            nets.into_iter().for_each(|(net, dashed)| self.graph.connect(node, net, dashed));
        }
    }

    fn net(&mut self, name: &'a str) -> usize {
        *self.net_nodes.entry(name).or_insert_with(|| {
            let operators = match self.nets.get(name) {
                Some(net) => net.op.iter().map(|op| op.r#type().to_owned()).collect(),
                None => vec!["not defined in this plan".to_owned()],
            };
            self.graph.add(Role::Net, name, &abridged(operators, 8))
        })
    }
}

fn details(step: &ExecutionStep) -> Vec<String> {
    let copies = step.num_concurrent_instances.filter(|&copies| copies > 1);
    let lines = [
        step.num_iter.filter(|&count| count != 1).map(|count| format!("{count} times")),
        step.should_stop_blob.as_ref().map(|blob| format!("until {blob}")),
        step.only_once().then(|| "only once".to_owned()),
        step.concurrent_substeps().then(|| "concurrent".to_owned()),
        copies.map(|copies| format!("{copies} copies at once")),
        step.run_every_ms.map(|interval| format!("every {interval} ms")),
        step.create_workspace().then(|| "in a workspace of its own".to_owned()),
        (step.network.len() > 1).then(|| step.network.join(", then ")),
    ];
    lines.into_iter().flatten().collect()
}
