//! Which proxy the environment names for a URL.
//!
//! ureq's own reading connects directly when it cannot parse a variable, and its `NO_PROXY` covers
//! no subdomains, ports or networks.

use std::net::IpAddr;

use ureq::Proxy;
use url::Url;

use super::environment::text;
use super::failure::Failure;

pub(super) fn for_url(url: &Url) -> Result<Option<Proxy>, Failure> {
    if variable("no_proxy").is_some_and(|(_, list)| is_exempt(url, &list)) {
        return Ok(None);
    }
    let names = [&format!("{}_proxy", url.scheme()), "all_proxy", "http_proxy"];
    let Some((name, value)) = names.into_iter().find_map(variable) else { return Ok(None) };
    // As with the hub's Python library, a SOCKS5 proxy looks the host up itself.
    let proxy = Proxy::new(&value.trim().replacen("socks5://", "socks5h://", 1));
    // The value is not shown, since it may hold a password.
    proxy.map(Some).map_err(|_| {
        Failure::Setting(format!(
            "{name} names no usable proxy; write it as http://HOST:PORT or socks5://HOST:PORT"
        ))
    })
}

/// The name and value of a variable in lower case, or else in upper case.
fn variable(name: &str) -> Option<(String, String)> {
    [name.to_owned(), name.to_uppercase()]
        .into_iter()
        .find_map(|name| text(&name).map(|value| (name, value)))
}

/// An entry is `*`, a network, or a domain or address with an optional scheme and port.
fn is_exempt(url: &Url, list: &str) -> bool {
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse().ok();
    let scheme = format!("{}://", url.scheme());
    let port = format!(":{}", url.port_or_known_default().unwrap_or_default());
    list.to_lowercase().split([',', ' ']).filter(|entry| !entry.is_empty()).any(|entry| {
        let entry = entry.strip_prefix(&scheme).unwrap_or(entry).trim_end_matches('/');
        let entry = entry.strip_suffix(&port).unwrap_or(entry);
        let domain = entry.trim_start_matches(['*', '.']);
        match address {
            _ if entry == "*" => true,
            Some(address) => is_in_network(address, entry),
            None => host == domain || host.ends_with(&format!(".{domain}")),
        }
    })
}

fn is_in_network(address: IpAddr, network: &str) -> bool {
    let (base, prefix) = network.split_once('/').unwrap_or((network, "128"));
    let common_bits = match (address, base.trim_matches(['[', ']']).parse()) {
        (address, Ok(base)) if address == base => return true,
        (IpAddr::V4(a), Ok(IpAddr::V4(b))) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (IpAddr::V6(a), Ok(IpAddr::V6(b))) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => return false,
    };
    prefix.parse().is_ok_and(|prefix: u32| common_bits >= prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_domains_ports_and_networks() {
        let cases = [
            ("https://cdn.example.com", "other.org, Example.com", true),
            ("https://example.com", ".example.com", true),
            ("https://notexample.com", "example.com,,", false),
            ("https://example.com", "https://example.com:443", true),
            ("https://example.com", "example.com:80,http://example.com", false),
            ("http://10.1.2.3", "10.0.0.0/8", true),
            ("http://10.1.2.3", "10.1.2.4,10.1.3.0/24,2.3", false),
            ("http://[::1]:8080", "::1", true),
            ("http://[::1]:8080", "[::1]:8080", true),
        ];
        for (url, list, expected) in cases {
            assert_eq!(is_exempt(&url.parse().unwrap(), list), expected, "{url} in {list}");
        }
    }
}
