//! The echo service of `framed.rs` over rustls, with its default provider and cipher suite.
#![cfg_attr(
    feature = "ring",
    expect(deprecated, reason = "ring stands in only for clippy")
)]

#[path = "../../src/framed.rs"]
mod framed;
#[path = "../../src/side.rs"]
mod side;

use std::sync::Arc;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
#[cfg(not(feature = "ring"))]
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
#[cfg(feature = "ring")]
use tokio_rustls::rustls::crypto::ring::default_provider;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use self::framed::{Framed, Layer};
use self::side::{Side, check, stamp};

const NAME: &str = "localhost";

fn main() -> Result<()> {
    side::run(|_, address| Ok(Box::new(Framed::<TlsStream<TcpStream>>::bind(address)?)))
}

/// The server makes a certificate and sends it ahead, since only the steady state is measured.
impl Layer for TlsStream<TcpStream> {
    async fn accept(mut socket: TcpStream) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed([NAME.into()])?;
        socket.write_u16(made.cert.der().len() as u16).await?;
        socket.write_all(made.cert.der()).await?;
        let config = ServerConfig::builder_with_provider(default_provider().into());
        let config = config
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        let config = config.with_single_cert(vec![made.cert.into()], made.signing_key.into())?;
        let acceptor = TlsAcceptor::from(Arc::new(config));
        Ok(acceptor.accept(socket).await?.into())
    }

    async fn connect(mut socket: TcpStream) -> Result<Self> {
        let mut certificate = vec![0; socket.read_u16().await?.into()];
        socket.read_exact(&mut certificate).await?;
        let mut roots = RootCertStore::empty();
        roots.add(certificate.into())?;
        let config = ClientConfig::builder_with_provider(default_provider().into());
        let config = config
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
        Ok(connector.connect(NAME.try_into()?, socket).await?.into())
    }
}
