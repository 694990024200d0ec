//! Turns the cells of a sheet or a CSV file into Markdown tables, with their titles and remarks as paragraphs.

use std::collections::{BTreeMap, BTreeSet};

const MAX_TITLE_ROWS: usize = 25;

/// Stands in the further rows of a merged amount, which must not be counted again.
#[cfg(feature = "formats")]
pub(crate) const AS_ABOVE: &str = "(as above)";

/// A row's cells that are not empty, by column.
pub(crate) type Cells = BTreeMap<u32, String>;
/// The rows that are not empty, by number.
pub(crate) type Grid = BTreeMap<u32, Cells>;

/// The columns that some row uses.
pub(crate) fn used_columns<'a>(rows: impl IntoIterator<Item = &'a Cells>) -> BTreeSet<u32> {
    rows.into_iter().flat_map(BTreeMap::keys).copied().collect()
}

/// Returns the blocks of Markdown. A blank row ends a table only if a header or nothing but remarks comes after it.
pub(crate) fn to_markdown(grid: &Grid) -> Vec<String> {
    let rows: Vec<_> = grid.iter().collect();
    let mut blocks = Vec::new();
    let mut table: Vec<&Cells> = Vec::new();
    for group in rows.chunk_by(|(above, _), (below, _)| **above + 1 == **below) {
        let group: Vec<_> = group.iter().map(|(_, cells)| *cells).collect();
        let widest = group.iter().take(MAX_TITLE_ROWS).map(|row| row.len()).max().unwrap_or(0);
        let is_title = |row: &&&Cells| row.len() == 1 || row.len() == 2 && widest > 4;
        let (titles, body) = group.split_at(group.iter().take_while(is_title).count());
        let has_figures = |row: &Cells| row.values().any(|cell| is_figure(cell));
        // A header has a name over each column of figures below it.
        let names_figures = |header: &Cells, row: &Cells| {
            has_figures(row)
                && row.iter().all(|(column, cell)| !is_figure(cell) || header.contains_key(column))
        };
        let has_header = matches!(body, [first, second, ..] if !has_figures(first) && (!has_figures(second) || names_figures(first, second)));
        let continues =
            table.iter().rfind(|row| row.len() > 1).is_some_and(|last| !(has_header && has_figures(last)));
        let is_last = rows.last().zip(group.last()).is_some_and(|((_, last), own)| std::ptr::eq(*last, *own));
        if continues && !(body.is_empty() && is_last) {
            table.extend(group);
            continue;
        }
        // The title of the next table may have been taken for a row of this one.
        let late_titles =
            table.split_off(table.iter().rposition(|row| row.len() > 1).map_or(0, |last| last + 1));
        blocks.extend(table_of(&table));
        let paragraph = |row: &&Cells| row.values().map(|cell| cell.trim()).collect::<Vec<_>>().join(" ");
        blocks.extend(late_titles.iter().chain(titles).map(paragraph));
        table = body.to_vec();
    }
    blocks.extend(table_of(&table));
    blocks
}

/// What stands in the further rows of a merged cell in this column.
#[cfg(feature = "formats")]
pub(crate) fn repeated(text: &str, column: usize) -> &str {
    if column > 0 && text.contains(|c: char| c.is_ascii_digit()) { AS_ABOVE } else { text }
}

/// A year is none, since years often head columns.
pub(crate) fn is_figure(cell: &str) -> bool {
    !matches!(cell.trim().parse(), Ok(1990..=2100))
        && cell.chars().any(|c| c.is_ascii_digit())
        && !cell.chars().any(char::is_alphabetic)
}

/// The first row is the header.
pub(crate) fn table_of(rows: &[&Cells]) -> Option<String> {
    let columns = used_columns(rows.iter().copied());
    let line = |row: &&Cells| {
        let escaped = |column| {
            row.get(column)
                .map(|cell| cell.trim().replace('|', "\\|").replace('\r', "").replace('\n', "<br>"))
        };
        let cells: Vec<_> = columns.iter().map(|column| escaped(column).unwrap_or_default()).collect();
        format!("| {} |", cells.join(" | "))
    };
    let (header, body) = rows.split_first()?;
    let rule = format!("|{}", " --- |".repeat(columns.len()));
    Some([line(header), rule].into_iter().chain(body.iter().map(line)).collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    fn check(csv: &str, expected: &str) {
        let document = crate::read_file("t.csv", csv.as_bytes()).unwrap();
        assert_eq!(document.to_markdown().replace("| --- | --- |\n", "").trim(), expected);
    }

    #[test]
    fn a_row_stands_under_its_own_header() {
        check(
            "Fees,\n\nitem,fee\na,1\n\nb,2\n\nIn yuan.,",
            "Fees\n\n| item | fee |\n| a | 1 |\n| b | 2 |\n\nIn yuan.",
        );
        check("a,2022\nb,1\n\nc,2024\nd,2", "| a | 2022 |\n| b | 1 |\n\n| c | 2024 |\n| d | 2 |");
        check(
            "item;fee\na;1\n\nHotels;\n\ncity;limit\nx;2",
            "| item | fee |\n| a | 1 |\n\nHotels\n\n| city | limit |\n| x | 2 |",
        );
    }
}
