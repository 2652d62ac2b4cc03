//! Reads the commands of a maintainer script without running it.
//!
//! Quotes, variables and `for` loops are followed. Every branch counts as taken, and what only a
//! run could tell, such as a command's output or a function's argument, counts as empty.

use std::collections::BTreeMap;
use std::io;
use std::mem;

use crate::error::invalid;

/// Bytes of words that one script may expand to. OpenJDK's, among the longest, takes under 100 KiB.
const MAX_EXPANDED_BYTES: usize = 16 << 20;
const MAX_NESTED_LOOPS: usize = 16;

/// Words that may stand before a command.
const KEYWORDS: [&str; 7] = ["!", "{", "do", "elif", "else", "if", "then"];

enum Part<'a> {
    Text(String),
    Variable { name: &'a str, is_quoted: bool },
}

type Word<'a> = Vec<Part<'a>>;

/// The simple commands of `script`, each as its words.
pub(super) fn commands(script: &str) -> io::Result<Vec<Vec<String>>> {
    let mut shell = Shell::default();
    shell.follow(&split(script), 0)?;
    Ok(shell.commands)
}

fn split(mut rest: &str) -> Vec<Vec<Word<'_>>> {
    let (mut commands, mut command, mut word) = (Vec::new(), Vec::new(), Word::new());
    let mut quote = None;
    loop {
        let next = take_char(&mut rest);
        match (quote, next) {
            (Some(open), Some(c)) if open == c => quote = None,
            (Some('\''), Some(c)) => push(&mut word, c),
            (None, Some(c @ ('\'' | '"'))) => quote = Some(c),
            (_, Some('\\')) => {
                if let Some(c) = take_char(&mut rest).filter(|c| *c != '\n') {
                    push(&mut word, c);
                }
            }
            (_, Some('`')) => rest = rest.split_once('`').unwrap_or_default().1,
            (_, Some('$')) => {
                word.push(Part::Variable { name: take_name(&mut rest), is_quoted: quote.is_some() })
            }
            (None, Some('#')) if word.is_empty() => rest = rest.trim_start_matches(|c| c != '\n'),
            (None, Some('<')) if rest.starts_with('<') => rest = after_here_document(rest),
            (None, Some(' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>'))
            | (_, None) => {
                let is_keyword = command.is_empty() && KEYWORDS.contains(&text(&word));
                let word = mem::take(&mut word);
                if !word.is_empty() && !is_keyword {
                    command.push(word);
                }
                if !matches!(next, Some(' ' | '\t')) && !command.is_empty() {
                    commands.push(mem::take(&mut command));
                }
                if next.is_none() {
                    return commands;
                }
            }
            (_, Some(c)) => push(&mut word, c),
        }
    }
}

fn take_char(rest: &mut &str) -> Option<char> {
    let mut chars = rest.chars();
    let first = chars.next();
    *rest = chars.as_str();
    first
}

/// Takes what follows a `$`. A command substitution has an empty name, which no variable has.
fn take_name<'a>(rest: &mut &'a str) -> &'a str {
    let (name, after) = if let Some(braced) = rest.strip_prefix('{') {
        braced.split_once('}').unwrap_or_default()
    } else if rest.starts_with('(') {
        let mut depth = 0_isize;
        let closes = |c| {
            depth += isize::from(c == '(') - isize::from(c == ')');
            depth == 0
        };
        ("", rest.split_once(closes).unwrap_or_default().1)
    } else {
        rest.split_at(rest.find(|c| !is_in_name(c)).unwrap_or(rest.len()))
    };
    *rest = after;
    name
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// `rest` starts within the `<<`. The result starts with the line break after the document.
fn after_here_document(rest: &str) -> &str {
    let end = rest.split(|c| !is_in_name(c)).find(|it| !it.is_empty()).unwrap_or_default();
    let mut length = 0;
    for line in rest.split('\n') {
        length += line.len() + 1;
        if line.trim() == end {
            return &rest[length - 1..];
        }
    }
    ""
}

fn push(word: &mut Word<'_>, c: char) {
    match word.last_mut() {
        Some(Part::Text(text)) => text.push(c),
        _ => word.push(Part::Text(c.into())),
    }
}

/// The text before the word's first variable.
fn text<'a>(word: &'a [Part<'_>]) -> &'a str {
    match word.first() {
        Some(Part::Text(text)) => text,
        _ => "",
    }
}

#[derive(Default)]
struct Shell {
    variables: BTreeMap<String, String>,
    commands: Vec<Vec<String>>,
    expanded_bytes: usize,
}

impl Shell {
    fn follow(&mut self, mut script: &[Vec<Word<'_>>], depth: usize) -> io::Result<()> {
        if depth > MAX_NESTED_LOOPS {
            return Err(invalid(format!("more than {MAX_NESTED_LOOPS} nested loops")));
        }
        while let [command, rest @ ..] = script {
            script = rest;
            let first = command.first().map_or("", |word| text(word));
            let assigned = first.split_once('=').filter(|(name, _)| name.chars().all(is_in_name));
            match (&command[..], assigned) {
                ([_, name, _, values @ ..], _) if first == "for" => {
                    let (body, after) = rest.split_at(loop_length(rest));
                    script = after;
                    for value in self.expand(values, true)? {
                        self.variables.insert(text(name).to_owned(), value);
                        self.follow(body, depth + 1)?;
                    }
                }
                ([_], Some((name, _))) => {
                    let value = self.expand(command, false)?.concat().split_off(name.len() + 1);
                    self.variables.insert(name.to_owned(), value);
                }
                _ => {
                    let words = self.expand(command, true)?;
                    self.commands.push(words);
                }
            }
        }
        Ok(())
    }

    fn expand(&mut self, words: &[Word<'_>], splits: bool) -> io::Result<Vec<String>> {
        // No word holds a NUL, so it can mark where words end.
        let mut all = String::new();
        for word in words {
            for part in word {
                let (value, splits) = match part {
                    Part::Text(text) => (text.as_str(), false),
                    Part::Variable { name, is_quoted } => {
                        (self.variables.get(*name).map_or("", String::as_str), splits && !is_quoted)
                    }
                };
                self.expanded_bytes += value.len() + size_of::<String>();
                if self.expanded_bytes > MAX_EXPANDED_BYTES {
                    return Err(invalid(format!("more than {MAX_EXPANDED_BYTES} bytes of words")));
                }
                let mark = |c: char| if splits && c.is_ascii_whitespace() { '\0' } else { c };
                all.extend(value.chars().map(mark));
            }
            all.push('\0');
        }
        Ok(all.split('\0').filter(|word| !word.is_empty()).map(str::to_owned).collect())
    }
}

/// How many of `commands` come before the `done` of the loop that they are in.
fn loop_length(commands: &[Vec<Word<'_>>]) -> usize {
    let mut depth = 1;
    let closes = |command: &Vec<Word<'_>>| {
        match command.first().map(|word| text(word)) {
            Some("for" | "until" | "while") => depth += 1,
            Some("done") => depth -= 1,
            _ => {}
        }
        depth == 0
    };
    commands.iter().position(closes).unwrap_or(commands.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn said(script: &str) -> Vec<String> {
        let all = commands(script).unwrap().into_iter();
        all.filter_map(|words| Some(words.strip_prefix(&["say".to_owned()])?.join("|"))).collect()
    }

    #[test]
    fn quotes_variables_and_loops_are_followed() {
        let script = r#"
            # It's a comment.
            top=/usr; tools='a b'
            cat >/x <<-'EOF'
            say it's text
            EOF
            case "$1" in configure) say one \
                two ;; esac
            if true; then say "$tools" '$top' ${top}/x$(echo (a))`b`$unset >/dev/null; fi
            for tool in $tools; do
                while false; do :; done
                more="--and $tool.1"
                say $top/$tool $more \
                    #--not this
            done
            say end"#;
        assert_eq!(
            said(script),
            ["one|two", "a b|$top|/usr/x", "/usr/a|--and|a.1", "/usr/b|--and|b.1", "end"]
        );
    }

    #[test]
    fn a_script_that_never_ends_is_refused() {
        let error = |script: &str| commands(script).unwrap_err().to_string();
        assert!(error(&format!("a=a\n{}", "a=$a$a\n".repeat(64))).contains("bytes of words"));
        assert!(error(&"for a in b; do\n".repeat(17)).contains("nested loops"));
    }

    proptest! {
        #[test]
        fn any_text_reads_and_yields_no_empty_word(
            script in "(for |in |done|a=|[a é\n;'\"`$(){}<#\\\\]){0,60}",
        ) {
            prop_assert!(commands(&script).unwrap().concat().iter().all(|word| !word.is_empty()));
        }
    }
}
