//! Memory and the devices over time, for charts.

use crate::{Unit, View};
use gpuprof_recording::{Micros, Pool};
use serde::Serialize;

#[derive(Serialize)]
pub struct Curve {
    pub name: String,
    /// A count is a percentage.
    pub unit: Unit,
    pub points: Vec<(Micros, u64)>,
}

impl View<'_> {
    /// Each is for all the processes in scope. One that is zero throughout is left out.
    pub fn curves(&self) -> Vec<Curve> {
        let profile = self.profile;
        // The highest of each stretch, or a short peak would be missed.
        let fine = self.tree_timeline(2400);
        let highest = fine.chunks(10).filter_map(|stretch| stretch.iter().max_by_key(|point| point.rss));
        let resident = highest.map(|point| (point.time_us, point.rss)).collect();
        let mut curves = vec![Curve { name: "RSS".into(), unit: Unit::Bytes, points: resident }];
        for (pool, name) in [(Pool::Heap, "heap"), (Pool::Tensor, "tensors"), (Pool::Gpu, "CUDA memory")] {
            let snapshots = profile.pools.get(&pool).into_iter().flat_map(|books| &books.snapshots);
            let sure = snapshots
                .filter(|snapshot| profile.first_lapse(pool.lens()).is_none_or(|lapse| snapshot.0 < lapse));
            let points = sure
                .map(|(time, held)| (*time, held.iter().fold(0u64, |sum, it| sum.saturating_add(it.bytes))));
            let name = format!(
                "{name}{}",
                profile.first_lapse(pool.lens()).map_or("", |_| ", until its lens was cut back")
            );
            curves.push(Curve { name, unit: Unit::Bytes, points: points.collect() });
        }
        for (index, log) in &profile.gpu.devices {
            let busy =
                log.timeline.iter().filter_map(|reading| Some((reading.time, reading.utilisation?.into())));
            curves.push(Curve {
                name: format!("GPU {index} busy"),
                unit: Unit::Count,
                points: busy.collect(),
            });
        }
        curves.retain(|curve| curve.points.iter().any(|point| point.1 > 0));
        curves
    }
}
