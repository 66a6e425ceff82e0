//! How a program describes an atomic operation.

use rxm_wire::HEADER_LEN;
use rxm_wire::atomic::{Action, Request};
use zerocopy::{FromBytes, IntoBytes};

use crate::{AtomicForm, AtomicOp, Datatype, Error, ErrorKind};

mod sealed {
    /// Methods and not supertraits, which would make zerocopy's version part of our API.
    pub trait Sealed: Sized {
        fn bytes_of(elements: &[Self]) -> &[u8];
        fn read(bytes: &[u8]) -> Option<Self>;
    }
}

/// A type that atomics work on: the integers, `f32`, `f64`, and complex numbers as
/// `[real, imaginary]` arrays of those two.
pub trait Element: Copy + sealed::Sealed {
    /// Its code on the wire.
    const DATATYPE: Datatype;

    /// The elements in `bytes`, such as the result of a fetching atomic.
    fn decode(bytes: &[u8]) -> impl Iterator<Item = Self> {
        bytes.chunks_exact(size_of::<Self>()).filter_map(Self::read)
    }
}

macro_rules! elements {
    ($($element:ty => $datatype:ident),*) => {$(
        impl sealed::Sealed for $element {
            fn bytes_of(elements: &[Self]) -> &[u8] {
                elements.as_bytes()
            }

            fn read(bytes: &[u8]) -> Option<Self> {
                Self::read_from_bytes(bytes).ok()
            }
        }

        impl Element for $element {
            const DATATYPE: Datatype = Datatype::$datatype;
        }
    )*};
}

elements!(
    i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64,
    i128 => I128, u128 => U128, f32 => F32, f64 => F64, [f32; 2] => ComplexF32, [f64; 2] => ComplexF64
);

/// An operation and its operands, one for each remote element. Integers wrap.
#[derive(Clone, Copy, Debug)]
pub struct Atomic<'a> {
    pub(super) action: Action,
    /// The bytes of remote memory that it covers.
    pub(super) len: usize,
    pub(super) operands: &'a [u8],
    pub(super) compare: &'a [u8],
}

impl<'a> Atomic<'a> {
    /// Applies `operation`, and returns nothing.
    pub fn plain<E: Element>(operation: AtomicOp, operands: &'a [E]) -> Self {
        Self::typed(AtomicForm::Plain, operation, operands, &[])
    }

    /// Applies `operation`, and returns the previous values.
    pub fn fetch<E: Element>(operation: AtomicOp, operands: &'a [E]) -> Self {
        Self::typed(AtomicForm::Fetch, operation, operands, &[])
    }

    /// Applies one of the swaps, and returns the previous values.
    pub fn compare<E: Element>(operation: AtomicOp, operands: &'a [E], compare: &'a [E]) -> Self {
        Self::typed(AtomicForm::Compare, operation, operands, compare)
    }

    /// Returns `count` elements, and changes nothing.
    pub fn read<E: Element>(count: usize) -> Self {
        Self::untyped(
            AtomicForm::Fetch,
            E::DATATYPE,
            AtomicOp::Read,
            count,
            &[],
            &[],
        )
    }

    /// An atomic on `count` elements whose type is known only at run time. What the form and
    /// the operation do not use is empty.
    pub fn untyped(
        form: AtomicForm,
        datatype: Datatype,
        operation: AtomicOp,
        count: usize,
        operands: &'a [u8],
        compare: &'a [u8],
    ) -> Self {
        let len = count.saturating_mul(datatype.size());
        Self {
            action: Action {
                form,
                datatype,
                operation,
            },
            len,
            operands,
            compare,
        }
    }

    fn typed<E: Element>(
        form: AtomicForm,
        operation: AtomicOp,
        operands: &'a [E],
        compare: &'a [E],
    ) -> Self {
        Self::untyped(
            form,
            E::DATATYPE,
            operation,
            operands.len(),
            E::bytes_of(operands),
            E::bytes_of(compare),
        )
    }

    /// Whether an rxm target can do this: all that libfabric defines, except on C's
    /// `long double`, which Rust does not have.
    pub fn is_supported(form: AtomicForm, datatype: Datatype, operation: AtomicOp) -> bool {
        Action {
            form,
            datatype,
            operation,
        }
        .is_valid()
            && !matches!(datatype, Datatype::LongDouble | Datatype::ComplexLongDouble)
    }

    /// [`Endpoint::max_atomic_len`](crate::Endpoint::max_atomic_len) for any eager limit.
    pub fn max_len(form: AtomicForm, eager_limit: usize) -> usize {
        let room = HEADER_LEN
            .saturating_add(eager_limit)
            .saturating_sub(Request::HEADER_LEN);
        if form == AtomicForm::Compare {
            room / 2
        } else {
            room
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let Action {
            form,
            datatype,
            operation,
        } = self.action;
        let operands = if operation == AtomicOp::Read {
            0
        } else {
            self.len
        };
        let compare = if form == AtomicForm::Compare {
            self.len
        } else {
            0
        };
        let problem = if !self.action.is_valid() {
            format!("there is no {form:?} atomic {operation:?} on {datatype:?}")
        } else if self.len == 0 {
            "an atomic needs at least one element".into()
        } else if (self.operands.len(), self.compare.len()) != (operands, compare) {
            format!(
                "this atomic takes {operands} bytes of operands and {compare} of compare values"
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidInput, problem))
    }
}
