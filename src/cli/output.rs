//! Command output: tables for people, JSON for programs.

use sentinel_actors::json::{self, Object, RawValue};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::Api;
use crate::terminal;

const MAX_CELL_CHARS: usize = 80;

/// Returns the value at a dotted path as text, or an empty string if it is missing or null.
pub fn text_at(object: &Object, path: &str) -> String {
    if let Some((first, rest)) = path.split_once('.') {
        return text_at(&object.child(first), rest);
    }
    match object.get(path).filter(|value| value.get() != "null") {
        Some(value) => json::string(value).map_or_else(|| value.get().to_owned(), Into::into),
        None => String::new(),
    }
}

/// The same for people, to whom a list of names reads better without brackets.
fn shown_at(object: &Object, path: &str) -> String {
    let text = text_at(object, path);
    let is_names = ["grantedBy", "approvals", "decision.approvers", "decision.policyCitations"].contains(&path);
    serde_json::from_str::<Vec<String>>(&text).ok().filter(|_| is_names).map_or(text, |names| names.join(", "))
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn print_json(value: &RawValue) {
    terminal::print(&value.get().replace(['\n', '\r'], " "));
}

impl Api {
    /// Prints a list with one column for each `(heading, path)`, or `when_empty`.
    pub fn print_table(&self, list: &RawValue, columns: &[(&str, &str)], when_empty: &str) {
        let objects: Vec<Object> = json::read(list).unwrap_or_default();
        if self.wants_json {
            return print_json(list);
        }
        if objects.is_empty() {
            return terminal::print(when_empty);
        }
        let cells = |object| columns.iter().map(|(_, path)| cell(&shown_at(object, path))).collect();
        let headings = columns.iter().map(|(heading, _)| heading.to_string()).collect();
        print_rows(std::iter::once(headings).chain(objects.iter().map(cells)).collect());
    }
}

/// Prints one line for each `(label, path)` that has a value, in full.
pub fn print_fields(object: &Object, fields: &[(&str, &str)]) {
    let line = |(label, path): &(&str, &str)| vec![format!("{label}:"), terminal::visible(&shown_at(object, path))];
    print_rows(fields.iter().map(line).filter(|line| !["", "[]"].contains(&&*line[1])).collect());
}

fn cell(text: &str) -> String {
    let shown = terminal::visible(text);
    if shown.width() <= MAX_CELL_CHARS {
        return shown;
    }
    let mut width = 0;
    let fits = |letter: &char| {
        width += letter.width().unwrap_or(0);
        width < MAX_CELL_CHARS
    };
    shown.chars().take_while(fits).chain(['…']).collect()
}

fn print_rows(rows: Vec<Vec<String>>) {
    let columns = rows.first().map_or(0, Vec::len);
    let widths: Vec<_> = (0..columns - columns.min(1))
        .map(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0))
        .collect();
    for row in rows {
        let padded = row
            .iter()
            .zip(widths.iter().chain([&0]))
            .map(|(cell, width)| cell.clone() + &" ".repeat(width.saturating_sub(cell.width())));
        terminal::print(padded.collect::<Vec<_>>().join("  ").trim_end());
    }
}
