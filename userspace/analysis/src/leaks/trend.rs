//! Whether a quantity grows.
//!
//! Programs take memory and give it back all the time, so it is the floor that tells: the lowest
//! value in each stretch of time. Medians throughout keep one odd stretch from deciding anything.

use gpuprof_recording::Micros;

const STRETCHES: usize = 16;
const FEWEST_POINTS: usize = 8;
/// Less growth than this, over the later half, is not worth a word.
const LEAST_GROWTH: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    /// Bytes a second, over the later half.
    pub rate: f64,
    /// It was still growing at the end, by more than its own swings explain.
    pub is_growing: bool,
    /// It ended clearly higher than it began.
    pub has_grown: bool,
    pub since: Micros,
    pub growth: f64,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}

/// The slope between each two points.
fn slopes(points: &[(f64, f64)]) -> Vec<f64> {
    let pairs = points.iter().enumerate().flat_map(|(at, a)| points[at + 1..].iter().map(move |b| (a, b)));
    pairs.filter(|(a, b)| b.0 > a.0).map(|(a, b)| (b.1 - a.1) / (b.0 - a.0)).collect()
}

/// `None` with too few points.
pub fn trend(points: &[(Micros, f64)]) -> Option<Trend> {
    if points.len() < FEWEST_POINTS {
        return None;
    }
    let count = STRETCHES.min(points.len());
    let stretch = |index: usize| &points[index * points.len() / count..(index + 1) * points.len() / count];
    let lowest = |index| stretch(index).iter().map(|point| point.1).fold(f64::MAX, f64::min);
    let floors: Vec<_> = (0..count).map(|index| (stretch(index)[0].0 as f64 / 1e6, lowest(index))).collect();
    let later = &floors[count / 2..];
    let (all_slopes, span) = (slopes(later), later[later.len() - 1].0 - later[0].0);
    let agreement =
        all_slopes.iter().map(|&slope| f64::from(i8::from(slope > 0.0) - i8::from(slope < 0.0))).sum::<f64>();
    let (agreement, rate) = (agreement / all_slopes.len().max(1) as f64, median(all_slopes));

    let level = |point: &(f64, f64)| point.1 - rate * point.0;
    let middle = median(later.iter().map(level).collect());
    let scatter = median(later.iter().map(|point| (level(point) - middle).abs()).collect());
    let swing_of = |index| {
        let levels = || stretch(index).iter().map(|&(time, value)| level(&(time as f64 / 1e6, value)));
        levels().fold(f64::MIN, f64::max) - levels().fold(f64::MAX, f64::min)
    };
    let noise =
        (5.0 * scatter).max(median((count / 2..count).map(swing_of).collect()) / 4.0).max(LEAST_GROWTH);
    let last_rate = median(slopes(&floors[count - count.div_ceil(4).max(3)..]));
    let growth = median(floors[count - 3..].iter().map(|point| point.1).collect()) - floors[0].1;
    let start = floors.iter().rposition(|point| point.1 <= floors[0].1 + growth / 50.0).unwrap_or(0);
    Some(Trend {
        rate,
        is_growing: rate * span > noise && agreement >= 0.7 && last_rate > rate / 3.0,
        has_grown: growth > 2.0 * noise,
        since: stretch(start)[0].0,
        growth,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: f64 = (1 << 20) as f64;

    /// A minute of a shape in MiB, under churn of up to `churn` MiB that differs with the seed.
    fn of(shape: impl Fn(f64) -> f64, churn: f64, seed: u64) -> Trend {
        let mut state = seed;
        let mut random = || {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 40) as f64 / (1 << 24) as f64
        };
        let points: Vec<_> = (0..600)
            .map(|at| (at * 100_000, (500.0 + shape(at as f64 / 10.0) + churn * random()) * MIB))
            .collect();
        trend(&points).unwrap()
    }

    #[test]
    fn shapes_are_told_apart_under_churn() {
        for seed in 0..200 {
            let kind = |trend: Trend| (trend.is_growing, trend.has_grown);
            assert_eq!(kind(of(|_| 0.0, 80.0, seed)), (false, false));
            assert_eq!(kind(of(|time| (10.0 * time).min(200.0), 80.0, seed)), (false, true));
            assert_eq!(kind(of(|time| (10.0 * time).min(430.0), 0.0, seed)), (false, true));
            assert_eq!(kind(of(|time| if time > 45.0 { 300.0 } else { 0.0 }, 1.0, seed)), (false, true));
            let leak = of(|time| 2.0 * (time - 15.0).max(0.0), 80.0, seed);
            assert!(leak.is_growing && (leak.rate / MIB - 2.0).abs() < 0.4, "{leak:?}");
        }
    }

    #[test]
    fn a_slow_leak_is_dated() {
        let leak = of(|time| 0.1 * (time - 20.0).max(0.0), 0.0, 0);
        assert!(leak.is_growing && (15_000_000..25_000_000).contains(&leak.since), "{leak:?}");
    }
}
