//! Random sends.

use rxm::{Label, Memory, Options, Tag};

use crate::book::{CHANNEL_BITS, CHANNELS, Message, Work};
use crate::handles::Route;
use crate::memory::{pattern, random_len, readable};
use crate::node::EAGER_LIMIT;
use crate::posting::bare;
use crate::world::World;

impl World {
    /// Every label names its message, in the data or in the tag's upper bits.
    fn random_label(&mut self, number: u64) -> Label {
        let channel = self.rng.u64(..CHANNELS);
        match self.rng.u8(..4) {
            0 => Label::new(None, Some(!number)),
            1 => Tag((number + 1) << CHANNEL_BITS | channel).into(),
            _ => Tag(channel).with_data(!number),
        }
    }

    pub(crate) fn send(&mut self, node: usize, to: usize) {
        let way = self.rng.u8(..8);
        if let Some(route) = self.route(node, to) {
            self.send_by(node, route, way);
        }
    }

    /// Many messages of one kind, for which the receiver is unlikely to be ready.
    pub(crate) fn flood(&mut self, node: usize, to: usize) {
        let (way, polls) = (self.rng.u8(..4), self.rng.bool());
        for _ in 0..self.rng.usize(4..24) {
            if let Some(route) = self
                .is_running(node)
                .then(|| self.route(node, to))
                .flatten()
            {
                self.send_by(node, route, way);
            }
            if polls {
                self.exchange();
            }
        }
    }

    fn send_by(&mut self, node: usize, mut route: Route, way: u8) {
        let (to, peer, number) = (route.to, route.handle, self.book.messages.len());
        if way < 2 && route.only_to.take().is_some() {
            // These calls take no options.
            route.bound = None;
        }
        let (label, mut len) = (self.random_label(number as u64), random_len(&mut self.rng));
        let options = if way < 2 {
            Options::new(0).silent()
        } else {
            self.random_options(route)
        };
        if way == 0 {
            len = len.min(EAGER_LIMIT);
        }
        let bytes = pattern(number, len);
        let memory = if way < 3 {
            Memory::None
        } else {
            readable(&mut self.rng, bytes)
        };

        let (losses, gaps) = (self.process(node).losses[to], self.process(node).gaps[to]);
        let failures = self.process(node).failures[to];
        let work = Work::Send {
            message: number,
            delivered: options.delivered,
        };
        self.note(format_args!(
            "{node}: will send {len} bytes in way {way}, {options:?}"
        ));
        let posted = self.post(
            (node, Some(route)),
            (work, options.silent),
            memory,
            |endpoint, memory| match way {
                0 => endpoint.inject(peer, label, bytes).map_err(bare),
                1 => endpoint.send_copy(peer, label, bytes).map_err(bare),
                2 => endpoint
                    .send_copy_with(peer, label, bytes, options)
                    .map_err(bare),
                _ => endpoint.send(peer, label, memory, options),
            },
        );
        if posted {
            self.process(node).injects[to] += usize::from(way == 0);
            let lives = (self.nodes[node].life, self.nodes[to].life);
            let (failed, confirmed, taker) = (false, false, None);
            self.book.messages.push(Message {
                from: node,
                to,
                lives,
                label,
                len,
                handle: peer,
                has_alias: self.nodes[to].site.alias.is_some(),
                bound: route.bound,
                losses,
                gaps,
                failures,
                recalled: false,
                cancelled: false,
                failed,
                confirmed,
                taker,
            });
        }
    }
}
