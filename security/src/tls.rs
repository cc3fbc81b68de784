//! TLS settings that follow their files, so that a certificate is replaced by replacing its file.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use muster_ledger::Time;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, NamedGroup, RootCertStore, ServerConfig};

#[derive(Clone)]
pub enum Pem {
    File(PathBuf),
    Text(String),
}

impl Pem {
    /// A value from a configuration file in `dir`.
    pub fn from_setting(value: &str, dir: &Path) -> Self {
        if value.contains("-----BEGIN") { Self::Text(value.to_owned()) } else { Self::File(dir.join(value)) }
    }

    pub fn read(&self) -> io::Result<String> {
        match self {
            Self::File(path) => fs::read_to_string(path).map_err(self.blame()),
            Self::Text(text) => Ok(text.clone()),
        }
    }

    fn blame<E: std::fmt::Display>(&self) -> impl Fn(E) -> io::Error {
        crate::about(if let Self::File(path) = self { path } else { Path::new("ca") })
    }

    fn certificates(&self, text: &str) -> io::Result<Vec<CertificateDer<'static>>> {
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        let certificates = certificates.ok().filter(|certificates| !certificates.is_empty());
        certificates.ok_or_else(|| self.blame()("holds no certificate in PEM form"))
    }
}

/// A replica's certificate with its key, and the host that others know it by.
pub struct Certificate {
    pub pem: Pem,
    pub host: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub certificate: Option<Time>,
    /// Of the trusted authority that lasts longest.
    pub authority: Option<Time>,
}

pub(crate) struct Settings {
    pub client: Arc<ClientConfig>,
    /// Only with a certificate.
    pub server: Option<Arc<ServerConfig>>,
    expiry: Expiry,
    /// What they were made from.
    texts: (String, Option<String>),
}

pub struct Tls {
    authorities: Pem,
    certificate: Option<Certificate>,
    last_sound: Mutex<Arc<Settings>>,
}

fn expiry_of(certificate: &CertificateDer) -> Option<Time> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    u64::try_from(parsed.validity().not_after.timestamp()).ok().map(|seconds| Time(seconds * 1000))
}

fn read(authorities: &Pem, certificate: Option<&Certificate>) -> io::Result<(String, Option<String>)> {
    Ok((authorities.read()?, certificate.map(|certificate| certificate.pem.read()).transpose()?))
}

impl Settings {
    fn new(authorities: &Pem, certificate: Option<&Certificate>, texts: (String, Option<String>)) -> io::Result<Self> {
        let (trusted, mut roots) = (authorities.certificates(&texts.0)?, RootCertStore::empty());
        trusted.iter().try_for_each(|authority| roots.add(authority.clone())).map_err(authorities.blame())?;
        let (roots, authority) = (Arc::new(roots), trusted.iter().filter_map(expiry_of).max());
        let provider = cluster_provider();
        let client = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let client = client.map_err(io::Error::other)?.with_root_certificates(roots.clone());
        let (mut client, server, expires) = match certificate.zip(texts.1.as_ref()) {
            None => (client.with_no_client_auth(), None, None),
            Some((Certificate { pem, host }, text)) => {
                let chain = pem.certificates(text)?;
                let key =
                    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| pem.blame()("holds no private key"))?;
                // Serving one that nobody would accept is worse than keeping the last.
                let name = ServerName::try_from(host.as_str()).map_err(pem.blame())?;
                let verifier = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone())
                    .build()
                    .map_err(authorities.blame())?;
                verifier
                    .verify_server_cert(&chain[0], &chain[1..], &name, &[], UnixTime::now())
                    .map_err(pem.blame())?;

                // Users and agents have tokens, not certificates. Only replicas' own calls need one.
                let callers = WebPkiClientVerifier::builder_with_provider(roots, provider.clone())
                    .allow_unauthenticated()
                    .build()
                    .map_err(authorities.blame())?;
                let server = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
                let server = server.map_err(io::Error::other)?.with_client_cert_verifier(callers);
                let mut server = server.with_single_cert(chain.clone(), key.clone_key()).map_err(pem.blame())?;
                server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
                let expires = expiry_of(&chain[0]);
                (client.with_client_auth_cert(chain, key).map_err(pem.blame())?, Some(Arc::new(server)), expires)
            }
        };
        client.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { client: Arc::new(client), server, expiry: Expiry { certificate: expires, authority }, texts })
    }
}

/// ring has no post-quantum key exchange, but unlike the alternative needs no long C build.
#[allow(deprecated)]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // By default P-384 comes first, and is many times slower.
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    Arc::new(provider)
}

/// A rustls server asks for P-384 whenever both ends have it, at the price of a round trip and two milliseconds. Every
/// peer that speaks TLS 1.3 has P-256.
fn cluster_provider() -> Arc<CryptoProvider> {
    let mut provider = Arc::unwrap_or_clone(crypto_provider());
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    Arc::new(provider)
}

impl Tls {
    pub fn new(authorities: Pem, certificate: Option<Certificate>) -> io::Result<Arc<Self>> {
        let settings = Settings::new(&authorities, certificate.as_ref(), read(&authorities, certificate.as_ref())?)?;
        Ok(Arc::new(Self { authorities, certificate, last_sound: Mutex::new(Arc::new(settings)) }))
    }

    /// Takes up the files as they are now. If they are not sound, the last that were stay in use.
    pub fn reload(&self) -> io::Result<()> {
        let texts = read(&self.authorities, self.certificate.as_ref())?;
        let mut settings = self.last_sound.lock().expect("no holder of this lock panics");
        if settings.texts != texts {
            *settings = Arc::new(Settings::new(&self.authorities, self.certificate.as_ref(), texts)?);
            tracing::info!("using new certificates");
        }
        Ok(())
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.last_sound.lock().expect("no holder of this lock panics").clone()
    }

    pub fn expiry(&self) -> Expiry {
        self.settings().expiry
    }
}

#[cfg(test)]
mod tests {
    use rustls::HandshakeKind;
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;
    use crate::{Authority, CERTIFICATE_LIFETIME};

    #[tokio::test]
    async fn a_handshake_takes_one_round_trip_on_the_fast_curve() {
        let (authority, host) = (Authority::generate().unwrap(), "replica".to_owned());
        let pem = Pem::Text(authority.certify(std::slice::from_ref(&host), CERTIFICATE_LIFETIME).unwrap());
        let tls = Tls::new(Pem::Text(authority.certificate), Some(Certificate { pem, host })).unwrap();
        let (settings, (near, far)) = (tls.settings(), tokio::io::duplex(1 << 16));
        let (client, _server) = tokio::try_join!(
            TlsConnector::from(settings.client.clone()).connect("replica".try_into().unwrap(), near),
            TlsAcceptor::from(settings.server.clone().unwrap()).accept(far),
        )
        .unwrap();
        let connection = client.get_ref().1;
        assert_eq!(connection.handshake_kind(), Some(HandshakeKind::Full));
        assert_eq!(connection.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519);
    }
}
