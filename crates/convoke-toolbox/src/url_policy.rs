//! Decides which URLs may be fetched, and fetches them. This is the defence against server-side request forgery.

use crate::error::FetchError;
use futures::future::BoxFuture;
use ipnet::IpNet;
use reqwest::header::LOCATION;
use reqwest::{Client, Response, redirect};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;
use url::{Host, Url};

/// IANA's special-purpose IPv4 blocks, and those of IPv6 that lie inside its global range.
const NON_PUBLIC_NETWORKS: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
    192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 \
    224.0.0.0/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20";

const MAX_REDIRECTS: usize = 10;
const MAX_DOWNLOAD_BYTES: usize = 16 << 20;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// An `allow` list of domains and IP networks. A URL passes if its host is allowed, and its address is either public
/// or in a listed network.
#[derive(Clone)]
pub struct UrlPolicy {
    /// The allowed domains, each with its subdomains. `None` allows every host.
    domains: Option<Vec<String>>,
    /// The networks that are allowed even if they are private.
    networks: Vec<IpNet>,
}

impl UrlPolicy {
    /// Each entry is a domain, an IP address or a network. An empty list, or one with `*`, allows every public host.
    pub fn new(allow: &[String]) -> UrlPolicy {
        let mut domains = Vec::new();
        let mut networks = Vec::new();
        for entry in allow {
            let entry = entry.trim().trim_start_matches("*.").trim_end_matches('.');
            if let Ok(network) = entry.parse::<IpNet>() {
                networks.push(network);
            } else if let Ok(address) = entry.parse::<IpAddr>() {
                networks.push(IpNet::from(address));
            } else if let Ok(Host::Domain(domain)) = Host::parse(entry) {
                domains.push(domain);
            }
        }
        if domains.iter().any(|domain| domain == "localhost") {
            let loopback = ["127.0.0.0/8", "::1/128"];
            networks.extend(loopback.iter().filter_map(|network| network.parse::<IpNet>().ok()));
        }
        let allows_every_host = allow.is_empty() || allow.iter().any(|entry| entry.trim() == "*");
        UrlPolicy { domains: if allows_every_host { None } else { Some(domains) }, networks }
    }

    fn allows_domain(&self, host: &str) -> bool {
        let covers = |domain: &String| {
            host.trim_end_matches('.')
                .strip_suffix(domain.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        self.domains.as_ref().is_none_or(|domains| domains.iter().any(covers))
    }

    fn lists_address(&self, address: IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(&address.to_canonical()))
    }

    /// Checks `url`, and returns an HTTP client for it. The client connects only to the addresses that were checked:
    /// a proxy, a second DNS lookup or a redirect could lead to others.
    pub fn client_for<'a>(&'a self, url: &'a Url) -> BoxFuture<'a, Result<Client, FetchError>> {
        Box::pin(async move {
            let addresses = self.allowed_addresses(url).await?;
            crate::http_client_builder()
                .map_err(|error| FetchError::new(format!("TLS cannot be set up: {error}")))?
                .no_proxy()
                .redirect(redirect::Policy::none())
                .resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses)
                .user_agent(concat!("convoke/", env!("CARGO_PKG_VERSION")))
                .build()
                .map_err(request_error)
        })
    }

    /// Sends a GET request and follows its redirects. Every URL on the way must pass both this policy and
    /// `extra_check`. Reading stops just past `max_bytes`, so a longer body shows that the rest was left out.
    pub(crate) async fn get(
        &self,
        mut url: Url,
        max_bytes: usize,
        extra_check: impl Fn(&Url) -> Result<(), FetchError>,
    ) -> Result<(Response, Vec<u8>), FetchError> {
        for _ in 0..=MAX_REDIRECTS {
            extra_check(&url)?;
            let mut response =
                self.client_for(&url).await?.get(url.clone()).send().await.map_err(request_error)?;
            if response.status().is_redirection()
                && let Some(location) = response.headers().get(LOCATION)
            {
                url = url.join(&String::from_utf8_lossy(location.as_bytes())).map_err(|error| {
                    FetchError::new(format!("{url} redirects to something that is not a URL: {error}"))
                })?;
                continue;
            }
            if !response.status().is_success() {
                return Err(FetchError::new(format!("{url} answered {}", response.status())));
            }
            let mut body = Vec::new();
            while body.len() <= max_bytes
                && let Some(chunk) = response.chunk().await.map_err(request_error)?
            {
                body.extend(chunk);
            }
            return Ok((response, body));
        }
        Err(FetchError::new(format!("there were more than {MAX_REDIRECTS} redirects")))
    }

    /// Fetches a whole file of at most 16 MiB, within a minute.
    pub fn download(&self, url: Url) -> BoxFuture<'_, Result<Vec<u8>, FetchError>> {
        Box::pin(async move {
            let fetched =
                tokio::time::timeout(DOWNLOAD_TIMEOUT, self.get(url, MAX_DOWNLOAD_BYTES, |_| Ok(()))).await;
            let (_, body) = fetched.map_err(|_| FetchError::new("it did not come within a minute"))??;
            if body.len() > MAX_DOWNLOAD_BYTES {
                return Err(FetchError::new("it is larger than 16 MiB"));
            }
            Ok(body)
        })
    }

    /// Resolves the URL's host to the addresses that may be connected to, or fails if there are none. A domain that
    /// is not allowed is not even looked up, since a DNS query can carry data out.
    pub async fn allowed_addresses(&self, url: &Url) -> Result<Vec<SocketAddr>, FetchError> {
        let (Some(host), Some(port), "http" | "https") =
            (url.host(), url.port_or_known_default(), url.scheme())
        else {
            return Err(FetchError::new("only http and https URLs can be fetched"));
        };
        let allows_literal = |address: IpAddr| self.domains.is_none() || self.lists_address(address);
        let addresses: Vec<SocketAddr> = match host {
            Host::Ipv4(address) if allows_literal(address.into()) => {
                vec![SocketAddr::new(address.into(), port)]
            }
            Host::Ipv6(address) if allows_literal(address.into()) => {
                vec![SocketAddr::new(address.into(), port)]
            }
            Host::Domain(name) if self.allows_domain(name) => tokio::net::lookup_host((name, port))
                .await
                .map_err(|error| FetchError::new(format!("{name} cannot be found: {error}")))?
                .collect(),
            _ => return Err(FetchError::new(format!("{host} is not in this server's `allow` list"))),
        };
        let allowed: Vec<_> = addresses
            .into_iter()
            .filter(|address| is_public(address.ip()) || self.lists_address(address.ip()))
            .collect();
        if allowed.is_empty() {
            return Err(FetchError::new(format!(
                "{host} is at a private address, which is not in this server's `allow` list"
            )));
        }
        Ok(allowed)
    }
}

fn request_error(error: reqwest::Error) -> FetchError {
    FetchError::new(format!(
        "the page could not be fetched: {}",
        convoke_core::data::text::root_cause(&error)
    ))
}

fn is_public(address: IpAddr) -> bool {
    let address = match address.to_canonical() {
        // NAT64 carries an IPv4 address in its last 32 bits.
        IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        // Only 2000::/3 holds global unicast addresses.
        IpAddr::V6(address) if address.segments()[0] & 0xe000 != 0x2000 => return false,
        address => address,
    };
    !NON_PUBLIC_NETWORKS
        .split(' ')
        .filter_map(|network| network.parse::<IpNet>().ok())
        .any(|network| network.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is connected to or looked up here.
    #[test]
    fn only_public_addresses_and_whole_labels_pass() {
        for address in [
            "0.0.0.0",
            "10.1.2.3",
            "100.64.0.1",
            "169.254.1.1",
            "172.31.0.1",
            "255.255.255.255",
            "::1",
            "::",
            "::ffff:10.0.0.1",
            "fd00::1",
            "fe80::1",
            "64:ff9b::a00:1",
            "2002:a00:1::",
        ] {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["172.32.0.1", "11.0.0.1", "2400::1", "64:ff9b::b00:1"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
        let policy = UrlPolicy::new(&["Shop.Example".into(), "商店.example".into()]);
        let listed =
            ["shop.example", "a.shop.example.", "xn--czrs0t.example", "myshop.example", "shop.example.other"]
                .map(|host| policy.allows_domain(host));
        assert_eq!(listed, [true, true, true, false, false]);
    }
}
