//! The key-value example through missed deadlines, killed clients, a restart and a drain.

#[path = "../examples/key_value.rs"]
mod key_value;

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use key_value::Client;
use rxm::{AsyncEndpoint, Builder, Endpoint, ErrorKind, TransportKind};
use tokio::task::JoinHandle;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);
/// Its replies go by rendezvous, and its buffers come from the heap.
const VALUE_LEN: usize = 1 << 20;
/// The transport and the address for a child that is a client.
const ORDER: &str = "RXM_TEST_DOOMED_CLIENT";

static HELD: AtomicUsize = AtomicUsize::new(0);
/// That count is the whole process's.
static ALONE: Mutex<()> = Mutex::new(());

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the ones that this call needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

/// Without a linger time, dropping an endpoint stands in for its death.
fn builder(kind: TransportKind) -> Builder {
    let builder = Endpoint::builder().transport(kind).linger(Duration::ZERO);
    builder.connect_timeout(PATIENCE)
}

async fn eventually<R>(mut ready: impl FnMut() -> Option<R>) -> R {
    loop {
        match ready() {
            Some(result) => return result,
            None => tokio::time::sleep(Duration::from_millis(1)).await,
        }
    }
}

async fn until_idle(endpoint: &AsyncEndpoint, peers: usize) {
    eventually(|| {
        let it = endpoint.statistics();
        let held = it.calls_in_flight + it.requests_in_flight + it.pending_operations;
        (held + it.unexpected_messages == 0 && it.peers == peers).then_some(())
    })
    .await;
}

struct Server {
    endpoint: AsyncEndpoint,
    task: JoinHandle<()>,
}

impl Server {
    async fn start(kind: TransportKind, address: SocketAddr) -> Self {
        let endpoint = eventually(|| builder(kind).bind(address).ok()).await;
        let endpoint = endpoint.into_async().unwrap();
        let task = tokio::spawn(key_value::serve(endpoint.clone()));
        Self { endpoint, task }
    }
}

/// In a child, this stores and fetches until it is killed. Otherwise it does nothing.
fn be_a_doomed_client() {
    let Ok(order) = std::env::var(ORDER) else {
        return;
    };
    let (kind, name) = order.split_once(' ').unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let endpoint = builder(kind.parse().unwrap()).client().unwrap();
        let client = Client::connect(endpoint, name).await.unwrap();
        for _ in 0..4 {
            let client = client.clone();
            tokio::spawn(async move {
                while client.put(2, vec![2; VALUE_LEN]).await.is_ok() {
                    println!("\nbusy");
                }
            });
        }
        tokio::time::sleep(PATIENCE).await;
    });
    std::process::exit(1);
}

fn kill_a_busy_client(kind: TransportKind, address: SocketAddr) {
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "on_tcp", "--nocapture"])
        .env(ORDER, format!("{kind} {address}"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let calls = lines.by_ref().filter(|it| it.as_ref().unwrap() == "busy");
    let count = calls.take(3).count();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(count, 3);
}

async fn miss_deadlines(client: &Client) {
    let call = |number: u64| {
        let client = client.clone();
        tokio::spawn(async move { client.get(1, Duration::from_micros(number * 10)).await })
    };
    let calls = Vec::from_iter((0..200).map(call));
    let mut missed = 0;
    for (number, call) in calls.into_iter().enumerate() {
        if number % 4 == 0 {
            call.abort();
        }
        match call.await {
            Ok(Ok(value)) => assert_eq!((value.len(), value[VALUE_LEN - 1]), (VALUE_LEN, 1)),
            Ok(Err(error)) => {
                assert_eq!(error.kind(), ErrorKind::TimedOut);
                missed += 1;
            }
            Err(aborted) => assert!(aborted.is_cancelled()),
        }
    }
    assert!(missed > 0, "150 MiB arrived in 2 ms");
}

/// Returns the server's next life.
async fn restart(kind: TransportKind, server: Server, client: &Client) -> Server {
    let address = server.endpoint.local_addr();
    server.task.abort();
    _ = server.task.await;
    let dying = async {
        let request = server.endpoint.next_request().await;
        _ = server.endpoint.close(Duration::ZERO).await;
        drop((request, server.endpoint));
    };
    let (lost, ()) = tokio::join!(client.get(1, PATIENCE), dying);
    assert_eq!(lost.unwrap_err().kind(), ErrorKind::Disconnected);
    let server = Server::start(kind, address).await;
    assert!(client.put(1, vec![1; VALUE_LEN]).await.unwrap().is_empty());
    server
}

/// Every call is either answered in full or refused.
async fn drain(server: Server, client: Client) {
    let call = |_| {
        let client = client.clone();
        tokio::spawn(async move {
            loop {
                match client.get(1, PATIENCE).await {
                    Ok(value) => assert!(value == vec![1; VALUE_LEN]),
                    Err(error) => return error.kind(),
                }
            }
        })
    };
    let callers = Vec::from_iter((0..8).map(call));
    client.get(1, PATIENCE).await.unwrap();
    server.endpoint.drain(PATIENCE).await.unwrap();
    server.task.await.unwrap();
    for caller in callers {
        assert_eq!(caller.await.unwrap(), ErrorKind::Refused);
    }
    server.endpoint.close(PATIENCE).await.result().unwrap();
}

async fn live_through_troubles(kind: TransportKind) {
    let mut server = Server::start(kind, "127.0.0.1:0".parse().unwrap()).await;
    let address = server.endpoint.local_addr();
    let endpoint = builder(kind).client().unwrap();
    let client = Client::connect(endpoint, &address.to_string())
        .await
        .unwrap();
    client.put(1, vec![1; VALUE_LEN]).await.unwrap();
    let at_start = HELD.load(Relaxed);
    for round in 0..5 {
        if round == 3 {
            server = restart(kind, server, &client).await;
        }
        miss_deadlines(&client).await;
        let killing = tokio::task::spawn_blocking(move || kill_a_busy_client(kind, address));
        killing.await.unwrap();
        // It comes after all cancels.
        client.get(0, PATIENCE).await.unwrap();
        until_idle(&server.endpoint, 1).await;
        until_idle(&client.endpoint, 1).await;
        // Each endpoint may keep 16 MiB for the next messages, until it has been idle for a while.
        let grown = || HELD.load(Relaxed).saturating_sub(at_start) / VALUE_LEN;
        assert!(
            grown() < 2 * 16 + 2,
            "{} MiB more in round {round}",
            grown()
        );
        if round == 2 || round == 4 {
            // The doomed clients have stored one more value.
            eventually(|| (grown() < 2).then_some(())).await;
        }
    }
    drain(server, client).await;
}

fn run(kind: TransportKind) {
    be_a_doomed_client();
    let _alone = ALONE.lock();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let test = async { tokio::time::timeout(PATIENCE, live_through_troubles(kind)).await };
    runtime.block_on(test).expect("hung");
}

#[test]
fn the_example_runs() {
    let _alone = ALONE.lock();
    key_value::main().unwrap();
}

#[test]
fn on_tcp() {
    run(TransportKind::Tcp);
}

#[test]
fn on_shared_memory() {
    run(TransportKind::Shm);
}
