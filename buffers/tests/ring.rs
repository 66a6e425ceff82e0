//! The rings against a plain queue, and against senders that break the rules.

use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rxm_buffers::ring::{
    BounceRing, Geometry, GeometryError, Placement, ReceiveRing, RingError, SendRing,
};
use rxm_wire::rdm::{Packet, SlotHeader};

const BY_SENDER: Placement = Placement::BySender {
    late_len: Some(Packet::ACK_LEN),
};
const SLOT_SIZE: usize = 128;

#[derive(Clone, Debug)]
enum Step {
    Push(Vec<u8>),
    /// Takes a slot now and sends it later, as libfabric does for an acknowledgement.
    Reserve(u8),
    SendReserved,
    /// The device writes the oldest transfer's header, or else its rest, or else announces it.
    Device,
    Receive,
    Acknowledge,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => prop::collection::vec(any::<u8>(), 0..=SLOT_SIZE - 8).prop_map(Step::Push),
        1 => any::<u8>().prop_map(Step::Reserve),
        1 => Just(Step::SendReserved),
        9 => Just(Step::Device),
        6 => Just(Step::Receive),
        2 => Just(Step::Acknowledge),
    ]
}

struct Channel {
    sender: SendRing,
    receiver: ReceiveRing,
    placement: Placement,
    slots: usize,
    reserved: VecDeque<(usize, Vec<u8>)>,
    in_flight: VecDeque<(usize, Vec<u8>)>,
    device_stage: u8,
    model: VecDeque<Vec<u8>>,
    credit: usize,
    popped: usize,
    lap_due: bool,
}

impl Channel {
    fn new(slots: usize, placement: Placement) -> Self {
        let geometry = Geometry::new(slots, SLOT_SIZE).unwrap();
        Self {
            sender: SendRing::new(geometry).unwrap(),
            receiver: ReceiveRing::new(geometry, placement).unwrap(),
            placement,
            slots,
            reserved: VecDeque::new(),
            in_flight: VecDeque::new(),
            device_stage: 0,
            model: VecDeque::new(),
            credit: slots,
            popped: 0,
            lap_due: false,
        }
    }

    fn push(&mut self, packet: Vec<u8>, late: bool) {
        assert_eq!(self.sender.free_slots(), self.credit);
        let transfer = self
            .sender
            .push(packet.len(), |slot| slot.copy_from_slice(&packet));
        assert_eq!(transfer.is_some(), self.credit > 0);
        let Some(transfer) = transfer else { return };
        let queue = if late {
            &mut self.reserved
        } else {
            &mut self.in_flight
        };
        queue.push_back((transfer.offset, transfer.bytes.to_vec()));
        self.model.push_back(packet);
        self.credit -= 1;
    }

    fn device(&mut self) {
        let Some((offset, bytes)) = self.in_flight.front() else {
            return;
        };
        match self.device_stage {
            0 => self.receiver.place(*offset, &bytes[..8]),
            1 => self.receiver.place(offset + 8, &bytes[8..]),
            _ => self
                .receiver
                .announce(self.in_flight.pop_front().unwrap().1.len()),
        }
        self.device_stage = (self.device_stage + 1) % 3;
    }

    fn receive(&mut self) {
        let Some(len) = self.receiver.front().unwrap() else {
            return;
        };
        let mut packet = vec![0; len];
        self.receiver.copy_out(0, &mut packet);
        assert_eq!(Some(packet), self.model.pop_front());
        self.popped += 1;
        self.lap_due = self.receiver.pop();
        assert_eq!(self.lap_due, self.popped.is_multiple_of(self.slots));
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::Push(packet) => self.push(packet, false),
            Step::Reserve(byte) => {
                self.push(vec![byte; Packet::ACK_LEN], self.placement == BY_SENDER)
            }
            Step::SendReserved => self.in_flight.extend(self.reserved.pop_front()),
            Step::Device => self.device(),
            Step::Receive => self.receive(),
            Step::Acknowledge if std::mem::take(&mut self.lap_due) => {
                self.sender.acknowledge();
                self.credit = self.slots;
            }
            Step::Acknowledge => {}
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_pair_of_rings_is_a_queue(
        slots in prop::sample::select(vec![1, 2, 4, 8]),
        placement in prop::sample::select(vec![Placement::ByArrival, BY_SENDER]),
        steps in prop::collection::vec(step(), 0..300),
    ) {
        let mut channel = Channel::new(slots, placement);
        steps.into_iter().for_each(|step| channel.apply(step));
        for _ in 0..4 * slots {
            [Step::SendReserved, Step::Device, Step::Receive].into_iter().for_each(|step| channel.apply(step));
        }
        prop_assert!(channel.model.is_empty());
    }
}

#[test]
fn laps_go_on_past_sixteen_bits() {
    let mut channel = Channel::new(2, BY_SENDER);
    for count in 0..70_000u32 {
        channel.push(count.to_le_bytes().to_vec(), false);
        (0..3).for_each(|_| channel.device());
        channel.receive();
        channel.apply(Step::Acknowledge);
    }
    assert_eq!(channel.popped, 70_000);
}

#[test]
fn a_sender_that_breaks_the_rules_is_an_error_and_no_stall() {
    let front = |offset, sequence, len, announced: &[usize]| {
        let mut ring = ReceiveRing::new(Geometry::new(2, SLOT_SIZE).unwrap(), BY_SENDER).unwrap();
        ring.place(
            offset,
            &SlotHeader {
                status: SlotHeader::FILLED,
                sequence,
                len,
            }
            .to_bytes(),
        );
        announced.iter().for_each(|&len| ring.announce(len));
        ring.front()
    };
    let length = |claimed, arrived| Err(RingError::Length { claimed, arrived });
    assert_eq!(front(0, 0, 16, &[24]), Ok(Some(16)));
    assert_eq!(
        front(0, 1, 16, &[24]),
        Err(RingError::Sequence {
            slot: 0,
            sequence: 1
        })
    );
    assert_eq!(front(64, 0, 16, &[24]), Err(RingError::Missing));
    assert_eq!(front(0, 0, 16, &[24; 3]), Err(RingError::Overrun));
    assert_eq!(front(0, 0, 17, &[24]), length(25, 24));
    assert_eq!(front(0, 0, 15, &[24]), length(23, 24));
    assert_eq!(front(0, 0, 121, &[129]), length(129, 129));
    assert_eq!(
        front(0, 0, u32::MAX, &[24]),
        length(u32::MAX as usize + 8, 24)
    );
}

#[test]
fn impossible_shapes_are_refused() {
    for slots in [0, 3, 2048] {
        assert_eq!(Geometry::new(slots, 4096), Err(GeometryError::Slots(slots)));
    }
    for size in [0, 64, 1000, 32 << 20] {
        assert_eq!(Geometry::new(8, size), Err(GeometryError::SlotSize(size)));
    }
}

#[test]
fn bounce_slots_are_distinct_and_come_round_again() {
    let mut ring = BounceRing::new(Geometry::new(2, SLOT_SIZE).unwrap()).unwrap();
    assert!(ring.take(SLOT_SIZE + 1).is_none());
    let (first, second) = (ring.take(SLOT_SIZE).unwrap(), ring.take(1).unwrap());
    assert_eq!(second.as_ptr(), first.as_ptr().wrapping_add(SLOT_SIZE));
    assert!(ring.take(1).is_none());
    let address = first.as_ptr();
    ring.give(first);
    assert_eq!(
        ring.take(3).map(|slot| (slot.as_ptr(), slot.len())),
        Some((address, 3))
    );
}
