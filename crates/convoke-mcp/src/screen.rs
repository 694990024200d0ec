//! Which URLs may be fetched: a listed domain, at an address that is public or is itself listed.

use futures::future::BoxFuture;
use ipnet::IpNet;
use reqwest::header::LOCATION;
use reqwest::{Client, Response, redirect};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use url::{Host, Url};

/// IANA's special-purpose IPv4 blocks, and those of IPv6 that lie inside its global range.
const NOT_PUBLIC: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
    192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 \
    224.0.0.0/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20";

const REDIRECTS: usize = 10;

#[derive(Clone)]
pub struct Screen {
    /// Each covers its subdomains. `None` is every domain.
    domains: Option<Vec<String>>,
    networks: Vec<IpNet>,
}

impl Screen {
    pub fn new(allow: &[String]) -> Screen {
        let (mut domains, mut networks) = (Vec::new(), Vec::new());
        for entry in allow.iter().map(|entry| entry.trim().trim_start_matches("*.").trim_end_matches('.')) {
            match (
                entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)),
                Host::parse(entry),
            ) {
                (Ok(network), _) => networks.push(network),
                (_, Ok(Host::Domain(domain))) => domains.push(domain),
                _ => {}
            }
        }
        if domains.iter().any(|domain| domain == "localhost") {
            networks.extend(
                ["127.0.0.0/8", "::1/128"].iter().filter_map(|network| network.parse::<IpNet>().ok()),
            );
        }
        Screen {
            domains: Some(domains)
                .filter(|_| !allow.is_empty() && allow.iter().all(|entry| entry.trim() != "*")),
            networks,
        }
    }

    fn lists_domain(&self, host: &str) -> bool {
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

    /// The connection goes to the addresses that were screened. A proxy, or a second lookup, could choose others.
    pub fn client<'a>(&'a self, url: &'a Url) -> BoxFuture<'a, Result<Client, String>> {
        Box::pin(async move {
            let client = Client::builder()
                .no_proxy()
                .redirect(redirect::Policy::none())
                .resolve_to_addrs(url.host_str().unwrap_or_default(), &self.addresses(url).await?);
            client.user_agent(concat!("convoke/", env!("CARGO_PKG_VERSION"))).build().map_err(failed)
        })
    }

    /// Screens each redirect too, and holds it to `check`. The body is cut just past `max_bytes`.
    pub async fn get(
        &self,
        mut url: Url,
        max_bytes: usize,
        check: impl Fn(&Url) -> Result<(), String>,
    ) -> Result<(Response, Vec<u8>), String> {
        for _ in 0..=REDIRECTS {
            check(&url)?;
            let mut response = self.client(&url).await?.get(url.clone()).send().await.map_err(failed)?;
            if let Some(location) =
                response.headers().get(LOCATION).filter(|_| response.status().is_redirection())
            {
                url = url
                    .join(&String::from_utf8_lossy(location.as_bytes()))
                    .map_err(|error| format!("{url} redirects to something that is not a URL: {error}"))?;
                continue;
            }
            if !response.status().is_success() {
                return Err(format!("{url} answered {}", response.status()));
            }
            let mut body = Vec::new();
            while body.len() <= max_bytes
                && let Some(chunk) = response.chunk().await.map_err(failed)?
            {
                body.extend(chunk);
            }
            return Ok((response, body));
        }
        Err(format!("there were more than {REDIRECTS} redirects"))
    }

    /// A whole file of at most 16 MiB.
    pub fn download(&self, url: Url) -> BoxFuture<'_, Result<Vec<u8>, String>> {
        Box::pin(async move {
            let fetched = tokio::time::timeout(
                std::time::Duration::from_secs(60),
                self.get(url, crate::MESSAGE_BYTES, |_| Ok(())),
            )
            .await;
            let (_, body) = fetched.map_err(|_| "it did not come within a minute")??;
            if body.len() > crate::MESSAGE_BYTES { Err("it is larger than 16 MiB".into()) } else { Ok(body) }
        })
    }

    /// A name that is not listed is not even looked up, since a lookup can carry data out.
    pub async fn addresses(&self, url: &Url) -> Result<Vec<SocketAddr>, String> {
        let (Some(host), Some(port), "http" | "https") =
            (url.host(), url.port_or_known_default(), url.scheme())
        else {
            return Err("only http and https URLs can be fetched".into());
        };
        let literal = |address: IpAddr| {
            (self.domains.is_none() || self.lists_address(address))
                .then(|| vec![SocketAddr::new(address, port)])
        };
        let addresses = match host {
            Host::Ipv4(address) => literal(address.into()),
            Host::Ipv6(address) => literal(address.into()),
            Host::Domain(name) if self.lists_domain(name) => Some(
                tokio::net::lookup_host((name, port))
                    .await
                    .map_err(|error| format!("{name} cannot be found: {error}"))?
                    .collect(),
            ),
            Host::Domain(_) => None,
        };
        let addresses = addresses.ok_or_else(|| format!("{host} is not in this server's `allow` list"))?;
        let allowed: Vec<_> = addresses
            .into_iter()
            .filter(|address| is_public(address.ip()) || self.lists_address(address.ip()))
            .collect();
        if allowed.is_empty() {
            Err(format!("{host} is at a private address, which is not in this server's `allow` list"))
        } else {
            Ok(allowed)
        }
    }
}

fn failed(error: reqwest::Error) -> String {
    format!("the page could not be fetched: {}", convoke_core::text::root_cause(&error))
}

fn is_public(address: IpAddr) -> bool {
    let address = match address.to_canonical() {
        // NAT64 carries an IPv4 address in its last 32 bits.
        IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        IpAddr::V6(address) if address.segments()[0] & 0xe000 != 0x2000 => return false,
        address => address,
    };
    !NOT_PUBLIC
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
        let screen = Screen::new(&["Shop.Example".into(), "商店.example".into()]);
        let listed =
            ["shop.example", "a.shop.example.", "xn--czrs0t.example", "myshop.example", "shop.example.other"]
                .map(|host| screen.lists_domain(host));
        assert_eq!(listed, [true, true, true, false, false]);
    }
}
