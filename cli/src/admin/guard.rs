//! Who may call what. No web page can call the admin port.

use std::net::IpAddr;

use http::{HeaderMap, Request, header, uri::Authority};
use subtle::ConstantTimeEq;
use tonic::Status;

use crate::settings::Secret;

/// Whether a page in a browser could have sent this.
///
/// A browser names the page's origin in all but plain reads. A page can read those only by
/// pointing a name of its own at the port, so a port on loopback answers to no such name.
pub(super) fn is_from_web_page<B>(request: &Request<B>, on_loopback: bool) -> bool {
    let headers = request.headers();
    // Another page can open the status page, which changes nothing, but cannot read it.
    let typed =
        super::is_page(request) || headers.get("sec-fetch-site").is_none_or(|site| site == "none");
    let named = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_ref()).ok());
    let is_local = |authority: &Authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
    };
    let local = request.uri().authority().or(named.as_ref()).is_none_or(is_local);
    headers.contains_key(header::ORIGIN) || !typed || (on_loopback && !local)
}

/// Passes a request that bears `token`, or any request when there is no token.
pub(crate) fn require(
    token: Option<&Secret>,
    flag: &str,
    headers: &HeaderMap,
) -> Result<(), Status> {
    let Some(token) = token else { return Ok(()) };
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let given = given.and_then(|value| value.split_once(' '));
    match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, given)) if given.as_bytes().ct_eq(token.reveal().as_bytes()).into() => Ok(()),
        Some(_) => Err(Status::unauthenticated(format!("that is not this process's {flag}"))),
        None => Err(Status::unauthenticated(format!("this call needs {flag}"))),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    Read,
    Change,
}

/// Passes a call of AdminService. On loopback anyone may read.
pub(super) fn permit(
    token: Option<&Secret>,
    on_loopback: bool,
    intent: Intent,
    headers: &HeaderMap,
) -> Result<(), Status> {
    if token.is_none() && !on_loopback {
        let why = "this admin port is not on loopback, so it takes calls only when it is started with --admin-token";
        return Err(Status::permission_denied(why));
    }
    require(token.filter(|_| intent == Intent::Change || !on_loopback), "--admin-token", headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn off_loopback_every_call_needs_the_token() {
        let token: Secret = "sesame".parse().unwrap();
        let bearing =
            HeaderMap::from_iter([(header::AUTHORIZATION, "Bearer sesame".parse().unwrap())]);
        for intent in [Intent::Read, Intent::Change] {
            assert!(permit(None, false, intent, &bearing).is_err());
            assert!(permit(Some(&token), false, intent, &HeaderMap::new()).is_err());
            assert!(permit(Some(&token), false, intent, &bearing).is_ok());
        }
    }
}
