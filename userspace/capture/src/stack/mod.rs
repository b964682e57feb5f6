//! From the pieces that a source sends to one stack of Python, native and kernel frames, not yet named.

mod cache;
mod codes;
mod leaf;
mod pieces;
mod raw;

pub use cache::CacheEntry;
pub use codes::{Codes, KnownCode, MAX_GENERATED};
pub use leaf::{Context, Leaf, PythonFrames};
pub use pieces::Pieces;
pub use raw::{Known, ModulePath, RawStack};

use crate::process::{AddressSpace, Backing, Module, Process, ProcessRoot};
use gpuprof_abi::{event::ExecId, python::Memory};
use gpuprof_python::{Merged, NativeFrame, NativeStack, PythonStack, merge};
use gpuprof_recording::marker;
use gpuprof_unwind::{Thread, Unwinder};
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};
use zerocopy::IntoBytes;

/// A frame that the recorder has yet to name.
pub enum RawFrame {
    Python {
        code: Arc<KnownCode>,
        offset: i32,
    },
    /// The address is as the file was linked.
    Native {
        module: Arc<Module>,
        address: u64,
        searched: bool,
    },
    Unreadable {
        path: Arc<str>,
        offset: u64,
    },
    Generated {
        owner: CodeOwner,
        address: u64,
    },
    Kernel {
        address: u64,
        in_system_call: bool,
    },
    /// A Python frame as a traceback gave it.
    Printed {
        frame: crate::lens::PrintedFrame,
        root: Arc<ProcessRoot>,
    },
    Marker(&'static str),
}

/// A process that has made code at run time.
pub struct CodeOwner {
    pub exec: ExecId,
    pub pid: u32,
    /// Its pid as it knows it.
    pub inner_pid: u32,
    pub root: Arc<ProcessRoot>,
    pub space: Arc<AddressSpace>,
}

/// A hash of a stack's raw frames. Most stacks recur, and only this needs to travel for those.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackKey(u64);

impl StackKey {
    pub const LOST: Self = Self(0);

    /// For a stack of one Python function. Its id is a hash already.
    pub fn of_function(code: u64) -> Self {
        Self(!code)
    }

    /// For the Python frames at one of the `steps` lens's places, which is a hash too.
    pub fn of_place(place: u64) -> Self {
        Self(place)
    }

    pub fn with(self, leaf: &impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (self, leaf).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Works on one stack at a time, and keeps its buffers between them.
#[derive(Default)]
pub struct Resolver {
    unwinder: Unwinder,
    native: Vec<gpuprof_unwind::Frame>,
    summary: Vec<NativeFrame>,
    merged: Vec<Merged>,
    words: Vec<u64>,
}

impl Resolver {
    /// `after_call` says that the event came from a return probe.
    pub fn resolve(
        &mut self,
        process: &Process,
        raw: &mut RawStack,
        after_call: bool,
        codes: &Codes,
    ) -> StackKey {
        raw.restore_return_addresses(&process.space);
        self.unwind(process, raw, &raw.pages, after_call);
        self.key(process, raw, codes)
    }

    fn unwind(&mut self, process: &Process, raw: &RawStack, stack: &impl Memory, after_call: bool) {
        if !matches!(raw.known, Known::Registers | Known::Pointers) {
            self.native.clear();
            self.merged.clear();
            return self.merged.extend((0..raw.python.len()).map(Merged::Python));
        }
        let registers = &raw.registers;
        let top = Some(raw.top).filter(|&top| top != 0);
        // A thread that only ever runs in the kernel has no user registers.
        let mut complete = if registers.ip == 0 {
            self.native.clear();
            true
        } else {
            let pointers_only = raw.known == Known::Pointers || registers.is_32_bit();
            let thread = Thread { registers, after_call, pointers_only, stack, top };
            self.unwinder.unwind(&thread, &*process.space, &mut self.native)
        };
        self.summary.clear();
        self.summary.extend(self.native.iter().map(|frame| NativeFrame {
            is_eval_loop: is_eval_loop(process, frame.address),
            stack_pointer: frame.stack_pointer,
        }));
        // A greenlet's stack begins where greenlet calls Python. Above that lie the remains of others.
        let is_greenlet = |frame: &gpuprof_unwind::Frame| matches!(process.space.find(frame.address), Some(Backing::File(file)) if file.module.is_greenlet);
        if let Some(first_loop) = self.summary.iter().position(|frame| frame.is_eval_loop)
            && let Some(root) = self.native[first_loop..].iter().position(is_greenlet)
        {
            self.summary.truncate(first_loop + root + 1);
            complete = true;
        }
        let python = PythonStack { frames: &raw.python, complete: raw.python_complete, anchor: raw.anchor };
        merge(&NativeStack { frames: &self.summary, complete }, &python, &mut self.merged);
    }

    fn key(&mut self, process: &Process, raw: &RawStack, codes: &Codes) -> StackKey {
        self.words.clear();
        self.words.extend(&raw.kernel);
        self.words.push(u64::from(!raw.kernel.is_empty() && raw.registers.system_call().is_some()));
        self.words.extend(leaf_marker(raw).map(|_| raw.known as u64));
        for &entry in &self.merged {
            self.words.extend(match entry {
                Merged::Native(index) => {
                    let frame = self.native[index];
                    match process.space.find(frame.address) {
                        Some(Backing::File(file)) => {
                            let place = u64::from(file.module.build) << 32 | u64::from(frame.searched) << 8;
                            [place, frame.address.wrapping_sub(file.bias)]
                        }
                        Some(Backing::Unreadable { path, .. }) => {
                            [(path.as_ptr() as u64) << 8 | 1, frame.address]
                        }
                        Some(Backing::Anonymous) => [u64::from(process.id.0) << 8 | 2, frame.address],
                        Some(Backing::Probes) | None => [3, 0],
                    }
                }
                Merged::Python(index) => match raw.python[index] {
                    frame if codes.get(frame.code).is_some() => {
                        [u64::from(frame.offset as u32) << 8 | 4, frame.code]
                    }
                    _ => [5, 0],
                },
                Merged::UnknownPython => [5, 0],
                Merged::Truncated => [6, 0],
            });
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(self.words.as_bytes());
        StackKey(hasher.finish())
    }

    /// The file whose code made the last stack's system call. The first frame is the C library's wrapper.
    pub fn caller<'a>(&self, process: &'a Process) -> Option<&'a Module> {
        match process.space.find(self.native.get(1)?.address)? {
            Backing::File(file) => Some(&file.module),
            _ => None,
        }
    }

    /// The frames of the stack that was last resolved, root first.
    pub fn frames(&self, process: &Process, raw: &RawStack, codes: &Codes) -> Vec<RawFrame> {
        let user = self.merged.iter().rev().filter_map(|&entry| match entry {
            Merged::Native(index) => native_frame(process, self.native[index]),
            Merged::Python(index) => match codes.get(raw.python[index].code) {
                Some(known) if known.code.is_shim() => None,
                Some(known) => {
                    Some(RawFrame::Python { code: known.clone(), offset: raw.python[index].offset })
                }
                None => Some(RawFrame::Marker(marker::UNKNOWN_PYTHON)),
            },
            Merged::UnknownPython => Some(RawFrame::Marker(marker::UNKNOWN_PYTHON)),
            Merged::Truncated => Some(RawFrame::Marker(marker::TRUNCATED)),
        });
        let in_system_call = raw.registers.system_call().is_some();
        // All but the innermost are return addresses.
        let kernel = raw.kernel.iter().enumerate().rev().map(|(depth, address)| RawFrame::Kernel {
            address: address.wrapping_sub(u64::from(depth > 0)),
            in_system_call,
        });
        user.chain(leaf_marker(raw).map(RawFrame::Marker)).chain(kernel).collect()
    }
}

/// What stands for the innermost frames, where a source could not read them.
fn leaf_marker(raw: &RawStack) -> Option<&'static str> {
    match raw.known {
        Known::Registers | Known::Pointers => None,
        Known::Python => raw.python.is_empty().then_some(marker::NATIVE),
        Known::Collecting => Some(marker::COLLECTOR),
        Known::OuterPython => Some(marker::TORN),
    }
}

fn is_eval_loop(process: &Process, address: u64) -> bool {
    let Some((python, Backing::File(file))) = process.python.as_ref().zip(process.space.find(address)) else {
        return false;
    };
    let runtime = python.module.runtime().filter(|_| file.module.id == python.module.id);
    runtime.is_some_and(|runtime| runtime.in_eval_loop(address.wrapping_sub(file.bias)))
}

fn native_frame(process: &Process, frame: gpuprof_unwind::Frame) -> Option<RawFrame> {
    Some(match process.space.find(frame.address)? {
        Backing::File(file) if !file.module.answers() => RawFrame::Unreadable {
            path: file.module.path.to_string_lossy().into(),
            offset: frame.address.wrapping_sub(file.bias),
        },
        Backing::File(file) => RawFrame::Native {
            module: file.module.clone(),
            address: frame.address.wrapping_sub(file.bias),
            searched: frame.searched,
        },
        Backing::Unreadable { path, base, .. } => {
            RawFrame::Unreadable { path: path.clone(), offset: frame.address.wrapping_sub(*base) }
        }
        Backing::Anonymous => {
            let (Process { exec, pid, .. }, root, space) =
                (process, process.root.clone(), process.space.clone());
            let inner_pid = process.identity.inner_pid.unwrap_or(*pid);
            RawFrame::Generated {
                owner: CodeOwner { exec: *exec, pid: *pid, inner_pid, root, space },
                address: frame.address,
            }
        }
        Backing::Probes => return None,
    })
}
