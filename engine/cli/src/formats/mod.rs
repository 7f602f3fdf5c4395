//! Pairs as text: what `dump` and `scan` write, and `load` reads.

// Imports point down this list.
mod csv;
mod jsonl;
mod tsv;

mod rows;

mod lines;

use std::io::BufRead;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::value::RawValue;

use self::lines::Lines;
pub use self::lines::ReadError;
use self::rows::Rows;
pub use self::rows::{NEVER, Sink};
use crate::arguments::{Format, Layout, Pairs};
use crate::spelling::Spelling;

/// The last millisecond of the year 9999, where RFC 3339 ends.
const LAST_TIME: Duration = Duration::from_millis(253_402_300_799_999);

/// A format with its settings, which have been checked to fit it.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    format: Format,
    delimiter: Option<u8>,
    has_header: bool,
    has_deadlines: bool,
    spelling: Spelling,
    are_values_json: bool,
}

impl Dialect {
    pub fn new(
        pairs: &Pairs,
        &Layout { format, delimiter, header }: &Layout,
        has_deadlines: bool,
    ) -> Result<Self> {
        ensure!(delimiter.is_none() || format == Format::Csv, "--delimiter needs --format csv");
        ensure!(!header || format != Format::Jsonl, "--format jsonl has no --header");
        let dialect = Self {
            format,
            delimiter,
            has_header: header,
            has_deadlines,
            spelling: pairs.spelling(),
            are_values_json: false,
        };
        Ok(if format == Format::Tsv { dialect.escaped() } else { dialect })
    }

    /// The same, with escapes unless it is in hex.
    pub fn escaped(self) -> Self {
        Self { spelling: self.spelling.or_escaped(), ..self }
    }

    /// For keys and JSON values that have no control characters, and so need no escapes.
    pub fn of_json(self) -> Self {
        Self { spelling: Spelling::Literal, are_values_json: true, ..self }
    }

    /// Gives `sink` each pair of `input`, up to the first bad line.
    pub fn read(self, input: impl BufRead, sink: &mut dyn Sink) -> Result<(), ReadError> {
        let mut rows = Rows::new(self.spelling, self.has_header, self.has_deadlines, sink);
        let mut lines = Lines::new(input)?;
        let read = match self.format {
            Format::Tsv => tsv::read(&mut lines, &mut rows),
            Format::Csv => csv::read(&mut lines, self.delimiter, &mut rows),
            Format::Jsonl => jsonl::read(&mut lines, &mut rows),
        };
        read.map_err(|error| match error {
            ReadError::Line { number: 1, .. } if lines.is_zip_archive => ReadError::line(
                1,
                "begins a ZIP archive, such as an .xlsx workbook; save it as CSV",
            ),
            error => error,
        })
    }
}

/// Writes pairs, one row each.
pub struct Printer {
    dialect: Dialect,
    csv: csv::Writer,
    /// The spelled key and value.
    cells: [Vec<u8>; 2],
}

impl Printer {
    /// Writes the header, if the dialect has one.
    pub fn start(dialect: Dialect, out: &mut Vec<u8>) -> Result<Self> {
        let csv = csv::Writer::new(dialect.delimiter);
        let mut printer = Self { dialect, csv, cells: ["key".into(), "value".into()] };
        if dialect.has_header {
            printer.write_cells(dialect.has_deadlines.then_some(Some("deadline")), out)?;
        }
        Ok(printer)
    }

    pub fn write(
        &mut self,
        (key, value): (&[u8], &[u8]),
        deadline: Option<SystemTime>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let Dialect { format, spelling, .. } = self.dialect;
        for (bytes, cell) in [key, value].into_iter().zip(&mut self.cells) {
            ensure!(
                spelling != Spelling::Literal
                    || str::from_utf8(bytes).is_ok()
                        && !(format == Format::Csv && bytes.contains(&0)),
                "the pair with the key \"{}\" is not text; add --escaped or --hex, here and to load",
                Spelling::Escaped.text(key)
            );
            cell.clear();
            spelling.write(bytes, cell);
        }
        let deadline = deadline.map(timestamp);
        self.write_cells(self.dialect.has_deadlines.then_some(deadline.as_deref()), out)
    }

    /// `deadline` is `None` without that column, and `Some(None)` for a pair that never expires.
    fn write_cells(&mut self, deadline: Option<Option<&str>>, out: &mut Vec<u8>) -> Result<()> {
        let [key, value] = &self.cells;
        let row = [key, value, deadline.flatten().unwrap_or(NEVER).as_bytes()];
        let row = &row[..if deadline.is_some() { 3 } else { 2 }];
        match self.dialect.format {
            Format::Tsv => tsv::write(row, out),
            Format::Csv => self.csv.write(row, out)?,
            Format::Jsonl => match self.dialect.are_values_json {
                true => {
                    jsonl::write(key, serde_json::from_slice::<&RawValue>(value)?, deadline, out)?
                }
                false => jsonl::write(key, str::from_utf8(value)?, deadline, out)?,
            },
        }
        Ok(())
    }
}

/// RFC 3339, in UTC.
pub fn timestamp(time: SystemTime) -> String {
    let time = time.clamp(SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH + LAST_TIME);
    DateTime::<Utc>::from(time).to_rfc3339_opts(SecondsFormat::Millis, true)
}
