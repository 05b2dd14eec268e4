//! A library that is generic over `Read` and `Write` works unchanged.

use super::*;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};
use std::sync::Arc;

#[test]
fn rustls_shakes_hands_and_carries_data_on_one_p() {
    on(1, || {
        let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let certificate = identity.cert.der().clone();
        let key = identity.signing_key.serialize_der().try_into().unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).unwrap();
        #[allow(
            deprecated,
            reason = "ring has no post-quantum exchange, but it builds quickly"
        )]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let client = ClientConfig::builder_with_provider(ring.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let server = ServerConfig::builder_with_provider(ring.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key);
        let client = ClientConnection::new(Arc::new(client), "localhost".try_into().unwrap());
        let server = ServerConnection::new(Arc::new(server.unwrap()));

        let (near, far) = pair();
        let server = gmp::go(move || {
            let mut tls = StreamOwned::new(server.unwrap(), far);
            let byte = read_byte(&mut tls).unwrap();
            tls.write_all(&vec![byte; 1 << 20]).unwrap();
            tls.conn.send_close_notify();
            tls.flush().unwrap();
        });
        let mut tls = StreamOwned::new(client.unwrap(), near);
        tls.write_all(b"x").unwrap();
        assert!(io::read_to_string(tls).unwrap() == "x".repeat(1 << 20));
        server.join().unwrap();
    });
}
