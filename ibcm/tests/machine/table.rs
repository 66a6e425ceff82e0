//! The result of every input in every state, as a snapshot. `UPDATE_SNAPSHOT=1` rewrites it.

use std::fmt::Write;

use ibcm::mad::{self, Datagram, Ids, Message, Subject};
use ibcm::*;

use crate::pair::{A, B, Pair, SERVICE, path, rep, req, variant};

const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/machine/table.txt");
const MRA: Mra = Mra {
    service_timeout: TimeCode(24),
    deferred: false,
};

/// A state, the side that is in it, and the calls that lead there, each by its side.
const STATES: &[(&str, usize, &str)] = &[
    ("Idle", A, ""),
    ("Listen", B, ""),
    ("ReqSent", A, "A:req"),
    ("MraReqRcvd", A, "A:req B:mra"),
    ("ReqRcvd", B, "A:req"),
    ("MraReqSent", B, "A:req B:mra"),
    ("RepSent", B, "A:req B:rep"),
    ("MraRepRcvd", B, "A:req B:rep A:mra"),
    ("RepRcvd", A, "A:req B:rep"),
    ("MraRepSent", A, "A:req B:rep A:mra"),
    ("Established, connector", A, "A:req B:rep A:rtu"),
    ("Established, acceptor", B, "A:req B:rep A:rtu"),
    ("Established, LAP sent", A, "A:req B:rep A:rtu A:lap"),
    (
        "Established, LAP sent and MRA received",
        A,
        "A:req B:rep A:rtu A:lap B:mra",
    ),
    ("Established, LAP received", B, "A:req B:rep A:rtu A:lap"),
    (
        "Established, LAP received and MRA sent",
        B,
        "A:req B:rep A:rtu A:lap B:mra",
    ),
    (
        "Established, alternate path loaded",
        A,
        "A:req B:rep A:rtu A:lap B:apr",
    ),
    ("DreqSent", A, "A:req B:rep A:rtu A:dreq"),
    ("DreqRcvd", B, "A:req B:rep A:rtu A:dreq"),
    ("Timewait", B, "A:req B:rep A:rtu A:dreq B:drep"),
    ("SidrReqSent", A, "A:sidr_req"),
    ("SidrReqRcvd", B, "A:sidr_req"),
];

const INPUTS: &str = "listen, send req, send rep, send rtu, send dreq, send drep, send rej, send mra, send lap, \
    send apr, send sidr_req, send sidr_rep, notify established, notify migrated, destroy, \
    get req, get rep, get rtu, get dreq, get dreq-for-other-qp, get drep, get rej, get rej-stale, \
    get mra-req, get mra-rep, get mra-lap, get lap, get apr, get sidr_req, get sidr_rep, \
    one time-out, all time-outs";

fn send(pair: &mut Pair, side: usize, name: &str) -> Result<()> {
    let (mut req, rep, path) = (req(), rep(), path(side));
    req.path = path;
    let (lookup, answer) = (SidrReq::new(SERVICE, path), SidrRep::resolved(Qpn(9), 9));
    let call = match name {
        "req" => Call::Req(&req),
        "rep" => Call::Rep(&rep),
        "rtu" => Call::Rtu,
        "dreq" => Call::Dreq,
        "drep" => Call::Drep,
        "rej" => Call::Rej(RejectReason::CONSUMER, &[]),
        "mra" => Call::Mra(MRA),
        "lap" => Call::Lap(&path),
        "apr" => Call::Apr(AprStatus::SUCCESS, &[]),
        "sidr_req" => Call::SidrReq(&lookup),
        "sidr_rep" => Call::SidrRep(&answer, &[]),
        _ => panic!("no call {name}"),
    };
    pair.machines[side].send(pair.ids[side], call, b"", pair.now)
}

/// Returns the pair, and the last datagram that passed.
fn reach(script: &str) -> (Pair, Option<Datagram>) {
    let (mut pair, mut last) = (Pair::new(), None);
    for (side, name) in script
        .split_whitespace()
        .map(|step| step.split_once(':').unwrap())
    {
        let side = if side == "A" { A } else { B };
        send(&mut pair, side, name).unwrap();
        last = pair.sent(side).pop();
        pair.deliver(1 - side, last.unwrap());
        pair.events(1 - side);
    }
    (pair, last)
}

/// The message `name` as the peer of `side` would send it.
fn message(pair: &Pair, side: usize, name: &str) -> Message {
    let local_id = |side: usize| {
        pair.machines[side]
            .attributes(pair.ids[side])
            .unwrap()
            .local_id
    };
    let ids = Ids {
        sender: local_id(1 - side),
        receiver: local_id(side),
    };
    let (qpns, guid) = (
        [req().offer.qpn, rep().offer.qpn],
        pair.machines[1 - side].port().guid,
    );
    let (remote_qpn, qpn) = (qpns[side], qpns[1 - side]);
    let block = mad::PathBlock {
        remote_gid: path(side).source,
        ..Default::default()
    };
    let mra = |subject| {
        Message::Mra(mad::Mra {
            ids,
            subject,
            ..Default::default()
        })
    };
    let rej = |reason| {
        Message::Rej(mad::Rej {
            ids,
            reason,
            ..Default::default()
        })
    };
    match name {
        "req" => Message::Req(mad::Req {
            sender: ids.sender,
            service: SERVICE,
            guid,
            qpn,
            mtu: 3,
            pkey: 0xFFFF,
            primary: block,
            ..Default::default()
        }),
        "rep" => Message::Rep(mad::Rep {
            ids,
            guid,
            qpn,
            ..Default::default()
        }),
        "rtu" => Message::Rtu(mad::Confirm {
            ids,
            ..Default::default()
        }),
        "dreq" => Message::Dreq(mad::Dreq {
            ids,
            remote_qpn,
            ..Default::default()
        }),
        "dreq-for-other-qp" => Message::Dreq(mad::Dreq {
            ids,
            remote_qpn: Qpn(1),
            ..Default::default()
        }),
        "drep" => Message::Drep(mad::Confirm {
            ids,
            ..Default::default()
        }),
        "rej" => rej(RejectReason::CONSUMER),
        "rej-stale" => rej(RejectReason::STALE_CONNECTION),
        "mra-req" => mra(Subject::Req),
        "mra-rep" => mra(Subject::Rep),
        "mra-lap" => mra(Subject::Other),
        "lap" => Message::Lap(mad::Lap {
            ids,
            remote_qpn,
            path: block,
            ..Default::default()
        }),
        "apr" => Message::Apr(mad::Apr {
            ids,
            ..Default::default()
        }),
        "sidr_req" => Message::SidrReq(mad::SidrReq {
            request: ids.sender,
            service: SERVICE,
            ..Default::default()
        }),
        "sidr_rep" => Message::SidrRep(mad::SidrRep {
            request: ids.receiver,
            ..Default::default()
        }),
        _ => panic!("no message {name}"),
    }
}

fn apply(pair: &mut Pair, side: usize, input: &str, transaction: u64) -> Result<()> {
    let (id, now) = (pair.ids[side], pair.now);
    match input.split_once(' ').unwrap_or((input, "")) {
        ("listen", _) => drop(pair.machines[side].listen(id, ServiceId(1), 0)?),
        ("send", name) => send(pair, side, name)?,
        ("notify", "established") => pair.machines[side].notify(id, Notification::Established)?,
        ("notify", _) => pair.machines[side].notify(id, Notification::PathMigrated)?,
        ("destroy", _) => pair.machines[side].destroy_id(id, now)?,
        ("get", name) => pair.deliver(
            side,
            Datagram {
                transaction,
                message: message(pair, side, name),
            },
        ),
        ("one", _) => drop(pair.expire(side)),
        _ => while pair.expire(side).is_some() {},
    }
    Ok(())
}

/// What came of `input`, or a word for the ways in which nothing did.
fn outcome(side: usize, script: &str, input: &str) -> Result<String, &'static str> {
    let (mut pair, last) = reach(script);
    let id = pair.ids[side];
    let before = pair.machines[side].state(id).unwrap();
    let result = apply(
        &mut pair,
        side,
        input,
        last.map_or(0, |datagram| datagram.transaction),
    );
    let mut parts = Vec::new();
    match pair.machines[side].state(id) {
        Ok(state) if state == before => {}
        Ok(state) => parts.push(format!("to {state:?}")),
        Err(_) => parts.push("gone".into()),
    }
    for run in pair.sent_messages(side).chunk_by(|a, b| a == b) {
        parts.push(match (run[0], run.len()) {
            (Message::Rej(rej), _) => format!("sends Rej {}", rej.reason.0),
            (Message::SidrRep(rep), _) => format!("sends SidrRep {}", rep.status.0),
            (message, 1) => format!("sends {}", variant(&message)),
            (message, times) => format!("sends {} {times} times", variant(&message)),
        });
    }
    parts.extend(
        pair.events(side)
            .iter()
            .map(|kind| format!("reports {}", variant(kind))),
    );
    let counters = pair.machines[side].counters();
    match (result, parts.is_empty()) {
        (Err(_), changed_nothing) => {
            assert!(
                changed_nothing,
                "the refused {input} after {script:?} had effects: {parts:?}"
            );
            Err("refused")
        }
        (Ok(()), false) => Ok(parts.join(", ")),
        _ if counters.duplicates > 0 => Err("dropped as a duplicate"),
        _ if counters.unexpected > 0 => Err("dropped as unexpected"),
        _ => Err("silent"),
    }
}

#[test]
fn every_state_and_input_matches_the_snapshot() {
    let mut table = String::new();
    for &(state, side, script) in STATES {
        let pair = reach(script).0;
        assert!(state.starts_with(&variant(
            &pair.machines[side].state(pair.ids[side]).unwrap()
        )));
        writeln!(table, "{state}").unwrap();
        let mut quiet = std::collections::BTreeMap::<_, Vec<_>>::new();
        for input in INPUTS.split(", ") {
            match outcome(side, script, input) {
                Ok(result) => writeln!(table, "  {input:22} {result}").unwrap(),
                Err(how) => quiet.entry(how).or_default().push(input),
            }
        }
        for (how, inputs) in quiet {
            writeln!(table, "  {how}: {}", inputs.join(", ")).unwrap();
        }
        table.push('\n');
    }
    if std::env::var_os("UPDATE_SNAPSHOT").is_some() {
        std::fs::write(SNAPSHOT, &table).unwrap();
    }
    let expected = std::fs::read_to_string(SNAPSHOT).unwrap();
    for (found, expected) in table.split("\n\n").zip(expected.split("\n\n")) {
        assert!(found == expected, "found\n{found}\nin place of\n{expected}");
    }
    assert_eq!(table.len(), expected.len());
}
