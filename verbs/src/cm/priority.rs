//! The priority that a fabric gives a connection's packets.

use crate::QpAttributes;

/// What a lossless fabric needs to know. `None` leaves a value to the kernel and the path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Priority {
    /// The IP header's whole byte: four times the DSCP, plus the ECN bits.
    pub traffic_class: Option<u8>,
    /// InfiniBand's service level, or on RoCE the VLAN priority.
    pub service_level: Option<u8>,
}

impl Priority {
    /// Service levels have four bits.
    const MAX_SERVICE_LEVEL: u8 = 15;

    /// Says what is wrong, if a value is out of range.
    pub fn problem(&self) -> Option<String> {
        let most = Self::MAX_SERVICE_LEVEL;
        let level = self.service_level.filter(|&level| level > most)?;
        Some(format!(
            "the service level must be from 0 to {most}, not {level}"
        ))
    }

    /// Sets them in the path of a queue pair. An acceptor's path is otherwise the connector's.
    #[must_use]
    pub fn applied_to(&self, mut attributes: QpAttributes) -> QpAttributes {
        let path = &mut attributes.ah_attr;
        path.grh.traffic_class = self.traffic_class.unwrap_or(path.grh.traffic_class);
        path.sl = self.service_level.unwrap_or(path.sl);
        attributes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_set_replaces_the_path() {
        let mut given = QpAttributes::default();
        (given.ah_attr.grh.traffic_class, given.ah_attr.sl) = (8, 1);
        let path = |traffic_class, service_level| {
            let priority = Priority {
                traffic_class,
                service_level,
            };
            let path = priority.applied_to(given).ah_attr;
            (
                path.grh.traffic_class,
                path.sl,
                priority.problem().is_some(),
            )
        };
        assert_eq!(path(None, None), (8, 1, false));
        assert_eq!(path(Some(106), None), (106, 1, false));
        assert_eq!(path(None, Some(15)), (8, 15, false));
        assert!(path(None, Some(16)).2);
    }
}
