//! Numbers, times and durations, in the ways that different countries and tools write them.

use std::cell::Cell;
use std::str::FromStr;

use jiff::civil;
use muster_ledger::Span;

use super::{Table, TraceError};

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl FromStr for Decimal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [("point", Self::Point), ("comma", Self::Comma)]
            .into_iter()
            .find(|(word, _)| *word == text)
            .map(|(_, it)| it)
            .ok_or("use point or comma")
    }
}

impl FromStr for DateOrder {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [("dmy", Self::DayFirst), ("mdy", Self::MonthFirst)]
            .into_iter()
            .find(|(word, _)| *word == text)
            .map(|(_, it)| it)
            .ok_or("use dmy or mdy")
    }
}

/// A moment, in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub seconds: f64,
    pub is_date: bool,
}

/// One guess at how a file spells things. It notes the first row where each half of the guess mattered.
pub struct Spelling {
    decimal: Decimal,
    /// Semicolons go with the countries where 1.200 is twelve hundred.
    points_may_group: bool,
    order: DateOrder,
    pub row: Cell<usize>,
    decimal_mattered: Cell<Option<usize>>,
    order_mattered: Cell<Option<usize>>,
}

impl Spelling {
    /// Reads a file under every spelling that could apply to it. They must not disagree.
    pub fn settle<T: PartialEq>(
        table: &Table,
        decimal: Option<Decimal>,
        order: Option<DateOrder>,
        read: impl Fn(&Self) -> Result<T, TraceError>,
    ) -> Result<T, TraceError> {
        let Some(chosen) = decimal else {
            let under = |decimal| Self::settle_order(table, decimal, order, &read);
            return match under(Decimal::Point) {
                (result, None) => result,
                (result, Some(row)) => {
                    let problem = "its commas or points could mark decimals or thousands; say which with --decimal \
                                   comma or --decimal point";
                    agree(result, under(Decimal::Comma).0, TraceError::at(row, problem))
                }
            };
        };
        Self::settle_order(table, chosen, order, &read).0
    }

    fn settle_order<T: PartialEq>(
        table: &Table,
        decimal: Decimal,
        order: Option<DateOrder>,
        read: &impl Fn(&Self) -> Result<T, TraceError>,
    ) -> (Result<T, TraceError>, Option<usize>) {
        let guess = |order| Self {
            points_may_group: table.has_semicolons(),
            decimal,
            order,
            row: Cell::new(0),
            decimal_mattered: Cell::new(None),
            order_mattered: Cell::new(None),
        };
        let (first, second) = (guess(order.unwrap_or(DateOrder::DayFirst)), guess(DateOrder::MonthFirst));
        let mut result = read(&first);
        if let Some(row) = first.order_mattered.get().filter(|_| order.is_none()) {
            let problem =
                "its dates could have the day or the month first; say which with --date-order dmy or --date-order mdy";
            result = agree(result, read(&second), TraceError::at(row, problem));
        }
        (result, first.decimal_mattered.get().or(second.decimal_mattered.get()))
    }

    fn note(&self, mattered: &Cell<Option<usize>>) {
        mattered.set(mattered.get().or(Some(self.row.get())));
    }

    pub fn number(&self, text: &str) -> Option<f64> {
        let plain = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
        let could_be_grouped = || {
            text.rsplit_once('.')
                .is_some_and(|(rest, last)| last.len() == 3 && (self.points_may_group || rest.contains('.')))
        };
        if could_be_grouped() {
            self.note(&self.decimal_mattered);
        }
        let (point, thousands) = if self.decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
        if self.decimal == Decimal::Point
            && let Some(number) = plain(text)
        {
            return Some(number);
        }
        if text.contains(',') && text.chars().all(|c| !c.is_alphabetic() || c == 'E' || c == 'e') && !text.contains(':')
        {
            self.note(&self.decimal_mattered);
        }
        let (whole, fraction) = text.split_once(point).unwrap_or((text, "0"));
        let groups: Vec<&str> = whole.split([thousands, ' ', '\u{a0}', '\u{202f}', '\'']).collect();
        let leading = groups[0].trim_start_matches(['-', '+']);
        let grouped = groups.len() == 1
            || ((1..=3).contains(&leading.len())
                && !leading.starts_with('0')
                && groups[1..].iter().all(|group| group.len() == 3));
        plain(&format!("{}.{fraction}", groups.concat())).filter(|_| grouped && !leading.is_empty())
    }

    /// In seconds. Also reads `1-02:03:04`, `02:03:04`, Slurm's `03:04`, and `1h30m`.
    pub fn duration(&self, text: &str) -> Option<f64> {
        if !text.contains(':') {
            return self.number(text).or_else(|| text.parse::<Span>().ok().map(Span::as_seconds));
        }
        let (days, clock) =
            text.split_once(" days ").or(text.split_once(" day ")).or(text.split_once('-')).unwrap_or(("0", text));
        let parts: Vec<f64> = clock
            .split(':')
            .map(|part| part.replace(',', ".").parse().ok().filter(|part: &f64| (0.0..1e9).contains(part)))
            .collect::<Option<_>>()?;
        (parts.len() <= 3).then_some(
            f64::from(days.parse::<u32>().ok()?) * 86_400.0 + parts.iter().fold(0.0, |total, part| total * 60.0 + part),
        )
    }

    /// A time with no zone is taken as it stands, with no daylight saving.
    pub fn stamp(&self, text: &str) -> Option<Stamp> {
        let date = || self.date(text).map(|seconds| Stamp { seconds, is_date: true });
        if text.contains(':') {
            date()
        } else {
            self.number(text).map(|seconds| Stamp { seconds, is_date: false }).or_else(date)
        }
    }

    fn date(&self, text: &str) -> Option<f64> {
        let text = text.to_lowercase();
        let (day_part, clock) = match text.find(':') {
            Some(colon) => text.split_at(text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len()),
            None => (text.as_str(), "0:0"),
        };
        let is_filler = |word: &&str| {
            ["", "t", "at", "mon", "tue", "wed", "thu", "fri", "sat", "sun"].contains(&word.get(..3).unwrap_or(word))
        };
        let day_part =
            day_part.strip_suffix('t').filter(|rest| rest.ends_with(|c: char| c.is_ascii_digit())).unwrap_or(day_part);
        let words: Vec<&str> = day_part.split(['-', '/', '.', ',', ' ']).filter(|word| !is_filler(word)).collect();
        let [a, b, c] = words[..] else { return None };
        let named = |word: &str| MONTHS.iter().position(|month| word.starts_with(month)).map(|month| month as i16 + 1);
        let number = |word: &str| word.parse::<i16>().ok();
        let (year, month, day) = match (named(a), named(b)) {
            _ if a.len() == 4 && number(a).is_some() => (number(a)?, named(b).or(number(b))?, number(c)?),
            (Some(month), _) => (number(c)?, month, number(b)?),
            (_, Some(month)) => (number(c)?, month, number(a)?),
            // Nobody puts the month first with dots.
            _ if day_part.contains('.') => (number(c)?, number(b)?, number(a)?),
            _ => {
                self.note(&self.order_mattered);
                if self.order == DateOrder::DayFirst {
                    (number(c)?, number(b)?, number(a)?)
                } else {
                    (number(c)?, number(a)?, number(b)?)
                }
            }
        };
        let year = match year {
            0..70 => year + 2000,
            70..100 => year + 1900,
            _ => year,
        };
        let date = civil::Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
        Some(date.duration_since(civil::date(1970, 1, 1)).as_secs_f64() + time_of_day(clock)?)
    }
}

/// Seconds after midnight UTC, from the likes of `9:05 pm` and `21:05:03.5+02:00`.
fn time_of_day(clock: &str) -> Option<f64> {
    let (clock, suffix) =
        clock.split_at(clock.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(clock.len()));
    let parts: Vec<f64> = clock.split(':').map(|part| part.replace(',', ".").parse().ok()).collect::<Option<_>>()?;
    let (hour, minute, second) = (*parts.first()?, *parts.get(1)?, parts.get(2).copied().unwrap_or(0.0));
    let (hour, zone) = match suffix.trim().split_at_checked(2) {
        Some(("am", zone)) if hour <= 12.0 => (hour % 12.0, zone),
        Some(("pm", zone)) if hour <= 12.0 => (hour % 12.0 + 12.0, zone),
        _ => (hour, suffix),
    };
    let offset = match zone
        .trim()
        .trim_start_matches("utc")
        .trim_start_matches("gmt")
        .trim_start_matches('z')
        .replace(':', "")
    {
        zone if zone.is_empty() => 0,
        zone if !zone.starts_with(['+', '-']) => return None,
        zone if zone.len() <= 3 => zone.parse::<i16>().ok()? * 60,
        zone => zone.parse::<i16>().ok().map(|zone| zone / 100 * 60 + zone % 100)?,
    };
    (parts.len() <= 3 && hour < 24.0 && minute < 60.0 && second < 61.0)
        .then(|| hour * 3600.0 + (minute - f64::from(offset)) * 60.0 + second)
}

/// If neither reading works, the one that got further was probably the right one.
fn agree<T: PartialEq>(
    a: Result<T, TraceError>,
    b: Result<T, TraceError>,
    ambiguous: TraceError,
) -> Result<T, TraceError> {
    match (a, b) {
        (Ok(a), Ok(b)) if a != b => Err(ambiguous),
        (Ok(value), _) | (_, Ok(value)) => Ok(value),
        (Err(a), Err(b)) => {
            let asks = |error: &TraceError| error.problem.contains("say which");
            Err(if (asks(&b), b.row) > (asks(&a), a.row) { b } else { a })
        }
    }
}
