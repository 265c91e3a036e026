//! What lets a web page of an allowed origin call the gateway.

use http::{HeaderMap, HeaderValue, Response, StatusCode, header::*};
use tonic::body::Body;

pub(super) fn preflight(asked: &HeaderMap) -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST"));
    headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from(7200));
    headers.extend(
        asked
            .get(ACCESS_CONTROL_REQUEST_HEADERS)
            .map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names.clone())),
    );
    response
}

pub(super) fn allow(headers: &mut HeaderMap, origin: HeaderValue) {
    let exposed = HeaderValue::from_static("retry-after, x-sapwood-block, x-sapwood-served");
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    headers.append(VARY, HeaderValue::from_static("origin"));
}
