//! Calls to CUDA and to PyTorch's allocators. The probes know no function by name: each attach cookie
//! says what to read, and userspace says what it means.

use crate::{
    event::{Header, Who},
    stack_cache::CacheLookup,
    steps::StepContext,
};

/// Six or eight come in registers, and the rest on the stack.
pub const ARGUMENTS: usize = 10;
pub const DETAIL: usize = 1024;
/// How many threads may call these functions at once.
pub const MAX_CALLERS: u32 = 4096;
/// What a query answers while the work goes on. It is no failure.
pub const NOT_READY: u32 = 600;

/// What a `CUfunction` and a `CUkernel` point at, in one build of the driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HandleLayout {
    /// The first four bytes of each.
    pub tags: [u32; 2],
    /// Which word points at the kernel's name.
    pub name_word: u64,
}

/// An attach cookie. Its low 15 bits are the function's number.
#[derive(Clone, Copy, Debug)]
pub struct Request(pub u64);

impl Request {
    /// It launches one kernel, so the governor may have it passed over.
    pub const LAUNCH: u64 = 1 << 15;
    /// Take a stack even if the call succeeds.
    pub const STACK: u64 = 1 << 16;
    /// Take one if the second argument is positive.
    pub const STACK_IF_POSITIVE: u64 = 1 << 17;
    pub const MANY_ARGUMENTS: u64 = 1 << 18;
    /// Report the call as it starts. Its return is not probed.
    pub const ENTRY_ONLY: u64 = 1 << 19;
    /// Stream 0 is the thread's own.
    pub const PER_THREAD: u64 = 1 << 20;
    pub const TENSOR: u64 = 1 << 21;
    /// The kernel's handle is the second argument, and not the first.
    pub const HANDLE_IS_SECOND: u64 = 1 << 22;
    /// The fourth argument says how many words the [`Detail`] has.
    pub const COUNTED: u64 = 1 << 23;

    /// Has `Call::read[slot]` filled with word number `word` of what an argument points at.
    pub const fn read(slot: u64, argument: u64, word: u64) -> u64 {
        (word << 4 | (argument + 1)) << (24 + 8 * slot)
    }

    /// Has a [`Detail`] sent, of so many words that an argument points at; for 0, of a string.
    pub const fn detail(argument: u64, words: u64) -> u64 {
        Self::read(2, argument, words)
    }

    /// Has the launched kernel's name read through its handle, if the layout's figures fit in a cookie.
    pub fn naming(self, layout: HandleLayout) -> Self {
        let HandleLayout { tags: [function @ ..16, kernel @ ..16], name_word: word @ ..64 } = layout else {
            return self;
        };
        Self(self.0 | (word << 8 | u64::from(function << 4 | kernel)) << 50)
    }

    #[inline(always)]
    pub fn handle_layout(self) -> Option<HandleLayout> {
        let (field, name_word) = ((self.0 >> 50) as u32, self.0 >> 58);
        (name_word != 0).then_some(HandleLayout { tags: [field >> 4 & 15, field & 15], name_word })
    }

    #[inline(always)]
    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    pub fn number(self) -> usize {
        (self.0 % Self::LAUNCH) as usize
    }

    /// The argument and the number that [`Self::read`] or [`Self::detail`] put in a slot.
    #[inline(always)]
    pub fn pointer(self, slot: u64) -> Option<(usize, u64)> {
        let field = self.0 >> (24 + 8 * slot);
        Some((((field & 15) as usize).checked_sub(1)?, field >> 4 & if slot == 2 { 63 } else { 15 }))
    }
}

shared! {
    /// The outermost call of a thread: the driver's calls inside the runtime's are part of it.
    pub struct Call {
        pub header: Header,
        pub who: Who,
        pub name: [u8; 16],
        pub request: u64,
        pub start: u64,
        pub end: u64,
        /// For how many nanoseconds of the call its thread was waiting for a CPU.
        pub queued: u64,
        /// The hash of the name that the driver has for the kernel that was launched, or 0.
        pub kernel: u64,
        pub result: u64,
        /// The address that it returns to.
        pub caller: u64,
        pub lookup: CacheLookup,
        /// As a stack has it, since one that is found in the cache is not sent.
        pub step: StepContext,
        pub arguments: [u64; ARGUMENTS],
        pub read: [u64; 2],
    }

    /// A thread's entry in the `CALLERS` map.
    pub struct Caller {
        pub who: Who,
        /// At the entry of the call in progress; 0 if there is none.
        pub stack_pointer: u64,
        pub request: u64,
        pub start: u64,
        /// The probes' own.
        pub rest: [u64; 146],
    }

    /// It comes just before its thread's call.
    pub struct Detail {
        pub header: Header,
        pub tid: u64,
        /// Unless it is 0, this is a kernel's name, to which any later [`Call::kernel`] may refer.
        pub kernel: u64,
        pub bytes: [u8; DETAIL],
    }
}
