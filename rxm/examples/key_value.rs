//! An async key-value service with several clients.
//!
//! A request is a verb, a key of eight bytes and, to store one, a value. Values are never copied: the
//! table keeps the memory that they arrived in, and replies are sent from there.

use std::collections::HashMap;
use std::time::Duration;

use rxm::{AsyncEndpoint, Buffer, Endpoint, Error, Peer, SharedBuffer};

const PUT: u8 = 1;
const GET: u8 = 2;
const HEAD_LEN: usize = 9;
const PATIENCE: Duration = Duration::from_secs(60);

/// Returns once the endpoint has been drained.
pub(crate) async fn serve(endpoint: AsyncEndpoint) {
    let mut table: HashMap<Vec<u8>, SharedBuffer> = HashMap::new();
    while let Some(mut request) = endpoint.next_request().await {
        let body = request.take_body().freeze();
        let found = match body.get(..HEAD_LEN) {
            Some([PUT, key @ ..]) => table.insert(key.to_vec(), body.slice(HEAD_LEN..body.len())),
            Some([GET, key @ ..]) => table.get(key).cloned(),
            // Dropping the request fails its call.
            _ => continue,
        };
        request.reply(found.unwrap_or_else(|| SharedBuffer::new([])));
    }
}

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) endpoint: AsyncEndpoint,
    server: Peer,
}

impl Client {
    pub(crate) async fn connect(endpoint: Endpoint, name: &str) -> Result<Self, Error> {
        let endpoint = endpoint.into_async()?;
        let server = endpoint.connect_to(name).await?;
        Ok(Self { endpoint, server })
    }

    /// Returns the value that the key had.
    pub(crate) async fn put(&self, key: u64, value: Vec<u8>) -> Result<Buffer, Error> {
        let body = vec![head(PUT, key), value.into()];
        self.endpoint.call(self.server, body, PATIENCE).await
    }

    pub(crate) async fn get(&self, key: u64, timeout: Duration) -> Result<Buffer, Error> {
        self.endpoint
            .call(self.server, head(GET, key), timeout)
            .await
    }
}

fn head(verb: u8, key: u64) -> Buffer {
    [&[verb], &key.to_le_bytes()[..]].concat().into()
}

async fn run_client(name: String, number: u8) -> Result<usize, Error> {
    let client = Client::connect(Endpoint::client()?, &name).await?;
    let mut stored = 0;
    for (index, len) in [10, 20_000, 3_000_000].into_iter().enumerate() {
        let key = u64::from(number) << 8 | index as u64;
        assert!(client.put(key, vec![number; len]).await?.is_empty());
        assert!(client.get(key, PATIENCE).await? == vec![number; len]);
        stored += len;
    }
    Ok(stored)
}

#[tokio::main]
pub(crate) async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = Endpoint::bind("127.0.0.1:0")?.into_async()?;
    let name = server.local_addr().to_string();
    let serving = tokio::spawn(serve(server.clone()));

    let clients =
        [1, 2, 3, 4].map(|number| (number, tokio::spawn(run_client(name.clone(), number))));
    for (number, client) in clients {
        println!(
            "client {number} stored and read back {} bytes",
            client.await??
        );
    }

    server.drain(PATIENCE).await?;
    serving.await?;
    Ok(server.close(PATIENCE).await.result()?)
}
