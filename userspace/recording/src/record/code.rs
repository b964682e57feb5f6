//! Records that describe code.

use crate::{FrameId, StackId, TextId};
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Text(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FrameKind {
    Python,
    Native,
    /// Native code in the Python interpreter's own file.
    Interpreter,
    Kernel,
    /// Not code, but a word on what is missing here: see [`marker`].
    Marker,
    /// The leaf of a CUDA call: its kernel, its direction or its function.
    Gpu,
}

/// The names of [`FrameKind::Marker`] frames.
pub mod marker {
    /// At the root: the outer frames are missing.
    pub const TRUNCATED: &str = "[truncated]";
    /// The whole stack, of an event for whose stack there was no room.
    pub const LOST: &str = "[lost stack]";
    /// Python frames ran here that could not be read.
    pub const UNKNOWN_PYTHON: &str = "[unknown Python frames]";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub kind: FrameKind,
    pub name: TextId,
    /// The source file, if known.
    pub file: TextId,
    /// 0 if unknown.
    pub line: u32,
    /// The path of the mapped file, for native code.
    pub library: TextId,
    /// Whether the compiler put this function's code inside its caller's.
    pub inlined: bool,
    /// Whether it is the user's own code: neither a standard library nor an installed package.
    pub own: bool,
    /// Whether its caller was found by searching the stack, for want of unwind information.
    pub searched: bool,
}

/// `parent` with one more frame at its leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    pub parent: StackId,
    pub frame: FrameId,
}

/// One of the user's own source files, byte for byte.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub file: TextId,
    pub content: Vec<u8>,
}

impl Source {
    /// With lines that end in `\n`, however they were saved. Without a coding line, what is not UTF-8 is taken for Latin-1.
    pub fn decode(content: &[u8]) -> String {
        let declared = content.split(|&byte| byte == b'\n').take(2).find_map(|line| {
            let comment = String::from_utf8_lossy(line.trim_ascii_start().strip_prefix(b"#")?);
            let name = comment.split_once("coding")?.1.strip_prefix([':', '='])?.split_whitespace().next()?;
            [name.into(), name.replace('_', "-"), name.replace('-', "")]
                .iter()
                .find_map(|label: &String| Encoding::for_label(label.as_bytes()))
        });
        let guessed =
            if str::from_utf8(content).is_ok() { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
        let (text, ..) =
            declared.filter(|encoding| encoding.is_ascii_compatible()).unwrap_or(guessed).decode(content);
        text.replace("\r\n", "\n").replace('\r', "\n")
    }
}

#[cfg(test)]
mod tests {
    use super::Source;

    #[test]
    fn a_coding_line_is_obeyed() {
        assert!(Source::decode(b"#!/bin/python\n# -*- coding: cp1251 -*-\n\xe6").ends_with("\n\u{436}"));
        assert!(Source::decode(b"# coding=latin-1\n\xc3\xb6").ends_with("\n\u{c3}\u{b6}"));
    }

    #[test]
    fn source_reads_the_same_however_it_was_saved() {
        for saved in [
            &b"a\n\xc3\xb6\n"[..],
            b"a\r\n\xc3\xb6\r\n",
            b"a\r\xc3\xb6\r",
            b"\xef\xbb\xbfa\n\xc3\xb6\n",
            b"a\n\xf6\n",
        ] {
            assert_eq!(Source::decode(saved), "a\n\u{f6}\n");
        }
    }
}
