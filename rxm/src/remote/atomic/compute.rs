//! The arithmetic of atomics, as C does it, except that integers always wrap.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{AtomicOp, Datatype, Element};

trait Number: Element + PartialEq + FromBytes + IntoBytes + Immutable {
    const ZERO: Self;
    const ONE: Self;

    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn order(self, other: Self) -> Option<Ordering>;
}

macro_rules! reals {
    ($zero:literal, $one:literal, $sum:ident, $product:ident: $($number:ty),*) => {$(
        impl Number for $number {
            const ZERO: Self = $zero;
            const ONE: Self = $one;

            fn sum(self, other: Self) -> Self {
                self.$sum(other)
            }

            fn product(self, other: Self) -> Self {
                self.$product(other)
            }

            fn order(self, other: Self) -> Option<Ordering> {
                self.partial_cmp(&other)
            }
        }
    )*};
}

reals!(0, 1, wrapping_add, wrapping_mul: i8, u8, i16, u16, i32, u32, i64, u64, i128, u128);
reals!(0.0, 1.0, add, mul: f32, f64);

impl<F> Number for [F; 2]
where
    F: Number + Sub<Output = F>,
    Self: Element,
{
    const ZERO: Self = [F::ZERO; 2];
    const ONE: Self = [F::ONE, F::ZERO];

    fn sum(self, [c, d]: Self) -> Self {
        [self[0].sum(c), self[1].sum(d)]
    }

    fn product(self, [c, d]: Self) -> Self {
        let [a, b] = self;
        [a.product(c) - b.product(d), a.product(d).sum(b.product(c))]
    }

    fn order(self, _: Self) -> Option<Ordering> {
        None
    }
}

/// Changes each element of `targets`. The operation is defined for the type, and `operands` and
/// `compare` are as long as `targets` if it uses them.
pub(super) fn apply(
    datatype: Datatype,
    operation: AtomicOp,
    targets: &mut [u8],
    operands: &[u8],
    compare: &[u8],
) {
    if apply_bitwise(operation, targets, operands, compare) {
        return;
    }
    let apply = match datatype {
        Datatype::I8 => apply_to::<i8>,
        Datatype::U8 => apply_to::<u8>,
        Datatype::I16 => apply_to::<i16>,
        Datatype::U16 => apply_to::<u16>,
        Datatype::I32 => apply_to::<i32>,
        Datatype::U32 => apply_to::<u32>,
        Datatype::I64 => apply_to::<i64>,
        Datatype::U64 => apply_to::<u64>,
        Datatype::I128 => apply_to::<i128>,
        Datatype::U128 => apply_to::<u128>,
        Datatype::F32 => apply_to::<f32>,
        Datatype::F64 => apply_to::<f64>,
        Datatype::ComplexF32 => apply_to::<[f32; 2]>,
        Datatype::ComplexF64 => apply_to::<[f64; 2]>,
        // C's `long double`, which is refused before this.
        _ => return,
    };
    apply(operation, targets, operands, compare);
}

/// Does the operations for which the type makes no difference, and says whether this was one.
fn apply_bitwise(operation: AtomicOp, targets: &mut [u8], operands: &[u8], compare: &[u8]) -> bool {
    let pairs = targets.iter_mut().zip(operands);
    match operation {
        AtomicOp::Read => {}
        AtomicOp::Write => pairs.for_each(|(target, operand)| *target = *operand),
        AtomicOp::BitOr => pairs.for_each(|(target, operand)| *target |= operand),
        AtomicOp::BitAnd => pairs.for_each(|(target, operand)| *target &= operand),
        AtomicOp::BitXor => pairs.for_each(|(target, operand)| *target ^= operand),
        AtomicOp::MaskedSwap => pairs
            .zip(compare)
            .for_each(|((target, operand), mask)| *target = operand & mask | *target & !mask),
        _ => return false,
    }
    true
}

fn apply_to<N: Number>(operation: AtomicOp, targets: &mut [u8], operands: &[u8], compare: &[u8]) {
    let compare = N::decode(compare).chain(std::iter::repeat(N::ZERO));
    let inputs = N::decode(operands).zip(compare);
    for (place, (operand, compare)) in targets.chunks_exact_mut(size_of::<N>()).zip(inputs) {
        if let Ok(target) = N::read_from_bytes(place) {
            place.copy_from_slice(combine(operation, target, operand, compare).as_bytes());
        }
    }
}

fn combine<N: Number>(operation: AtomicOp, target: N, operand: N, compare: N) -> N {
    let truth = |holds| if holds { N::ONE } else { N::ZERO };
    let store_if = |holds| if holds { operand } else { target };
    let compares = |test: fn(Ordering) -> bool| compare.order(target).is_some_and(test);
    let (a, b) = (target != N::ZERO, operand != N::ZERO);
    match operation {
        AtomicOp::Min => store_if(operand.order(target) == Some(Ordering::Less)),
        AtomicOp::Max => store_if(operand.order(target) == Some(Ordering::Greater)),
        AtomicOp::Sum => target.sum(operand),
        AtomicOp::Product => target.product(operand),
        AtomicOp::LogicalOr => truth(a || b),
        AtomicOp::LogicalAnd => truth(a && b),
        AtomicOp::LogicalXor => truth(a != b),
        AtomicOp::SwapIfEq => store_if(compare == target),
        AtomicOp::SwapIfNe => store_if(compare != target),
        AtomicOp::SwapIfLe => store_if(compares(Ordering::is_le)),
        AtomicOp::SwapIfLt => store_if(compares(Ordering::is_lt)),
        AtomicOp::SwapIfGe => store_if(compares(Ordering::is_ge)),
        AtomicOp::SwapIfGt => store_if(compares(Ordering::is_gt)),
        _ => target,
    }
}

#[cfg(test)]
mod tests {
    use super::AtomicOp::*;
    use super::*;

    fn after<E: Number>(operation: AtomicOp, mut target: E, operand: E, compare: E) -> E {
        apply(
            E::DATATYPE,
            operation,
            target.as_mut_bytes(),
            operand.as_bytes(),
            compare.as_bytes(),
        );
        target
    }

    #[test]
    fn every_operation_on_integers() {
        let expected = [
            (Min, -6),
            (Max, 12),
            (Sum, 6),
            (Product, -72),
            (LogicalOr, 1),
            (LogicalAnd, 1),
            (BitOr, -2),
            (BitAnd, 8),
            (LogicalXor, 0),
            (BitXor, -10),
            (Read, 12),
            (Write, -6),
            (SwapIfEq, 12),
            (SwapIfNe, -6),
            (SwapIfLe, -6),
            (SwapIfLt, -6),
            (SwapIfGe, 12),
            (SwapIfGt, 12),
            (MaskedSwap, 10),
        ];
        assert_eq!(expected.map(|(operation, _)| operation), AtomicOp::ALL);
        for (operation, value) in expected {
            assert_eq!(after(operation, 12i16, -6, 7), value, "{operation:?}");
        }
        let at_equality = [SwapIfEq, SwapIfNe, SwapIfLe, SwapIfLt, SwapIfGe, SwapIfGt];
        assert_eq!(
            at_equality.map(|swap| after(swap, 5u8, 9, 5)),
            [9, 5, 9, 5, 9, 5]
        );
        assert_eq!(after(Sum, u128::MAX, 2, 0), 1);
    }

    #[test]
    fn floats_compare_by_value() {
        assert_eq!(after(SwapIfEq, 0.0f64, 3.0, -0.0), 3.0);
        assert_eq!(after(Min, 1.0f32, f32::NAN, 0.0), 1.0);
        assert_eq!(after(SwapIfNe, 1.0f32, 3.0, f32::NAN), 3.0);
        assert_eq!(after(LogicalAnd, 0.5f64, 0.25, 0.0), 1.0);
    }

    #[test]
    fn complex_numbers_multiply() {
        assert_eq!(
            after(Product, [1.0f32, 2.0], [3.0, 4.0], [0.0; 2]),
            [-5.0, 10.0]
        );
        assert_eq!(
            after(LogicalOr, [0.0f64, 2.0], [0.0; 2], [0.0; 2]),
            [1.0, 0.0]
        );
    }
}
