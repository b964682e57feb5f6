//! Whether a quantity grows.
//!
//! Programs take memory and give it back all the time, so it is the floor that tells: the lowest
//! value in each stretch of time. Medians throughout keep one odd stretch from deciding anything.

use gpuprof_recording::Micros;

const STRETCHES: usize = 16;
const FEWEST_POINTS: usize = 8;
/// Less growth than this, over the later half, is not worth a word.
const LEAST_GROWTH: f64 = (1 << 20) as f64;
/// The floor is rising if the [`agreement`] of its slopes is this high, and relentless if it is this high from the start.
const RISING: f64 = 0.7;
const RELENTLESS: f64 = 0.97;
/// Growth must be this many times the floor's scatter around its line, and this share of the swings above the floor.
const SCATTERS: f64 = 5.0;
const SHARE_OF_SWING: f64 = 0.25;
/// The last quarter must keep this share of the rate. Otherwise it is levelling off.
const STILL_GOING: f64 = 1.0 / 3.0;
/// Growth is steady if the last quarter's rate, and that of all the time since it began, are within this factor of its rate.
const STEADY_FACTOR: f64 = 1.35;
/// A single rise with this share of the growth is one step, such as a buffer that was allocated late.
const ONE_STEP: f64 = 0.8;
/// Growth is dated from when the floor had risen by this share of it.
const ONSET: f64 = 0.02;
/// A leak that comes in steps has at least this many.
const FEWEST_STEPS: usize = 3;
/// Its rate is that of all of them, unless that is this many times the later half's, as after a warm-up.
const WARM_UP_FACTOR: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    /// Bytes a second, over the later half.
    pub rate: f64,
    /// It was still growing at the end, by more than its own swings explain.
    pub is_growing: bool,
    /// It ended clearly higher than it began.
    pub has_grown: bool,
    /// It has now been flat for longer than it ever paused while it grew.
    pub has_levelled: bool,
    /// It grows as fast in the last quarter as before, so that it can be carried forward.
    pub is_steady: bool,
    /// The most that its floor fell from any earlier height.
    pub deepest_fall: f64,
    pub since: Micros,
    pub growth: f64,
}

pub(super) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}

/// The slope between each two points.
pub(super) fn slopes(points: &[(f64, f64)]) -> Vec<f64> {
    let pairs = points.iter().enumerate().flat_map(|(at, a)| points[at + 1..].iter().map(move |b| (a, b)));
    pairs.filter(|(a, b)| b.0 > a.0).map(|(a, b)| (b.1 - a.1) / (b.0 - a.0)).collect()
}

fn mean_rate(points: &[(f64, f64)]) -> f64 {
    let (first, last) = (points[0], points[points.len() - 1]);
    (last.1 - first.1) / (last.0 - first.0).max(0.1)
}

/// From -1 if all fall to 1 if all rise.
pub(super) fn agreement(slopes: &[f64]) -> f64 {
    slopes.iter().map(|&slope| f64::from(i8::from(slope > 0.0) - i8::from(slope < 0.0))).sum::<f64>()
        / slopes.len().max(1) as f64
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
    let (is_rising, rate) = (agreement(&all_slopes) >= RISING, median(all_slopes));

    let level = |point: &(f64, f64)| point.1 - rate * point.0;
    let middle = median(later.iter().map(level).collect());
    let scatter = median(later.iter().map(|point| (level(point) - middle).abs()).collect());
    let swing_of = |index| {
        let levels = || stretch(index).iter().map(|&(time, value)| level(&(time as f64 / 1e6, value)));
        levels().fold(f64::MIN, f64::max) - levels().fold(f64::MAX, f64::min)
    };
    // A floor that rises at every single stretch is no accident, however little and whatever swings above it.
    let swing = median((count / 2..count).map(swing_of).collect());
    let noise = (SCATTERS * scatter).max(if agreement(&slopes(&floors)) > RELENTLESS {
        LEAST_GROWTH / 4.0
    } else {
        LEAST_GROWTH.max(SHARE_OF_SWING * swing)
    });
    let last_rate = median(slopes(&floors[count - count.div_ceil(4).max(3)..]));
    let growth = median(floors[count - 3..].iter().map(|point| point.1).collect()) - floors[0].1;
    let start = floors.iter().rposition(|point| point.1 <= floors[0].1 + ONSET * growth).unwrap_or(0);

    // A leak may come in steps, with nothing in between.
    let step = LEAST_GROWTH.max(swing / 2.0);
    let rises: Vec<_> = (1..count)
        .filter(|&at| floors[at].1 > floors[..at].iter().map(|point| point.1).fold(f64::MIN, f64::max) + step)
        .collect();
    let longest_pause = rises.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
    let has_levelled = rises.last().is_none_or(|last| count - last > (longest_pause + 1).max(count / 8));
    let never_falls = floors.windows(2).all(|pair| pair[1].1 > pair[0].1 - step);
    let is_stepping = rises.len() >= FEWEST_STEPS && longest_pause > 1 && !has_levelled && never_falls;
    let largest_rise = later.windows(2).map(|pair| pair[1].1 - pair[0].1).fold(0.0, f64::max);
    let is_one_step = largest_rise > ONE_STEP * (later[later.len() - 1].1 - later[0].1);
    let is_climbing = rate * span > noise && is_rising && last_rate > STILL_GOING * rate && !is_one_step;
    let is_near_rate = |other: f64| (rate / STEADY_FACTOR..rate * STEADY_FACTOR).contains(&other);
    let falls = floors.iter().scan(f64::MIN, |highest, point| {
        *highest = point.1.max(*highest);
        Some(*highest - point.1)
    });
    let stepping_rate =
        mean_rate(if mean_rate(&floors) > WARM_UP_FACTOR * mean_rate(later) { later } else { &floors });
    Some(Trend {
        is_steady: is_climbing
            && is_near_rate(last_rate)
            && is_near_rate(mean_rate(&floors[start.min(count / 2)..])),
        deepest_fall: falls.fold(0.0, f64::max),
        rate: if is_stepping && !is_climbing { stepping_rate } else { rate },
        is_growing: is_climbing || is_stepping,
        has_grown: growth > 2.0 * LEAST_GROWTH.max(SHARE_OF_SWING * swing)
            && (growth > 2.0 * noise || never_falls),
        has_levelled,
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
    fn steps_are_growth_until_they_stop() {
        let stairs = |time: f64| 20.0 * (time / 17.0).floor();
        assert!(of(stairs, 0.0, 0).is_growing);
        let stopped = of(|time| stairs(3.0 * time.min(20.0)), 0.0, 0);
        assert!(!stopped.is_growing && stopped.has_grown && stopped.has_levelled, "{stopped:?}");
    }

    #[test]
    fn a_warm_up_is_no_part_of_the_steps_rate() {
        let stairs = of(|time| (20.0 * time).min(340.0) + 8.0 * (time / 14.0).floor(), 0.0, 0);
        assert!(stairs.is_growing && (0.4..0.9).contains(&(stairs.rate / MIB)), "{stairs:?}");
    }

    #[test]
    fn only_a_straight_line_is_steady() {
        assert!(of(|time| 2.0 * (time - 15.0).max(0.0), 10.0, 0).is_steady);
        let slowing = of(|time| 100.0 * time.sqrt().sqrt(), 0.0, 0);
        assert!(slowing.is_growing && !slowing.is_steady, "{slowing:?}");
        assert!(!of(|time| 20.0 * (time / 17.0).floor(), 0.0, 0).is_steady);
    }

    #[test]
    fn a_slow_leak_is_dated() {
        let leak = of(|time| 0.1 * (time - 20.0).max(0.0), 0.0, 0);
        assert!(leak.is_growing && (15_000_000..25_000_000).contains(&leak.since), "{leak:?}");
    }
}
