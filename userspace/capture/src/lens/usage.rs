//! The kernel's own figures for each process's memory and its limits. The source reads those that the other lenses need.

use super::{Lens, LensInfo};
use crate::{event::Reading, process::ProcessTable, recorder::Output};
use gpuprof_recording::{
    Baseline, Limit, Usage,
    extension::{EarlierPeak, HighestRss},
};

pub const LENS: LensInfo =
    LensInfo { names: &[], metrics: Vec::new, start: |_, _, _| Box::new(KernelFigures) };

struct KernelFigures;

impl Lens for KernelFigures {
    fn on_reading(&mut self, reading: &Reading, processes: &ProcessTable, out: &mut Output) {
        let records = &mut out.records;
        match *reading {
            Reading::Usage { time, exec, usage } if let Some(process) = processes.get(exec) => {
                records.record(Usage { time: records.time(time), process: process.id, ..usage });
            }
            Reading::Limit { time, exec, bytes, used, is_cgroup }
                if let Some(process) = processes.get(exec) =>
            {
                records.record(Limit {
                    time: records.time(time),
                    process: process.id,
                    bytes,
                    used,
                    is_cgroup,
                });
            }
            Reading::CpuQuota { time, exec, mut quota } if let Some(process) = processes.get(exec) => {
                (quota.time, quota.process) = (records.time(time), process.id);
                records.record(quota);
            }
            Reading::HighestRss { time, exec, bytes } if let Some(process) = processes.get(exec) => {
                records.record(HighestRss::new(records.time(time), process.id, bytes));
            }
            Reading::Baseline { exec, peak, ref regions } if let Some(process) = processes.get(exec) => {
                records.record(Baseline { process: process.id, regions: regions.clone() });
                records.record(EarlierPeak::new(process.id, peak));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        event::Reading,
        testing::{Script, only},
    };
    use gpuprof_recording::{ProcessId, Record, Usage};

    #[test]
    fn a_reading_goes_to_its_own_process_and_none_to_one_that_has_ended() {
        let mut script = Script::new(&["rss"]);
        let [first, second] = [10, 11].map(|pid| script.start(pid));
        script.end(first);
        for (who, anonymous) in [(first, 1), (second, 2)] {
            let usage = Usage { anonymous, ..Usage::default() };
            script.send(Reading::Usage { time: Script::ORIGIN + 5_000_000, exec: who.exec, usage });
        }
        assert_eq!(
            only!(script.replay(), Record::Usage(it) => (it.time, it.process, it.anonymous)),
            [(5000, ProcessId(1), 2)]
        );
    }
}
