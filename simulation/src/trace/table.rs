//! Finds the table in a file: its delimiter, and its header beneath whatever titles there are.

use std::borrow::Cow;

use super::TraceError;

/// `|#` is what some sites pass to `sacct --delimiter`.
const DELIMITERS: [&str; 5] = [",", ";", "\t", "|#", "|"];
const LINES_ABOVE_HEADER: usize = 100;

pub struct Table<'a> {
    /// As written.
    pub header: Vec<String>,
    keys: Vec<String>,
    pub header_row: usize,
    delimiter: &'static str,
    body: &'a str,
}

/// Capitals, spaces and punctuation make no difference to a column's name.
pub fn key(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub fn text_of(bytes: &[u8]) -> Result<Cow<'_, str>, TraceError> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xD0\xCF\x11\xE0") {
        return Err(TraceError::new("it is a spreadsheet or a zip archive; save or unpack it as CSV"));
    }
    let text = muster_manifest::decode_text(bytes);
    match text.trim() {
        "" => Err(TraceError::new("the file is empty")),
        content if !content.contains('\n') && content.contains('\r') => Ok(text.replace('\r', "\n").into()),
        _ => Ok(text),
    }
}

fn reader<'a>(text: &'a str, delimiter: &str) -> csv::Reader<&'a [u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter.as_bytes()[0]).from_reader(text.as_bytes())
}

impl<'a> Table<'a> {
    /// The table whose header `score` rates highest; the first, of those rated alike.
    pub fn find(text: &'a str, score: impl Fn(&Self) -> usize) -> Option<Self> {
        let (mut candidates, mut offset) = (Vec::new(), 0);
        for (position, line) in text.split_inclusive('\n').take(LINES_ABOVE_HEADER).enumerate() {
            offset += line.len();
            for delimiter in DELIMITERS.into_iter().filter(|delimiter| line.contains(delimiter)) {
                let header: Vec<String> = match delimiter {
                    "|#" => line.split(delimiter).map(|name| name.trim().to_owned()).collect(),
                    _ => reader(line, delimiter)
                        .records()
                        .flatten()
                        .take(1)
                        .flat_map(|record| record.iter().map(|name| name.trim().to_owned()).collect::<Vec<_>>())
                        .collect(),
                };
                let keys = header.iter().map(|name| key(name)).collect();
                candidates.push(Self { header, keys, header_row: position + 1, delimiter, body: &text[offset..] });
            }
        }
        candidates.into_iter().min_by_key(|table| std::cmp::Reverse(score(table)))
    }

    /// The first of `names` that the header has.
    pub fn column(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.keys.iter().position(|other| *other == key(name)))
    }

    pub fn has_semicolons(&self) -> bool {
        self.delimiter == ";"
    }

    pub fn is_repeated(&self, column: usize) -> bool {
        self.keys.iter().filter(|other| **other == self.keys[column]).count() > 1
    }

    /// Hands `visit` each row that is not empty, with its line in the file. A row may have the wrong number of cells.
    pub fn each_row(&self, mut visit: impl FnMut(usize, &[&str]) -> Result<(), TraceError>) -> Result<(), TraceError> {
        let mut visit = |row: usize, cells: &[&str]| {
            let is_header =
                || cells.len() == self.header.len() && cells.iter().zip(&self.header).all(|(cell, name)| cell == name);
            if cells.iter().all(|cell| cell.is_empty()) || is_header() {
                Ok(())
            } else {
                visit(row + self.header_row, cells)
            }
        };
        let quoted = self.body.trim_start().starts_with('"') && self.delimiter == "|";
        if self.delimiter.starts_with('|') && !quoted {
            return self.each_unquoted_row(visit);
        }
        let (mut reader, mut record) = (reader(self.body, self.delimiter), csv::StringRecord::new());
        let (mut row, mut counted) = (1, 0);
        while reader.read_record(&mut record).map_err(TraceError::new)? {
            // The reader's own position is that of any blank lines before the record.
            let from = record.position().map_or(counted, |position| position.byte() as usize);
            let start = from + self.body.as_bytes()[from..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
            row += self.body.as_bytes()[counted..start].iter().filter(|byte| **byte == b'\n').count();
            counted = start;
            visit(row, &record.iter().map(str::trim).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// `sacct` quotes nothing, so a field may hold line breaks and a job's name may hold the delimiter.
    fn each_unquoted_row(
        &self,
        mut visit: impl FnMut(usize, &[&str]) -> Result<(), TraceError>,
    ) -> Result<(), TraceError> {
        let (wanted, free_text) = (self.header.len(), self.column(&["JobName", "Comment", "SubmitLine", "WorkDir"]));
        let (mut start, mut end, mut first_row, mut cells_so_far) = (0, 0, 1, 1);
        let mut lines = self.body.split_inclusive('\n').zip(1..).peekable();
        while let Some((line, row)) = lines.next() {
            end += line.len();
            cells_so_far += line.matches(self.delimiter).count();
            let next_is_whole = |(next, _): &(&str, _)| next.matches(self.delimiter).count() + 1 >= wanted;
            if cells_so_far < wanted && cells_so_far > 1 && lines.peek().is_some_and(|next| !next_is_whole(next)) {
                continue;
            }
            let mut cells: Vec<&str> = self.body[start..end].split(self.delimiter).map(str::trim).collect();
            if let Some(column) = free_text.filter(|_| cells.len() > wanted) {
                cells.drain(column + 1..=column + cells.len() - wanted);
            }
            visit(first_row, &cells)?;
            (start, first_row, cells_so_far) = (end, row + 1, 1);
        }
        Ok(())
    }
}
