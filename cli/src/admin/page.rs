//! The status page. It has no script: the browser asks for it again every two seconds.

use std::sync::Arc;

use alloy_primitives::hex;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sapwood_sdk::v1::{
    BlockRef, ChainStatus, GetStatusRequest, GetStatusResponse, admin_service_server::AdminService,
};
use tonic::{Code, Request, body::Body};

use super::{
    blocks, plain, reply,
    service::Admin,
    words::{self, HEIGHTS, rows},
};
use crate::run::Process;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

pub(super) async fn answer(process: Arc<Process>, headers: HeaderMap) -> Response<Body> {
    let mut request = Request::new(GetStatusRequest {});
    if let Some(bearer) =
        password(&headers).and_then(|token| format!("Bearer {token}").parse().ok())
    {
        request.metadata_mut().insert("authorization", bearer);
    }
    let (mut response, name, value) = match Admin(process).get_status(request).await {
        Ok(status) => {
            let text = page(status.get_ref()).into_string();
            (
                reply(StatusCode::OK, "text/html; charset=utf-8", text),
                header::CONTENT_SECURITY_POLICY,
                POLICY,
            )
        }
        Err(refusal) if refusal.code() == Code::Unauthenticated => (
            plain(StatusCode::UNAUTHORIZED, refusal.message()),
            header::WWW_AUTHENTICATE,
            r#"Basic realm="Sapwood""#,
        ),
        Err(refusal) => return plain(StatusCode::FORBIDDEN, refusal.message()),
    };
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

/// A browser can give the token only as a password.
fn password(headers: &HeaderMap) -> Option<String> {
    let encoded = headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Basic ")?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    Some(pair.split_once(':')?.1.to_owned())
}

fn page(status: &GetStatusResponse) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            meta name="viewport" content="width=device-width";
            meta http-equiv="refresh" content="2";
            title { "Sapwood" }
            style { (PreEscaped(include_str!("page.css"))) }
            h1 { "Sapwood" }
            @for problem in &status.problems { p.problem { (problem) } }
            @if status.chains.is_empty() { p { "No chain yet." } }
            @for status in &status.chains { (chain(status)) }
        }
    }
}

fn chain(chain: &ChainStatus) -> Markup {
    let health = words::health(chain);
    html! {
        section {
            h2 { "Chain " (chain.chain) " " span class=(health) { (health) } }
            @for problem in &chain.problems { p.problem { (problem) } }
            @for remedy in words::remedies(chain) { p.remedy { (remedy) } }
            @for task in &chain.progress {
                p { (task.task) " " progress value=(task.done) max=(task.total) {} }
            }
            dl {
                @for (name, block) in blocks(chain) {
                    @if let Some(block) = block { div { dt { (name) } dd { (block.number) } } }
                }
                @if let Some(rate) = words::hit_rate(chain) { div { dt { "cache hits" } dd { (rate) } } }
            }
            (tree(chain))
            table {
                tr { @for name in ["Backend", "Pool", "State", "Lag", "Latency", "Share", ""] { th { (name) } } }
                @for backend in &chain.backends {
                    tr {
                        td { (backend.id) }
                        td { (words::pool(backend)) }
                        td { (words::state(backend).replace('_', " ")) }
                        td { @if let Some(lag) = words::lag(chain, backend) { (lag) } }
                        td { (format!("{:.1} ms", backend.latency_ms)) }
                        td { (words::share(chain, backend).unwrap_or_default()) }
                        td { (backend.problem) }
                    }
                }
            }
        }
    }
}

fn tree(chain: &ChainStatus) -> Markup {
    let blocks = rows(chain);
    let first = blocks.last().map_or(0, |(block, _)| block.number);
    let centre =
        |(block, row): &(&BlockRef, u64)| (42 + 84 * (block.number - first), 20 + 40 * row);
    let height = blocks.iter().map(|block| centre(block).1 + 20).max().unwrap_or_default();
    html! {
        svg viewBox=(format!("0 0 {} {height}", 84 * HEIGHTS)) role="img" aria-label="Recent blocks" {
            @for child in &blocks {
                @for parent in blocks.iter().filter(|(block, _)| block.hash == child.0.parent_hash) {
                    @let ((x1, y1), (x2, y2)) = (centre(parent), centre(child));
                    line x1=(x1 + 35) y1=(y1) x2=(x2 - 35) y2=(y2) {}
                }
            }
            @for placed in &blocks {
                @let ((x, y), (block, row)) = (centre(placed), placed);
                g.dropped[*row > 0] {
                    title { (hex::encode_prefixed(&block.hash)) }
                    rect x=(x - 35) y=(y - 13) width="70" height="26" rx="5" {}
                    text x=(x) y=(y + 4) { (block.number) }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use sapwood_sdk::v1::{BackendStatus, BlockId};

    use super::*;

    #[test]
    fn a_nodes_words_stay_text() {
        let words = "<img src=x onerror=alert(1)>".to_owned();
        let backend =
            BackendStatus { id: words.clone(), problem: words.clone(), ..Default::default() };
        let chain = ChainStatus {
            problems: vec![words.clone()],
            backends: vec![backend],
            ..Default::default()
        };
        let text =
            page(&GetStatusResponse { chains: vec![chain], problems: vec![words] }).into_string();
        assert_eq!((text.matches("<img").count(), text.matches("&lt;img").count()), (0, 4));
    }

    #[test]
    fn a_longer_fork_that_was_dropped_leaves_the_first_row_to_the_confirmed_chain() {
        let block = |(number, hash, parent): (u64, u8, u8)| BlockRef {
            number,
            hash: vec![hash].into(),
            parent_hash: vec![parent].into(),
            timestamp: 0,
        };
        let chain = ChainStatus {
            recent: [(1, 1, 0), (2, 2, 1), (2, 3, 1), (3, 4, 3)].map(block).into(),
            confirmed: Some(BlockId { number: 2, hash: vec![2].into() }),
            ..Default::default()
        };
        let placed: Vec<_> =
            rows(&chain).iter().map(|(block, row)| (block.hash[0], *row)).collect();
        assert_eq!(placed, [(4, 1), (2, 0), (3, 1), (1, 0)]);
    }
}
