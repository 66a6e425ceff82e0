//! An async key-value service with several clients.
//!
//! The server never names its clients: it receives from anyone, and answers the peer in each
//! completion. A request's remote data is the tag under which its client awaits the answer.

use std::collections::HashMap;
use std::net::SocketAddr;

use rxm::{AsyncEndpoint, Endpoint, Error, Peer, Select, Tag};

const PUT: Tag = Tag(1);
const GET: Tag = Tag(2);
const KEY_LEN: usize = 8;
const MAX_VALUE: usize = 256 << 10;

async fn serve(endpoint: AsyncEndpoint) {
    let mut table: HashMap<Vec<u8>, Vec<u8>> = HashMap::new();
    loop {
        let request = endpoint.recv_up_to(None, Select::ANY_TAG, KEY_LEN + MAX_VALUE);
        let request = match request.await {
            Ok(request) => request,
            Err(failure) if failure.kind() == rxm::ErrorKind::Closed => return,
            // One client's oversize or broken request is no reason to stop.
            Err(_) => continue,
        };
        let body = request
            .memory
            .as_slice()
            .and_then(|body| body.split_at_checked(KEY_LEN));
        if let (Some(client), Some(ticket), Some((key, value))) = (request.peer, request.data, body)
        {
            let answer = match request.tag {
                Some(PUT) => table.insert(key.to_vec(), value.to_vec()),
                _ => table.get(key).cloned(),
            };
            // The send goes on without its future, so a slow client holds nobody up.
            drop(endpoint.send(client, Tag(ticket), answer.unwrap_or_default()));
        }
    }
}

struct Client {
    endpoint: AsyncEndpoint,
    server: Peer,
    tickets: u64,
}

impl Client {
    fn new(server: SocketAddr) -> Result<Self, Error> {
        let endpoint = Endpoint::bind("127.0.0.1:0")?.into_async()?;
        Ok(Self {
            server: endpoint.peer(server)?,
            endpoint,
            tickets: 0,
        })
    }

    /// Returns the value that the key had.
    async fn call(&mut self, verb: Tag, key: u64, value: &[u8]) -> Result<Vec<u8>, Error> {
        self.tickets += 1;
        let answer = self
            .endpoint
            .recv_up_to(self.server, Tag(self.tickets), MAX_VALUE);
        let request = [&key.to_le_bytes(), value].concat();
        self.endpoint
            .send(self.server, verb.with_data(self.tickets), request)
            .await?;
        Ok(answer.await?.into_buffer()?.into_vec())
    }
}

async fn run_client(server: SocketAddr, number: u8) -> Result<usize, Error> {
    let mut client = Client::new(server)?;
    let mut stored = 0;
    for (index, len) in [10, 20_000, MAX_VALUE].into_iter().enumerate() {
        let (key, value) = (u64::from(number) << 8 | index as u64, vec![number; len]);
        assert!(client.call(PUT, key, &value).await?.is_empty());
        assert!(client.call(GET, key, &[]).await? == value);
        stored += len;
    }
    Ok(stored)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = Endpoint::bind("127.0.0.1:0")?;
    let address = server.local_addr();
    tokio::spawn(serve(server.into_async()?));

    let clients = [1, 2, 3, 4].map(|number| (number, tokio::spawn(run_client(address, number))));
    for (number, client) in clients {
        println!(
            "client {number} stored and read back {} bytes",
            client.await??
        );
    }
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
