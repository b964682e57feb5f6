//! The three formats of table that lead from a bytecode offset to a line.
//!
//! An instruction that the compiler gave no line counts towards the line before it.

/// The line of the instruction `offset` bytes into the bytecode of Python 3.`minor`.
pub fn line_at(minor: u32, table: &[u8], first_line: u32, offset: i32) -> u32 {
    let Ok(offset) = u64::try_from(offset) else { return first_line };
    let advance = match minor {
        ..=9 => by_starts(table, offset),
        10 => by_lengths(table, offset),
        _ => by_locations(table, offset),
    };
    // A module's first instruction is on line 0.
    u32::try_from((i64::from(first_line) + advance).max(1)).unwrap_or(0)
}

/// `co_lnotab`: pairs of a step in the bytecode, and the step in lines that applies from there.
fn by_starts(table: &[u8], offset: u64) -> i64 {
    let (mut start, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        start += u64::from(bytes);
        if start > offset {
            break;
        }
        line += i64::from(lines as i8);
    }
    line
}

/// 3.10: pairs of a range's length and its step in lines, where -128 means no line.
fn by_lengths(table: &[u8], offset: u64) -> i64 {
    let (mut end, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        if lines as i8 != i8::MIN {
            line += i64::from(lines as i8);
        }
        end += u64::from(bytes);
        if end > offset {
            break;
        }
    }
    line
}

/// From 3.11: entries of varying size. Only an entry's first byte has its top bit set; below that bit
/// are its form, and its length in two-byte units, less one.
fn by_locations(table: &[u8], offset: u64) -> i64 {
    let (mut end, mut line) = (0, 0);
    for (at, &first) in table.iter().enumerate().filter(|&(_, byte)| byte & 0x80 != 0) {
        line += match first >> 3 & 15 {
            form @ 10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&table[at + 1..]),
            _ => 0,
        };
        end += 2 * (u64::from(first & 7) + 1);
        if end > offset {
            break;
        }
    }
    line
}

/// Six bits a byte, lowest first, with the sign in the lowest bit of all.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        value |= i64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}
