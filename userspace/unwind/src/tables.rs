//! Reading one file's `.eh_frame`, in place and on demand.

use crate::{
    machine::{IP, RA, VENDOR, jump_targets},
    rule::{Cfa, Rule, Saved},
};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice, FrameDescriptionEntry,
    LittleEndian, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};
use gpuprof_elf::{Elf, Region};
use std::{ops::Range, sync::OnceLock};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Always use one of these with the same file.
#[derive(Default)]
pub struct Tables {
    /// Each function's start and entry, for a file with no index of its own, such as a static program.
    index: OnceLock<Vec<(u64, usize)>>,
}

struct Section<'a> {
    frames: EhFrame<Slice<'a>>,
    bases: BaseAddresses,
}

impl<'a> Section<'a> {
    fn new(region: Region<'a>) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(region.address);
        let mut frames = EhFrame::new(region.bytes, LittleEndian);
        frames.set_vendor(VENDOR);
        Self { frames, bases }
    }

    fn entry(&self, offset: usize) -> Option<FrameDescriptionEntry<Slice<'a>>> {
        self.frames.fde_from_offset(&self.bases, EhFrameOffset(offset), EhFrame::cie_from_offset).ok()
    }

    fn index(&self) -> Vec<(u64, usize)> {
        let mut index = Vec::new();
        let mut entries = self.frames.entries(&self.bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index.sort_unstable();
        index
    }
}

fn by_files_index(elf: &Elf, address: u64) -> Option<(Section<'_>, usize)> {
    let index = elf.unwind_index()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.address);
    let header = EhFrameHdr::new(index.bytes, LittleEndian).parse(&bases, 8).ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let entry = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
    let section = Section::new(Region { address: start, bytes: elf.bytes_from(start)? });
    Some((section, entry.checked_sub(start)? as usize))
}

impl Tables {
    fn by_own_index<'a>(&self, elf: &'a Elf, address: u64) -> Option<(Section<'a>, usize)> {
        let section = Section::new(elf.section(".eh_frame")?);
        let index = self.index.get_or_init(|| section.index());
        let after = index.partition_point(|&(start, _)| start <= address);
        Some((section, index[after.checked_sub(1)?].1))
    }

    fn find<'a>(
        &self,
        elf: &'a Elf,
        address: u64,
    ) -> Option<(Section<'a>, FrameDescriptionEntry<Slice<'a>>)> {
        let (section, offset) = by_files_index(elf, address).or_else(|| self.by_own_index(elf, address))?;
        let entry = section.entry(offset).filter(|entry| entry.contains(address))?;
        Some((section, entry))
    }

    /// The extent of the function, or of the separate part of one, that holds this address.
    pub fn function(&self, elf: &Elf, address: u64) -> Option<Range<u64>> {
        self.find(elf, address).map(|(_, entry)| entry.initial_address()..entry.end_address())
    }

    /// A function, and the parts of it that the compiler moved away as cold. This needs no symbols:
    /// a jump out of a function is a tail call unless its frame is still on the stack at the target.
    pub fn parts(&self, elf: &Elf, function: Range<u64>) -> Vec<Range<u64>> {
        let mut parts = vec![function.clone()];
        for target in jump_targets(elf, function) {
            let is_new = !parts.iter().any(|part| part.contains(&target));
            if is_new && self.rule(elf, target).is_some_and(|rule| !rule.is_at_entry()) {
                parts.extend(self.function(elf, target));
            }
        }
        parts
    }

    pub(crate) fn rule(&self, elf: &Elf, address: u64) -> Option<Rule> {
        let (section, entry) = self.find(elf, address)?;
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&section.frames, &section.bases, &mut context, address).ok()?;
        let code = |expression: &UnwindExpression<usize>| {
            Some(expression.get(&section.frames).ok()?.0.slice().into())
        };
        let number =
            |register: &gimli::Register| u8::try_from(register.0).ok().filter(|&number| number <= IP);
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Cfa::Register(number(register)?, *offset),
            CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
        };
        let saved = row.registers().filter_map(|(register, rule)| {
            let saved = match rule {
                RegisterRule::SameValue => Saved::In(number(register)?),
                RegisterRule::Offset(offset) => Saved::At(*offset),
                RegisterRule::ValOffset(offset) => Saved::Is(*offset),
                RegisterRule::Register(other) => number(other).map_or(Saved::Lost, Saved::In),
                RegisterRule::Expression(expression) => {
                    code(expression).map_or(Saved::Lost, Saved::AtExpression)
                }
                RegisterRule::ValExpression(expression) => {
                    code(expression).map_or(Saved::Lost, Saved::IsExpression)
                }
                _ => Saved::Lost,
            };
            Some((number(register).map(|number| if number == RA { IP } else { number })?, saved))
        });
        // With no rule for it, a return address is in its register, if it has one.
        let (return_rule, has_register) = (row.register(gimli::Register(RA.into())), RA != IP);
        let is_root = return_rule.as_ref().map_or(!has_register, |rule| *rule == RegisterRule::Undefined);
        let linked = return_rule.is_none().then_some((IP, Saved::In(RA)));
        Some(Rule {
            cfa,
            saved: saved.chain(linked).collect(),
            is_root,
            is_signal: entry.is_signal_trampoline(),
        })
    }
}
