//! Looking a stack up in the cache, at a tenth of the cost of sending it: see [`gpuprof_abi::stack_cache`].

use crate::{
    maps::Lookup,
    memory::{User, opaque},
    python::{INTERPRETERS, find_thread_state},
};
use aya_ebpf::{
    helpers::generated::bpf_probe_read_user,
    macros::map,
    maps::{HashMap, LruHashMap},
};
use gpuprof_abi::{
    event::ExecId,
    python::{CodeFields, Interpreter, Walk},
    stack_cache::{CacheLookup, Shape, Shapes, mix},
};

/// By place. Userspace fills both, and sets their sizes.
#[map]
static SHAPES: HashMap<u64, Shapes> = HashMap::with_max_entries(1, 0);
/// From a hash to userspace's key for the stack.
#[map]
static KNOWN_STACKS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(1, 0);

const WORDS: usize = 128;
const BYTES: u64 = 8 * WORDS as u64;
const FRAMES_AT_ONCE: usize = 16;
const MAX_FRAMES: usize = 512;

/// A thread's scratch space. A read costs about the same for a block as for a word, and frames lie close together.
#[repr(C)]
pub struct Scratch {
    pub lookup: CacheLookup,
    /// The address of the block that is held; 0 if a read has failed.
    start: u64,
    block: [u64; WORDS],
    frame: u64,
    hash: u64,
}

impl Scratch {
    /// A hash of `seed` and the current thread's Python frames; 0 if they cannot all be read.
    #[inline(always)]
    pub fn place(&mut self, exec: ExecId, seed: u64) -> u64 {
        (self.start, self.hash) = (0, mix(seed, exec.into()));
        if hash_python_stack(self, exec) == 0 { 0 } else { self.hash }
    }

    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        let start = address & !(BYTES - 1);
        if start != self.start {
            // SAFETY: the helper writes at most the destination's size, and fails on a bad source instead of faulting.
            let failed = unsafe {
                bpf_probe_read_user(self.block.as_mut_ptr().cast(), BYTES as u32, start as *const _)
            } != 0;
            self.start = if failed { 0 } else { start };
        }
        self.block.get(opaque(address % BYTES / 8)).copied().filter(|_| self.start != 0)
    }
}

/// Fills in `scratch.lookup`, for a thread whose registers and event hash to `seed`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn look_up_stack(scratch: *mut Scratch, exec: ExecId, seed: u64, stack_pointer: u64) -> u32 {
    // SAFETY: the verifier lets a global function be given only null or a valid pointer.
    let Some(scratch) = (unsafe { scratch.as_mut() }) else { return 0 };
    let place = scratch.place(exec, seed);
    scratch.lookup = CacheLookup { place, hash: 0, stack: 0 };
    if place == 0 {
        return 0;
    }
    let Some(known) = SHAPES.value(place) else { return 0 };
    for (index, shape) in known.shapes.iter().enumerate() {
        // Folded into the loop's own bound, this is more than Linux 6.1's verifier can follow.
        if index >= opaque(known.count) {
            break;
        }
        let hash = hash_shape(scratch, shape, exec, stack_pointer);
        if let Some(&stack) = KNOWN_STACKS.value(hash) {
            scratch.lookup = CacheLookup { place, hash, stack };
            break;
        }
    }
    0
}

/// Returns 0 unless every frame was read.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_python_stack(scratch: *mut Scratch, exec: ExecId) -> u32 {
    // SAFETY: the verifier lets a global function be given only null or a valid pointer.
    let Some(scratch) = (unsafe { scratch.as_mut() }) else { return 0 };
    let Some(interpreter) = INTERPRETERS.value(exec) else { return 1 };
    let state = find_thread_state(interpreter);
    if state == 0 {
        return 1;
    }
    let Some(walk) = Walk::start(&interpreter.layout, &User, state) else { return 0 };
    scratch.frame = walk.next;
    for _ in 0..MAX_FRAMES / FRAMES_AT_ONCE {
        if hash_python_frames(scratch, interpreter) == 0 {
            break;
        }
    }
    u32::from(scratch.frame == 0)
}

/// Returns 1 if more follow.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_python_frames(scratch: *mut Scratch, interpreter: *const Interpreter) -> u32 {
    for _ in 0..FRAMES_AT_ONCE {
        if hash_python_frame(scratch, interpreter) == 0 {
            return 0;
        }
    }
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_python_frame(scratch: *mut Scratch, interpreter: *const Interpreter) -> u32 {
    // SAFETY: the verifier lets a global function be given only null or a valid pointer.
    let Some(scratch) = (unsafe { scratch.as_mut() }).filter(|scratch| scratch.frame != 0) else { return 0 };
    // SAFETY: the same holds for this pointer.
    let Some(Interpreter { layout, module_call, .. }) = (unsafe { interpreter.as_ref() }) else { return 0 };
    let frame = scratch.frame;
    let Some(instruction) = scratch.word(frame.wrapping_add(layout.frame_instruction.into())) else {
        return 0;
    };
    let Some(back) = scratch.word(frame.wrapping_add(layout.frame_back.into())) else { return 0 };
    let Some(code) = scratch.word(frame.wrapping_add(layout.frame_code.into())) else { return 0 };
    (scratch.hash, scratch.frame) = (mix(mix(scratch.hash, code & !7), u64::from(instruction as u32)), back);
    // A model's layers run the same code.
    if code & !7 == *module_call {
        let Some(module) = scratch.word(frame.wrapping_add(layout.frame_locals.into())) else { return 0 };
        scratch.hash = mix(scratch.hash, module);
    }
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_shape(
    scratch: *mut Scratch,
    shape: *const Shape,
    exec: ExecId,
    stack_pointer: u64,
) -> u64 {
    // SAFETY: the verifier lets a global function be given only null or a valid pointer.
    let Some(scratch) = (unsafe { scratch.as_mut() }) else { return 0 };
    // SAFETY: the same holds for this pointer.
    let Some(shape) = (unsafe { shape.as_ref() }) else { return 0 };
    let mut hash = scratch.lookup.place;
    for &slot in shape.slots.iter().take_while(|&&slot| slot != 0) {
        hash = mix(hash, stack_word(scratch, stack_pointer.wrapping_add(8 * u64::from(slot - 1))));
    }
    for &code in shape.codes.iter().take_while(|&&code| code != 0) {
        hash = mix(hash, code_id(exec, code));
    }
    hash
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn stack_word(scratch: *mut Scratch, address: u64) -> u64 {
    // SAFETY: the verifier lets a global function be given only null or a valid pointer.
    unsafe { scratch.as_mut() }.and_then(|scratch| scratch.word(address)).unwrap_or(0)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn code_id(exec: ExecId, code: u64) -> u64 {
    let Some(Interpreter { layout, .. }) = INTERPRETERS.value(exec) else { return 0 };
    CodeFields::read(layout, &User, code).map_or(0, |fields| fields.id(layout, &User, code))
}
