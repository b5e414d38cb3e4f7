//! The reference pages that are generated from the code.

use clap::CommandFactory;
use serde_json::Value;
use stackturn_tests::project_root;

fn command_page(command: &clap::Command, path: &str, page: &mut String, seen: &mut Vec<String>) {
    let mut rows = String::new();
    let mut repeated = Vec::new();
    for argument in
        command.get_arguments().filter(|argument| !["help", "version"].contains(&argument.get_id().as_str()))
    {
        let value = argument
            .get_value_names()
            .filter(|_| argument.get_action().takes_values())
            .map_or(String::new(), |names| names[0].to_string());
        let name = [
            argument.get_short().map(|short| format!("-{short},")),
            argument.get_long().map(|long| format!("--{long}")),
            Some(value),
        ];
        let variable = argument.get_env().map_or(String::new(), |name| format!("`{}`", name.display()));
        let default = argument
            .get_default_values()
            .first()
            .filter(|value| *value != "false")
            .map_or(String::new(), |value| format!(". Default: `{}`", value.display()));
        let row = format!(
            "| `{}` | {variable} | {}{default} |\n",
            name.into_iter().flatten().collect::<Vec<_>>().join(" ").trim(),
            argument.get_help().unwrap_or_default()
        );
        if seen.contains(&row) {
            repeated.extend(argument.get_long().map(|long| format!("`--{long}`")))
        } else {
            rows += &row
        }
        seen.push(row);
    }
    *page += &format!("\n## {path}\n\n{}.\n", command.get_about().unwrap().to_string().trim_end_matches('.'));
    page.extend((!rows.is_empty()).then(|| format!("\n| Argument | Variable | Meaning |\n|---|---|---|\n{rows}")));
    page.extend((!repeated.is_empty()).then(|| format!("\nAs above: {}.\n", repeated.join(", "))));
    for inner in command.get_subcommands() {
        command_page(inner, &format!("{path} {}", inner.get_name()), page, seen);
    }
}

fn key_table(title: &str, schema: &Value) -> String {
    let rows =
        schema["properties"].as_object().unwrap().iter().map(|(key, about)| {
            format!("| `{key}` | {} |\n", about["description"].as_str().unwrap().replace('\n', " "))
        });
    format!("\n## {title}\n\n| Key | Meaning |\n|---|---|\n{}", rows.collect::<String>())
}

/// With `UPDATE_DOCS=1` it writes them instead.
#[test]
fn the_generated_pages_match_the_code() {
    let schema = stackturn_core::config::schema();
    let notice = "Generated from the code by `UPDATE_DOCS=1 scripts/test generated`.";
    let mut commands = format!(
        "# Command line reference\n\n{notice}\n\nExit codes: Pulumi's own when it ran, 2 for usage or config, 75 when the wait for the lock timed out, 1 otherwise.\n"
    );
    command_page(&stackturn::args::Cli::command(), "stackturn", &mut commands, &mut Vec::new());
    let guarded = stackturn_core::guard::DEFAULT_TYPES.join("\n");
    let keys = key_table("Top level", &schema) + &key_table("A rule", &schema["$defs"]["Rule"]);
    let config = format!(
        "# `stackturn.yaml` reference\n\n{notice}\n{keys}\n## Types that are always guarded\n\n```text\n{guarded}\n```\n"
    );
    for (path, text) in [
        ("docs/cli-reference.md", commands),
        ("docs/config-reference.md", config),
        ("docs/stackturn.schema.json", format!("{schema:#}\n")),
    ] {
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(project_root().join(path), &text).unwrap();
        }
        assert!(
            std::fs::read_to_string(project_root().join(path)).is_ok_and(|found| found == text),
            "{path} is out of date. {notice}"
        );
    }
}
