//! Giving each action a stack that the recorder knows.

use crate::{
    Options,
    event::Request,
    process::{Module, Process},
    recorder::Output,
    stack::{CacheEntry, Codes, Context, KnownCode, MAX_GENERATED, RawFrame, RawStack, Resolver, StackKey},
};
use gpuprof_abi::{
    allocation::Function,
    cuda,
    event::{Action, Allocation, FailedAllocation},
    stack_cache::CacheLookup,
};
use gpuprof_recording::marker;

pub struct Stacks {
    resolver: Resolver,
    pub codes: Codes,
    keeps_kernel_frames: bool,
}

/// Whether the thread's registers are those of just after a call, and not of an instruction that is about to run. For a
/// jump to a bad address, this first steps back to the caller.
fn is_after_call(action: &Action, raw: &mut RawStack) -> bool {
    match action {
        // These come from return probes, but for `operator new`, which has none.
        Action::Allocation(Allocation { function, .. })
        | Action::FailedAllocation(FailedAllocation { function, .. }) => *function != Function::New,
        Action::CudaCall(call) => !cuda::Request(call.request).has(cuda::Request::ENTRY_ONLY),
        Action::Signal(signal) => signal.number == libc::SIGSEGV as u32 && raw.undo_wild_call(signal.address),
        _ => false,
    }
}

impl Stacks {
    pub fn new(options: &Options) -> Self {
        Self {
            resolver: Resolver::default(),
            codes: Codes::default(),
            keeps_kernel_frames: options.thorough_names,
        }
    }

    pub fn add_code(&mut self, known: KnownCode, out: &mut Output) {
        if self.codes.is_full() {
            out.requests.push_back(Request::ForgetCodes(self.codes.age()));
        }
        if !self.codes.add(known) {
            out.records.notice(format!(
                "over {MAX_GENERATED} functions were compiled from strings, so any more are shown as {}",
                marker::UNKNOWN_PYTHON
            ));
        }
    }

    pub fn resolve(
        &mut self,
        action: &Action,
        process: &Process,
        raw: Option<&mut RawStack>,
        out: &mut Output,
    ) -> StackKey {
        if let Action::FirstCall(call) = action {
            return self.of_function(call.code, out);
        }
        let lookup = match (action, &raw) {
            (Action::CudaCall(call), _) => call.lookup,
            (Action::Allocation(_), Some(raw)) => raw.lookup,
            _ => CacheLookup::default(),
        };
        if let Some(cached) = StackKey::cached(&lookup) {
            if out.records.knows(cached) {
                return cached;
            }
            out.requests.push_back(Request::UncacheStack { hash: lookup.hash });
            return StackKey::LOST;
        }
        // A mark needs only its Python frames, which its lens keeps.
        let Some(raw) = raw.filter(|_| !matches!(action, Action::Mark(_))) else { return StackKey::LOST };
        if !self.keeps_kernel_frames {
            raw.kernel.clear();
        }
        let after_call = is_after_call(action, raw);
        let mut key = self.resolver.resolve(process, raw, after_call, &self.codes);
        let recurs = out.records.knows(key);
        out.records.stack(key, || self.resolver.frames(process, raw, &self.codes));
        if let Some(module) = &raw.module {
            key = out.records.within(key, Context::Module(module.clone()));
        }
        let entry = match action {
            _ if lookup.place == 0 || !raw.is_whole() => None,
            Action::CudaCall(_) => CacheEntry::of_call(lookup.place, key, &self.resolver, raw, &self.codes),
            // Most of an import's stacks come only once.
            _ if recurs => CacheEntry::of_allocation(key, &self.resolver, process, raw, &self.codes),
            _ => None,
        };
        out.requests.extend(entry.map(|entry| Request::CacheStack(entry.into())));
        key
    }

    /// A stack of one Python function, on the line that defines it.
    fn of_function(&self, code: u64, out: &mut Output) -> StackKey {
        let known = self.codes.get(code);
        let key = StackKey::of_function(known.map_or(0, |known| known.id));
        let frame = known.map_or(RawFrame::Marker(marker::UNKNOWN_PYTHON), |known| RawFrame::Python {
            code: known.clone(),
            offset: -1,
        });
        out.records.stack(key, || vec![frame]);
        key
    }

    /// In the stack that was last unwound, the file whose code called the innermost function.
    pub fn last_caller<'a>(&self, process: &'a Process) -> Option<&'a Module> {
        self.resolver.caller(process)
    }

    /// For the next file of a spool, which knows no stack. Code objects that it does not use are forgotten after it.
    pub fn start_over(&mut self, out: &mut Output) {
        self.codes.forget_generated();
        out.requests.extend([Request::ForgetCodes(self.codes.age()), Request::ClearStackCache]);
    }
}
