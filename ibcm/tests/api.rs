//! The API on the back ends that need no device: a loopback link, and a model of the ucm device.

mod api {
    mod discovery;
    mod link;
    mod model;
    mod ucm;
}
mod support;

const IP: std::net::IpAddr = std::net::IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));
