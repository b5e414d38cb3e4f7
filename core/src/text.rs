//! Turns untrusted text into Markdown that shows it and does nothing else.

/// At most `limit` bytes of `text`, with `…` where it was cut.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit { text.to_owned() } else { format!("{}…", &text[..text.floor_char_boundary(limit)]) }
}

/// At most `limit` bytes of an error, without its middle. It begins with what failed, and often ends with why.
pub fn shorten(text: &str, limit: usize) -> String {
    const GAP: &str = " … ";
    if text.len() <= limit {
        return text.to_owned();
    }
    let kept = limit.saturating_sub(GAP.len());
    let start = &text[..text.floor_char_boundary(kept * 2 / 5)];
    let end = &text[text.ceil_char_boundary(text.len() - kept * 3 / 5)..];
    format!("{start}{GAP}{end}")
}

fn longest_backtick_run(text: &str) -> usize {
    text.split(|character| character != '`').map(str::len).max().unwrap_or(0)
}

/// Control characters become spaces, and so do the marks that reorder text on screen.
pub fn one_line(text: &str) -> String {
    let hidden = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    // Broken even inside code, so that searching a raw comment for one of our markers finds only ours.
    text.replace(hidden, " ").replace("<!--", "<!\u{200b}--")
}

/// A code span.
pub fn code(text: &str) -> String {
    let text = one_line(&clip(text, 300));
    match longest_backtick_run(&text) {
        0 if text.trim().is_empty() => "` `".into(),
        0 => format!("`{text}`"),
        run => format!("{ticks} {text} {ticks}", ticks = "`".repeat(run + 1)),
    }
}

/// The words after which `#1` is one of our own references.
const REFERENCES: [&str; 3] = ["Pull request ", "pull request ", "drift issue "];

/// Breaks what GitHub would turn into a link: `https://…`, `www.…`, `#1`, `owner/repo#1` and `GH-1`.
fn without_links(text: &str) -> String {
    let mut plain = String::new();
    for (at, character) in text.char_indices() {
        let (before, rest) = text.split_at(at);
        let follows = |start: &str| {
            let from = before.len().saturating_sub(start.len());
            before.get(from..).is_some_and(|end| end.eq_ignore_ascii_case(start))
        };
        let is_ours = REFERENCES.iter().any(|words| before.strip_suffix('#').is_some_and(|it| it.ends_with(words)));
        let is_number = character.is_ascii_digit() && (follows("#") || follows("gh-")) && !is_ours;
        let is_address = (rest.starts_with("//") && follows(":")) || (character == '.' && follows("www"));
        if is_number || is_address {
            plain.push('\u{200b}');
        }
        plain.push(character);
    }
    plain
}

/// One of our sentences, in which backticks mark names. It stays inert whatever the names hold.
pub fn prose(sentence: &str) -> String {
    let mut markdown = String::new();
    for (index, piece) in clip(sentence, 3000).split('`').enumerate() {
        if index % 2 == 1 {
            // Two spans side by side would merge their delimiters.
            if markdown.ends_with('`') {
                markdown.push(' ');
            }
            markdown += &code(piece);
            continue;
        }
        for character in without_links(&one_line(piece)).chars() {
            match character {
                '@' => markdown += "@\u{200b}",
                '<' => markdown += "&lt;",
                '&' => markdown += "&amp;",
                '\\' | '*' | '_' | '[' | ']' | '~' | '$' | '>' => markdown.extend(['\\', character]),
                _ => markdown.push(character),
            }
        }
    }
    // At the start of a line these would begin a heading, a list or a rule.
    let text = markdown.trim_start();
    if text.starts_with(|first: char| "#-+=".contains(first) || first.is_ascii_digit()) {
        format!("\u{200b}{text}")
    } else {
        text.to_owned()
    }
}

/// Makes inline Markdown safe inside a table cell, where a pipe ends the cell even in a code span.
pub fn cell(markdown: &str) -> String {
    markdown.replace("\\|", "\\\u{200b}|").replace('|', "\\|")
}

/// A fenced block that nothing in `body` can close.
pub fn fenced(language: &str, body: &str) -> String {
    let lines: Vec<_> = body.lines().map(|line| one_line(&line.replace('\t', "    "))).collect();
    // Long runs are broken, so that the fence stays short.
    let body = lines.join("\n").replace("````````", "````\u{200b}````\u{200b}");
    let fence = "`".repeat(longest_backtick_run(&body).max(2) + 1);
    format!("{fence}{language}\n{body}\n{fence}\n")
}

/// Text for a `<summary>`, where Markdown does not apply.
pub fn html_code(text: &str) -> String {
    let escaped = one_line(&clip(text, 300)).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<code>{escaped}</code>")
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few names in code spans.
pub fn quoted(names: &[impl std::fmt::Display]) -> String {
    const SHOWN: usize = 8;
    let list: Vec<_> = names.iter().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match names.len().saturating_sub(SHOWN) {
        0 => list.join(", "),
        more => format!("{} and {more} more", list.join(", ")),
    }
}

pub fn capitalized(text: &str) -> String {
    let mut text = text.to_owned();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

/// Pulumi's and providers' messages often have neither a capital nor a full stop.
pub fn as_sentence(text: &str) -> String {
    let mut sentence = text.trim_end().to_owned();
    let (first_word, rest) = text.split_once(' ').unwrap_or_default();
    // A path, an id, or a resource's name before its type keeps its case.
    if !first_word.is_empty() && first_word.chars().all(|letter| letter.is_ascii_lowercase()) && !rest.starts_with('(')
    {
        sentence = capitalized(&sentence);
    }
    if !sentence.is_empty() && !sentence.ends_with(['.', '?', '!', '…']) {
        sentence.push('.');
    }
    sentence
}

/// Joins the lines that say the same of different stacks. Each such line has the form "START`stack`: TEXT".
pub fn once_for_many(lines: &[String]) -> Vec<String> {
    let mut groups: Vec<(&str, Vec<&str>, &str)> = Vec::new();
    for line in lines {
        let parts = line.split_once('`').and_then(|(start, rest)| Some((start, rest.split_once("`: ")?)));
        match parts {
            Some((start, (stack, text))) if !stack.contains('`') => {
                match groups.iter_mut().find(|group| !group.1.is_empty() && group.0 == start && group.2 == text) {
                    Some((_, stacks, _)) => stacks.push(stack),
                    None => groups.push((start, vec![stack], text)),
                }
            }
            _ => groups.push((line, Vec::new(), "")),
        }
    }
    let mut joined = Vec::new();
    for (start, stacks, text) in groups {
        joined.push(if stacks.is_empty() { start.to_owned() } else { format!("{start}{}: {text}", quoted(&stacks)) });
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_becomes_a_sentence_and_no_name_changes() {
        assert_eq!(as_sentence("the cloud said no"), "The cloud said no.");
        assert_eq!(as_sentence("invoices (aws:Table): denied."), "invoices (aws:Table): denied.");
    }

    #[test]
    fn what_holds_for_many_stacks_is_said_once() {
        let lines = ["`a`: Frozen.", "Read `x`.", "🚫 `b`: Frozen.", "`c`: Frozen.", "`d`: Held."].map(String::from);
        assert_eq!(once_for_many(&lines), ["`a`, `c`: Frozen.", "Read `x`.", "🚫 `b`: Frozen.", "`d`: Held."]);
    }

    #[test]
    fn only_our_own_references_become_links() {
        let cases = [
            ("See www.example.com or WWW.example.com", "See www^.example.com or WWW^.example.com"),
            ("At https://example.com", "At https:^//example.com"),
            ("Rule #1, issue #2, acme/infra#3 and GH-4", "Rule #^1, issue #^2, acme/infra#^3 and GH-^4"),
            ("The name `a`#1`b`", "The name `a`#^1`b`"),
            ("In C# or é#é", "In C# or é#é"),
            ("Pull request #1 waits for pull request #2", "Pull request #1 waits for pull request #2"),
        ];
        for (sentence, expected) in cases {
            assert_eq!(prose(sentence).replace('\u{200b}', "^"), expected);
        }
    }
}
