//! A recording against budgets. The JSON of `gpuprof check` is these structs.

use crate::{Grouping, Measure, Metric, Unit, View, diff::Pair, leaks::Verdict, overview::Row};
use gpuprof_recording::Pool;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    /// Of the largest process's resident memory.
    Peak(u64),
    /// Bytes a second, of the fastest growing process or pool.
    Growth(u64),
    Total(Metric, u64),
    /// How far above the baseline's total it may be, as a fraction.
    Regression(Metric, f64),
}

impl Budget {
    pub fn name(self) -> String {
        match self {
            Self::Peak(_) => "peak".into(),
            Self::Growth(_) => "growth".into(),
            Self::Total(metric, _) => metric.to_string(),
            Self::Regression(metric, _) => format!("{metric} regression"),
        }
    }
}

#[derive(Serialize)]
pub struct Outcome {
    pub name: String,
    pub passed: bool,
    pub unit: Unit,
    pub per_second: bool,
    /// Absent if the recording cannot tell, which fails.
    pub measured: Option<u64>,
    pub limit: Option<u64>,
    pub baseline: Option<u64>,
    pub why_unknown: Option<String>,
    /// The own line that accounts for the largest part of it.
    pub own_line: Option<Row<()>>,
}

impl View<'_> {
    pub fn check(&self, budget: Budget, baseline: Option<&View>) -> Outcome {
        let top = |metric| self.top(metric, Grouping::OwnLine, 1).pop().map(|row| row.group);
        let (unit, measured, limit, line, base) = match budget {
            Budget::Peak(limit) => (
                Unit::Bytes,
                self.most_resident(),
                Ok(limit),
                top(Metric::Memory(Pool::Rss, Measure::Peak)),
                None,
            ),
            Budget::Growth(limit) => {
                let leaks = self.leaks(1);
                let in_processes =
                    leaks.processes.into_iter().map(|it| (it.verdict, it.bytes_per_second, it.sites));
                let all = in_processes
                    .chain(leaks.pools.into_iter().map(|it| (it.verdict, it.bytes_per_second, it.sites)));
                let known = all.filter(|it| it.0 != Verdict::TooShort).map(|(verdict, rate, sites)| {
                    (if verdict == Verdict::FileCache { 0 } else { rate }, sites)
                });
                let (rate, sites) = known.max_by_key(|it| it.0).unzip();
                let rate =
                    rate.ok_or("no growth can be told: it takes a memory lens, and at least 5s".to_owned());
                (
                    Unit::Bytes,
                    rate,
                    Ok(limit),
                    sites.and_then(|mut sites| sites.pop()).map(|row| row.group),
                    None,
                )
            }
            Budget::Total(metric, limit) => {
                (metric.unit(), self.sure_total(metric), Ok(limit), top(metric), None)
            }
            Budget::Regression(metric, allowed) => {
                let base = baseline
                    .map_or(Err("there is none".into()), |baseline| baseline.sure_total(metric))
                    .map_err(|why| format!("in the baseline: {why}"));
                let rows = baseline.map(|baseline| {
                    Pair::new([baseline, self], None).diff(metric, Grouping::OwnLine, usize::MAX).rows
                });
                let worst = rows.into_iter().flatten().find(|row| row.figures.after > row.figures.before);
                let limit = base.clone().map(|base| base.saturating_add((base as f64 * allowed) as u64));
                (metric.unit(), self.sure_total(metric), limit, worst.map(|row| row.group), base.ok())
            }
        };
        // Or renaming a function would turn its budget off.
        let measured =
            if self.is_focused_on_nothing() { Err("--focus matches no frame".into()) } else { measured };
        let measured = self.profile.damage.map_or(measured, |damage| Err(damage.to_string()));
        Outcome {
            name: budget.name(),
            passed: matches!((&measured, &limit), (Ok(measured), Ok(limit)) if measured <= limit),
            unit,
            per_second: matches!(budget, Budget::Growth(_)),
            why_unknown: measured.clone().and(limit.clone()).err(),
            measured: measured.ok(),
            limit: limit.ok(),
            baseline: base,
            own_line: line.filter(|group| group.line.is_some()).map(|group| self.row(group, ())),
        }
    }

    /// The kernel's figure is read ten times a second, and the sampled pages show a shorter spike.
    fn most_resident(&self) -> Result<u64, String> {
        let read = self.profile.gauges.values().map(|gauges| gauges.most_resident);
        let sampled = self
            .profile
            .pools
            .get(&Pool::Rss)
            .into_iter()
            .flat_map(|books| &books.levels)
            .map(|level| level.peak);
        read.chain(sampled).max().ok_or("no process's memory was read: capture with the rss lens".into())
    }

    fn sure_total(&self, metric: Metric) -> Result<u64, String> {
        let (profile, lens) = (self.profile, metric.lens());
        let missing = (!profile.start.has(lens)).then(|| format!("it was made without the {lens} lens"));
        let lapsed = profile
            .first_lapse(lens)
            .map(|_| format!("the {lens} lens was cut back: capture with `--max-overhead off`"));
        let why = missing
            .or(lapsed)
            .or(profile.unavailable(metric))
            .or(profile.damage.map(|damage| damage.to_string()))
            .or(profile.caveats(metric).pop());
        why.map_or(Ok(self.total(metric)), Err)
    }
}
