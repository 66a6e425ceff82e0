//! The tables of functions through which a program calls the provider.

/// A function in a table. Its signature stands once, where it is defined.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Slot(pub(crate) *const ());

// SAFETY: a slot is the address of code, which never changes.
unsafe impl Sync for Slot {}

macro_rules! tables {
    ($($name:ident = $c:literal { $($slot:ident)* })*) => {
        layouts! { $($name = $c { size: usize, $($slot: Slot,)* })* }
    };
}

tables! {
    FidOps = "fi_ops" { close bind control ops_open }
    FabricOps = "fi_ops_fabric" { domain passive_ep eq_open wait_open trywait }
    DomainOps = "fi_ops_domain" {
        av_open cq_open endpoint scalable_ep cntr_open poll_open stx_ctx srx_ctx
        query_atomic query_collective
    }
    MrOps = "fi_ops_mr" { reg regv regattr }
    AvOps = "fi_ops_av" { insert insertsvc insertsym remove lookup straddr av_set }
    EqOps = "fi_ops_eq" { read readerr write sread strerror }
    CqOps = "fi_ops_cq" { read readfrom readerr sread sreadfrom signal strerror }
    CntrOps = "fi_ops_cntr" { read readerr add set wait adderr seterr }
    PollOps = "fi_ops_poll" { poll poll_add poll_del }
    EpOps = "fi_ops_ep" { cancel getopt setopt tx_ctx rx_ctx rx_size_left tx_size_left }
    CmOps = "fi_ops_cm" { setname getname getpeer connect listen accept reject shutdown join }
    MsgOps = "fi_ops_msg" { recv recvv recvmsg send sendv sendmsg inject senddata injectdata }
    TaggedOps = "fi_ops_tagged" { recv recvv recvmsg send sendv sendmsg inject senddata injectdata }
    RmaOps = "fi_ops_rma" { read readv readmsg write writev writemsg inject writedata injectdata }
    AtomicOps = "fi_ops_atomic" {
        write writev writemsg inject readwrite readwritev readwritemsg
        compwrite compwritev compwritemsg writevalid readwritevalid compwritevalid
    }
    CollectiveOps = "fi_ops_collective" {
        barrier broadcast alltoall allreduce allgather reduce_scatter reduce scatter gather msg
    }
}
