//! Unified diffs for people to read.

use std::time::Duration;

/// After this long, the rest of a diff is correct but may not be the shortest.
const TIMEOUT: Duration = Duration::from_millis(500);

/// The hunks that turn `old` into `new`. Only a line feed ends a line, as in the programs that show the diff.
pub(crate) fn hunks(old: &str, new: &str) -> String {
    hunks_showing([old, new], [old, new])
}

/// Compares the old and the new text, and shows each line as the same line of `shown`, which must have as many.
pub(crate) fn hunks_showing(compared: [&str; 2], shown: [&str; 2]) -> String {
    let [[old, new], shown] =
        [compared, shown].map(|texts| texts.map(|text| Vec::from_iter(text.split_inclusive('\n'))));
    let diff = similar::TextDiff::configure().timeout(TIMEOUT).diff_slices(&old, &new);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        text += &format!("{}\n", hunk.header());
        for change in hunk.iter_changes() {
            let line = change.old_index().map_or_else(|| shown[1].get(change.new_index()?), |at| shown[0].get(at));
            let line = line.copied().unwrap_or_default();
            let ending = if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            text += &format!("{}{line}{ending}", change.tag());
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_carriage_return_does_not_start_a_line() {
        assert_eq!(hunks("a\n", "a\nb\r c"), "@@ -1 +1,2 @@\n a\n+b\r c\n\\ No newline at end of file\n");
    }
}
