//! The inputs that are passed on to Pulumi as flags.

use stackturn_core::{
    Problem,
    run::Op::{self, Destroy, Preview, Refresh, Up},
};

use crate::inputs::Inputs;

/// An input, Pulumi's flag for it, and the commands that take it.
type Flag = (&'static str, &'static str, &'static [Op]);

const ALL: &[Op] = &[Up, Preview, Refresh, Destroy];
const SWITCHES: &[Flag] = &[
    ("expect-no-changes", "--expect-no-changes", &[Up, Preview, Refresh]),
    ("diff", "--diff", &[Up, Preview]),
    ("exclude-dependents", "--exclude-dependents", ALL),
    ("target-dependents", "--target-dependents", ALL),
    ("refresh", "--refresh", &[Up, Preview, Destroy]),
    ("exclude-protected", "--exclude-protected", &[Destroy]),
    ("suppress-outputs", "--suppress-outputs", ALL),
    ("suppress-progress", "--suppress-progress", ALL),
    ("continue-on-error", "--continue-on-error", &[Up, Destroy]),
    ("log-flow", "--logflow", ALL),
    ("debug", "--debug", ALL),
];
const VALUES: &[Flag] = &[
    ("parallel", "--parallel", ALL),
    ("message", "--message", ALL),
    ("plan", "--plan", &[Up]),
    ("plan", "--save-plan", &[Preview]),
    ("log-verbosity", "--verbose", ALL),
    ("color", "--color", ALL),
];
const LISTS: &[Flag] = &[
    ("replace", "--replace", &[Up, Preview]),
    ("exclude", "--exclude", ALL),
    ("target", "--target", ALL),
    ("policyPacks", "--policy-pack", &[Up, Preview]),
    ("policyPackConfigs", "--policy-pack-config", &[Up, Preview]),
];

/// pulumi/actions takes a number that is 0 for one that is not given.
fn value<'a>(inputs: &'a Inputs, name: &str) -> Option<&'a str> {
    inputs.text(name).filter(|text| !(matches!(name, "parallel" | "log-verbosity") && *text == "0"))
}

pub fn arguments(inputs: &Inputs, op: Op) -> Result<Vec<String>, Problem> {
    let taken = |flags: &'static [Flag]| flags.iter().filter(move |(.., ops)| ops.contains(&op));
    let mut arguments = Vec::new();
    for (input, flag, _) in taken(SWITCHES) {
        arguments.extend(inputs.flag(input)?.then(|| (*flag).to_owned()));
    }
    for (input, flag, _) in taken(VALUES) {
        arguments.extend(value(inputs, input).map(|value| format!("{flag}={value}")));
    }
    for (input, flag, _) in taken(LISTS) {
        arguments.extend(inputs.list(input).iter().map(|item| format!("{flag}={item}")));
    }
    arguments.extend(value(inputs, "log-verbosity").map(|_| "--logtostderr".into()));
    Ok(arguments)
}
