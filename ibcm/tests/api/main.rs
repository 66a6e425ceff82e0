//! The API on the back ends that need no device: a loopback link, and a model of the ucm device.

#[path = "../support/fixture.rs"]
mod fixture;
#[path = "../support/subset.rs"]
mod subset;
#[path = "../support/whole.rs"]
mod whole;

mod discovery;
mod link;
mod model;
mod ucm;

const IP: std::net::IpAddr = std::net::IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));
