//! The codes in an atomic packet, which are those of libfabric's public API.

use crate::Error;

fn decode<T: Copy>(
    field: &'static str,
    all: &[T],
    code: u8,
    encode: fn(T) -> u8,
) -> Result<T, Error> {
    let known = all.iter().copied().find(|&known| encode(known) == code);
    known.ok_or(Error::invalid(field, code))
}

/// The three forms of an atomic operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Form {
    /// Nothing comes back but a status.
    Plain = 6,
    /// The previous values come back.
    Fetch = 7,
    /// Compare values go along, and the previous values come back.
    Compare = 8,
}

impl TryFrom<u8> for Form {
    type Error = Error;

    fn try_from(code: u8) -> Result<Self, Error> {
        decode("the atomic form", &Self::ALL, code, |known| known as u8)
    }
}

impl Form {
    /// Every value, in order of its code.
    pub const ALL: [Self; 3] = [Self::Plain, Self::Fetch, Self::Compare];
}

/// The type of the elements of an atomic operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[non_exhaustive]
pub enum Datatype {
    /// `i8`.
    I8 = 0,
    /// `u8`.
    U8 = 1,
    /// `i16`.
    I16 = 2,
    /// `u16`.
    U16 = 3,
    /// `i32`.
    I32 = 4,
    /// `u32`.
    U32 = 5,
    /// `i64`.
    I64 = 6,
    /// `u64`.
    U64 = 7,
    /// `f32`.
    F32 = 8,
    /// `f64`.
    F64 = 9,
    /// Two `f32`, the real part first.
    ComplexF32 = 10,
    /// Two `f64`, the real part first.
    ComplexF64 = 11,
    /// C's `long double`.
    LongDouble = 12,
    /// Two of C's `long double`, the real part first.
    ComplexLongDouble = 13,
    /// `i128`.
    I128 = 14,
    /// `u128`.
    U128 = 15,
}

impl TryFrom<u8> for Datatype {
    type Error = Error;

    fn try_from(code: u8) -> Result<Self, Error> {
        decode("the atomic datatype", Self::ALL, code, |known| known as u8)
    }
}

impl Datatype {
    /// Every value, in order of its code.
    pub const ALL: &[Self] = &[
        Self::I8,
        Self::U8,
        Self::I16,
        Self::U16,
        Self::I32,
        Self::U32,
        Self::I64,
        Self::U64,
        Self::F32,
        Self::F64,
        Self::ComplexF32,
        Self::ComplexF64,
        Self::LongDouble,
        Self::ComplexLongDouble,
        Self::I128,
        Self::U128,
    ];

    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::ComplexF32 => 8,
            Self::I128 | Self::U128 | Self::ComplexF64 | Self::LongDouble => 16,
            Self::ComplexLongDouble => 32,
        }
    }

    const fn is_complex(self) -> bool {
        matches!(
            self,
            Self::ComplexF32 | Self::ComplexF64 | Self::ComplexLongDouble
        )
    }

    const fn is_integer(self) -> bool {
        !self.is_complex() && !matches!(self, Self::F32 | Self::F64 | Self::LongDouble)
    }
}

/// What an atomic operation does to each target element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[non_exhaustive]
pub enum Operation {
    /// Keeps the smaller of target and operand.
    Min = 0,
    /// Keeps the larger of target and operand.
    Max = 1,
    /// Adds the operand.
    Sum = 2,
    /// Multiplies by the operand.
    Product = 3,
    /// Stores 1 if either is non-zero, else 0.
    LogicalOr = 4,
    /// Stores 1 if both are non-zero, else 0.
    LogicalAnd = 5,
    /// Bitwise or.
    BitOr = 6,
    /// Bitwise and.
    BitAnd = 7,
    /// Stores 1 if exactly one is non-zero, else 0.
    LogicalXor = 8,
    /// Bitwise exclusive or.
    BitXor = 9,
    /// Changes nothing, and has no operand.
    Read = 10,
    /// Stores the operand.
    Write = 11,
    /// Stores the operand if `compare == target`.
    SwapIfEq = 12,
    /// Stores the operand if `compare != target`.
    SwapIfNe = 13,
    /// Stores the operand if `compare <= target`.
    SwapIfLe = 14,
    /// Stores the operand if `compare < target`.
    SwapIfLt = 15,
    /// Stores the operand if `compare >= target`.
    SwapIfGe = 16,
    /// Stores the operand if `compare > target`.
    SwapIfGt = 17,
    /// Takes from the operand the bits that are set in the compare value.
    MaskedSwap = 18,
}

impl TryFrom<u8> for Operation {
    type Error = Error;

    fn try_from(code: u8) -> Result<Self, Error> {
        decode("the atomic operation", Self::ALL, code, |known| known as u8)
    }
}

impl Operation {
    /// Every value, in order of its code.
    pub const ALL: &[Self] = &[
        Self::Min,
        Self::Max,
        Self::Sum,
        Self::Product,
        Self::LogicalOr,
        Self::LogicalAnd,
        Self::BitOr,
        Self::BitAnd,
        Self::LogicalXor,
        Self::BitXor,
        Self::Read,
        Self::Write,
        Self::SwapIfEq,
        Self::SwapIfNe,
        Self::SwapIfLe,
        Self::SwapIfLt,
        Self::SwapIfGe,
        Self::SwapIfGt,
        Self::MaskedSwap,
    ];

    /// Whether the operation is defined for this type.
    pub const fn supports(self, datatype: Datatype) -> bool {
        match self {
            Self::BitOr | Self::BitAnd | Self::BitXor | Self::MaskedSwap => datatype.is_integer(),
            Self::Min
            | Self::Max
            | Self::SwapIfLe
            | Self::SwapIfLt
            | Self::SwapIfGe
            | Self::SwapIfGt => !datatype.is_complex(),
            _ => true,
        }
    }

    /// Whether the operation exists in this form.
    pub const fn has_form(self, form: Form) -> bool {
        let compares = self as u8 >= Self::SwapIfEq as u8;
        match form {
            Form::Plain => !compares && !matches!(self, Self::Read),
            Form::Fetch => !compares,
            Form::Compare => compares,
        }
    }
}
