//! Independent operators side by side.
//!
//! The calling thread works too, and asks the workspace's pool for a helper whenever more chains
//! are ready than threads are coming for them. A chain that may wait does not count against the
//! net's number of workers, so it cannot starve the one that it waits for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use anyhow::{Error, Result};
use doppio_process::Origin;
use doppio_process::sync::{Mutex, MutexGuard};
use doppio_proto::NetDef;
use doppio_workspace::Workspace;

use super::graph::{self, Chain};
use super::hook::inside_hooks;
use super::{Executor, NetType};
use crate::nesting::Nesting;
use crate::node::Node;
use crate::panics::catching_panics;
use crate::{RunContext, Signal, Wait, limits};

inventory::submit!(NetType {
    names: &["async_scheduling", "parallel", "dag", "prof_dag", "async_dag", "async_polling"],
    build,
});

fn build(workspace: &Workspace, def: &NetDef, nodes: Vec<Node>) -> Result<Box<dyn Executor>> {
    let asked = usize::try_from(def.num_workers()).ok().filter(|&workers| workers > 0);
    let workers = asked.unwrap_or(usize::MAX).min(limits::cores());
    Ok(Box::new(Parallel { chains: graph::chains(workspace, def, nodes).into(), workers }))
}

struct Parallel {
    chains: Arc<[Chain]>,
    workers: usize,
}

struct Run {
    chains: Arc<[Chain]>,
    workers: usize,
    /// With a token of its own, which the first failure cancels.
    cx: RunContext,
    nesting: Nesting,
    state: Mutex<State>,
    /// Tells the calling thread that there is work, or that all is done.
    changed: Signal,
}

#[derive(Default)]
struct State {
    unfinished_parents: Vec<usize>,
    /// Chains that compute, and chains that may wait. Earlier ones start first.
    ready: [BinaryHeap<Reverse<usize>>; 2],
    running: [usize; 2],
    /// Threads that will look for a chain soon.
    coming: usize,
    caller_is_idle: bool,
    error: Option<Error>,
}

const COMPUTING: usize = 0;
const WAITING: usize = 1;

impl Executor for Parallel {
    fn run(&self, cx: &RunContext) -> Result<()> {
        let mut state = State::default();
        for (index, chain) in self.chains.iter().enumerate() {
            state.unfinished_parents.push(chain.parent_count);
            if chain.parent_count == 0 {
                state.make_ready(index, chain);
            }
        }
        let run = Arc::new(Run {
            chains: Arc::clone(&self.chains),
            workers: self.workers,
            cx: cx.clone().with_cancel_token(cx.cancel_token().child()),
            nesting: Nesting::current(),
            state: Mutex::new(state),
            changed: Signal::default(),
        });
        run.lead()
    }
}

impl State {
    fn make_ready(&mut self, index: usize, chain: &Chain) {
        self.ready[usize::from(chain.task.may_wait())].push(Reverse(index));
    }

    /// How many of the ready chains that compute have room to start.
    fn startable(&self, workers: usize) -> usize {
        self.ready[COMPUTING].len().min(workers - self.running[COMPUTING])
    }

    fn start_next(&mut self, workers: usize) -> Option<usize> {
        let kind = if self.startable(workers) > 0 { COMPUTING } else { WAITING };
        let Reverse(index) = self.ready[kind].pop()?;
        self.running[kind] += 1;
        Some(index)
    }
}

impl Run {
    /// The calling thread's part, which ends when no chain is running or left to run.
    fn lead(self: &Arc<Self>) -> Result<()> {
        let origin = Origin::current();
        let mut state = self.state.lock();
        loop {
            state = self.work(state);
            if state.running == [0, 0] {
                return state.error.take().map_or(Ok(()), Err);
            }
            // If an operator forked, the child lacks the threads that run the other chains.
            origin.check("this run of the net")?;
            state.caller_is_idle = true;
            let failed = state.error.is_some();
            drop(state);
            let outcome = self.idle(failed);
            state = self.state.lock();
            if !std::mem::take(&mut state.caller_is_idle) {
                state.coming -= 1;
            }
            if let Err(cancelled) = outcome {
                self.fail(&mut state, cancelled);
            }
        }
    }

    fn idle(&self, failed: bool) -> Result<()> {
        let _idling = self.cx.idling();
        // After a failure the running chains are cancelled, so they end soon.
        let wait =
            if failed { Wait::forever() } else { Wait::until_cancelled(self.cx.cancel_token()) };
        self.changed.wait_for(wait, "finish its operators", || {
            let state = self.state.lock();
            (!state.caller_is_idle || state.running == [0, 0]).then_some(())
        })
    }

    /// Runs chains until none can start. The lock is released while each one runs.
    fn work<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        while let Some(index) = state.start_next(self.workers) {
            let chain = &self.chains[index];
            let recruited = self.recruit(&mut state);
            drop(state);
            let outcome = recruited.and_then(|()| self.run_chain(chain));
            state = self.state.lock();
            state.running[usize::from(chain.task.may_wait())] -= 1;
            match outcome {
                Err(error) => self.fail(&mut state, error),
                Ok(()) if state.error.is_some() => {}
                Ok(()) => self.release_children(&mut state, chain),
            }
        }
        state
    }

    fn run_chain(&self, Chain { task, .. }: &Chain) -> Result<()> {
        let mut run = || task.run(&self.cx);
        catching_panics(|| if task.may_wait() { run() } else { inside_hooks(0, &mut run) })
    }

    fn release_children(&self, state: &mut State, chain: &Chain) {
        for &child in &chain.children {
            state.unfinished_parents[child] -= 1;
            if state.unfinished_parents[child] == 0 {
                state.make_ready(child, &self.chains[child]);
            }
        }
    }

    /// Brings one more thread if there is a chain for it. That one will bring the next.
    fn recruit(self: &Arc<Self>, state: &mut State) -> Result<()> {
        if state.coming > 0 || state.startable(self.workers) + state.ready[WAITING].len() == 0 {
            return Ok(());
        }
        if std::mem::take(&mut state.caller_is_idle) {
            self.changed.notify_one();
        } else {
            limits::MAX_THREADS.check(state.running.iter().sum::<usize>() + 1)?;
            // A helper that arrives after the end must not keep the workspace alive.
            let run = Arc::downgrade(self);
            let help = move || run.upgrade().iter().for_each(Self::help);
            self.cx.workspace().thread_pool().spawn(help)?;
        }
        state.coming += 1;
        Ok(())
    }

    fn help(self: &Arc<Self>) {
        let _working = self.cx.working();
        let mut state = self.state.lock();
        state.coming -= 1;
        drop(self.nesting.resume(|| self.work(state)));
        self.changed.notify_one();
    }

    fn fail(&self, state: &mut State, error: Error) {
        state.error.get_or_insert(error);
        state.ready.iter_mut().for_each(BinaryHeap::clear);
        self.cx.cancel_token().cancel();
    }
}
