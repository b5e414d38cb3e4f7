//! The manual: its samples parse, its links lead somewhere, and what it quotes is what the product says.

use std::path::{Path, PathBuf};

use clap::Parser as _;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use stackturn_core::{
    command::Command,
    config::{Config, operator::OperatorRules},
};
use stackturn_tests::{
    free_port, has,
    process::Run,
    project_root,
    sandbox::{Sandbox, files_of, write_all},
};

#[derive(Default)]
struct Page {
    path: PathBuf,
    text: String,
    /// Each after its language.
    blocks: Vec<(String, String)>,
    spans: Vec<String>,
    links: Vec<String>,
    anchors: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let text = std::fs::read_to_string(path).unwrap();
        let mut page = Self { path: path.to_owned(), text: text.clone(), ..Self::default() };
        let mut language = String::new();
        let mut inside = String::new();
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => {
                    language = name.to_string();
                    inside.clear();
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push((language.clone(), inside.clone())),
                Event::Start(Tag::Heading { .. }) => inside.clear(),
                Event::End(TagEnd::Heading(_)) => {
                    inside.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
                    page.anchors.push(inside.to_lowercase().replace(' ', "-"));
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string())
                }
                Event::Text(text) => inside += &text,
                Event::Code(code) => {
                    inside += &code;
                    page.spans.push(code.to_string());
                }
                _ => {}
            }
        }
        page
    }

    fn blocks_in(&self, languages: &'static [&str]) -> impl Iterator<Item = &String> {
        self.blocks.iter().filter(|(language, _)| languages.contains(&language.as_str())).map(|(_, text)| text)
    }
}

fn pages() -> Vec<Page> {
    let mut paths: Vec<_> =
        std::fs::read_dir(project_root().join("docs")).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.extend(["README.md", "CHANGELOG.md"].map(|name| project_root().join(name)));
    paths.iter().map(|path| Page::read(path)).collect()
}

/// `check` returns the page's samples, each with its fault if it has one.
#[track_caller]
fn on_every_page(check: impl Fn(&Page) -> Vec<(String, Option<String>)>) {
    let mut faults = String::new();
    let mut samples = 0;
    for page in pages() {
        for (sample, fault) in check(&page) {
            samples += 1;
            faults.extend(
                fault.map(|fault| format!("{}: {sample}: {fault}\n", page.path.file_name().unwrap().display())),
            );
        }
    }
    assert!(samples > 20 && faults.is_empty(), "of {samples} samples:\n{faults}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    on_every_page(|page| {
        let check = |link: &String| {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.parent().unwrap().join(file) };
            let is_there = target.exists()
                && (anchor.is_empty() || Page::read(&target).anchors.iter().any(|known| known == anchor));
            (link.clone(), (!is_there).then(|| "it leads nowhere".to_owned()))
        };
        page.links.iter().filter(|link| !link.starts_with("http")).map(check).collect()
    });
}

#[test]
fn every_sample_of_settings_is_valid() {
    let fault = |text: &str| {
        if text.starts_with("repos:") || text.contains("\nrepos:") {
            OperatorRules::parse("rules.yaml", text).err()
        } else if text.trim_start().starts_with("- ") {
            Config::parse("stackturn.yaml", &format!("stacks:\n{text}")).err()
        } else if text.starts_with("stacks:") || text.contains("\nstacks:") {
            Config::parse("stackturn.yaml", text).err()
        } else {
            stackturn_core::yaml::parse::<serde_json::Value>("sample.yaml", text).err()
        }
    };
    on_every_page(|page| {
        page.blocks_in(&["yaml"]).map(|text| (text.clone(), fault(text).map(|problem| problem.sentence()))).collect()
    });
}

/// A sample with these in it shows a command's shape, and is not meant to be typed.
fn is_shape(line: &str) -> bool {
    line.contains(['…', '[', '|'])
}

/// A sentence may name a command without its arguments, but never a flag that it lacks.
fn command_line_fault(line: &str, is_whole: bool) -> Option<String> {
    use clap::error::ErrorKind::{DisplayHelpOnMissingArgumentOrSubcommand, InvalidValue, MissingRequiredArgument};
    let id = "0123456789abcdef0123";
    let mut words =
        shlex::split(&line.replace(" SNAPSHOT", &format!(" {id}")).replace(" RUN", &format!(" {id}"))).unwrap();
    words.truncate(words.iter().position(|word| word == "<" || word == ">").unwrap_or(words.len()));
    let error = stackturn::args::Cli::try_parse_from(words).err()?;
    let only_lacks = matches!(error.kind(), DisplayHelpOnMissingArgumentOrSubcommand | MissingRequiredArgument)
        || (error.kind() == InvalidValue && error.to_string().contains("none was supplied"));
    (is_whole || !only_lacks).then(|| error.to_string().lines().take(2).collect())
}

#[test]
fn every_command_line_parses() {
    on_every_page(|page| {
        let in_blocks = page
            .blocks_in(&["sh", "console"])
            .flat_map(|text| text.lines())
            .map(|line| (line.trim_start_matches("$ "), true));
        let mut lines: Vec<_> = in_blocks.chain(page.spans.iter().map(|span| (span.as_str(), false))).collect();
        lines.retain(|(line, _)| line.starts_with("stackturn ") && !is_shape(line));
        lines.into_iter().map(|(line, is_whole)| (line.to_owned(), command_line_fault(line, is_whole))).collect()
    });
}

#[test]
fn every_comment_command_parses() {
    let fault = |line: &str| {
        let filled = line.replace("SHA", "0123456789ab").replace("URN", "urn:pulumi:dev::app::a:b:C::d");
        let problem = Command::parse(&[filled]).err()?;
        // A sentence may name a command without its arguments.
        (!problem.cause.contains(" needs ")).then(|| problem.sentence())
    };
    on_every_page(|page| {
        let commands = page.spans.iter().filter(|span| span.starts_with("/pulumi ") && !is_shape(span));
        commands.map(|line| (line.clone(), fault(line))).collect()
    });
}

#[test]
fn every_quoted_line_is_in_a_snapshot() {
    let mut said = std::fs::read_to_string(project_root().join("core/src/rules/stuck.rs")).unwrap();
    for entry in walkdir::WalkDir::new(project_root().join("tests/suite")) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "snap") {
            said += &std::fs::read_to_string(path).unwrap();
        }
    }
    on_every_page(|page| {
        let quoted = page.text.lines().filter_map(|line| line.strip_prefix("> ")).map(str::trim);
        quoted.map(|line| (line.to_owned(), (!said.contains(line)).then(|| "no snapshot has it".to_owned()))).collect()
    });
}

/// Only the install is left out, and the server takes a free port.
#[test]
fn the_servers_first_steps_work_word_for_word() {
    let page = Page::read(&project_root().join("docs/server.md"));
    let mut sandbox = Sandbox::default();
    write_all(&sandbox.repo().join("examples/typescript"), &files_of("examples/typescript"));
    for name in ["PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE", "STACKTURN_DATA_DIR", "SITE_FOLDER"] {
        sandbox.env.remove(name);
    }
    let address = format!("127.0.0.1:{}", free_port());
    sandbox.set("STACKTURN_LISTEN", &address).set("STACKTURN_URL", format!("http://{address}"));
    sandbox.put_first_on_path(stackturn_tests::binary().parent().unwrap());

    let start = page.blocks_in(&["sh"]).nth(1).unwrap().replace("stackturn serve", "exec stackturn serve");
    let mut server = sandbox.command("bash", &["-ec", &start]).start(sandbox.dir.path());
    server.wait_for("taking runs");
    for step in page.blocks_in(&["console"]).next().unwrap().split("$ ").skip(1) {
        let (command, printed) = step.split_once('\n').unwrap();
        has!(sandbox.command("bash", &["-ec", command]).current_dir(sandbox.path("demo")).ok().stdout, printed);
    }
    assert!(sandbox.path("home/.local/share/stackturn/state/token").exists());
}
