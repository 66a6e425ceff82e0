//! The kernel's main routing tables.

/// The interface of the best default route: of IPv4 if there is one, else of IPv6.
pub(super) fn default_interface() -> Option<String> {
    let read = |name| std::fs::read_to_string(format!("/proc/thread-self/net/{name}"));
    let [v4, v6] = ["route", "ipv6_route"].map(|name| read(name).unwrap_or_default());
    default_in(&v4, &v6).map(Into::into)
}

pub(super) fn default_in<'a>(v4: &'a str, v6: &'a str) -> Option<&'a str> {
    let best = |table: &'a str| {
        let routes = table.lines().filter_map(default_route);
        routes.min_by_key(|&(metric, _)| metric)
    };
    Some(best(v4).or_else(|| best(v6))?.1)
}

/// The metric and interface of a line of either table, if it is a default route that leads somewhere.
fn default_route(line: &str) -> Option<(u32, &str)> {
    let (metric, interface) = match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "00000000", _, _, _, _, metric, "00000000", ..] => (metric.parse().ok()?, name),
        [_, "00", _, _, _, metric, _, _, _, name] => (u32::from_str_radix(metric, 16).ok()?, name),
        _ => return None,
    };
    // These two stand for `unreachable` and its like.
    (!["*", "lo"].contains(&interface)).then_some((metric, interface))
}
