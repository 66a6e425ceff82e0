//! What the `metrics` feature publishes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use rxm::{Access, Endpoint, Tag};

const PATIENCE: Duration = Duration::from_secs(120);

static CELLS: Mutex<BTreeMap<String, Arc<AtomicU64>>> = Mutex::new(BTreeMap::new());

fn cell(name: &str) -> Arc<AtomicU64> {
    let mut cells = CELLS.lock().unwrap();
    cells.entry(name.into()).or_default().clone()
}

fn gauge(name: &str) -> f64 {
    f64::from_bits(cell(name).load(Relaxed))
}

struct Cells;

impl Recorder for Cells {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let labels = key
            .labels()
            .map(|it| format!(" {}={}", it.key(), it.value()));
        Counter::from_arc(cell(&(key.name().to_owned() + &labels.collect::<String>())))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(cell(key.name()))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn endpoints_add_up_by_themselves_and_leave_the_gauges_when_they_end() {
    metrics::set_global_recorder(Cells).unwrap();
    let [a, b] = [(); 2].map(|()| {
        Endpoint::bind("127.0.0.1:0")
            .unwrap()
            .into_shared()
            .unwrap()
    });
    let grant = b.lock().grant(vec![0; 1000], .., Access::Write).unwrap();
    let address = b.lock().local_addr();
    let peer = a.connect_to(address).unwrap();
    b.lock().recv(None, Tag(1), vec![0; 2], 0).unwrap();
    a.lock().send_copy(peer, Tag(1), b"too long").unwrap();
    a.lock().send_copy(peer, Tag(2), b"unexpected").unwrap();
    a.lock().write(peer, grant.key(), vec![1; 1000], 0).unwrap();

    let expected = [
        ("rxm_bytes_written_total", 1000),
        ("rxm_bytes_sent_total", 18),
        ("rxm_messages_received_total", 2),
        ("rxm_connections_total", 2),
        ("rxm_errors_total kind=Truncated", 1),
    ];
    let counts = || expected.map(|(name, _)| (name, cell(name).load(Relaxed)));
    let gauges = || ["rxm_peers", "rxm_unexpected_messages"].map(gauge);
    let start = Instant::now();
    while (counts(), gauges()) != (expected, [2.0, 1.0]) {
        assert!(start.elapsed() < PATIENCE, "{:?}, {:?}", counts(), gauges());
        std::thread::sleep(Duration::from_millis(10));
    }
    for endpoint in [a, b] {
        _ = endpoint.close(PATIENCE);
    }
    assert_eq!((counts(), gauges()), (expected, [0.0; 2]));
}
