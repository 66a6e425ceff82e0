//! What each side of an XRC link puts after its private data.

use rxm_wire::cm::{self, ConnId, Connect, FlowControl, PrivateData};

/// What a request's private data holds.
const MAX_REQUEST: usize = 56;
/// Where all requests for a session have the same bytes: the versions, a pad and a magic.
const FIXED: [usize; 9] = [0, 1, 2, 3, 7, 24, 25, 26, 27];

/// How a side will send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sends {
    /// Through this new initiator, which needs a target.
    From(u32),
    /// Through an initiator that is connected to this target on the other's host.
    To(u32),
}

/// The same in a request and a response. Numbers travel as three bytes, big-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    pub(crate) sends: Sends,
    /// The queue that this side receives in.
    pub(crate) receive_queue: u32,
    /// The target for the other side's initiator, should that be new.
    pub(crate) target: u32,
}

impl Offer {
    pub(crate) fn after(self, framed: &[u8]) -> Vec<u8> {
        let (kind, sends) = match self.sends {
            Sends::From(initiator) => (b'I', initiator),
            Sends::To(target) => (b'T', target),
        };
        let mut bytes = [framed, &[b'X', kind]].concat();
        for number in [sends, self.receive_queue, self.target] {
            bytes.extend(&number.to_be_bytes()[1..]);
        }
        bytes
    }

    /// Finds the offer behind the private data that a length byte counts.
    pub(crate) fn find(padded: &[u8]) -> Option<Self> {
        let (&len, rest) = padded.split_first()?;
        let ([b'X', kind], numbers) = rest.get(len.into()..)?.split_first_chunk()? else {
            return None;
        };
        let numbers: &[[u8; 3]; 3] = numbers.as_chunks().0.first_chunk()?;
        let [sends, receive_queue, target] =
            numbers.map(|[a, b, c]| u32::from_be_bytes([0, a, b, c]));
        let sends = match kind {
            b'I' => Sends::From(sends),
            b'T' => Sends::To(sends),
            _ => return None,
        };
        Some(Self {
            sends,
            receive_queue,
            target,
        })
    }
}

fn session_request() -> PrivateData {
    let connect = Connect {
        port: 0,
        flow_control: FlowControl::Off,
        eager_limit: 0,
        rx_size: 0,
        conn_id: ConnId {
            incarnation: 0,
            index: 0,
        },
        offer: Some(cm::Offer::default()),
    };
    connect.to_bytes()
}

/// Makes a request fit. One for a session leaves no room for an offer, so it travels without its
/// fixed bytes, and the offer without its `X`.
pub(super) fn pack(whole: &[u8]) -> Option<Vec<u8>> {
    if whole.len() <= MAX_REQUEST {
        return Some(whole.to_vec());
    }
    let (&len, rest) = whole.split_first()?;
    let travels = |at: &usize| !FIXED.contains(at) && *at != len.into();
    let mut packed = vec![len - FIXED.len() as u8];
    packed.extend((0..rest.len()).filter(travels).map(|at| rest[at]));
    (unpack(&packed)? == whole).then_some(packed)
}

/// Undoes [`pack`]. `None` if the request has no offer.
pub(crate) fn unpack(padded: &[u8]) -> Option<Vec<u8>> {
    if Offer::find(padded).is_some() {
        return Some(padded.to_vec());
    }
    let model = session_request();
    let packed_len = (model.len() - FIXED.len()) as u8;
    let mut whole = (padded.get(..MAX_REQUEST)?.strip_prefix(&[packed_len])?).to_vec();
    FIXED.into_iter().for_each(|at| whole.insert(at, model[at]));
    whole.insert(model.len(), b'X');
    whole.insert(0, model.len() as u8);
    Offer::find(&whole).map(|_| whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offer_follows_the_counted_bytes() {
        let offer = Offer {
            sends: Sends::To(0x01_0203),
            receive_queue: 4,
            target: 0xff_0005,
        };
        let bytes = b"\x02hiXT\x01\x02\x03\0\0\x04\xff\0\x05";
        assert_eq!(offer.after(b"\x02hi"), bytes);
        assert_eq!(Offer::find(&[&bytes[..], &[0; 40]].concat()), Some(offer));
        assert!((0..bytes.len()).all(|len| Offer::find(&bytes[..len]).is_none()));
        assert_eq!(Offer::find(&[0; 56]), None);
    }

    #[test]
    fn a_request_for_a_session_fits_with_its_offer() {
        let offer = Offer {
            sends: Sends::From(1),
            receive_queue: 2,
            target: 3,
        };
        let mut request = session_request().with_length_byte().to_vec();
        for at in (0..request.len() - 1).filter(|at| !FIXED.contains(at)) {
            request[1 + at] = 100 + at as u8;
        }
        for whole in [offer.after(&request), offer.after(b"\x02hi")] {
            let packed = pack(&whole).unwrap();
            assert!(packed.len() <= MAX_REQUEST);
            assert_eq!(unpack(&packed), Some(whole));
        }
        request[1] ^= 1;
        assert_eq!(pack(&offer.after(&request)), None);
    }
}
