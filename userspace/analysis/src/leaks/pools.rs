//! Growth in the `gpu` and `tensor` pools, where every block is seen, and in the tensors that snapshots find on devices.

use super::{
    GrowingHolder, SHORTEST, Site, Verdict, before_teardown,
    on_devices::{self, DeviceLeak},
    process::HOLDER_EXPLAINS,
    trend::{Trend, trend},
};
use crate::{Row, View, pool_stats::Level};
use gpuprof_recording::{Allocator, Ending, Micros, Place, Pool, ProcessId};
use serde::Serialize;

/// If a device's tensors grow at less than this share of its rate, PyTorch's cache is keeping what it cannot reuse.
const TENSORS_GROW_ALONG: f64 = 1.0 / 5.0;

#[derive(Serialize)]
pub struct PoolGrowth {
    pub label: String,
    pub pid: u32,
    #[serde(skip)]
    process: ProcessId,
    pub pool: Pool,
    pub place: String,
    pub on_device: bool,
    pub verdict: Verdict,
    pub observed_us: Micros,
    pub bytes_per_second: u64,
    pub growth: u64,
    pub since_us: Micros,
    /// Until the device is full at this rate, if that is steady and NVML tells which device it is.
    pub seconds_left: Option<u64>,
    /// For tensors on a device, the variable that gains them, and the line that adds to it.
    pub holder: Option<GrowingHolder>,
    pub stored_at: Option<Row<()>>,
    pub sites: Vec<Row<Site>>,
    /// What was held, at each time.
    pub timeline: Vec<(Micros, u64)>,
}

/// The readings can drift through a long step, from its trough to its peak, which looks like a rising floor. But then nothing that
/// is held is old, and the floor stays within the earlier swings. `byte_seconds` is what is held at the end, times its age.
fn is_aliased(points: &[(Micros, f64)], rate: f64, byte_seconds: f64) -> bool {
    let (earlier, later) = points.split_at(points.len() / 2);
    let seconds = later[later.len() - 1].0.saturating_sub(later[0].0) as f64 / 1e6;
    let earlier_peak = earlier.iter().map(|point| point.1).fold(0.0, f64::max);
    // This is half of what a leak in the later half alone would leave.
    byte_seconds < rate * seconds * seconds / 4.0
        && later[later.len() / 2..].iter().any(|point| point.1 < earlier_peak)
}

impl View<'_> {
    /// The fastest growing first. A pool whose frees went unseen is left out.
    pub(super) fn pool_growth(&self, rows: usize) -> Vec<PoolGrowth> {
        let profile = self.profile;
        let pools = [Pool::Tensor, Pool::Gpu].into_iter().filter(|_| profile.losses.gpu_calls == 0);
        let is_sound =
            |(pool, level): &(Pool, &Level)| !profile.lapsed.contains_key(&(pool.lens(), level.process));
        let levels = pools.flat_map(|pool| {
            profile
                .pools
                .get(&pool)
                .into_iter()
                .flat_map(|stats| &stats.levels)
                .map(move |level| (pool, level))
        });
        let mut all: Vec<_> =
            levels.filter(is_sound).map(|(pool, level)| self.growth_at(pool, level, rows)).collect();
        for (&id, history) in &profile.snapshots {
            on_devices::leak(history.states())
                .into_iter()
                .for_each(|leak| self.add_holder(id, leak, &mut all));
        }
        all.sort_by_key(|it| std::cmp::Reverse((it.bytes_per_second > 0, it.pool, it.bytes_per_second)));
        all
    }

    /// If the pool's own verdict is a leak too, a holder that explains it goes with it. Otherwise the holder takes its place.
    fn add_holder(
        &self,
        id: ProcessId,
        DeviceLeak { holder, place, timeline }: DeviceLeak,
        all: &mut Vec<PoolGrowth>,
    ) {
        let stored_at = self.store_line(&holder).map(|group| self.row(group, ()));
        let is_same = |it: &PoolGrowth| {
            (it.process, it.pool, it.on_device) == (id, Pool::Tensor, true)
                && place.as_ref().is_none_or(|place| it.place == *place)
        };
        if let Some(pool) = all.iter_mut().find(|it| is_same(it) && it.verdict == Verdict::Leak) {
            if holder.bytes_per_second as f64 > HOLDER_EXPLAINS * pool.bytes_per_second as f64 {
                (pool.holder, pool.stored_at) = (Some(holder), stored_at);
            }
            return;
        }
        all.retain(|it| !is_same(it));
        let (first, last) = (timeline[0].0, timeline[timeline.len() - 1].0);
        all.push(PoolGrowth {
            label: self.process_label(id),
            pid: self.profile.tables[id].start.pid,
            process: id,
            pool: Pool::Tensor,
            place: place.unwrap_or("several devices".into()),
            on_device: true,
            verdict: Verdict::Leak,
            observed_us: last - first,
            bytes_per_second: holder.bytes_per_second,
            growth: holder.growth,
            since_us: first,
            seconds_left: self.seconds_to_fill(id, holder.bytes_per_second as f64),
            holder: Some(holder),
            stored_at,
            sites: Vec::new(),
            timeline,
        });
    }

    /// `None` unless NVML has the process on just one device.
    fn seconds_to_fill(&self, id: ProcessId, rate: f64) -> Option<u64> {
        let gpu = &self.profile.gpu;
        let mut used = gpu.uses.keys().filter(|key| key.0 == id).map(|key| key.1);
        let reading = gpu.devices.get(&used.next().filter(|_| used.next().is_none())?)?.timeline.last()?;
        Some((reading.memory_total?.saturating_sub(reading.memory_used?) as f64 / rate) as u64)
    }

    fn growth_at(&self, pool: Pool, level: &Level, rows: usize) -> PoolGrowth {
        let (profile, id, info) = (self.profile, level.process, &self.profile.tables[level.process]);
        let is_here = |allocator: &Allocator| allocator.place == level.place;
        let start = info.start.time.max(profile.scope.from);
        let last =
            info.end.map_or(profile.duration, |end| end.time).min(profile.scope.to.unwrap_or(Micros::MAX));
        let has_exited =
            info.end.is_some_and(|end| matches!(end.ending, Ending::Exited(_)) && end.time == last);
        let end = if has_exited {
            before_teardown(self.held_over_time(id, pool, &(start..=last), is_here).into_iter(), start, last)
        } else {
            last
        };
        let quiet = profile.imports.quiet_part(id, start..=last, SHORTEST);
        let period = quiet.as_ref().map_or(start..=end, |quiet| *quiet.start()..=end.min(*quiet.end()));
        let (points, observed_us) =
            (self.held_over_time(id, pool, &period, is_here), last.saturating_sub(start));
        let byte_seconds = self.byte_seconds(id, pool, &period, is_here).unwrap_or(0.0);
        let shape = trend(&points).filter(|_| quiet.is_some());
        let shape = shape.map(|it| {
            if it.is_growing && is_aliased(&points, it.rate, byte_seconds) { Trend::default() } else { it }
        });
        let has_cache = matches!(level.place, Place::Device(Some(device)) if profile.gpu.caches.contains_key(&(id, device)));
        let tensors = || {
            trend(&self.held_over_time(id, Pool::Tensor, &period, is_here))
                .filter(|_| !profile.lapsed.contains_key(&(Pool::Tensor.lens(), id)))
        };
        let verdict = match shape {
            Some(shape)
                if shape.is_growing
                    && pool == Pool::Gpu
                    && has_cache
                    && tensors().is_some_and(|it| it.rate < TENSORS_GROW_ALONG * shape.rate) =>
            {
                Verdict::Fragmentation
            }
            Some(shape) if shape.is_growing => Verdict::Leak,
            Some(shape) if !shape.has_grown => Verdict::NoGrowth,
            Some(shape) if shape.has_levelled => Verdict::WarmUp,
            _ => Verdict::TooShort,
        };
        let shape = shape.unwrap_or_default();
        let rate = if shape.is_growing { shape.rate } else { 0.0 };
        PoolGrowth {
            label: self.process_label(id),
            pid: info.start.pid,
            process: id,
            pool,
            place: level.place.name(),
            on_device: level.place.is_on_device(),
            verdict,
            observed_us,
            bytes_per_second: rate as u64,
            growth: shape.growth as u64,
            since_us: shape.since,
            seconds_left: self
                .seconds_to_fill(id, rate)
                .filter(|_| level.place.is_on_device() && shape.is_steady),
            holder: None,
            stored_at: None,
            sites: self.growing_sites(id, pool, &period, is_here, rows),
            timeline: points.into_iter().map(|(time, bytes)| (time, bytes as u64)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_that_drift_through_a_step_are_no_leak() {
        let every_second =
            |value: fn(f64) -> f64| (0..40).map(|at| (at * 1_000_000, value(at as f64))).collect::<Vec<_>>();
        // Each step of 0.95 s takes 300 MB, and gives it back.
        let steps = every_second(|time| 300e6 * ((time - 19.0) / 0.95).rem_euclid(1.0).min(0.99));
        let steps = &steps[..38];
        let shape = trend(steps).unwrap();
        assert!(shape.is_growing && is_aliased(steps, shape.rate, 300e6 * 0.5), "{shape:?}");
        // The same readings with old blocks are a leak, and so is a buffer that is copied as it grows.
        assert!(!is_aliased(steps, shape.rate, shape.rate * 18.0 * 18.0 / 2.0));
        assert!(!is_aliased(&every_second(|time| 1e7 * time), 1e7, 0.0));
    }
}
