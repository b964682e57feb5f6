//! Describing an unwound stack so that a probe can recognise it: see [`gpuprof_abi::stack_cache`].

use super::{Codes, KnownCode, RawStack, Resolver, StackKey};
use crate::process::{Backing, Process};
use gpuprof_abi::{
    arch::RETURN_SLOT,
    python::Memory,
    stack_cache::{CacheLookup, MAX_CODES, MAX_SLOTS, Shape, mix},
};
use gpuprof_unwind::Frame;
use zerocopy::FromZeros;

/// A launch is recognised by at most this many return addresses and code objects, since each adds to its cost.
const SLOTS_OF_CALL: usize = 24;
const CODES_OF_CALL: usize = 3;

/// At `place`, a stack whose words at `shape` give `hash` is the one with this key.
pub struct CacheEntry {
    pub place: u64,
    pub shape: Shape,
    pub hash: u64,
    pub key: u64,
}

impl StackKey {
    /// The stack that a probe found in the cache, if it did.
    pub fn cached(lookup: &CacheLookup) -> Option<Self> {
        (lookup.hash != 0).then_some(Self(lookup.stack))
    }
}

/// Functions stay, and so does the script itself. What `exec`, an import or a notebook's cell ran is soon freed.
fn is_short_lived(known: &KnownCode, is_outermost: bool) -> bool {
    known.code.name == "<module>" && (!is_outermost || known.code.file.starts_with('<'))
}

/// An installed package's functions stay, whereas a program may compile and drop any other code.
fn is_installed_function(known: &KnownCode) -> bool {
    let file = &known.code.file;
    known.code.name != "<module>"
        && (file.starts_with("<frozen ") || file.contains("-packages/") || file.contains("/lib/python"))
}

/// Both constructors are for the stack that `resolver` last resolved, and give `None` if a probe could not recognise it.
impl CacheEntry {
    /// Names only the innermost native frames. Beyond the first eval loop, the Python frames identify the stack.
    pub fn of_call(
        place: u64,
        key: StackKey,
        resolver: &Resolver,
        raw: &RawStack,
        codes: &Codes,
    ) -> Option<Self> {
        let summary = &resolver.summary;
        let count = summary.iter().position(|frame| frame.is_eval_loop).map_or(summary.len(), |at| at + 1);
        let python: Vec<_> = raw.python.iter().map(|frame| codes.get(frame.code)).collect::<Option<_>>()?;
        let short_lived =
            python.iter().zip(1..).filter(|&(known, depth)| is_short_lived(known, depth == python.len()));
        let checked: Vec<_> = short_lived.take(CODES_OF_CALL).map(|it| &***it.0).collect();
        Self::new(place, key, resolver.native.get(1..count.min(SLOTS_OF_CALL + 1))?, &checked, raw)
    }

    /// Names every native frame, and every code object that may be freed. Any program allocates, whatever its shape.
    pub fn of_allocation(
        key: StackKey,
        resolver: &Resolver,
        process: &Process,
        raw: &RawStack,
        codes: &Codes,
    ) -> Option<Self> {
        // Under a signal's frame lies no return address, and generated code may be replaced in place.
        let is_plain_call = |frame: &Frame| {
            let returns_to = raw.pages.word(frame.stack_pointer.wrapping_sub(RETURN_SLOT));
            returns_to.is_some_and(|address| address.wrapping_sub(frame.address) <= 1)
        };
        let is_in_file = |frame: &Frame| matches!(process.space.find(frame.address), Some(Backing::File(_)));
        let callers = resolver.native.get(1..)?;
        (callers.iter().all(is_plain_call) && resolver.native.iter().all(is_in_file)).then_some(())?;
        let mut checked = Vec::<&KnownCode>::new();
        for frame in &raw.python {
            let known = codes.get(frame.code)?;
            if !is_installed_function(known) && !checked.iter().any(|it| it.id == known.id) {
                checked.push(known);
            }
        }
        Self::new(raw.lookup.place, key, callers, &checked, raw)
    }

    fn new(
        place: u64,
        key: StackKey,
        callers: &[Frame],
        codes: &[&KnownCode],
        raw: &RawStack,
    ) -> Option<Self> {
        // Only where a call pushes its return address does a frame's extent tell where that is.
        (RETURN_SLOT > 0 && callers.len() <= MAX_SLOTS && codes.len() <= MAX_CODES).then_some(())?;
        let (mut shape, mut hash, pointer) = (Shape::new_zeroed(), place, raw.registers.sp);
        for (slot, frame) in shape.slots.iter_mut().zip(callers) {
            *slot = u16::try_from(frame.stack_pointer.checked_sub(pointer)? / 8)
                .ok()
                .filter(|&words| words > 0)?;
            hash = mix(hash, raw.pages.word(pointer + 8 * u64::from(*slot - 1))?);
        }
        for (slot, known) in shape.codes.iter_mut().zip(codes) {
            (*slot, hash) = (known.address, mix(hash, known.id));
        }
        Some(Self { place, shape, hash, key: key.0 })
    }
}
