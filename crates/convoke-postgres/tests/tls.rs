//! Which servers the client trusts with its login, for each `sslmode` and `sslrootcert`.

use convoke_postgres::Server;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

#[tokio::test]
async fn only_the_named_authority_is_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let [signer, _] = ["signer", "other"].map(|name| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(folder.path().join(name), authority.pem()).unwrap();
        authority
    });
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["db.test".to_owned()]).unwrap().signed_by(&key, &signer).unwrap();
    let provider = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = builder.with_no_client_auth().with_single_cert(vec![certificate.into()], key.into());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();

    for (host, mode, root, is_trusted) in [
        ("db.test", "verify-full", "signer", true),
        ("else.test", "verify-full", "signer", false),
        ("else.test", "verify-ca", "signer", true),
        ("else.test", "require", "signer", true),
        ("db.test", "verify-full", "other", false),
        ("db.test", "verify-ca", "other", false),
        ("db.test", "require", "other", false),
    ] {
        let root = folder.path().join(root);
        let url = format!(
            "postgres://me@{host}:{port}/db?hostaddr=127.0.0.1&sslmode={mode}&sslrootcert={}",
            root.display()
        );
        let gets_login = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.read_u64().await.unwrap();
            socket.write_all(b"S").await.unwrap();
            let Ok(mut secure) = acceptor.accept(socket).await else { return false };
            secure.read_u32().await.is_ok()
        };
        let server = Server::at(&url).unwrap();
        let (got_login, _connection) = tokio::join!(gets_login, server.connect());
        assert_eq!(got_login, is_trusted, "{url}");
    }
}
