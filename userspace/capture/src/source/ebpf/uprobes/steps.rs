//! Keeping the `steps` lens's probes in each process, and their cost within a budget.
//!
//! Each group of hooks has a token bucket. Time fills it, and hits empty it. Once it is empty the group comes out, and it goes
//! back in when the bucket is full. So even a job of tiny operators is seen for many steps in a row.

use super::{
    Worker,
    links::{Link, Program},
    safety,
    sites::Batch,
    torch,
};
use crate::{
    Error, Options,
    event::Event,
    now,
    process::Module,
    source::ebpf::probes::{Probes, Table},
};
use gpuprof_abi::steps::{Group, Hook, Spell};
use gpuprof_recording::{ProcessId, extension::category};
use rustc_hash::FxHashMap;
use std::{
    sync::{Arc, Weak},
    time::Duration,
};

/// In nanoseconds, as are the next two. It is of a trap, with the hashing of some forty frames at every other one.
const COST_OF_A_HIT: f64 = 2000.0;
const FULL_BUCKET: f64 = 100e6;
const LOOK_PERIOD: u64 = 250_000_000;
/// The share of one thread's time that each group may take in the long run.
const ALLOWED_SHARE: f64 = 0.01;

type Hooks = Arc<[(Hook, u64)]>;

/// One group of hooks in one process.
struct Probed {
    process: ProcessId,
    files: Vec<(Arc<Module>, Hooks)>,
    links: Vec<Link>,
    is_paused: bool,
    bucket: f64,
    hits: u64,
}

pub struct StepProbes {
    spells: Table<u32, Spell>,
    spell_count: u64,
    is_capped: bool,
    looked: u64,
    hooks: FxHashMap<u32, (Weak<Module>, Hooks)>,
    probed: FxHashMap<(u32, Group), Probed>,
}

impl StepProbes {
    /// `None` without the lens.
    pub fn open(probes: &mut Probes, options: &Options) -> Result<Option<Self>, Error> {
        if !options.probes_named(category::LENS) {
            return Ok(None);
        }
        Ok(Some(Self {
            spells: Table::open(probes, "SPELLS")?,
            spell_count: 0,
            is_capped: options.max_overhead.is_some(),
            looked: now(),
            hooks: FxHashMap::default(),
            probed: FxHashMap::default(),
        }))
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.probed.keys().map(|key| key.0)
    }

    pub fn are_all_in(&self) -> bool {
        !self.probed.values().any(|probed| probed.is_paused)
    }

    pub fn time_to_next(&self) -> Option<Duration> {
        (self.is_capped && !self.probed.is_empty())
            .then(|| Duration::from_nanos((self.looked + LOOK_PERIOD).saturating_sub(now())))
    }

    fn begin_spell(&mut self, (pid, group): (u32, Group)) {
        self.spell_count += 1;
        self.spells.set(group.key(pid), Spell { number: self.spell_count, hits: 0 });
    }

    fn entry(&mut self, key: (u32, Group), process: ProcessId) -> &mut Probed {
        if !self.probed.contains_key(&key) {
            self.begin_spell(key);
        }
        self.probed.entry(key).or_insert_with(|| Probed {
            process,
            files: Vec::new(),
            links: Vec::new(),
            is_paused: false,
            bucket: FULL_BUCKET,
            hits: 0,
        })
    }
}

impl Worker {
    pub(super) fn probe_steps(
        &mut self,
        pid: u32,
        process: ProcessId,
        modules: &[Arc<Module>],
    ) -> Option<()> {
        // Uprobes outlast an exec, but the new program is another process to the recording.
        if self.steps.as_ref()?.probed.iter().any(|(key, it)| key.0 == pid && it.process != process) {
            self.remove_steps(pid);
        }
        for module in modules.iter().filter(|module| module.answers()) {
            let find = || (Arc::downgrade(module), torch::find(module).into());
            let hooks = self.steps.as_mut()?.hooks.entry(module.id).or_insert_with(find).1.clone();
            if !hooks.is_empty() && safety::hazard(&self.kernel, pid, modules).is_some() {
                self.report_step_gap(
                    process,
                    "steps are not marked, since this process can have no probes".into(),
                );
                return None;
            }
            for &group in Group::ALL.iter().filter(|&&group| hooks.iter().any(|it| it.0.group() == group)) {
                let probed = self.steps.as_mut()?.entry((pid, group), process);
                if !probed.files.iter().any(|file| file.0.id == module.id) {
                    probed.files.push((module.clone(), hooks.clone()));
                    let index = probed.files.len() - 1;
                    self.link_file((pid, group), index);
                }
            }
        }
        Some(())
    }

    fn link_file(&mut self, key @ (pid, group): (u32, Group), index: usize) -> Option<()> {
        // A process that has exited may have passed its pid on to a stranger.
        self.tracked.get(pid).filter(|_| !self.closer.is_overloaded())?;
        let probed = self.steps.as_mut()?.probed.get_mut(&key).filter(|it| !it.is_paused)?;
        let (module, hooks) = &probed.files[index];
        let points =
            hooks.iter().filter(|it| it.0.group() == group).map(|&(hook, offset)| (offset, hook as u64));
        let batch = Batch { program: Program::STEP_ENTRY, points: points.collect() };
        let error = self.linker.attach(pid, &module.file, &[batch], &mut probed.links).err()?;
        let (process, text) =
            (probed.process, format!("the steps lens could not probe {}: {error}", module.name()));
        self.tracked.get(pid).map(|_| self.report_step_gap(process, text))
    }

    fn report_step_gap(&self, process: ProcessId, text: String) {
        self.report(Event::Gap { process: Some(process), lens: category::LENS.into(), text });
    }

    fn unlink_steps(&mut self, key @ (pid, group): (u32, Group)) -> Option<()> {
        let steps = self.steps.as_mut()?;
        let probed = steps.probed.get_mut(&key)?;
        steps.spells.remove(group.key(pid));
        probed.links.drain(..).for_each(|link| self.closer.close(link));
        Some(())
    }

    pub(super) fn remove_group(&mut self, key: (u32, Group)) -> Option<()> {
        self.unlink_steps(key);
        self.steps.as_mut()?.probed.remove(&key).map(drop)
    }

    pub(super) fn remove_steps(&mut self, pid: u32) -> Option<()> {
        Group::ALL.iter().for_each(|&group| _ = self.remove_group((pid, group)));
        self.steps.as_mut()?.hooks.retain(|_, (module, _)| module.strong_count() > 0);
        Some(())
    }

    pub(super) fn pace_steps(&mut self) -> Option<()> {
        let steps = self.steps.as_mut().filter(|steps| steps.time_to_next() == Some(Duration::ZERO))?;
        let elapsed = (now() - std::mem::replace(&mut steps.looked, now())) as f64;
        for key @ (pid, group) in steps.probed.keys().copied().collect::<Vec<_>>() {
            let steps = self.steps.as_mut()?;
            let probed = steps.probed.get_mut(&key)?;
            let hits = steps.spells.get(group.key(pid)).map_or(0, |spell| spell.hits);
            let spent = hits.saturating_sub(std::mem::replace(&mut probed.hits, hits)) as f64 * COST_OF_A_HIT;
            self.pacing.iter_mut().for_each(|pacing| pacing.cost.add_other(spent));
            probed.bucket = (probed.bucket + ALLOWED_SHARE * elapsed - spent).min(FULL_BUCKET);
            let (process, files) = (probed.process, probed.files.len());
            if !probed.is_paused && probed.bucket < 0.0 {
                probed.is_paused = true;
                self.unlink_steps(key);
                self.report_step_gap(process, paused(group).into());
            } else if probed.is_paused && probed.bucket == FULL_BUCKET {
                probed.is_paused = false;
                (0..files).for_each(|index| _ = self.link_file(key, index));
                self.steps.as_mut()?.begin_spell(key);
            }
        }
        Some(())
    }
}

fn paused(group: Group) -> &'static str {
    match group {
        Group::Marks => {
            "steps and ranges came too fast to be marked all the time; `--max-overhead off` marks them all"
        }
        Group::Layers => {
            "layers came too fast for every call of a model to be marked; `--max-overhead off` marks them all"
        }
        Group::Graph => {
            "operators came too fast for all backward work to be tied to its forward; `--max-overhead off` ties it all"
        }
    }
}
