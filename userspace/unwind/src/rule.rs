//! How to get from a frame to its caller's, at one address.

use crate::{
    machine::{BP, IP, SP},
    state::State,
};
use gimli::{EndianSlice, EvaluationResult, Expression, LittleEndian, Location, Value};
use gpuprof_abi::{arch::RETURN_SLOT, python::Memory};

pub enum Step {
    Caller(State),
    Root,
    /// There is no rule that can be used here.
    Unknown,
    /// The rule points at stack memory that was not copied.
    Unreadable,
}

/// The canonical frame address: the stack pointer before the call.
pub enum Cfa {
    Register(u8, i64),
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is.
pub enum Saved {
    Lost,
    At(i64),
    Is(i64),
    In(u8),
    AtExpression(Box<[u8]>),
    IsExpression(Box<[u8]>),
}

pub struct Rule {
    pub cfa: Cfa,
    pub saved: Box<[(u8, Saved)]>,
    pub is_root: bool,
    /// The "caller" was interrupted by a signal, and may be on another stack.
    pub is_signal: bool,
}

impl Rule {
    pub fn apply(&self, state: &State, stack: &impl Memory) -> Step {
        if self.is_root {
            return Step::Root;
        }
        let cfa = match &self.cfa {
            // The frame pointer points at where its own last value is saved.
            Cfa::Register(SP, _) if state.is_approximate => self.saved.iter().find_map(|entry| match entry {
                (BP, Saved::At(offset)) => state.get(BP)?.checked_sub_signed(*offset),
                _ => None,
            }),
            Cfa::Register(register, offset) => {
                state.get(*register).map(|base| base.wrapping_add_signed(*offset))
            }
            Cfa::Expression(code) => evaluate(code, None, state, stack),
        };
        // Only a leaf, such as `vfork`, can have taken its return address off the stack.
        let moves_up =
            |&cfa: &u64| self.is_signal || cfa > state.sp() || (cfa == state.sp() && !state.after_call);
        let Some(cfa) = cfa.filter(moves_up) else { return Step::Unknown };
        let mut caller = state.caller(cfa);
        caller.after_call = !self.is_signal;
        for (register, saved) in &self.saved {
            let value = match saved {
                Saved::Lost => None,
                Saved::At(offset) => stack.word(cfa.wrapping_add_signed(*offset)),
                Saved::Is(offset) => Some(cfa.wrapping_add_signed(*offset)),
                Saved::In(other) => state.get(*other),
                Saved::AtExpression(code) => {
                    evaluate(code, Some(cfa), state, stack).and_then(|at| stack.word(at))
                }
                Saved::IsExpression(code) => evaluate(code, Some(cfa), state, stack),
            };
            caller.set(*register, value);
        }
        if caller.get(IP).and(caller.get(SP)).is_some() { Step::Caller(caller) } else { Step::Unreadable }
    }

    /// Whether nothing but the return address is on the stack, as at a function's first instruction.
    pub fn is_at_entry(&self) -> bool {
        matches!(self.cfa, Cfa::Register(SP, offset) if offset == RETURN_SLOT as i64)
    }
}

fn evaluate(code: &[u8], cfa: Option<u64>, state: &State, stack: &impl Memory) -> Option<u64> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(256);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut progress = evaluation.evaluate().ok()?;
    loop {
        progress = match progress {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                evaluation.resume_with_memory(Value::Generic(stack.word(address)?)).ok()?
            }
            EvaluationResult::RequiresRegister { register, .. } => evaluation
                .resume_with_register(Value::Generic(state.get(register.0.try_into().ok()?)?))
                .ok()?,
            _ => return None,
        };
    }
    match evaluation.as_result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
