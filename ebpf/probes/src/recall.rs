//! Knowing a stack again, at a tenth of the cost of sending it: see [`gpuprof_abi::recall`].

use crate::{
    memory::{User, opaque},
    python::{INTERPRETERS, find_thread_state},
};
use aya_ebpf::{helpers::generated::bpf_probe_read_user, macros::map, maps::LruHashMap};
use gpuprof_abi::{
    python::{CodeFields, Interpreter, Walk},
    recall::{Recall, Shape, Shapes, mix},
};

/// By place. Userspace fills both, and sets their sizes.
#[map]
static SHAPES: LruHashMap<u64, Shapes> = LruHashMap::with_max_entries(1, 0);
/// From a hash to userspace's key for the stack.
#[map]
static KNOWN_STACKS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(1, 0);

const WORDS: usize = 128;
const BYTES: u64 = 8 * WORDS as u64;
const FRAMES_AT_ONCE: usize = 16;
const MAX_FRAMES: usize = 512;

/// A thread's scratch space. A read costs about the same for a block as for a word, and frames lie close together.
#[repr(C)]
pub struct Memo {
    pub recall: Recall,
    /// The address of the block that is held; 0 if a read has failed.
    start: u64,
    block: [u64; WORDS],
    frame: u64,
    hash: u64,
}

impl Memo {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        let start = address & !(BYTES - 1);
        if start != self.start {
            let failed = unsafe {
                bpf_probe_read_user(self.block.as_mut_ptr().cast(), BYTES as u32, start as *const _)
            } != 0;
            self.start = if failed { 0 } else { start };
        }
        self.block.get(opaque(address % BYTES / 8)).copied().filter(|_| self.start != 0)
    }
}

/// Fills in `memo.recall`, for a thread whose registers and event hash to `seed`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn recall_stack(memo: *mut Memo, image: u32, seed: u64, stack_pointer: u64) -> u32 {
    let Some(memo) = (unsafe { memo.as_mut() }) else { return 0 };
    (memo.recall, memo.start, memo.hash) =
        (Recall { place: 0, hash: 0, stack: 0 }, 0, mix(seed, image.into()));
    if hash_python_stack(memo, image) == 0 {
        return 0;
    }
    let place = memo.hash;
    memo.recall.place = place;
    let Some(known) = (unsafe { SHAPES.get(place) }) else { return 0 };
    for (index, shape) in known.shapes.iter().enumerate() {
        // Folded into the loop's own bound, this is more than Linux 6.1's verifier can follow.
        if index >= opaque(known.count) {
            break;
        }
        let hash = hash_shape(memo, shape, image, stack_pointer);
        if let Some(&stack) = unsafe { KNOWN_STACKS.get(hash) } {
            memo.recall = Recall { place, hash, stack };
            break;
        }
    }
    0
}

/// Returns 0 unless every frame was read.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_python_stack(memo: *mut Memo, image: u32) -> u32 {
    let Some(memo) = (unsafe { memo.as_mut() }) else { return 0 };
    let Some(interpreter) = (unsafe { INTERPRETERS.get(image) }) else { return 1 };
    let state = find_thread_state(interpreter);
    if state == 0 {
        return 1;
    }
    let Some(walk) = Walk::start(&interpreter.layout, &User, state) else { return 0 };
    memo.frame = walk.next;
    for _ in 0..MAX_FRAMES / FRAMES_AT_ONCE {
        if hash_python_frames(memo, interpreter) == 0 {
            break;
        }
    }
    u32::from(memo.frame == 0)
}

/// Returns 1 if more follow.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_python_frames(memo: *mut Memo, interpreter: *const Interpreter) -> u32 {
    for _ in 0..FRAMES_AT_ONCE {
        if hash_python_frame(memo, interpreter) == 0 {
            return 0;
        }
    }
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_python_frame(memo: *mut Memo, interpreter: *const Interpreter) -> u32 {
    let Some(memo) = (unsafe { memo.as_mut() }).filter(|memo| memo.frame != 0) else { return 0 };
    let Some(Interpreter { layout, .. }) = (unsafe { interpreter.as_ref() }) else { return 0 };
    let frame = memo.frame;
    let Some(instruction) = memo.word(frame.wrapping_add(layout.frame_instruction.into())) else { return 0 };
    let Some(back) = memo.word(frame.wrapping_add(layout.frame_back.into())) else { return 0 };
    let Some(code) = memo.word(frame.wrapping_add(layout.frame_code.into())) else { return 0 };
    (memo.hash, memo.frame) = (mix(mix(memo.hash, code & !7), u64::from(instruction as u32)), back);
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_shape(memo: *mut Memo, shape: *const Shape, image: u32, stack_pointer: u64) -> u64 {
    let Some(memo) = (unsafe { memo.as_mut() }) else { return 0 };
    let Some(shape) = (unsafe { shape.as_ref() }) else { return 0 };
    let mut hash = memo.recall.place;
    for &slot in shape.slots.iter().take_while(|&&slot| slot != 0) {
        hash = mix(hash, stack_word(memo, stack_pointer.wrapping_add(8 * u64::from(slot - 1))));
    }
    for &code in shape.codes.iter().take_while(|&&code| code != 0) {
        hash = mix(hash, code_id(image, code));
    }
    hash
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn stack_word(memo: *mut Memo, address: u64) -> u64 {
    unsafe { memo.as_mut() }.and_then(|memo| memo.word(address)).unwrap_or(0)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn code_id(image: u32, code: u64) -> u64 {
    let Some(Interpreter { layout, .. }) = (unsafe { INTERPRETERS.get(image) }) else { return 0 };
    CodeFields::read(layout, &User, code).map_or(0, |fields| fields.id(layout, &User, code))
}
