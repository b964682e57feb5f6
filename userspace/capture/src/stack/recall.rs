//! Teaching the probes the stacks that have been unwound: see [`gpuprof_abi::recall`].

use super::{Codes, Parts, Resolver, StackKey};
use crate::{
    Error,
    probes::{Probes, Table},
};
use gpuprof_abi::{
    arch::RETURN_SLOT,
    python::Memory,
    recall::{Recall, SHAPES, Shape, Shapes, mix},
};

pub struct Teacher {
    shapes: Table<u64, Shapes>,
    known: Table<u64, u64>,
}

impl Teacher {
    pub fn open(probes: &Probes) -> Result<Self, Error> {
        Ok(Self { shapes: Table::open(probes, "SHAPES")?, known: Table::open(probes, "KNOWN_STACKS")? })
    }

    /// For the stack that `resolver` last resolved.
    pub fn teach(
        &mut self,
        place: u64,
        key: StackKey,
        resolver: &Resolver,
        parts: &Parts,
        codes: &Codes,
    ) -> Option<()> {
        // Only where a call pushes its return address does a frame's extent tell where that is.
        (RETURN_SLOT > 0).then_some(())?;
        let (mut shape, mut hash, pointer) = (Shape::default(), place, parts.context.registers.sp);
        // Beyond the first eval loop, the Python frames tell the way.
        let count = resolver
            .summary
            .iter()
            .position(|frame| frame.is_eval_loop)
            .map_or(resolver.summary.len(), |at| at + 1);
        for (slot, frame) in shape.slots.iter_mut().zip(resolver.summary.get(1..count)?) {
            *slot = u16::try_from(frame.stack_pointer.checked_sub(pointer)? / 8)
                .ok()
                .filter(|&words| words > 0)?;
            hash = mix(hash, parts.pages.word(pointer + 8 * u64::from(*slot - 1))?);
        }
        let frames: Vec<_> = parts.python.iter().map(|frame| codes.get(frame.code)).collect::<Option<_>>()?;
        // Functions stay, and so does the script itself. What `exec`, an import or a notebook's cell ran is soon freed.
        let is_fleeting = |(depth, known): &(usize, &&std::sync::Arc<super::KnownCode>)| {
            known.code.name == "<module>" && (depth + 1 < frames.len() || known.code.file.starts_with('<'))
        };
        for (slot, (_, known)) in shape.codes.iter_mut().zip(frames.iter().enumerate().filter(is_fleeting)) {
            (*slot, hash) = (known.address, mix(hash, known.id));
        }
        let mut shapes = self.shapes.get(place).unwrap_or_default();
        if !shapes.shapes[..shapes.count as usize].contains(&shape) {
            shapes.shapes.rotate_right(1);
            (shapes.shapes[0], shapes.count) = (shape, (shapes.count + 1).min(SHAPES as u64));
            self.shapes.set(place, shapes);
        }
        self.known.set(hash, key.0).then_some(())
    }

    pub fn recalled(recall: &Recall) -> Option<StackKey> {
        (recall.hash != 0).then_some(StackKey(recall.stack))
    }

    pub fn forget_all(&mut self) {
        self.known.keys().collect::<Vec<_>>().into_iter().for_each(|hash| _ = self.known.remove(hash));
    }

    /// The probes will send the stack again.
    pub fn forget(&mut self, recall: &Recall) {
        self.known.remove(recall.hash);
    }
}
