//! Peak and live figures against a model that is too simple to be wrong.

use gpuprof_analysis::{Measure, Metric, Profile, Scope};
use gpuprof_recording::{BlockId, Ending, Pool};
use gpuprof_tests::Builder;
use proptest::prelude::*;

const PROCESSES: usize = 3;

#[derive(Clone, Debug)]
enum Step {
    Allocate {
        process: usize,
        site: u8,
        size: u64,
    },
    /// Any block so far, freed already or not.
    Free(prop::sample::Index),
    End {
        process: usize,
        by_exec: bool,
    },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        10 => (0..PROCESSES, 0u8..4, 0u64..1000).prop_map(|(process, site, size)| Step::Allocate { process, site, size }),
        8 => any::<prop::sample::Index>().prop_map(Step::Free),
        1 => (0..PROCESSES, any::<bool>()).prop_map(|(process, by_exec)| Step::End { process, by_exec }),
    ];
    prop::collection::vec(step, 0..120)
}

#[derive(Clone)]
struct Block {
    id: BlockId,
    process: usize,
    site: u8,
    size: u64,
}

fn by_site(blocks: &[Block], amount: impl Fn(&Block) -> u64) -> [u64; 4] {
    [0, 1, 2, 3].map(|site| blocks.iter().filter(|block| block.site == site).map(&amount).sum())
}

proptest! {
    #![proptest_config(crate::property_settings())]

    #[test]
    fn every_measure_matches_the_model(steps in steps()) {
        let mut builder = Builder::default();
        let mut processes: Vec<_> = (0..PROCESSES).map(|pid| builder.process(pid as u32, "job")).collect();
        let [mut all, mut held, mut peak, mut left]: [Vec<Block>; 4] = Default::default();
        let size_of = |blocks: &[Block]| blocks.iter().map(|block| block.size).sum::<u64>();
        for step in steps {
            match step {
                Step::Allocate { process, site, size } => {
                    let id = builder.allocate(processes[process].1, &[&format!("{site}@lib")], size);
                    all.push(Block { id, process, site, size });
                    held.extend(all.last().cloned());
                    if size_of(&held) > size_of(&peak) {
                        peak = held.clone();
                    }
                }
                Step::Free(_) if all.is_empty() => {}
                Step::Free(index) => {
                    builder.free(index.get(&all).id);
                    held.retain(|block| block.id != index.get(&all).id);
                }
                Step::End { process, by_exec } => {
                    builder.end(processes[process].0, if by_exec { Ending::Exec } else { Ending::Exited(0) });
                    processes[process] = builder.process(process as u32, "next");
                    left.extend(held.extract_if(.., |block| block.process == process).filter(|_| !by_exec));
                }
            }
        }
        let profile = Profile::read(&builder.finish()[..], Scope::default()).unwrap();
        let measured = Measure::ALL.map(|measure| {
            let mut sums = [0; 4];
            for cost in profile.costs(Metric::Memory(Pool::Heap, measure)) {
                let frame = profile.tables.leaf_first(cost.stack).next().unwrap();
                sums[profile.tables[profile.tables[frame].name].parse::<usize>().unwrap()] += cost.value;
            }
            sums
        });
        let size = |block: &Block| block.size;
        let expected = [by_site(&all, size), by_site(&all, |_| 1), by_site(&peak, size), by_site(&[held, left].concat(), size)];
        prop_assert_eq!(measured, expected);
    }
}
