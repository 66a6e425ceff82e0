//! What each side of an XRC link puts after its private data.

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
}
