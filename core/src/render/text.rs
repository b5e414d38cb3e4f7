//! Turns untrusted text into Markdown that shows it and does nothing else.

/// At most `limit` bytes of `text`, with `…` where it was cut.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit { text.to_owned() } else { format!("{}…", &text[..text.floor_char_boundary(limit)]) }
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
        for character in one_line(piece).replace("://", ":\u{200b}//").chars() {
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
