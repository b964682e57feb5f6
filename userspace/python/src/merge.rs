//! Replacing each eval-loop frame of a native stack with the Python frames that it was running.

use gpuprof_abi::python::Frame;

#[derive(Clone, Copy)]
pub struct NativeFrame {
    pub is_eval_loop: bool,
    pub stack_pointer: u64,
}

/// Leaf first.
pub struct NativeStack<'a> {
    pub frames: &'a [NativeFrame],
    pub complete: bool,
}

/// Innermost first.
pub struct PythonStack<'a> {
    pub frames: &'a [Frame],
    pub complete: bool,
    /// See [`gpuprof_abi::python::Walk::anchor`].
    pub anchor: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Merged {
    /// An index into the native frames.
    Native(usize),
    /// An index into the Python frames.
    Python(usize),
    UnknownPython,
    /// Native frames are missing here.
    Truncated,
}

/// Fills `merged`, leaf first.
pub fn merge(native: &NativeStack, python: &PythonStack, merged: &mut Vec<Merged>) {
    merged.clear();
    let mut idle_loops = idle_loops(native, python);
    let mut pending = python.frames.iter().enumerate().peekable();
    for (index, frame) in native.frames.iter().enumerate() {
        if !frame.is_eval_loop {
            merged.push(Merged::Native(index));
        } else if idle_loops > 0 || (python.complete && pending.peek().is_none()) {
            idle_loops = idle_loops.saturating_sub(1);
            merged.push(Merged::Native(index));
        } else if pending.peek().is_none() {
            // Nothing orders the native frames beyond here against the frames that were not read.
            merged.push(Merged::UnknownPython);
            let outermost = native.frames.iter().rposition(|frame| frame.is_eval_loop).unwrap_or(index);
            merged.extend((outermost + 1..native.frames.len()).map(Merged::Native));
            break;
        } else {
            let mut reached_entry = false;
            while !reached_entry && let Some((index, frame)) = pending.next() {
                merged.push(Merged::Python(index));
                reached_entry = frame.entry != 0;
            }
            if !reached_entry && !python.complete {
                merged.push(Merged::UnknownPython);
            }
        }
    }
    // Python frames whose eval loops were cut off are still known, and still in order.
    let has_unplaced = pending.peek().is_some();
    merged.extend(pending.map(|(index, _)| Merged::Python(index)));
    if !native.complete || has_unplaced {
        merged.push(Merged::Truncated);
    }
    merged.dedup();
}

/// How many of the innermost eval loops have no Python frame, being just entered or about to return.
fn idle_loops(native: &NativeStack, python: &PythonStack) -> usize {
    let loops = |frames: &[NativeFrame]| frames.iter().filter(|frame| frame.is_eval_loop).count();
    let holds_anchor =
        |pair: &[NativeFrame]| (pair[0].stack_pointer..pair[1].stack_pointer).contains(&python.anchor);
    if let Some(index) = native.frames.windows(2).position(holds_anchor) {
        return loops(&native.frames[..index]);
    }
    let entries = python.frames.iter().filter(|frame| frame.entry != 0).count();
    if native.complete && python.complete { loops(native.frames).saturating_sub(entries) } else { 0 }
}
