//! The cause of a process's growth and its remedy, as sentences without the last full stop.

use super::{GrowingHolder, Growth, PoolGrowth, Verdict};
use crate::{
    Row, file_name,
    snapshot::Holder,
    units::{bytes, counted, time},
};
use gpuprof_recording::snapshot::part;

/// Free memory is mentioned beside a holder if it has this part of the growth.
const NOTABLE_DIVISOR: u64 = 4;

fn gains(holder: &GrowingHolder) -> String {
    let objects = (holder.objects_per_second > 0)
        .then(|| format!(" and {}", counted(holder.objects_per_second, "object")));
    format!(
        "{}, and gains {}{} a second",
        bytes(holder.holder.bytes),
        bytes(holder.bytes_per_second),
        objects.unwrap_or_default()
    )
}

fn holder_cause(holder: &GrowingHolder) -> String {
    let path = &holder.holder.path;
    match (holder.cycle_type(), holder.orphan_type()) {
        (Some(class), _) => format!("Garbage in reference cycles through {class} has {}", gains(holder)),
        (_, Some(class)) => {
            format!("A pile of {class} objects that no variable leads to has {}", gains(holder))
        }
        _ => {
            let shared =
                holder.holder.shared_with.as_ref().map(|other| format!("; {other} holds the same objects"));
            let frames = holder.frames.map(|frames| format!(", in {}", counted(frames, "frame")));
            format!("{path} holds {}{}", gains(holder), frames.or(shared).unwrap_or_default())
        }
    }
}

fn detaches(line: &Option<Row<()>>) -> bool {
    line.as_ref().and_then(|row| row.source.as_ref()).is_some_and(|source| source.contains(".detach("))
}

/// `plain` is the remedy for a holder of no special kind.
fn holder_remedy(holder: &GrowingHolder, stored_at: &Option<Row<()>>, plain: &'static str) -> &'static str {
    match holder.holder.type_name.as_deref() {
        _ if holder.cycle_type().is_some() => "Break the cycle, as with a weakref, or let the collector run",
        _ if holder.orphan_type() == Some("torch.Tensor") => {
            "Native code keeps these tensors, most often in an autograd graph: look for a loss that is kept without .item()"
        }
        _ if holder.orphan_type().is_some() => {
            "Native code keeps these objects, in a container of its own or for want of a Py_DECREF"
        }
        _ if holder.frames.is_some() => {
            "More and more threads or calls stay in that function: see that they end"
        }
        Some("functools._lru_cache_wrapper") => {
            "Give the cache a small maxsize; on a method it keeps every instance too"
        }
        Some("torch.Tensor") if !holder.holder.path.ends_with("[*]") && !detaches(stored_at) => {
            "If it keeps its autograd graph, add .item() or .detach() to what goes into it"
        }
        _ => plain,
    }
}

fn allocator_remedy(allocator: Option<&str>) -> &'static str {
    match allocator {
        Some(part::PYMALLOC) => {
            "A few live objects keep whole arenas: make the temporary objects in smaller batches, or in a child process"
        }
        Some(part::JEMALLOC) => "Set MALLOC_CONF=background_thread:true,dirty_decay_ms:1000",
        Some(part::MIMALLOC) => "Set MIMALLOC_PURGE_DELAY=0, or call mi_collect(true)",
        _ => {
            "Try MALLOC_MMAP_THRESHOLD_=65536 and MALLOC_ARENA_MAX=2, calling malloc_trim(0), or preloading jemalloc"
        }
    }
}

impl PoolGrowth {
    /// What holds the tensors on the device, if that is known.
    pub fn cause(&self) -> Option<String> {
        let growing = self.holder.as_ref()?;
        let holder = Holder { bytes: growing.holder.device_bytes, ..growing.holder.clone() };
        Some(holder_cause(&GrowingHolder { holder, ..growing.clone() }))
    }

    pub fn remedy(&self) -> Option<String> {
        let plain = "Bound it or empty it, or move what it keeps off the device, with .item() or .cpu()";
        Some(holder_remedy(self.holder.as_ref()?, &self.stored_at, plain).into())
    }
}

impl Growth {
    /// What grows beside the first holder, as sentences that each begin with the full stop of the one before.
    fn other_causes(&self) -> String {
        let holders = self
            .other_holders
            .iter()
            .map(|it| format!("{} gains {}/s too", it.holder.path, bytes(it.bytes_per_second)));
        let line = self.native_line.as_ref().map(|row| &row.group);
        let place = line
            .and_then(|it| Some(format!(", most of it made at {}:{}", file_name(&it.file), it.line?)))
            .unwrap_or_default();
        let native = self
            .native_bytes_per_second
            .map(|rate| format!("Another {}/s is native memory{place}", bytes(rate)));
        let parts = self.holder.iter().chain(&self.other_holders).map(|it| it.bytes_per_second);
        let rest = parts.chain(self.native_bytes_per_second).fold(self.bytes_per_second, u64::saturating_sub);
        let free = self.free_bytes_per_second.map(|rate| rate.min(rest));
        let free = free.filter(|&rate| rate > self.bytes_per_second / NOTABLE_DIVISOR);
        let free =
            free.map(|rate| format!("Another {}/s is free memory that the allocator keeps", bytes(rate)));
        holders.chain(native).chain(free).flat_map(|sentence| [". ".into(), sentence]).collect()
    }

    /// When the memory would run out, if that can be said.
    pub fn forecast(&self) -> Option<String> {
        let caveat = "Such growth often levels off: a capture of over a minute tells whether this does";
        self.time_to_limit().or_else(|| self.is_unproven().then(|| caveat.into()))
    }

    fn time_to_limit(&self) -> Option<String> {
        let limit = self.limit.as_ref()?;
        let who = match limit.growing_processes {
            ..=1 => "At this rate it".into(),
            count => format!("At their rates, the {count} processes that grow"),
        };
        let whose = if limit.is_cgroup { "its cgroup's limit" } else { "the machine's memory" };
        Some(format!(
            "{who} would reach {whose}, {}, in {}",
            bytes(limit.bytes),
            time(limit.seconds_left?.saturating_mul(1_000_000))
        ))
    }

    /// What holds the memory, if that is known.
    pub fn cause(&self) -> Option<String> {
        let cache = self.cache.map(|cache| format!("{} caches {}", cache.library, cache.keeps));
        if self.verdict != Verdict::Fragmentation {
            let asker = self.library.as_ref().map(|library| format!("{library} asks for it"));
            let native = (self.is_native && self.is_python)
                .then(|| "It is native memory, outside Python's objects".to_owned());
            let native = native.into_iter().chain(asker).reduce(|first, second| format!("{first}; {second}"));
            if let Some(suspect) = self.holder.as_ref().filter(|_| self.is_native) {
                let (path, class) = (&suspect.holder.path, suspect.item_type.as_deref().unwrap_or_default());
                return Some(format!(
                    "{}. {path} has more and more {class} objects, which may own it",
                    cache.or(native)?
                ));
            }
            return self
                .holder
                .as_ref()
                .map(|holder| holder_cause(holder) + &self.other_causes())
                .or(cache)
                .or(native);
        }
        let kept = match &self.retention {
            Some(it) => format!("The program has freed {} that {} keeps", bytes(it.free), it.allocator),
            None => "The program frees this memory, and the allocator keeps it".into(),
        };
        if let Some(holder) = self.holder.as_ref().filter(|_| self.retention.is_some()) {
            return Some(format!("{kept}. {}, which for now that memory has room for", holder_cause(holder)));
        }
        let pin = cache.or(self.holder.as_ref().map(holder_cause));
        Some(kept + &pin.map(|pin| format!(". {pin}, whose blocks may be what pins it")).unwrap_or_default())
    }

    /// What usually helps.
    pub fn remedy(&self) -> Option<String> {
        if let Some(cache) = self.cache {
            return Some(format!("To bound that, {}", cache.knob));
        }
        let has_line = self.made_at.is_some();
        let remedy = match self.verdict {
            Verdict::Leak if self.is_native && self.holder.is_some() => {
                "See whether bounding that variable stops it"
            }
            Verdict::Leak if let Some(holder) = &self.holder => {
                let plain = match self.has_tensors && !detaches(&self.stored_at) {
                    true => {
                        "Bound it or empty it, or keep less of each tensor, as with .item(), .detach() or .clone()"
                    }
                    false => "Bound it or empty it",
                };
                holder_remedy(holder, &self.stored_at, plain)
            }
            Verdict::Leak if !has_line => return None,
            Verdict::Leak if self.is_native => {
                "Find where that line's memory should be freed, or what keeps its owner"
            }
            Verdict::Leak => {
                "Find what keeps that line's memory alive: a list or dict that only grows, a tensor kept with its graph \
                 (use .item() or .detach()), or a missing free"
            }
            Verdict::Fragmentation => {
                let tuning = allocator_remedy(self.retention.as_ref().map(|it| &*it.allocator));
                // No setting of the allocator stops a variable from growing.
                let variable =
                    self.holder.as_ref().map(|it| &it.holder.path).filter(|it| !it.starts_with('['));
                return Some(variable.map_or(tuning.into(), |path| format!("Bound {path} first. {tuning}")));
            }
            Verdict::WarmUp if self.sites.is_empty() => return None,
            Verdict::WarmUp => {
                "It has levelled off. If the level is too high, these are the lines that took the memory"
            }
            Verdict::FileCache => {
                "These are pages of mapped files, which the kernel takes back when it needs room. Nothing needs doing"
            }
            Verdict::SharedMemory => {
                "Look for segments that are never unmapped, or tensors from DataLoader workers that are kept: clone what you keep"
            }
            Verdict::CopyOnWrite if !self.is_python => {
                "Keep what the workers write apart from what they only read"
            }
            Verdict::CopyOnWrite => {
                "Even reading a Python object writes its reference count, and so copies its page. Keep large datasets in NumPy or \
                 Arrow arrays instead of lists and dicts, and call gc.freeze() before forking"
            }
            Verdict::NoGrowth => return None,
            Verdict::TooShort => {
                "Capture for longer: a verdict takes at least 5s, and a minute is better. From an agent it takes several minutes"
            }
        };
        Some(remedy.into())
    }
}
