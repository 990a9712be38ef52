//! The requests that the hub is asked: a model's listing, and a file or its ETag.

use std::sync::Arc;
use std::time::Duration;

use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};
use url::Url;

use super::failure::{Failure, header};
use super::listing::{Listing, as_hash, is_hex};
use super::{Hub, proxy, token};

/// How long a server may be silent. A mirror may fetch a whole file before it answers.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// For a whole request that can be done without.
const OPTIONAL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LISTING_BYTES: u64 = 64 << 20;
const MAX_REDIRECTS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Required,
    /// The cache can stand in, so the hub is not waited for long.
    Optional,
}

pub(super) struct Client<'a> {
    id: &'a str,
    endpoint: Url,
    token: Option<String>,
    system_proxy: bool,
    agent: Agent,
}

impl<'a> Client<'a> {
    pub fn new(hub: &Hub, id: &'a str) -> Result<Self, Failure> {
        let refuse = |problem: &str| Failure::Setting(problem.into());
        if hub.offline {
            return Err(refuse(&format!(
                "offline mode is on, and {} lacks it",
                hub.cache.display()
            )));
        }
        let endpoint = Url::parse(&hub.endpoint).ok();
        let endpoint = endpoint
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or_else(|| refuse("the endpoint is no http or https URL; check HF_ENDPOINT"))?;
        let token = hub.token.as_deref().and_then(token::clean);
        if token.as_ref().is_some_and(|token| !token.is_ascii()) {
            return Err(refuse("the access token is not ASCII; copy it into HF_TOKEN again"));
        }
        #[allow(deprecated, reason = "the provider that succeeds ring is a far larger C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .user_agent(concat!("heapwise/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .http_status_as_error(false)
            // Each hop has its own proxy, and its own right to the token.
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(READ_TIMEOUT));
        let agent = config.build().into();
        Ok(Self { id, endpoint, token, system_proxy: hub.system_proxy, agent })
    }

    pub fn list(&self, revision: &str, need: Need) -> Result<Listing, Failure> {
        let mut url = self.url(
            ["api", "models"].into_iter().chain(self.id.split('/')).chain(["revision", revision]),
        );
        url.set_query(Some("blobs=true"));
        let body = retry(need, || {
            let mut body = self.follow(&Method::GET, &url, 0, need)?.into_body();
            body.with_config().limit(MAX_LISTING_BYTES).read_to_vec().map_err(Failure::network)
        })?;
        let unusable = |cause: String| {
            Failure::Setting(format!("{} sent no listing: {cause}", shown(&self.endpoint)))
        };
        let listing: Listing =
            serde_json::from_slice(&body).map_err(|cause| unusable(cause.to_string()))?;
        // The commit names a folder.
        if !is_hex(&listing.sha) {
            return Err(unusable(format!("its commit is {:?}", listing.sha)));
        }
        Ok(listing)
    }

    pub fn file_url(&self, commit: &str, file: &str) -> Url {
        self.url(self.id.split('/').chain(["resolve", commit]).chain(file.split('/')))
    }

    /// The hash that names a file's blob, if the server gives one.
    pub fn etag(&self, url: &Url) -> Result<Option<String>, Failure> {
        match retry(Need::Required, || self.follow(&Method::HEAD, url, 0, Need::Required)) {
            Ok(response) => {
                let names = ["x-linked-etag", "etag"].into_iter();
                Ok(names.filter_map(|name| header(response.headers(), name)).find_map(as_hash))
            }
            // A mirror may serve only GET, whose answer also tells more.
            Err(failure @ Failure::Status { .. }) if !failure.is_busy() => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Asks for a file from byte `start` on.
    pub fn get(&self, url: &Url, start: u64) -> Result<Response<Body>, Failure> {
        self.follow(&Method::GET, url, start, Need::Required)
    }

    fn url<'s>(&self, segments: impl Iterator<Item = &'s str>) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    /// Follows redirects. A HEAD stops at the hub's own ETag, since the storage has another.
    fn follow(
        &self,
        method: &Method,
        first: &Url,
        start: u64,
        need: Need,
    ) -> Result<Response<Body>, Failure> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(method, &url, start, need)?;
            let (status, headers) = (response.status(), response.headers());
            match header(headers, "location").filter(|_| status.is_redirection()) {
                Some(_) if method == Method::HEAD && headers.contains_key("x-linked-etag") => {
                    return Ok(response);
                }
                Some(location) => url = url.join(location).map_err(Failure::network)?,
                None if status.is_success() => return Ok(response),
                None => {
                    return Err(Failure::refused(shown(first), response, self.token.as_deref()));
                }
            }
        }
        Err(Failure::network(format!("{} redirects without end", shown(first))))
    }

    fn send(
        &self,
        method: &Method,
        url: &Url,
        start: u64,
        need: Need,
    ) -> Result<Response<Body>, Failure> {
        let mut request = Request::builder().method(method).uri(url.as_str());
        if let Some(token) = self.token.as_ref().filter(|_| self.is_hub(url)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let proxy = if self.system_proxy { proxy::for_url(url)? } else { None };
        let route = proxy
            .as_ref()
            .map(|proxy| format!(" through the proxy {}:{}", proxy.host(), proxy.port()));
        let request = self
            .agent
            .configure_request(request.body(()).map_err(Failure::network)?)
            .proxy(proxy)
            .timeout_global((need == Need::Optional).then_some(OPTIONAL_TIMEOUT));
        self.agent.run(request.build()).map_err(|cause| {
            Failure::network(format!("{}{}: {cause}", shown(url), route.unwrap_or_default()))
        })
    }

    /// Whether a URL is on the endpoint's own server, which may have moved up to https.
    fn is_hub(&self, url: &Url) -> bool {
        let hub = &self.endpoint;
        let is_as_secure = url.scheme() == hub.scheme() || url.scheme() == "https";
        is_as_secure && url.host() == hub.host() && url.port() == hub.port()
    }
}

fn retry<T>(need: Need, attempt: impl Fn() -> Result<T, Failure>) -> Result<T, Failure> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        match attempt() {
            Err(failure) if need == Need::Required => failure.back_off(attempts)?,
            Err(failure) if attempts == 1 && failure.is_busy_for_at_most(OPTIONAL_TIMEOUT) => {
                failure.back_off(attempts)?
            }
            outcome => return outcome,
        }
    }
}

/// A URL without its password and its query, which may hold a signature.
fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
