//! Atomics, in libfabric's numbering of datatypes and operations.

use super::memory::Granted;
use crate::{Peer, hex};

const SUM: u8 = 2;
const READ: u8 = 10;
const FIRST_COMPARE: u8 = 12;

/// Targets, operands and compare values. Between them they are below, equal to and above each
/// other, zero and not, of either sign, and overflow the small integers.
const VALUES: [[i32; 8]; 3] = [
    [5, -3, 0, 7, 0, 100, -9, 12],
    [3, 4, 0, -7, 6, 100, 0, 12],
    [5, -3, 1, -8, 0, 101, -9, 10],
];

/// A sum, a fetching sum and a swap on 64-bit integers, against values worked out here.
pub fn known_values(initiator: &mut Peer, target: &mut Peer) {
    let words = |values: [u64; 2]| values.map(u64::to_le_bytes).concat();
    let grant = Granted::new(target, &format!("bytes={}", hex(&words([40, u64::MAX]))));
    let mut apply = |operation: u8, operand, form: &str| {
        let (range, operand) = (grant.at(0), hex(&words(operand)));
        let command = format!(
            "atomic {range} len=16 count=2 datatype=7 operation={operation} operand={operand} {form}"
        );
        let atomic = initiator.post_for(target.address, &command);
        initiator.done(atomic).bytes("bytes")
    };
    apply(SUM, [2, 2], "");
    assert_eq!(apply(SUM, [1, 1], "fetch=1"), words([42, 1]));
    let compare = format!("compare={}", hex(&words([43, 3])));
    assert_eq!(apply(FIRST_COMPARE, [7, 7], &compare), words([43, 2]));
    assert_eq!(grant.contents(target), words([7, 2]));
}

/// A fetching sum of 128-bit integers and of complex doubles. They crash a libfabric target.
pub fn wide_values(initiator: &mut Peer, target: &mut Peer) {
    let integers = [u128::from(u64::MAX), 1, 1 << 64].map(|value| value.to_le_bytes().to_vec());
    let complex = [[1.5, -2.0], [0.25, 5.0], [1.75, 3.0]];
    let complex = complex.map(|parts| parts.map(f64::to_le_bytes).concat());
    for (datatype, [before, operand, after]) in [(11, &complex), (14, &integers), (15, &integers)] {
        let grant = Granted::new(target, &format!("bytes={}", hex(before)));
        let (range, operand) = (grant.at(0), hex(operand));
        let command = format!(
            "atomic {range} len=16 count=1 datatype={datatype} operation={SUM} operand={operand} fetch=1"
        );
        let atomic = initiator.post_for(target.address, &command);
        assert_eq!(&initiator.done(atomic).bytes("bytes"), before);
        assert_eq!(&grant.contents(target), after);
    }
}

/// Every operation, on each datatype that both know and in every form, leaves the same bytes in either peer.
pub fn agree_on_everything(a: &mut Peer, b: &mut Peer) {
    let cases = cases();
    let (in_b, in_a) = (apply_all(a, b, &cases), apply_all(b, a, &cases));
    for ((case, in_a), in_b) in cases.iter().zip(in_a).zip(in_b) {
        assert_eq!(in_a, in_b, "{case:?}");
    }
}

#[derive(Debug)]
struct Case {
    datatype: u8,
    operation: u8,
    fetch: bool,
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    // The rest (complex doubles, long doubles, 128-bit integers) crash a libfabric target.
    for datatype in 0..=10 {
        for operation in (0..19).filter(|&operation| is_defined(datatype, operation)) {
            let must_fetch = operation == READ || operation >= FIRST_COMPARE;
            let forms = [true, false]
                .into_iter()
                .take(if must_fetch { 1 } else { 2 });
            cases.extend(forms.map(|fetch| Case {
                datatype,
                operation,
                fetch,
            }));
        }
    }
    cases
}

fn is_defined(datatype: u8, operation: u8) -> bool {
    let bitwise = matches!(operation, 6 | 7 | 9 | 18);
    let ordering = matches!(operation, 0 | 1 | 14..=17);
    match datatype {
        8 | 9 => !bitwise,
        10 => !bitwise && !ordering,
        _ => true,
    }
}

impl Case {
    /// The size of an element. A complex number takes two of the values.
    fn size(&self) -> usize {
        [1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8][usize::from(self.datatype)]
    }

    fn encode(&self, values: [i32; 8]) -> Vec<u8> {
        let encode = |value: i32| match self.datatype {
            8 | 10 => (value as f32 / 4.0).to_le_bytes().to_vec(),
            9 => (f64::from(value) / 4.0).to_le_bytes().to_vec(),
            _ => i64::from(value).to_le_bytes()[..self.size()].to_vec(),
        };
        values.into_iter().flat_map(encode).collect()
    }

    fn fields(&self) -> String {
        let [_, operand, compare] = VALUES.map(|values| self.encode(values));
        let form = match self.operation {
            FIRST_COMPARE.. => format!("compare={}", hex(&compare)),
            _ if self.fetch => "fetch=1".to_owned(),
            _ => String::new(),
        };
        let (len, operand) = (operand.len(), hex(&operand));
        let Self {
            datatype,
            operation,
            ..
        } = self;
        let count = len / self.size();
        format!(
            "len={len} count={count} datatype={datatype} operation={operation} operand={operand} {form}"
        )
    }
}

/// Gives each case a cell of its own in one grant, and returns what the cells hold afterwards.
fn apply_all(initiator: &mut Peer, target: &mut Peer, cases: &[Case]) -> Vec<Vec<u8>> {
    const CELL: usize = 72;
    let mut initial = vec![0xee; cases.len() * CELL];
    for (case, cell) in cases.iter().zip(initial.chunks_mut(CELL)) {
        let values = case.encode(VALUES[0]);
        cell[..values.len()].copy_from_slice(&values);
    }
    let grant = Granted::new(target, &format!("bytes={}", hex(&initial)));
    let post = |(index, case): (usize, &Case)| {
        let command = format!("atomic {} {}", grant.at(index * CELL), case.fields());
        initiator.post_for(target.address, &command)
    };
    let atomics: Vec<_> = cases.iter().enumerate().map(post).collect();
    for (case, atomic) in cases.iter().zip(atomics) {
        let fetched = initiator.done(atomic).bytes("bytes");
        if case.fetch {
            assert_eq!(fetched, case.encode(VALUES[0]), "{case:?}");
        }
    }
    grant.contents(target).chunks(CELL).map(Vec::from).collect()
}
