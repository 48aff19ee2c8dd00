//! Finds the name that an unknown one was meant to be. Internal: it may change in any release.
//!
//! An unknown name is more often something that doppio lacks than a slip, and then a suggestion
//! misleads. So a known name is suggested only if a slip explains the difference: case, underscores,
//! and one wrong, missing, added or swapped letter. A first letter or a digit that differs makes
//! another name, as with `Acos` and `Cos`, or `Conv2D` and `Conv3D`.
#![forbid(unsafe_code)]

/// In a shorter name, a different letter is more likely meant than a slip.
const MIN_LENGTH: usize = 4;

/// The known name that `unknown` most likely stands for, if any is likely.
pub fn likely_name<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let unknown = plain(unknown);
    let allowed = usize::from(unknown.len() >= MIN_LENGTH);
    let slips = |name: &str| {
        let name = plain(name);
        let is_comparable = name.len().abs_diff(unknown.len()) <= allowed
            && name.chars().next() == unknown.chars().next()
            && name.matches(char::is_numeric).eq(unknown.matches(char::is_numeric));
        is_comparable.then(|| strsim::osa_distance(&unknown, &name))
    };
    let candidates = known.into_iter().filter_map(|name| Some((slips(name)?, name)));
    candidates.min().filter(|&(slips, _)| slips <= allowed).map(|(_, name)| name)
}

fn plain(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slips_get_a_suggestion() {
        let known =
            ["Conv2D", "Cos", "FC", "MaxPool", "Softmax", "SparseLengthsSum", "ZeroGradient"];
        for (unknown, expected) in [
            ("fc", Some("FC")),
            ("max_pool", Some("MaxPool")),
            ("Sofmtax", Some("Softmax")),
            ("Softmx", Some("Softmax")),
            ("SparseLenghtsSum", Some("SparseLengthsSum")),
            ("ZeroInit", None),
            ("SparseLengthsSumOp", None),
            ("MinPool", None),
            ("Acos", None),
            ("Conv3D", None),
            ("FT", None),
            ("", None),
        ] {
            assert_eq!(likely_name(unknown, known), expected, "{unknown}");
        }
    }
}
