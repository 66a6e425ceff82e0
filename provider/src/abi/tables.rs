//! The tables of functions through which a program calls the provider. `O` is the object that
//! libfabric passes first.

use std::ffi::{c_char, c_int, c_void};
use std::marker::PhantomData;

use super::structures::*;

/// Stands for any function that returns an `int` or an `ssize_t`, and ignores its arguments.
type Absent = extern "C" fn() -> isize;

/// Where a new object goes.
type New<'a> = Out<'a, *mut Fid>;

macro_rules! entry {
    () => { Absent };
    (($($argument:ty),*) $result:ty) => { unsafe extern "C" fn($($argument),*) -> $result };
}

/// Declares tables, each with its C name. An entry without a signature is one that we do not offer.
macro_rules! tables {
    ($($name:ident = $c:literal { $($entry:ident $(($($argument:ty),*) -> $result:ty)?;)* })*) => {
        $(
            #[repr(C)]
            pub(crate) struct $name<O> {
                pub(crate) size: usize,
                $(pub(crate) $entry: entry!($(($($argument),*) $result)?),)*
                pub(crate) object: PhantomData<fn(&O)>,
            }
        )*

        /// Each entry's offset, and the size of the result of a call with our arguments.
        #[cfg(test)]
        pub(super) fn facts(facts: &mut Vec<(String, u64)>) {
            $($(
                let (entry, offset) = (stringify!($entry), std::mem::offset_of!($name<()>, $entry));
                facts.push((format!("offsetof(struct {}, {entry})", $c), offset as u64));
                $(
                    let arguments = [$(in_c(stringify!($argument))),*].join(", ");
                    let call = format!("sizeof(((struct {} *)0)->{entry}({arguments}))", $c);
                    facts.push((call, size_of::<$result>() as u64));
                )?
            )*)*
        }
    };
}

/// A C value that can be passed as this type. A number cannot be passed as a pointer, or the reverse.
#[cfg(test)]
fn in_c(rust: &str) -> &'static str {
    match rust {
        "c_int" | "u32" | "u64" | "usize" => "1",
        _ => "(void *)0",
    }
}

tables! {
    FidOps = "fi_ops" {
        close(*mut O) -> c_int;
        bind(&O, Other, u64) -> c_int;
        control(&O, c_int, *mut c_void) -> c_int;
        ops_open;
    }
    FabricOps = "fi_ops_fabric" {
        domain(&O, Option<&Info>, New, Context) -> c_int;
        passive_ep;
        eq_open(&O, Option<&EqAttr>, New, Context) -> c_int;
        wait_open;
        trywait(&O, *const Other, c_int) -> c_int;
    }
    DomainOps = "fi_ops_domain" {
        av_open(&O, Option<&mut AvAttr>, New, Context) -> c_int;
        cq_open(&O, Option<&mut CqAttr>, New, Context) -> c_int;
        endpoint(&O, Option<&Info>, New, Context) -> c_int;
        scalable_ep;
        cntr_open(&O, Option<&CntrAttr>, New, Context) -> c_int;
        poll_open(&O, Option<&PollAttr>, New) -> c_int;
        stx_ctx; srx_ctx;
        query_atomic(&O, u32, u32, Out<AtomicAttr>, u64) -> c_int;
        query_collective;
    }
    MrOps = "fi_ops_mr" {
        reg(&O, *mut u8, usize, u64, u64, u64, u64, New, Context) -> c_int;
        regv(&O, *const IoVec, usize, u64, u64, u64, u64, New, Context) -> c_int;
        regattr(&O, *const MrAttr, u64, New) -> c_int;
    }
    AvOps = "fi_ops_av" {
        insert(&O, *const u8, usize, *mut u64, u64, *mut c_int) -> c_int;
        insertsvc(&O, *const c_char, *const c_char, *mut u64, u64, *mut c_int) -> c_int;
        insertsym(&O, *const c_char, usize, *const c_char, usize, *mut u64, u64, *mut c_int) -> c_int;
        remove(&O, *const u64, usize, u64) -> c_int;
        lookup(&O, u64, *mut u8, Option<&mut usize>) -> c_int;
        straddr(&O, *const u8, *mut u8, Option<&mut usize>) -> *const u8;
        av_set;
    }
    EqOps = "fi_ops_eq" {
        read(&O, Out<u32>, *mut u8, usize, u64) -> isize;
        readerr(&O, *mut EqErrEntry, u64) -> isize;
        write(&O, u32, *const u8, usize, u64) -> isize;
        sread(&O, Out<u32>, *mut u8, usize, c_int, u64) -> isize;
        strerror(*const Fid, c_int, *const c_char, *mut u8, usize) -> *const c_char;
    }
    CqOps = "fi_ops_cq" {
        read(&O, *mut u8, usize) -> isize;
        readfrom(&O, *mut u8, usize, *mut u64) -> isize;
        readerr(&O, *mut CqErrEntry, u64) -> isize;
        sread(&O, *mut u8, usize, *const c_void, c_int) -> isize;
        sreadfrom(&O, *mut u8, usize, *mut u64, *const c_void, c_int) -> isize;
        signal(&O) -> c_int;
        strerror(*const Fid, c_int, *const c_char, *mut u8, usize) -> *const c_char;
    }
    CntrOps = "fi_ops_cntr" {
        read(&O) -> u64;
        readerr(&O) -> u64;
        add(&O, u64) -> c_int;
        set(&O, u64) -> c_int;
        wait(&O, u64, c_int) -> c_int;
        adderr(&O, u64) -> c_int;
        seterr(&O, u64) -> c_int;
    }
    PollOps = "fi_ops_poll" {
        poll(&O, *mut Context, c_int) -> c_int;
        poll_add(&O, Other, u64) -> c_int;
        poll_del(&O, Other, u64) -> c_int;
    }
    EpOps = "fi_ops_ep" {
        cancel(&O, Context) -> isize;
        getopt(&O, c_int, c_int, *mut c_void, Option<&mut usize>) -> c_int;
        setopt(&O, c_int, c_int, *const usize, usize) -> c_int;
        tx_ctx; rx_ctx; rx_size_left; tx_size_left;
    }
    CmOps = "fi_ops_cm" {
        setname(&O, *const u8, usize) -> c_int;
        getname(&O, *mut u8, Option<&mut usize>) -> c_int;
        getpeer; connect; listen; accept; reject; shutdown; join;
    }
    MsgOps = "fi_ops_msg" {
        recv(&O, *mut u8, usize, Desc, u64, Context) -> isize;
        recvv(&O, *const IoVec, *const Desc, usize, u64, Context) -> isize;
        recvmsg(&O, Option<&Msg>, u64) -> isize;
        send(&O, *mut u8, usize, Desc, u64, Context) -> isize;
        sendv(&O, *const IoVec, *const Desc, usize, u64, Context) -> isize;
        sendmsg(&O, Option<&Msg>, u64) -> isize;
        inject(&O, *mut u8, usize, u64) -> isize;
        senddata(&O, *mut u8, usize, Desc, u64, u64, Context) -> isize;
        injectdata(&O, *mut u8, usize, u64, u64) -> isize;
    }
    TaggedOps = "fi_ops_tagged" {
        recv(&O, *mut u8, usize, Desc, u64, u64, u64, Context) -> isize;
        recvv(&O, *const IoVec, *const Desc, usize, u64, u64, u64, Context) -> isize;
        recvmsg(&O, Option<&MsgTagged>, u64) -> isize;
        send(&O, *mut u8, usize, Desc, u64, u64, Context) -> isize;
        sendv(&O, *const IoVec, *const Desc, usize, u64, u64, Context) -> isize;
        sendmsg(&O, Option<&MsgTagged>, u64) -> isize;
        inject(&O, *mut u8, usize, u64, u64) -> isize;
        senddata(&O, *mut u8, usize, Desc, u64, u64, u64, Context) -> isize;
        injectdata(&O, *mut u8, usize, u64, u64, u64) -> isize;
    }
    RmaOps = "fi_ops_rma" {
        read(&O, *mut u8, usize, Desc, u64, u64, u64, Context) -> isize;
        readv(&O, *const IoVec, *const Desc, usize, u64, u64, u64, Context) -> isize;
        readmsg(&O, Option<&MsgRma>, u64) -> isize;
        write(&O, *mut u8, usize, Desc, u64, u64, u64, Context) -> isize;
        writev(&O, *const IoVec, *const Desc, usize, u64, u64, u64, Context) -> isize;
        writemsg(&O, Option<&MsgRma>, u64) -> isize;
        inject(&O, *mut u8, usize, u64, u64, u64) -> isize;
        writedata(&O, *mut u8, usize, Desc, u64, u64, u64, u64, Context) -> isize;
        injectdata(&O, *mut u8, usize, u64, u64, u64, u64) -> isize;
    }
    AtomicOps = "fi_ops_atomic" {
        write(&O, *mut u8, usize, Desc, u64, u64, u64, u32, u32, Context) -> isize;
        writev(&O, *const Ioc, Desc, usize, u64, u64, u64, u32, u32, Context) -> isize;
        writemsg(&O, Option<&MsgAtomic>, u64) -> isize;
        inject(&O, *mut u8, usize, u64, u64, u64, u32, u32) -> isize;
        readwrite(&O, *mut u8, usize, Desc, *mut u8, Desc, u64, u64, u64, u32, u32, Context) -> isize;
        readwritev(
            &O, *const Ioc, Desc, usize, *const Ioc, Desc, usize, u64, u64, u64, u32, u32, Context
        ) -> isize;
        readwritemsg(&O, Option<&MsgAtomic>, *const Ioc, Desc, usize, u64) -> isize;
        compwrite(
            &O, *mut u8, usize, Desc, *mut u8, Desc, *mut u8, Desc, u64, u64, u64, u32, u32, Context
        ) -> isize;
        compwritev(
            &O, *const Ioc, Desc, usize, *const Ioc, Desc, usize, *const Ioc, Desc, usize,
            u64, u64, u64, u32, u32, Context
        ) -> isize;
        compwritemsg(
            &O, Option<&MsgAtomic>, *const Ioc, Desc, usize, *const Ioc, Desc, usize, u64
        ) -> isize;
        writevalid(&O, u32, u32, Out<usize>) -> c_int;
        readwritevalid(&O, u32, u32, Out<usize>) -> c_int;
        compwritevalid(&O, u32, u32, Out<usize>) -> c_int;
    }
    CollectiveOps = "fi_ops_collective" {
        barrier; broadcast; alltoall; allreduce; allgather; reduce_scatter; reduce; scatter; gather; msg;
    }
}
