//! Decayed past use, which decides who goes next.

use minicbor::{Decode, Encode};

use crate::{MilliGpus, Span, Time};

const ONE: u128 = 1 << 48;
/// ln 2, scaled by `ONE`.
const LN_2: u128 = 195_103_586_505_167;
/// The average is kept this much finer than milli-GPUs, so that frequent small updates are not rounded away.
const FINENESS: u128 = 1 << 20;

/// The GPUs that one user has held for one team, as an exponential moving average.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Usage {
    #[n(0)]
    average: u64,
    #[n(1)]
    pub held: MilliGpus,
    #[n(2)]
    as_of: Time,
}

/// 2^-(elapsed / half_life), scaled by `ONE`.
fn remaining(elapsed: Span, half_life: Span) -> u128 {
    let half_life = half_life.0.max(1);
    let exponent = LN_2 * u128::from(elapsed.0 % half_life) / u128::from(half_life);
    // The series for e^-x by Horner's rule. With x below ln 2, eight terms are good to one part in a million.
    let fraction = (1..=8).rev().fold(ONE, |rest, term| ONE - exponent * rest / ONE / term);
    fraction >> (elapsed.0 / half_life).min(64)
}

impl Usage {
    fn fine_average(&self, now: Time, half_life: Span) -> u64 {
        if now == self.as_of {
            return self.average;
        }
        let kept = remaining(now - self.as_of, half_life);
        let held = (u128::from(self.held.0) * FINENESS).min(u64::MAX.into());
        ((u128::from(self.average) * kept + held * (ONE - kept)) / ONE) as u64
    }

    /// In GPUs. Not for use in `apply`, which keeps to integers.
    pub fn average(&self, now: Time, half_life: Span) -> f64 {
        self.fine_average(now, half_life) as f64 / (1000 * FINENESS) as f64
    }

    pub(crate) fn advance(&mut self, now: Time, half_life: Span) {
        self.average = self.fine_average(now, half_life);
        self.as_of = now;
    }

    /// Forgets that `gpus` were held for the last `span`.
    pub(crate) fn refund(&mut self, gpus: MilliGpus, span: Span, half_life: Span) {
        let earned = Self { average: 0, held: gpus, as_of: Time::ZERO }.fine_average(Time::ZERO + span, half_life);
        self.average = self.average.saturating_sub(earned);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_halves_with_each_half_life() {
        let day = Span::hours(24);
        let mut usage = Usage { held: MilliGpus::whole(8), ..Usage::default() };
        usage.advance(Time::ZERO + day, day);
        usage.held = MilliGpus::ZERO;
        for (hours, expected) in [(24, 4.0), (36, 8.0_f64.sqrt()), (48, 2.0), (24_000, 0.0)] {
            let average = usage.average(Time::ZERO + Span::hours(hours), day);
            assert!((average - expected).abs() < 1e-4, "{average} after {hours} hours");
        }
    }
}
