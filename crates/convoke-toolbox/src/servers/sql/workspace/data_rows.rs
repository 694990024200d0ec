//! Tells the rows of data in a CSV file from its totals, its subtotals and the remarks below it.

use super::column::ColumnSurvey;
use super::dates;
use super::header::joined;
use super::numbers::{self, DecimalMark, MARKS};
use convoke_documents::Row;
use std::collections::BTreeSet;

/// In lower case and without spaces.
const TOTAL_LABELS: &[&str] = &[
    "total",
    "totals",
    "subtotal",
    "grandtotal",
    "sum",
    "summe",
    "zwischensumme",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "ergebnis",
    "合计",
    "总计",
    "小计",
    "汇总",
    "合計",
    "總計",
    "小計",
    "総計",
    "总分",
    "全国",
    // These never add up, so they get a note.
    "average",
    "平均",
    "平均分",
    "平均值",
];
/// A label that ends in one of these is seldom a name.
const TOTAL_ENDINGS: [&str; 6] = ["合计", "总计", "小计", "合計", "總計", "小計"];
/// The labels of sums that may include rows which are not in the file.
const CUMULATIVE_LABELS: &[&str] = &[
    "本年累计",
    "本季累计",
    "本月累计",
    "全年累计",
    "年累计",
    "本年累計",
    "过次页",
    "承前页",
    "ytd",
    "ytdtotal",
    "totalytd",
    "yeartodate",
    "runningtotal",
];
/// Only in a row's first cell. Elsewhere these are often a category.
const CUMULATIVE_WORDS: [&str; 3] = ["累计", "累計", "cumulative"];
const DASHES: [char; 6] = ['-', '–', '—', '－', '─', '='];
const MAX_LABEL_BYTES: usize = 80;
const MAX_REMARK_ROWS: usize = 20;
const MAX_LINES_NAMED: usize = 10;

/// How plainly a row says that it is a total.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TotalLabel {
    /// `North Total` or `All`, or a row that has only numbers where others have names.
    Possible,
    /// `本月合计`, which gets a note if it is kept.
    Likely,
    /// `Total`, which can still be the name of a company.
    Plain,
    /// `Year to date`, which need not be the sum of any rows.
    Cumulative,
}

/// The sums of some rows, for each column and decimal mark.
#[derive(Default)]
struct Sums {
    rows: usize,
    columns: Vec<[f64; 2]>,
}

impl Sums {
    fn add(&mut self, position: usize, values: [f64; 2]) {
        self.columns.resize(self.columns.len().max(position + 1), [0.0; 2]);
        self.columns[position] = [0, 1].map(|mark| self.columns[position][mark] + values[mark]);
    }

    /// For each number from the column `first` on, whether it is its column's sum. `rounded` allows for rows that were
    /// rounded.
    fn compare(&self, row: &Row, first: usize, rounded: bool) -> Vec<bool> {
        let compare = |(position, sums): (usize, &[f64; 2])| {
            let readings = MARKS.into_iter().zip(*sums).filter_map(|(mark, sum)| {
                let number = numbers::parse(row.cell(position), mark)?;
                let step = if number.has_fraction { 0.01 } else { 1.0 };
                let rounding =
                    if rounded { (step * self.rows as f64 / 2.0).min(sum.abs() / 100.0) } else { 0.0 };
                Some(sum != 0.0 && (number.value - sum).abs() <= 0.011 + sum.abs() * 1e-9 + rounding)
            });
            readings.reduce(|one, other| one || other)
        };
        self.columns.iter().enumerate().skip(first).filter_map(compare).collect()
    }
}

/// Takes the rows below the header in order, and surveys those that are data.
#[derive(Default)]
pub(super) struct DataRows {
    pub(super) surveys: Vec<ColumnSurvey>,
    pub(super) count: usize,
    /// The lines of the rows that are not data.
    pub(super) left_out: BTreeSet<u64>,
    /// Whether the first column has no name. pandas writes each row's number there, even a total's.
    has_index: bool,
    /// The lines that only divide other rows.
    dividers: Vec<u64>,
    all: Sums,
    since_total: Sums,
    /// How many cells the last row of data filled.
    last_filled: usize,
    /// A first row that is labelled as a total. Only the other rows can show whether it is one.
    first_total: Option<Row>,
    /// Rows that are remarks unless data follows them.
    remarks: Vec<Row>,
    /// The lines that are labelled as totals and kept.
    doubtful: Vec<u64>,
    last_line: u64,
    /// The lines after a blank one that look like a header with years.
    later_headers: Vec<u64>,
}

impl DataRows {
    pub(super) fn new(columns: usize, names: &[String]) -> DataRows {
        let surveys = std::iter::repeat_with(ColumnSurvey::default).take(columns).collect();
        let has_index = names.first().is_some_and(String::is_empty);
        DataRows { surveys, has_index, ..DataRows::default() }
    }

    pub(super) fn add(&mut self, row: Row, is_last: bool) {
        if self.is_divider(&row) {
            return self.dividers.push(row.line);
        }
        let follows_gap = self.count > 0 && row.line > self.last_line + 1;
        self.last_line = row.line;
        if follows_gap && row.filled().count() > 1 && row.filled().skip(1).all(dates::is_year) {
            self.later_headers.push(row.line);
        }
        if self.remarks.len() < MAX_REMARK_ROWS && self.may_be_remark(&row) {
            return self.remarks.push(row);
        }
        for row in std::mem::take(&mut self.remarks) {
            self.keep(&row);
        }
        // pandas ends a pivot table with this row, which may have averages beside its sums.
        if is_last && row.cell(usize::from(self.has_index)) == "All" {
            return self.keep_unless_total(&row, TotalLabel::Plain, is_last);
        }
        match self.label_of(&row) {
            Some(TotalLabel::Plain) if self.count == 0 && self.first_total.is_none() => {
                self.first_total = Some(row);
            }
            Some(label) => self.keep_unless_total(&row, label, is_last),
            None => self.keep(&row),
        }
    }

    /// Decides on the rows that were held back, and says what was left out.
    pub(super) fn finish(&mut self) -> Vec<String> {
        if let Some(row) = self.first_total.take() {
            self.keep_unless_total(&row, TotalLabel::Plain, false);
        }
        let lines = |lines: Vec<u64>| {
            let more = if lines.len() > MAX_LINES_NAMED { " and more" } else { "" };
            let named: Vec<_> = lines.iter().take(MAX_LINES_NAMED).map(u64::to_string).collect();
            format!("line {}{more}", named.join(", "))
        };
        let mut notes = Vec::new();
        if !self.left_out.is_empty() {
            let totals = lines(self.left_out.iter().copied().collect());
            notes.push(format!("The totals of other rows are left out: {totals}."));
        }
        if !self.doubtful.is_empty() {
            notes.push(format!(
                "Rows that are labelled as totals or averages, and are not the sum of others, are kept. Check whether \
                 they are data: {}.",
                lines(std::mem::take(&mut self.doubtful))
            ));
        }
        if !self.later_headers.is_empty() {
            let headers = lines(std::mem::take(&mut self.later_headers));
            notes.push(format!("A second table seems to start here, with other columns, and its rows are in this one: {headers}."));
        }
        if !self.dividers.is_empty() {
            self.left_out.extend(&self.dividers);
            let dividers = lines(std::mem::take(&mut self.dividers));
            notes.push(format!("Dividing lines are left out: {dividers}."));
        }
        if !self.remarks.is_empty() {
            notes.push(format!("The lines below the table are left out: {}", joined(&self.remarks)));
            self.left_out.extend(self.remarks.iter().map(|row| row.line));
        }
        notes
    }

    fn keep(&mut self, row: &Row) {
        self.surveys.resize_with(self.surveys.len().max(row.width()), ColumnSurvey::default);
        for (position, survey) in self.surveys.iter_mut().enumerate() {
            let values = survey.add(row.cell(position));
            self.all.add(position, values);
            self.since_total.add(position, values);
        }
        self.all.rows += 1;
        self.since_total.rows += 1;
        self.last_filled = row.filled().count();
        self.count += 1;
    }

    /// One number that happens to be a sum is not enough. The other numbers must be sums too, unless the row leaves
    /// cells empty or ends the file.
    fn keep_unless_total(&mut self, row: &Row, label: TotalLabel, is_last: bool) {
        let is_plain = label >= TotalLabel::Plain;
        let is_set_apart = is_plain && (is_last || row.filled().count() < self.last_filled);
        let is_total = [&self.since_total, &self.all].into_iter().any(|sums| {
            let matches = sums.compare(row, usize::from(self.has_index), is_plain);
            matches.contains(&true) && (is_set_apart || !matches.contains(&false))
        });
        // A ledger gives the month's total, and then the year's.
        let follows_total = self.since_total.rows == 0 && !self.left_out.is_empty();
        if is_total || label == TotalLabel::Cumulative && follows_total {
            self.left_out.insert(row.line);
            self.since_total = Sums::default();
        } else {
            self.doubtful.extend((label >= TotalLabel::Likely).then_some(row.line));
            self.keep(row);
        }
    }

    fn label_of(&self, row: &Row) -> Option<TotalLabel> {
        if row
            .filled()
            .next()
            .is_some_and(|first| CUMULATIVE_WORDS.iter().any(|word| word.eq_ignore_ascii_case(first)))
        {
            return Some(TotalLabel::Cumulative);
        }
        let lacks_name = self.count > 1
            && row.cell(0).is_empty()
            && row.filled().count() < self.last_filled
            && row.filled().all(numbers::is_number);
        row.filled().take(3).filter_map(label_in).max().or(lacks_name.then_some(TotalLabel::Possible))
    }

    /// A line such as `-----`, or one dash by itself among rows with numbers. Other dashes are missing values or signs.
    fn is_divider(&self, row: &Row) -> bool {
        let is_line = |cell: &str| cell.chars().count() >= 3;
        self.surveys.len() > 1
            && row.filled().all(|cell| cell.chars().all(|c| DASHES.contains(&c)))
            && (row.filled().any(is_line) || row.filled().count() == 1 && self.has_numeric_column())
    }

    fn has_numeric_column(&self) -> bool {
        self.surveys.iter().any(|survey| MARKS.into_iter().any(|mark| survey.is_numeric(mark)))
    }

    /// A remark is much shorter than a row, follows a total, or reads `Source: …`. Only the last kind has numbers.
    fn may_be_remark(&self, row: &Row) -> bool {
        let columns = self.surveys.len();
        let is_short = columns > 2 && 2 * row.cells.len() <= columns;
        let follows_total = self.since_total.rows == 0;
        let is_sparse = row.filled().count() < columns.min(3);
        let has_caption = row.cell(0).contains([':', '：']) && !dates::is_date(row.cell(0));
        let is_value = |cell| numbers::is_number(cell) || dates::is_date(cell);
        self.count > 0
            && (is_short || is_sparse && (follows_total || has_caption))
            && self.has_numeric_column()
            && (is_short && has_caption || !row.filled().any(is_value))
    }

    /// The mark for a column such as `1.250`, which could be read either way. It follows the file's other numbers, if
    /// they agree with each other and with the separator.
    pub(super) fn usual_mark(&self, separator: u8) -> Option<DecimalMark> {
        let is_proven = |mark| self.surveys.iter().any(|survey| survey.proven_mark() == Some(mark));
        match (MARKS.map(is_proven), separator == b';') {
            ([true, false], _) | ([false, false], false) => Some(DecimalMark::Point),
            ([false, true], true) => Some(DecimalMark::Comma),
            _ => None,
        }
    }
}

fn label_in(cell: &str) -> Option<TotalLabel> {
    if cell.len() > MAX_LABEL_BYTES || cell.ends_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let mut text = cell.to_lowercase();
    text.retain(char::is_alphanumeric);
    if CUMULATIVE_LABELS.contains(&text.trim_end_matches(['数', '额'])) {
        return Some(TotalLabel::Cumulative);
    }
    if TOTAL_LABELS.contains(&text.as_str()) {
        return Some(TotalLabel::Plain);
    }
    if TOTAL_ENDINGS.iter().any(|ending| text.ends_with(ending)) {
        return Some(TotalLabel::Likely);
    }
    let has_label = TOTAL_LABELS.iter().any(|label| text.starts_with(label) || text.ends_with(label));
    (has_label || text == "all").then_some(TotalLabel::Possible)
}
