//! Which local bytes go with which remote ones, and how that is cut into slices.

use std::ops::Range;

use rxm_buffers::Region;
use rxm_transport::Part;

use crate::RemoteKey;

/// A list of parts, seen as one run of bytes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    parts: Vec<Part>,
    /// Where in the run each part ends.
    ends: Vec<u64>,
    groups: Vec<Group>,
}

/// Consecutive parts that lie in one local buffer and one grant.
#[derive(Clone, Copy, Debug)]
struct Group {
    first: usize,
    buffer: usize,
    key: u64,
}

/// The start of some bytes of a plan: whole parts of one group, or a fragment of one part.
#[derive(Clone, Debug)]
pub(crate) struct Cut {
    buffer: usize,
    key: u64,
    len: u64,
    whole: Range<usize>,
    fragment: Option<Part>,
}

impl Cut {
    /// The index of its local buffer.
    #[inline]
    pub(crate) fn buffer(&self) -> usize {
        self.buffer
    }

    #[inline]
    pub(crate) fn key(&self) -> u64 {
        self.key
    }

    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.len
    }
}

impl Plan {
    /// Returns the way to append parts that lie in the buffer with this index and in the grant with `key`.
    #[inline]
    pub(crate) fn appender(&mut self, buffer: usize, key: u64) -> impl FnMut(Part) {
        let is_same = |it: &Group| (it.buffer, it.key) == (buffer, key);
        let (mut is_open, mut end) = (self.groups.last().is_some_and(is_same), self.len());
        let after = |part: &Part| (part.local + part.len, part.remote + part.len as u64);
        let mut adjacent = self.parts.last().map_or((0, 0), after);
        move |part| {
            if part.len == 0 {
                return;
            }
            end += part.len as u64;
            let follows = std::mem::replace(&mut adjacent, after(&part));
            if !is_open {
                is_open = true;
                self.begin_group(buffer, key);
            } else if follows.1 == part.remote && follows.0 == part.local {
                return self.lengthen_last(part.len);
            }
            self.parts.push(part);
            self.ends.push(end);
        }
    }

    #[cold]
    fn begin_group(&mut self, buffer: usize, key: u64) {
        let first = self.parts.len();
        self.groups.push(Group { first, buffer, key });
    }

    #[inline(never)]
    fn lengthen_last(&mut self, len: usize) {
        if let (Some(part), Some(end)) = (self.parts.last_mut(), self.ends.last_mut()) {
            (part.len, *end) = (part.len + len, *end + len as u64);
        }
    }

    /// Appends the bytes at `local` in the buffer with that index, which go with `remote`.
    fn push(&mut self, buffer: usize, local: usize, range: RemoteKey) {
        let (remote, len) = (range.address, range.len as usize);
        self.appender(buffer, range.key)(Part { local, remote, len });
    }

    /// Pairs the start of `local` with all of `remote`.
    pub(crate) fn pair(&mut self, local: &[Region], remote: &[RemoteKey]) {
        let (mut buffer, mut offset) = (0, 0);
        for &(mut range) in remote {
            while range.len > 0 {
                let len = range.len.min((local[buffer].len() - offset) as u64);
                self.push(buffer, offset, RemoteKey { len, ..range });
                (range.address, range.len) = (range.address + len, range.len - len);
                offset += len as usize;
                if offset == local[buffer].len() {
                    (buffer, offset) = (buffer + 1, 0);
                }
            }
        }
    }

    pub(crate) fn clear(&mut self) {
        self.parts.clear();
        self.ends.clear();
        self.groups.clear();
    }

    /// The bytes in all parts together.
    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    pub(crate) fn part_count(&self) -> usize {
        self.parts.len()
    }

    /// The first remote range of each group.
    pub(crate) fn first_ranges(&self) -> impl Iterator<Item = RemoteKey> {
        self.groups.iter().map(|group| RemoteKey {
            address: self.parts[group.first].remote,
            len: self.parts[group.first].len as u64,
            key: group.key,
        })
    }

    /// Cuts off as much of `bytes`, which are not none, as one slice of `most_parts` can hold.
    pub(crate) fn cut(&self, bytes: Range<u64>, most_parts: usize) -> Cut {
        let first = self.ends.partition_point(|&end| end <= bytes.start);
        let next_group = self.groups.partition_point(|it| it.first <= first);
        let Group { buffer, key, .. } = self.groups[next_group - 1];
        let group_end = (self.groups.get(next_group)).map_or(self.parts.len(), |it| it.first);
        let candidates = &self.ends[first..group_end.min(first + most_parts)];
        let count = candidates.partition_point(|&end| end <= bytes.end);
        let part = self.parts[first];
        let skipped = part.len - (self.ends[first] - bytes.start) as usize;
        let is_whole = skipped == 0 && count > 0;
        let len = match is_whole {
            true => candidates[count - 1],
            false => self.ends[first].min(bytes.end),
        } - bytes.start;
        Cut {
            buffer,
            key,
            len,
            whole: first..first + count,
            fragment: (!is_whole).then_some(Part {
                local: part.local + skipped,
                remote: part.remote + skipped as u64,
                len: len as usize,
            }),
        }
    }

    pub(crate) fn parts_of<'a>(&'a self, cut: &'a Cut) -> &'a [Part] {
        match &cut.fragment {
            Some(fragment) => std::slice::from_ref(fragment),
            None => &self.parts[cut.whole.clone()],
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn range(address: u64, len: u64, key: u64) -> RemoteKey {
        RemoteKey { address, len, key }
    }

    #[test]
    fn parts_merge_only_if_both_sides_are_adjacent() {
        let mut plan = Plan::default();
        for (local, remote) in [(0, 100), (10, 110), (20, 130), (40, 140)] {
            plan.push(0, local, range(remote, 10, 7));
        }
        plan.push(0, 50, range(150, 10, 8));
        assert_eq!(
            Vec::from_iter(plan.parts.iter().map(|it| it.len)),
            [20, 10, 10, 10]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn slices_pair_each_local_byte_with_its_remote_one(
            parts in prop::collection::vec((0..2usize, 0..6usize, 0..6u64, 0..5u64, 0..2u64), 0..30),
            limits in prop::collection::vec((1..12u64, 1..5usize), 1..5),
        ) {
            let (mut plan, mut expected, mut found) = (Plan::default(), Vec::new(), Vec::new());
            let bytes = |buffer, local: usize, remote: u64, len, key| {
                (0..len).map(move |at| (buffer, local + at as usize, key, remote + at))
            };
            for (buffer, local, remote, len, key) in parts {
                plan.push(buffer, local, range(remote, len, key));
                expected.extend(bytes(buffer, local, remote, len, key));
            }
            for &(most, most_parts) in limits.iter().cycle() {
                let from = found.len() as u64;
                if from == plan.len() {
                    break;
                }
                let cut = plan.cut(from..plan.len().min(from + most), most_parts);
                prop_assert!((1..=most).contains(&cut.len) && plan.parts_of(&cut).len() <= most_parts);
                for part in plan.parts_of(&cut) {
                    found.extend(bytes(cut.buffer, part.local, part.remote, part.len as u64, cut.key));
                }
                prop_assert_eq!(found.len() as u64, from + cut.len);
            }
            prop_assert_eq!(found, expected);
        }
    }
}
