//! Source text as coloured spans, safe to show.

use crate::text::printable;
use serde::Serialize;
use synoptic::{Highlighter, TokOpt};

const TAB: usize = 4;
/// A longer line is cut, and ends in `…`.
const LONGEST: usize = 400;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Plain,
    Keyword,
    Text,
    Number,
    Comment,
    Name,
}

pub(crate) struct Listing {
    lines: Vec<String>,
    highlighter: Highlighter,
}

impl Listing {
    pub fn new(path: &str, text: &str) -> Self {
        let tidy = |line: &str| {
            let mut wide = String::new();
            for (index, part) in line.trim_end().split('\t').enumerate().take(LONGEST) {
                wide += &" ".repeat(if index == 0 { 0 } else { TAB - wide.chars().count() % TAB });
                wide += part;
            }
            crate::text::fit(&printable(&wide), LONGEST)
        };
        let lines: Vec<_> = text.lines().map(tidy).collect();
        let extension = match path.rsplit('.').next().unwrap_or_default() {
            "pyx" | "pyi" => "py",
            "cc" | "cu" | "cuh" | "h" | "hh" => "cpp",
            _ if text.starts_with("#!") && lines[0].contains("python") => "py",
            other => other,
        };
        let mut highlighter =
            synoptic::from_extension(extension, TAB).unwrap_or_else(|| Highlighter::new(TAB));
        highlighter.run(&lines);
        Self { lines, highlighter }
    }

    pub fn len(&self) -> u32 {
        self.lines.len() as u32
    }

    /// Lines count from 1. One that is not there has no spans.
    pub fn spans(&self, number: u32) -> Vec<(Role, String)> {
        let index = (number as usize).wrapping_sub(1);
        let Some(line) = self.lines.get(index) else { return Vec::new() };
        let span = |token| match token {
            TokOpt::None(text) => (Role::Plain, text),
            TokOpt::Some(text, kind) => match &*kind {
                "keyword" | "boolean" => (Role::Keyword, text),
                "string" | "character" => (Role::Text, text),
                "digit" => (Role::Number, text),
                "comment" => (Role::Comment, text),
                "function" | "macro" | "struct" => (Role::Name, text),
                _ => (Role::Plain, text),
            },
        };
        let spans: Vec<_> = self.highlighter.line(index, line).into_iter().map(span).collect();
        // Colour is not worth a changed letter.
        if spans.iter().map(|span| &*span.1).collect::<String>() == *line {
            spans
        } else {
            vec![(Role::Plain, line.clone())]
        }
    }
}
