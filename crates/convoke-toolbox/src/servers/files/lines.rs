//! The range of lines or pages that `read` is asked for.

use crate::error::ToolError;
use std::io;

/// Lines are counted from 1, and both ends are included.
#[derive(Clone, Copy)]
pub(super) struct LineRange {
    first: usize,
    last: usize,
}

impl LineRange {
    /// Parses `7`, `100-200` or `100-`.
    pub(super) fn parse(text: &str) -> Result<LineRange, ToolError> {
        let (first, last) = text.split_once(['-', ':', ',']).unwrap_or((text, text));
        let last = if last.trim().is_empty() { Ok(usize::MAX) } else { last.trim().parse() };
        match (first.trim().parse::<usize>(), last) {
            (Ok(first), Ok(last)) if first.max(1) <= last => Ok(LineRange { first: first.max(1), last }),
            _ => Err(ToolError::new("a range is its first and its last number, such as 100-200")),
        }
    }

    pub(super) fn contains(self, number: usize) -> bool {
        (self.first..=self.last).contains(&number)
    }

    /// These lines of `text`, and a note that says which they are.
    pub(super) fn of(self, text: &str) -> io::Result<String> {
        let LineRange { first, last } = self;
        let total = text.lines().count();
        if first > total {
            return Err(io::Error::other(format!("it has only {total} lines")));
        }
        let lines: String = text.lines().take(last).skip(first - 1).flat_map(|line| [line, "\n"]).collect();
        Ok(format!("{lines}[Lines {first} to {} of {total}.]", last.min(total)))
    }
}
