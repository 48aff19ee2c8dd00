//! The arguments that `RecurrentNetwork` and its gradient share.

use anyhow::{Context, Result, bail, ensure};
use doppio_proto::{Definition, FromArgument, NetDef, OperatorDef};

/// The rows of `external` from `step + offset` on, which the step net calls `internal`.
#[derive(Clone)]
pub(super) struct LinkDef {
    pub(super) internal: String,
    pub(super) external: String,
    pub(super) offset: usize,
    pub(super) window: usize,
}

/// An output that is the rows of `state` from `offset` on.
pub(super) struct AliasDef {
    pub(super) state: String,
    pub(super) output: String,
    pub(super) offset: i64,
}

/// A list that is empty if it is left out.
pub(super) fn list<T>(def: &OperatorDef, name: &str) -> Result<Vec<T>>
where
    Vec<T>: FromArgument,
{
    Ok(def.get_arg(name)?.unwrap_or_default())
}

/// A list with one entry for each of `len` things.
fn column<T>(def: &OperatorDef, name: &str, len: usize) -> Result<Vec<T>>
where
    Vec<T>: FromArgument,
{
    let entries = list(def, name)?;
    ensure!(
        entries.len() == len,
        "argument `{name}`: expected {len} entries, found {}",
        entries.len()
    );
    Ok(entries)
}

/// A tool that shares blobs leaves the lists as they are, and adds an argument for each new name.
pub(super) fn renamed(def: &OperatorDef, name: &str) -> Result<String> {
    Ok(def.get_arg(&format!("{name}.rename"))?.unwrap_or_else(|| name.to_owned()))
}

pub(super) fn timestep(def: &OperatorDef) -> Result<String> {
    Ok(def.get_arg("timestep")?.unwrap_or_else(|| "timestep".to_owned()))
}

/// The links in the arguments whose names start with `prefix`.
pub(super) fn links(def: &OperatorDef, prefix: &str) -> Result<Vec<LinkDef>> {
    let internal: Vec<String> = list(def, &format!("{prefix}_internal"))?;
    let count = internal.len();
    let external: Vec<String> = column(def, &format!("{prefix}_external"), count)?;
    let offsets = column(def, &format!("{prefix}_offset"), count)?;
    let windows = match format!("{prefix}_window") {
        name if def.find_arg(&name).is_some() => column(def, &name, count)?,
        _ => vec![1; count],
    };
    let link = |index: usize| {
        Ok(LinkDef {
            internal: renamed(def, &internal[index])?,
            external: renamed(def, &external[index])?,
            offset: offsets[index],
            window: windows[index],
        })
    };
    (0..count).map(link).collect()
}

pub(super) fn aliases(def: &OperatorDef) -> Result<Vec<AliasDef>> {
    let states: Vec<String> = list(def, "alias_src")?;
    let outputs: Vec<String> = column(def, "alias_dst", states.len())?;
    let offsets = column(def, "alias_offset", states.len())?;
    let alias = |((state, output), offset): ((_, &String), _)| {
        Ok(AliasDef { state, output: renamed(def, output)?, offset })
    };
    states.into_iter().zip(&outputs).zip(offsets).map(alias).collect()
}

/// Each state's name, and the forward input that it starts with.
pub(super) fn states(def: &OperatorDef) -> Result<Vec<(String, usize)>> {
    let names: Vec<String> = list(def, "recurrent_states")?;
    let inputs = column(def, "initial_recurrent_state_ids", names.len())?;
    Ok(names.into_iter().zip(inputs).collect())
}

/// The net in the argument `name`, unless that is left out or blank.
pub(super) fn step_net(def: &OperatorDef, name: &str) -> Result<Option<NetDef>> {
    let Some(argument) = def.find_arg(name) else { return Ok(None) };
    let parse = || match (&argument.n, argument.s()) {
        (Some(net), _) => Ok(Some(net.clone())),
        (None, []) => Ok(None),
        (None, text) => match str::from_utf8(text) {
            Ok(text) => NetDef::from_text(text).map(Some),
            Err(_) => bail!("expected a net, as a message or as text"),
        },
    };
    parse().with_context(|| format!("argument `{name}`"))
}

/// The valid nets that an operator holds as text, which [`NetDef::all_ops`] does not see.
pub fn text_step_nets(def: &OperatorDef) -> impl Iterator<Item = NetDef> {
    let is_text = |name: &&str| def.find_arg(name).is_some_and(|argument| argument.n.is_none());
    let names = ["step_net", "backward_step_net"].into_iter().filter(is_text);
    names.filter_map(|name| step_net(def, name).ok().flatten())
}
