//! Having the kernel allocate the large maps' entries as they are used. Preallocated, they take 60 MiB that few jobs need.
//!
//! aya can change a map's size as it loads, but not its flags, so those are set in a copy of the object file.

use object::{Object, ObjectSection, ObjectSymbol};

const GROWING: [&str; 8] =
    ["BLOCKS", "CALLERS", "FAULTS", "SCRATCHES", "SHAPES", "THREADS", "TOTALS", "WAITS"];
/// In a `bpf_map_def`, four 32-bit fields come before the flags. Both architectures are little-endian.
const FLAGS_OFFSET: u64 = 16;
const BPF_F_NO_PREALLOC: u8 = 1;

pub fn without_preallocation(original: &[u8]) -> Vec<u8> {
    let (file, mut copy) =
        (object::File::parse(original).expect("the probes are an ELF file"), original.to_vec());
    let (section, _) =
        file.section_by_name("maps").and_then(|it| it.file_range()).expect("the probes have maps");
    for name in GROWING {
        let definition = file.symbol_by_name(name).expect("a map of the probes");
        copy[(section + definition.address() + FLAGS_OFFSET) as usize] |= BPF_F_NO_PREALLOC;
    }
    copy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_listed_maps_change_and_all_are_plain_hash_maps() {
        const HASH: u32 = 1;
        let object = aya_obj::Object::parse(&without_preallocation(super::super::OBJECT)).unwrap();
        let changed = object.maps.iter().filter(|(_, map)| map.map_flags() == u32::from(BPF_F_NO_PREALLOC));
        let mut changed: Vec<_> = changed.map(|(name, map)| (name.as_str(), map.map_type())).collect();
        changed.sort();
        assert_eq!(changed, GROWING.map(|name| (name, HASH)));
    }
}
