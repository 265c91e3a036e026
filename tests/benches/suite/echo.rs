//! An ordinary node that is fast enough to keep a proxy busy: it answers `balanceOf` with its
//! argument, has a slow and a large function, and leaves everything else to a real one.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use sapwood_tests::Rpc;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::net::TcpListener;

/// The function that takes 50 ms, and its result.
pub(crate) const SLOW: &str = "51051051";
/// The one that returns 20 MB of hex.
pub(crate) const LARGE: &str = "b16b16b1";
/// The one that returns 20 MB of small objects, as logs and traces are.
pub(crate) const LARGE_JSON: &str = "b16b1157";

#[derive(Deserialize)]
struct Call<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    #[serde(borrow)]
    params: &'a RawValue,
}

/// Serves for as long as the benchmarks run.
pub(crate) async fn start(address: SocketAddr, real: Rpc) {
    let listener = TcpListener::bind(address).await.expect("a listener");
    let real: &'static Rpc = Box::leak(Box::new(real));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).expect("TCP_NODELAY");
            let service = service_fn(move |request| answer(request, real));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
}

fn echo(call: &Call<'_>) -> Option<String> {
    let argument = match call.params.get().split_once(r#""data":"0x"#)?.1.split_at_checked(8)? {
        (SLOW, _) => SLOW,
        (LARGE_JSON, _) => {
            let item =
                format!(r#"{{"index":"0x1f","topics":["0x{LARGE_JSON:0>64}"],"removed":false}},"#);
            let items = item.repeat(20_000_000 / item.len());
            return Some(format!(r#"{{"jsonrpc":"2.0","id":{},"result":[{items}{{}}]}}"#, call.id));
        }
        (LARGE, _) => &LARGE.repeat(20_000_000 / LARGE.len()),
        (_, rest) => rest.get(..64)?,
    };
    Some(format!(r#"{{"jsonrpc":"2.0","id":{},"result":"0x{argument}"}}"#, call.id))
}

async fn answer(
    request: Request<Incoming>,
    real: &Rpc,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let body = request.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    if memchr::memmem::find(&body, format!("0x{SLOW}").as_bytes()).is_some() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let own = match body.first() {
        Some(b'[') => serde_json::from_slice::<Vec<Call<'_>>>(&body).ok().and_then(|calls| {
            Some(format!("[{}]", calls.iter().map(echo).collect::<Option<Vec<_>>>()?.join(",")))
        }),
        // nodex-proxy admits a node that has a result for this.
        _ if memchr::memmem::find(&body, b"getLatestBlock").is_some() => {
            Some(r#"{"jsonrpc":"2.0","id":1,"result":{}}"#.to_owned())
        }
        _ => serde_json::from_slice(&body).ok().as_ref().and_then(echo),
    };
    let body = match own {
        Some(reply) => reply.into(),
        None => real.try_post(body).await.map(|reply| reply.body).unwrap_or_default(),
    };
    let response = Response::builder().header(header::CONTENT_TYPE, "application/json");
    Ok(response.body(Full::new(body)).expect("a response"))
}
