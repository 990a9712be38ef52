//! Why a request failed, and whether to try it again.

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use ureq::Body;
use ureq::http::{HeaderMap, Response};

use crate::Error;

/// The attempts in a row that may bring no new byte.
const ATTEMPTS: u32 = 3;
/// The same, where the server answers that it is busy.
const BUSY_ATTEMPTS: u32 = 6;
/// The hub's rate limits start again every five minutes.
const MAX_PAUSE: Duration = Duration::from_secs(310);
const MAX_MESSAGE_BYTES: u64 = 1 << 16;
const MAX_MESSAGE_CHARS: usize = 500;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{url} answered {status}{message}{}", advice(*status, *pause))]
    Status { url: String, status: u16, message: String, pause: Option<Duration> },
    #[error("what arrived differs in its size or SHA-256 from what the hub lists")]
    Damaged,
    #[error("{0}; check the network, or name a folder that holds the model")]
    Network(String),
    #[error("cannot write to the cache: {0}")]
    Disk(#[from] io::Error),
    /// Something that only the user can put right.
    #[error("{0}")]
    Setting(String),
}

fn advice(status: u16, pause: Option<Duration>) -> String {
    let wait = pause.filter(|pause| *pause > MAX_PAUSE);
    let wait =
        wait.map_or("a while".into(), |pause| format!("{} minutes", pause.as_secs().div_ceil(60)));
    match status {
        401 | 403 => "; check the name, and set HF_TOKEN if the model is gated or private".into(),
        404 => "; check the name and the revision".into(),
        429 => format!("; wait {wait}, or set HF_TOKEN for a higher limit"),
        _ => String::new(),
    }
}

impl Failure {
    pub fn network(cause: impl ToString) -> Self {
        Self::Network(cause.to_string())
    }

    /// `token` is kept out of the message, even if the server repeats it.
    pub fn refused(url: String, mut response: Response<Body>, token: Option<&str>) -> Self {
        let mut message = server_message(&mut response);
        if let Some(token) = token {
            message = message.replace(token, "***");
        }
        let words = message.split(|letter: char| letter.is_control() || letter == ' ');
        let line = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
        let message = if line.is_empty() { line } else { format!(" ({line:.MAX_MESSAGE_CHARS$})") };
        let (status, pause) = (response.status().as_u16(), asked_pause(response.headers()));
        Self::Status { url, status, message, pause }
    }

    pub fn of(self, what: String) -> Error {
        Error::Download { what, problem: self.to_string() }
    }

    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Status { status: 408 | 429 | 500 | 502.., .. })
    }

    pub fn is_busy_for_at_most(&self, limit: Duration) -> bool {
        self.is_busy() && !matches!(self, Self::Status { pause: Some(pause), .. } if *pause > limit)
    }

    /// Waits before another attempt, after so many in a row that brought nothing, or else gives up.
    pub fn back_off(self, fruitless: u32) -> Result<(), Self> {
        let asked = match self {
            Self::Network(_) | Self::Damaged if fruitless < ATTEMPTS => None,
            Self::Status { pause, .. } if self.is_busy() && fruitless < BUSY_ATTEMPTS => pause,
            _ => return Err(self),
        };
        let pause = asked.unwrap_or(Duration::from_millis(500) * fruitless);
        if pause > MAX_PAUSE {
            return Err(self);
        }
        thread::sleep(pause);
        Ok(())
    }
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

/// From `RateLimit: "api";r=0;t=55`, which says that no requests remain for 55 seconds, or else
/// from `Retry-After`.
fn asked_pause(headers: &HeaderMap) -> Option<Duration> {
    let reset = |limit: &str| {
        let number = |key| {
            limit.split(';').find_map(|part| part.trim().strip_prefix(key)?.parse::<u64>().ok())
        };
        // The seconds are rounded down.
        number("t=").filter(|_| number("r=") == Some(0)).map(|seconds| seconds.saturating_add(1))
    };
    let limited =
        header(headers, "ratelimit").and_then(|limits| limits.split(',').filter_map(reset).max());
    limited.or_else(|| header(headers, "retry-after")?.trim().parse().ok()).map(Duration::from_secs)
}

/// The hub explains itself in a header, in JSON or in plain text. A web page is left out.
fn server_message(response: &mut Response<Body>) -> String {
    if let Some(message) = header(response.headers(), "x-error-message") {
        return message.into();
    }
    let mut body = Vec::new();
    // Whatever came before a failure is still worth showing.
    _ = response.body_mut().as_reader().take(MAX_MESSAGE_BYTES).read_to_end(&mut body);
    let Ok(json) = serde_json::from_slice::<Value>(&body) else {
        let is_markup = body.trim_ascii_start().starts_with(b"<");
        return String::from_utf8(body).ok().filter(|_| !is_markup).unwrap_or_default();
    };
    let lists = [&json["error"], &json["errors"]].into_iter().filter_map(Value::as_array).flatten();
    let errors = [&json["error"], &json["error_description"]].into_iter().chain(lists);
    Vec::from_iter(errors.filter_map(|error| error.as_str().or(error["message"].as_str())))
        .join("; ")
}
