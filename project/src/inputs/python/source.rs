//! What one Python file imports. It is scanned and not parsed, so any version of the language will do.

/// Calls whose first argument names a module.
const IMPORT_CALLS: [&str; 2] = ["import_module", "__import__"];
/// Calls that load code which the source does not name.
const LOADERS: [&str; 8] = [
    "exec",
    "run_module",
    "run_path",
    "spec_from_file_location",
    "SourceFileLoader",
    "iter_modules",
    "walk_packages",
    "entry_points",
];
/// The ways in which a module finds the files around it.
const DATA_WORDS: [&str; 5] = ["__file__", "pkgutil", "pkg_resources", "importlib_resources", "PackageLoader"];

#[derive(Debug, PartialEq)]
enum Token<'a> {
    Word(&'a str),
    Text(&'a str),
    Sign(char),
    /// The end of a statement.
    End,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// Dotted names, with their leading dots. `from a import b` gives `a.b`, since `b` may be a module.
    pub imports: Vec<String>,
    pub is_dynamic: bool,
    pub reads_data: bool,
}

/// The length of the string literal at the start of `code`, and of each of its two quotes.
fn literal_length(code: &str) -> (usize, usize) {
    let is_triple = code.starts_with("\"\"\"") || code.starts_with("'''");
    let quote = &code.as_bytes()[..if is_triple { 3 } else { 1 }];
    let bytes = code.as_bytes();
    let mut at = quote.len();
    while at < bytes.len() {
        if bytes[at..].starts_with(quote) {
            return (at + quote.len(), quote.len());
        }
        if bytes[at] == b'\n' && !is_triple {
            return (at, 0);
        }
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    (bytes.len(), 0)
}

fn tokens(mut code: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut depth = 0_usize;
    while let Some(first) = code.chars().next() {
        let mut length = first.len_utf8();
        match first {
            '#' => length = code.find('\n').unwrap_or(code.len()),
            '\\' if code.starts_with("\\\n") => length = 2,
            '"' | '\'' => {
                let (whole, quote) = literal_length(code);
                tokens.push(Token::Text(&code[quote..whole - quote]));
                length = whole;
            }
            '\n' | ';' if depth == 0 => tokens.push(Token::End),
            _ if first.is_whitespace() => {}
            _ if first.is_alphanumeric() || first == '_' => {
                length = code.find(|next: char| !next.is_alphanumeric() && next != '_').unwrap_or(code.len());
                tokens.push(Token::Word(&code[..length]));
            }
            _ => {
                match first {
                    '(' | '[' | '{' => depth += 1,
                    ')' | ']' | '}' => depth = depth.saturating_sub(1),
                    _ => {}
                }
                tokens.push(Token::Sign(first));
            }
        }
        code = &code[length..];
    }
    tokens
}

fn dotted(tokens: &[Token]) -> String {
    let mut name = String::new();
    for token in tokens {
        match token {
            Token::Word("as") => break,
            Token::Word(word) => name.push_str(word),
            Token::Sign(sign @ ('.' | '*')) => name.push(*sign),
            _ => {}
        }
    }
    name
}

fn imports_of(statement: &[Token]) -> Vec<String> {
    let Some(keyword) = statement.iter().position(|token| *token == Token::Word("import")) else { return Vec::new() };
    let mut package = String::new();
    if let Some(from) = statement[..keyword].iter().rposition(|token| *token == Token::Word("from")) {
        package = dotted(&statement[from + 1..keyword]);
        if !package.ends_with('.') {
            package.push('.');
        }
    }
    let names = statement[keyword + 1..].split(|token| *token == Token::Sign(',')).map(dotted);
    names.filter(|name| !name.is_empty()).map(|name| format!("{package}{name}")).collect()
}

impl Source {
    pub fn scan(code: &str) -> Self {
        let tokens = tokens(code);
        let mut source = Self::default();
        for statement in tokens.split(|token| *token == Token::End) {
            source.imports.extend(imports_of(statement));
        }
        source.reads_data = source.imports.iter().any(|name| name.starts_with("importlib.resources"));
        for (at, token) in tokens.iter().enumerate() {
            let Token::Word(word) = token else { continue };
            source.reads_data |= DATA_WORDS.contains(word);
            let [Token::Sign('('), arguments @ ..] = &tokens[at + 1..] else { continue };
            let is_other_exec = *word == "exec" && at > 0 && tokens[at - 1] == Token::Sign('.');
            match arguments {
                _ if LOADERS.contains(word) && !is_other_exec => source.is_dynamic = true,
                _ if !IMPORT_CALLS.contains(word) => {}
                [Token::Text(name), Token::Sign(')'), ..] => source.imports.push((*name).to_owned()),
                _ => source.is_dynamic = true,
            }
        }
        source
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_are_found_wherever_a_statement_can_be() {
        let cases = [
            ("import a.b as c, d", "a.b d"),
            ("from a.b import (\n  c as x,  # import no\n  d,\n)\n", "a.b.c a.b.d"),
            ("from . import a\nfrom ..b import *\nfrom .import c", ".a ..b.* .c"),
            ("from a \\\n  import b", "a.b"),
            ("try: import a\nexcept: x = 1; from b import c", "a b.c"),
            ("def f():\n\timport a\n\tyield from b", "a"),
            ("'''\nimport a\n'''\nx = \"it's \\\" import b\"\nimport c", "c"),
            ("x = 'é\nimport a\ny = \"\\é", "a"),
            ("importlib.import_module('a.b')", "a.b"),
        ];
        for (code, expected) in cases {
            let source = Source::scan(code);
            assert_eq!(source.imports.join(" "), expected, "{code}");
            assert!(!source.is_dynamic, "{code}");
        }
    }

    #[test]
    fn an_import_that_is_computed_is_dynamic() {
        let cases = [
            ("import_module(name)", true),
            ("import_module(f'regions.{name}')", true),
            ("import_module('regions.' + name)", true),
            ("import_module('.a', package=other)", true),
            ("exec(open(path).read())", true),
            ("pod.exec('ls')", false),
            ("from importlib import import_module", false),
        ];
        for (code, expected) in cases {
            assert_eq!(Source::scan(code).is_dynamic, expected, "{code}");
        }
    }
}
